//! Values that are sent as they are, but look as if a spreadsheet or a slip had changed them.

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::value::RawValue;

use super::number::is_digits;
use super::row::{Cell, HIDDEN, WHOLE_ROW, Warning, about_cell, shown};

const MAX_SHOWN: usize = 20;
/// Excel's, in English and in the languages that translate the commonest ones.
const ERRORS: [&str; 17] = [
    "#N/A",
    "#VALUE!",
    "#REF!",
    "#DIV/0!",
    "#NAME?",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#CALC!",
    "#ERROR!",
    "#NV",
    "#WERT!",
    "#BEZUG!",
    "#VALEUR!",
    "#N/D",
    "#N/B",
    "#¡VALOR!",
];
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
/// A spreadsheet keeps this many digits of a number, and writes one of twelve or more with an exponent.
const DIGITS_KEPT: usize = 15;
const LEAST_EXPONENT: u32 = 11;

const MAY_LACK_ZEROS: &str = "is a number, and is sent without any leading zeros that its format shows; \
                              if it has some, save the file as .xlsx";

#[derive(Clone, Copy, Default)]
pub struct Column<'a> {
    pub name: &'a str,
    pub is_secret: bool,
    /// It is sent as text, and not only as a bare JSON value.
    pub is_text: bool,
    pub may_lose_zeros: bool,
}

/// One for each column and cause, so that a million rows with one flaw make one line.
#[derive(Default)]
pub struct Warnings {
    first_and_count: IndexMap<(String, &'static str), (String, usize)>,
    has_more: bool,
}

impl Warnings {
    pub fn add(&mut self, row: usize, Warning { column, value, cause }: Warning) {
        let is_full = self.first_and_count.len() == MAX_SHOWN;
        let key = (column, cause);
        match self.first_and_count.get_mut(&key) {
            Some((_, count)) => *count += 1,
            None if is_full => self.has_more = true,
            None => {
                let first = about_cell(row, &key.0, &value, cause);
                self.first_and_count.insert(key, (first, 1));
            }
        }
    }

    /// Looks at a value that is sent.
    pub fn inspect(&mut self, row: usize, column: Column<'_>, cell: &Cell) {
        if column.name == WHOLE_ROW {
            let members: IndexMap<String, &RawValue> =
                serde_json::from_str(cell.as_written()).unwrap_or_default();
            for (name, value) in members.iter().filter(|(name, _)| *name != WHOLE_ROW) {
                self.inspect(row, Column { name, ..column }, &Cell::of_json(value.get()));
            }
            return;
        }
        // Somebody chose to write `null`, and that is what is sent.
        if cell.as_written() == "null" && !column.is_text {
            return;
        }
        let text = cell.text();
        let may_lack_zeros =
            column.may_lose_zeros && column.is_text && matches!(cell, Cell::Json(json) if is_digits(json));
        if let Some(cause) = suspicion(column.name, &text).or(may_lack_zeros.then_some(MAY_LACK_ZEROS)) {
            let value = if column.is_secret { HIDDEN.into() } else { shown(column.name, &text) };
            self.add(row, Warning { column: column.name.into(), value, cause });
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let lines = self.first_and_count.values().map(|(first, count)| match count - 1 {
            0 => first.clone(),
            1 => format!("{first} (and 1 more row)"),
            more => format!("{first} (and {more} more rows)"),
        });
        lines.chain(self.has_more.then(|| "and more, in other columns".into())).collect()
    }
}

fn suspicion(column: &str, text: &str) -> Option<&'static str> {
    let value = text.trim();
    let cause = if value.is_empty() {
        "is empty"
    } else if ERRORS.contains(&value) || value.len() > 4 && value.bytes().all(|byte| byte == b'#') {
        "is a spreadsheet's error and not a value"
    } else if value.eq_ignore_ascii_case(column) || value.len() > 2 && value.bytes().all(|byte| byte == b'-')
    {
        "looks like part of a header, and is sent as a row"
    } else if has_large_exponent(value) {
        "looks like a long number that a spreadsheet has rounded; export the column as text"
    } else if has_lost_digits(value) {
        "ends in zeros after 15 digits, which is all that a spreadsheet keeps; export the column as text"
    } else if is_day_and_month(value) {
        "looks like a code that a spreadsheet has taken for a date; export the column as text"
    } else if is_local_date(value) {
        "is a date as a spreadsheet shows it, and is sent so; most APIs want the form 2026-01-31"
    } else if is_day_count(column, value) {
        "looks like a spreadsheet's count of days and not a date; format the column as dates"
    } else if value.starts_with("=\"") && value.ends_with('"') {
        "is a formula that keeps a spreadsheet from changing the value; remove the = and the quotes"
    } else if is_garbled(value) {
        "looks like text that was read in the wrong encoding; check --encoding, or the export"
    } else if value.len() < text.len() {
        "has spaces around it, which are sent too"
    } else if value.contains(is_invisible) {
        "holds a character that cannot be seen"
    } else {
        return None;
    };
    Some(cause)
}

/// Such as `4.00638E+12`, or with a decimal comma.
fn has_large_exponent(value: &str) -> bool {
    let Some((mantissa, exponent)) = value.split_once("E+").or_else(|| value.split_once("e+")) else {
        return false;
    };
    mantissa.split(['.', ',']).all(is_digits) && exponent.parse().is_ok_and(|it: u32| it >= LEAST_EXPONENT)
}

fn has_lost_digits(value: &str) -> bool {
    is_digits(value) && value.len() > DIGITS_KEPT && value.trim_end_matches('0').len() <= DIGITS_KEPT
}

/// Such as `1-Mar` or `Mar-01`, which is what becomes of `3-1` or `MAR1`.
fn is_day_and_month(value: &str) -> bool {
    let is_pair =
        |number: &str, month: &str| number.len() <= 2 && is_digits(number) && MONTHS.contains(&month);
    value.split_once('-').is_some_and(|(first, second)| is_pair(first, second) || is_pair(second, first))
}

/// Such as `1/31/2026`, `31.01.2026 08:00`, `2026/01/31` or `31 Jan 2026`.
fn is_local_date(value: &str) -> bool {
    let is_day = |part: &str| part.len() <= 2 && part.parse().is_ok_and(|day: u8| (1..=31).contains(&day));
    let is_month = |part: &str| is_day(part) || MONTHS.contains(&part);
    let is_year =
        |part: &str| part.len() == 4 && part.parse().is_ok_and(|year: u16| (1900..2200).contains(&year));
    let has_slash = value.contains('/');
    let Some((first, second, third)) = value.split(['/', '.', '-', ' ']).next_tuple() else { return false };
    let year_last = is_day(first)
        && is_month(second)
        && (is_year(third) || has_slash && third.len() == 2 && is_digits(third));
    value.len() <= "12/31/2026 12:00:00 PM".len()
        && (year_last || has_slash && is_year(first) && is_day(second) && is_day(third))
}

/// A date that has lost its format is the days since 1900. Only the column's name tells it from a quantity.
fn is_day_count(column: &str, value: &str) -> bool {
    let is_recent = value.parse().is_ok_and(|days: f64| (25_000.0..60_000.0).contains(&days));
    is_recent
        && ["date", "dated", "created", "_at", "datum"].iter().any(|end| column.to_lowercase().ends_with(end))
}

/// UTF-8 that was read as Windows-1252 has `Ã©` for `é` and `â€™` for `’`.
fn is_garbled(value: &str) -> bool {
    let mut after_lead = value.split('Ã').skip(1);
    value.contains(char::REPLACEMENT_CHARACTER)
        || value.contains("â€")
        || after_lead.any(|rest| rest.starts_with(|c| ('\u{a1}'..='\u{bf}').contains(&c)))
}

fn is_invisible(c: char) -> bool {
    c.is_control() && !c.is_ascii_whitespace() || matches!(c, '\u{a0}' | '\u{200b}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mangled_values_are_told_from_ordinary_ones() {
        let mangled = [
            ("4.00638E+12", "rounded"),
            ("4,00638E+12", "rounded"),
            ("4111111111111110", "15 digits"),
            ("#N/A", "error"),
            ("########", "error"),
            ("1-Mar", "date"),
            ("SHIP DATE", "header"),
            ("----", "header"),
            ("1/31/26", "2026-01-31"),
            ("31.01.2026 08:00", "2026-01-31"),
            ("2026/01/31", "2026-01-31"),
            ("31 Jan 2026", "2026-01-31"),
            ("46085", "count of days"),
            ("=\"007\"", "formula"),
            ("CafÃ©", "encoding"),
            (" ", "empty"),
            ("A-1\u{a0}", "spaces"),
            ("A\u{200b}1", "cannot be seen"),
        ];
        for (value, expected) in mangled {
            assert!(suspicion("Ship date", value).is_some_and(|cause| cause.contains(expected)), "{value:?}");
        }
        for value in [
            "4006381333931",
            "1.5E+3",
            "#42",
            "46085",
            "1.2.10",
            "10.1.2.3",
            "SÃO PAULO",
            "a\n\tb",
            "2026-03-01",
            "1234567890123456",
        ] {
            assert_eq!(suspicion("qty", value), None, "{value:?}");
        }
    }

    #[test]
    fn a_flaw_of_many_rows_makes_one_line_and_no_line_shows_a_secret() {
        let mut warnings = Warnings::default();
        for row in 2..6 {
            let whole = Cell::Json(format!(r##"{{"id":"#N/A","api_key":" k{row}","note":null}}"##));
            warnings.inspect(row, Column { name: WHOLE_ROW, ..Column::default() }, &whole);
        }
        let expected = [
            "row 2, column `id`: \"#N/A\" is a spreadsheet's error and not a value (and 3 more rows)",
            "row 2, column `api_key`: (hidden) has spaces around it, which are sent too (and 3 more rows)",
        ];
        assert_eq!(warnings.lines(), expected);
    }
}
