//! Rows of JSON as text for a terminal, and fields for a spreadsheet.

use std::io::{self, Write};

use serde_json::Value;

/// A column that is empty in every row is left out.
pub fn aligned(columns: &[impl AsRef<str>], rows: &[Value]) -> String {
    let mut lines = vec![String::new(); rows.len() + 1];
    for name in columns.iter().map(AsRef::as_ref) {
        let cells: Vec<_> = rows.iter().map(|row| cell(&row[name])).collect();
        let Some(width) = cells.iter().map(|cell| cell.chars().count()).max().filter(|width| *width > 0)
        else {
            continue;
        };
        let (width, is_numeric) = (width.max(name.len()), rows.iter().all(|row| row[name].is_number()));
        for (line, cell) in lines.iter_mut().zip([name.to_uppercase()].into_iter().chain(cells)) {
            *line += &if is_numeric { format!("{cell:>width$}  ") } else { format!("{cell:width$}  ") };
        }
    }
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// Text may come from a provider or a caller, whose control characters must not reach the terminal.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.replace(char::is_control, " "),
        other => other.to_string(),
    }
}

pub fn write_csv(out: &mut impl Write, fields: impl Iterator<Item = String>) -> io::Result<()> {
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
    writer.write_record(fields.map(inert))?;
    writer.flush()
}

/// A spreadsheet runs a cell that starts like a formula, and takes one after an apostrophe for text.
fn inert(field: String) -> String {
    let starts_formula = field.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_negative_number = field.strip_prefix('-').is_some_and(|rest| {
        rest.split(['.', ','])
            .all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
    });
    if starts_formula && !is_negative_number || field.starts_with(['\t', '\r']) {
        format!("'{field}")
    } else {
        field
    }
}
