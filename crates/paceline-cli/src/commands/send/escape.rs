//! Writes a value so that it stays a value in its place, whatever it holds.

use paceline_core::config::URL_COMPONENT;
use percent_encoding::utf8_percent_encode;
use serde::de::IgnoredAny;

use super::row::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    PathSegment,
    /// Of a URL, or a form's body.
    Query,
    Header,
    JsonString,
    JsonValue,
    Xml,
    PlainText,
}

/// The decimal mark of numbers that a file has as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
    /// Nobody said, and the file hints at a comma, so `1.234` could mean either.
    #[value(skip)]
    Unsure,
}

/// An error goes on from the value, and gives the cause and the remedy.
pub fn escape(cell: &Cell, place: Place, decimal: Decimal) -> Result<String, &'static str> {
    let text = cell.text();
    let encoded = || utf8_percent_encode(&text, URL_COMPONENT).to_string();
    match place {
        // `DELETE /items/` is not the same call as `DELETE /items/17`.
        Place::PathSegment if text.trim().is_empty() => {
            Err("is empty, which would change the URL's path; fill it in, or remove the row")
        }
        // Servers resolve these even when they are percent-encoded.
        Place::PathSegment if text == "." || text.split(['/', '\\']).any(|part| part.trim() == "..") => {
            Err("would change the URL's path, as `.` and `..` do; mend it, or remove the row")
        }
        Place::PathSegment | Place::Query => Ok(encoded()),
        Place::Header if text.contains(|c: char| c.is_control() && c != '\t') => {
            Err("holds a line break or a control character, which a header cannot; remove it")
        }
        Place::Header | Place::PlainText => Ok(text),
        Place::JsonString => {
            let quoted = Cell::Text(text).json();
            Ok(quoted[1..quoted.len() - 1].to_owned())
        }
        Place::JsonValue => match cell {
            Cell::Json(json) => Ok(json.clone()),
            Cell::ZeroPadded(digits) => Ok(format!("{:0>1}", digits.trim_start_matches('0'))),
            Cell::Text(text) => json_value(text.trim(), decimal),
        },
        Place::Xml => {
            let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&apos;")];
            Ok(entities.iter().fold(text, |text, (special, entity)| text.replace(special, entity)))
        }
    }
}

/// Text is never turned into a string here, so that a column has one type in every row.
fn json_value(text: &str, decimal: Decimal) -> Result<String, &'static str> {
    const NOT_A_VALUE: &str = "is not a plain number, true or false; write it as 1200.5 is, give \
                               --decimal comma for 1200,5, or for text put quotes around the placeholder";
    if let Some(word) = ["true", "false", "null"].into_iter().find(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(word.into());
    }
    let json = match decimal {
        _ if text.is_empty() => "null".into(),
        _ if text.starts_with(['{', '[', '"']) => text.to_owned(),
        Decimal::Unsure if is_grouped_by_points(text) => {
            return Err(
                "has a point that may be a decimal mark or may group thousands; give --decimal point or comma",
            );
        }
        Decimal::Comma => {
            let (whole, fraction) = text.split_at(text.find(',').unwrap_or(text.len()));
            if whole.contains('.') && !is_grouped_by_points(whole) {
                return Err("has a decimal point, against --decimal comma; write it with a comma");
            }
            whole.replace('.', "") + &fraction.replace(',', ".")
        }
        Decimal::Point | Decimal::Unsure => text.to_owned(),
    };
    serde_json::from_str::<IgnoredAny>(&json).map(|_| json.clone()).map_err(|_| NOT_A_VALUE)
}

/// Such as `1.234` or `-12.345.678`.
fn is_grouped_by_points(text: &str) -> bool {
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    text.trim_start_matches('-').split_once('.').is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && is_digits(first)
            && !first.starts_with('0')
            && rest.split('.').all(|group| group.len() == 3 && is_digits(group))
    })
}
