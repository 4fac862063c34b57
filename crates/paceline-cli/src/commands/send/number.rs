//! Numbers as people write them, such as `1,234.5` or `1 234,5`, to numbers of JSON.

use serde::de::IgnoredAny;

const NOT_A_NUMBER: &str = "is not a plain number, true or false; write it as 1200.5 is, or for text put quotes \
                            around the placeholder";
const IS_UNCLEAR: &str = "has a mark that may be a decimal mark or may group thousands; give --decimal point if \
                          the file writes 1,200.5, or --decimal comma if it writes 1.200,5";
const AGAINST_THE_FLAG: &str = "has another decimal mark than --decimal says; mend it, or the flag";
/// Beside the point or comma that is not the decimal mark.
const OTHER_GROUPERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// The decimal mark of numbers that a file has as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
    /// Nobody said, so `1.234` is what it is in JSON, and a comma is taken only where it must group thousands.
    #[value(skip)]
    LikelyPoint,
    /// Nobody said, and the file hints at a comma, so a number is taken only if it has one reading.
    #[value(skip)]
    Unsure,
}

/// An error goes on from the value.
pub fn json_number(text: &str, decimal: Decimal) -> Result<String, &'static str> {
    match (decimal, read(text, '.', ','), read(text, ',', '.')) {
        (_, None, None) => Err(NOT_A_NUMBER),
        (Decimal::Point, with_point, _) => with_point.ok_or(AGAINST_THE_FLAG),
        (Decimal::Comma, _, with_comma) => with_comma.ok_or(AGAINST_THE_FLAG),
        (_, Some(number), None) | (Decimal::Unsure, None, Some(number)) => Ok(number),
        (_, Some(with_point), Some(with_comma)) if with_point == with_comma => Ok(with_point),
        (Decimal::LikelyPoint, Some(number), _) if number == text => Ok(number),
        (_, None, Some(_)) => Err("has a decimal comma; give --decimal comma if all the file's numbers do"),
        _ => Err(IS_UNCLEAR),
    }
}

fn read(text: &str, mark: char, grouper: char) -> Option<String> {
    let (whole, fraction) = text.split_at(text.find(mark).unwrap_or(text.len()));
    let groupers = || OTHER_GROUPERS.into_iter().chain([grouper]);
    let whole = match groupers().find(|grouper| whole.contains(*grouper)) {
        Some(grouper) => is_grouped(whole, grouper).then(|| whole.replace(grouper, ""))?,
        None => whole.into(),
    };
    let json = whole + &fraction.replace(mark, ".");
    let is_number = json.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    (is_number && serde_json::from_str::<IgnoredAny>(&json).is_ok()).then_some(json)
}

/// Such as `1.234` or `-12.345.678`.
fn is_grouped(whole: &str, grouper: char) -> bool {
    let mut groups = whole.strip_prefix('-').unwrap_or(whole).split(grouper);
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len())
        && is_digits(first)
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_with_two_readings_is_never_guessed() {
        // With no flag, with no flag between semicolons, with `point`, and with `comma`. `?` is a refusal.
        let cases = [
            ("-12", "-12 -12 -12 -12"),
            ("1.5E+3", "1.5E+3 1.5E+3 1.5E+3 ?"),
            ("0.125", "0.125 0.125 0.125 ?"),
            ("1.234", "1.234 ? 1.234 1234"),
            ("1,500", "? ? 1500 1.500"),
            ("19,99", "? 19.99 ? 19.99"),
            ("1,234.5", "1234.5 1234.5 1234.5 ?"),
            ("-1.234,5", "? -1234.5 ? -1234.5"),
            ("1\u{a0}234,5", "? 1234.5 ? 1234.5"),
            ("1'234", "1234 1234 1234 1234"),
            ("1,2,3", "? ? ? ?"),
            ("12 34", "? ? ? ?"),
            ("007", "? ? ? ?"),
        ];
        for (text, expected) in cases {
            let modes = [Decimal::LikelyPoint, Decimal::Unsure, Decimal::Point, Decimal::Comma];
            assert_eq!(
                modes.map(|mode| json_number(text, mode).unwrap_or("?".into())).join(" "),
                expected,
                "{text}"
            );
        }
    }
}
