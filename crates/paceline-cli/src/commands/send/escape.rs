//! Writes a value so that it stays a value in its place, whatever it holds.

use paceline_core::config::URL_COMPONENT;
use percent_encoding::utf8_percent_encode;
use serde::de::IgnoredAny;

use super::number::{Decimal, json_number};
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
            Cell::Json(json) | Cell::Code { number: json, .. } => Ok(json.clone()),
            Cell::Text(text) | Cell::Time(text) => json_value(text.trim(), decimal),
        },
        Place::Xml => {
            let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&apos;")];
            Ok(entities.iter().fold(text, |text, (special, entity)| text.replace(special, entity)))
        }
    }
}

/// Text is never turned into a string here, so that a column has one type in every row.
fn json_value(text: &str, decimal: Decimal) -> Result<String, &'static str> {
    if let Some(word) = ["true", "false", "null"].into_iter().find(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(word.into());
    }
    if text.is_empty() {
        return Ok("null".into());
    }
    if text.starts_with(['{', '[', '"']) && serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return Ok(text.into());
    }
    json_number(text, decimal)
}
