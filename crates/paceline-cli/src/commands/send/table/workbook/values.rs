//! What a workbook's cell is sent as.

use calamine::{Data, ExcelDateTime};
use jiff::SignedDuration;
use jiff::civil::{Date, Time};

use super::super::super::number::is_digits;
use super::super::super::row::Cell;

pub const NEVER_COMPUTED: &str =
    "is a formula whose result was never stored; open the workbook in a spreadsheet and save it";
const TOO_LONG: &str =
    "has more digits than a workbook's number holds, so the last may be wrong; store it as text";
const NO_DATE: &str = "is shown as a date but is none; mend the cell or its format";

/// What a spreadsheet shows and keeps of a number. Further digits are the noise of binary arithmetic.
const DIGITS: usize = 15;
/// Below this, every whole number has a float of its own.
const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
/// The days from 1900 to the year 10000.
const MAX_DAYS: f64 = 2_958_466.0;

pub struct Value {
    pub cell: Cell,
    /// Why it must not be sent.
    pub flaw: Option<&'static str>,
}

/// `format` is the cell's number format, or empty where that is not known.
pub fn value_of(data: Data, format: &str) -> Value {
    let cell = match data {
        Data::Empty => Cell::EMPTY,
        Data::String(text) => Cell::Text(text),
        Data::DateTimeIso(text) => Cell::Time(text),
        Data::DurationIso(text) => time_or_duration(text),
        Data::Error(error) => Cell::Text(error.to_string()),
        Data::Bool(truth) => Cell::Json(truth.to_string()),
        Data::Int(whole) => Cell::Json(whole.to_string()),
        Data::Float(float) => return number(float, format),
        Data::DateTime(time) => match iso_8601(time, format) {
            Some(text) if time.is_duration() => Cell::Text(text),
            Some(text) => Cell::Time(text),
            None => return Value { cell: Cell::Text(time.as_f64().to_string()), flaw: Some(NO_DATE) },
        },
    };
    Value { cell, flaw: None }
}

fn number(float: f64, format: &str) -> Value {
    if !float.is_finite() {
        return Value { cell: Cell::Text("#NUM!".into()), flaw: None };
    }
    let rounded: f64 = format!("{float:.*e}", DIGITS - 1).parse().unwrap_or(float);
    let is_whole = float.fract() == 0.0;
    // A float is displayed with no exponent, and adding zero takes the sign off -0.
    let text = (if is_whole { float } else { rounded } + 0.0).to_string();
    let flaw = (float.abs() >= EXACT_BELOW && rounded != float).then_some(TOO_LONG);
    match as_code(&text, format) {
        Some(code) => Value { cell: Cell::Code { text: code, number: text }, flaw },
        None => Value { cell: Cell::Json(text), flaw },
    }
}

/// Postal codes and article numbers get their zeros from a format such as `00000`, `00000-0000` or
/// `"SKU-"000`: two places or more, of which the first is always shown. Gives the digits as that shows them.
fn as_code(digits: &str, format: &str) -> Option<String> {
    // `None` is a place for a digit.
    let mut mask: Vec<Option<char>> = Vec::new();
    let mut first_place = None;
    let mut chars = format.chars();
    while let Some(c) = chars.next() {
        match c {
            ';' => break,
            '0' | '#' => {
                first_place.get_or_insert(c);
                mask.push(None);
            }
            '"' => mask.extend(chars.by_ref().take_while(|c| *c != '"').map(Some)),
            '\\' => mask.push(Some(chars.next()?)),
            '-' | ' ' | '(' | ')' | '+' => mask.push(Some(c)),
            _ => return None,
        }
    }
    let places = mask.iter().filter(|it| it.is_none()).count();
    if first_place != Some('0') || places < 2 || !is_digits(digits) {
        return None;
    }
    let padded = "0".repeat(places.saturating_sub(digits.len())) + digits;
    // The first place takes any digits that have none.
    let (mut rest, mut count) = (padded.chars(), padded.len() - places + 1);
    let mut code = String::new();
    for piece in mask {
        match piece {
            Some(literal) => code.push(literal),
            None => code.extend(rest.by_ref().take(std::mem::replace(&mut count, 1))),
        }
    }
    Some(code)
}

/// An .ods stores a time of day as the time since midnight.
fn time_or_duration(text: String) -> Cell {
    let Ok(duration) = text.parse::<SignedDuration>() else { return Cell::Text(text) };
    match Time::midnight().checked_add(duration) {
        Ok(time) => Cell::Time(time.to_string()),
        Err(_) => Cell::Text(duration.to_string()),
    }
}

fn iso_8601(value: ExcelDateTime, format: &str) -> Option<String> {
    let days = value.as_f64();
    if value.is_duration() && days.abs() < MAX_DAYS {
        return Some(SignedDuration::from_millis((days * 86_400_000.0).round() as i64).to_string());
    }
    if !(0.0..MAX_DAYS).contains(&days) {
        return None;
    }
    let (year, month, day, hour, minute, second, milli) = value.to_ymd_hms_milli();
    let time = Time::new(hour as i8, minute as i8, second as i8, i32::from(milli) * 1_000_000).ok()?;
    let format = format.to_ascii_lowercase();
    if days < 1.0 {
        // An empty cell that a formula copies into a column of dates is 0.
        return (!format.contains("yy")).then(|| time.to_string());
    }
    let date = Date::new(year as i16, month as i8, day as i8).ok()?;
    // So that midnight is spelled as the other times of its column are.
    let shows_time = format.contains("h:");
    Some(if shows_time || time != Time::midnight() {
        date.to_datetime(time).to_string()
    } else {
        date.to_string()
    })
}
