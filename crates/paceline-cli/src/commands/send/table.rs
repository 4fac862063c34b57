//! The input file, as rows that hold just the columns that the templates name.

mod delimited;
mod json_lines;

use std::io::Read;
use std::path::Path;

use serde::de::IgnoredAny;

use self::delimited::Layout;

/// The file is held in memory, so that what is sent is what was checked.
const MAX_BYTES: u64 = 1 << 30;

/// The name that stands for a whole row, as a JSON object.
pub const WHOLE_ROW: &str = ".";

pub struct Table {
    text: String,
    pub columns: Vec<String>,
    /// `None` for JSON Lines.
    layout: Option<Layout>,
}

pub struct Row {
    /// As a spreadsheet numbers it, or its line in JSON Lines.
    pub number: usize,
    /// One for each of the table's `columns`.
    pub cells: Vec<Cell>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell {
    /// From CSV, which has no types.
    Text(String),
    /// A JSON value as it was written, so that no digit of a long number is lost.
    Json(String),
}

impl Table {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<String, String> {
        let mut bytes = Vec::new();
        let source: std::io::Result<Box<dyn Read>> = if path == Path::new("-") {
            Ok(Box::new(std::io::stdin()))
        } else {
            std::fs::File::open(path).map(|file| Box::new(file) as _)
        };
        source
            .and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read it: {error}"))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err("it is over 1 GiB; split it".into());
        }
        String::from_utf8(bytes).map_err(|error| {
            let readable = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + readable.iter().filter(|byte| **byte == b'\n').count();
            format!("line {line} is not UTF-8 text; in a spreadsheet, save the file as \"CSV UTF-8\"")
        })
    }

    pub fn new(mut text: String, columns: Vec<String>, delimiter: Option<u8>) -> Result<Self, String> {
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        let start = text.trim_start();
        if start.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{')) {
            return Err("it is one JSON array; write an object on each line, as `jq -c '.[]'` does".into());
        }
        // An empty file has no rows in either form, and needs no header.
        let is_json_lines = delimiter.is_none() && starts_with_objects(start) || start.is_empty();
        let layout = (!is_json_lines).then(|| Layout::find(&text, &columns, delimiter)).transpose()?;
        Ok(Self { text, columns, layout })
    }

    /// Empty rows are left out. An error names its row.
    pub fn rows(&self) -> Box<dyn Iterator<Item = Result<Row, String>> + '_> {
        match &self.layout {
            Some(layout) => Box::new(layout.rows(&self.text)),
            None => Box::new(json_lines::rows(&self.text, &self.columns)),
        }
    }

    /// Spreadsheets separate with semicolons where the comma is the decimal mark.
    pub fn hints_at_decimal_comma(&self) -> bool {
        self.layout.as_ref().is_some_and(|layout| layout.delimiter == b';')
    }
}

/// A stray line above the objects is then reported as one, and not taken for a CSV header.
fn starts_with_objects(text: &str) -> bool {
    let is_object = |line: &str| line.starts_with('{') && serde_json::from_str::<IgnoredAny>(line).is_ok();
    text.starts_with('{') || text.lines().take(3).any(is_object)
}

impl Cell {
    /// A string without its quotes, nothing for `null`, and any other value as JSON.
    pub fn text(&self) -> String {
        match self {
            Self::Json(json) if json == "null" => String::new(),
            Self::Json(json) if json.starts_with('"') => serde_json::from_str(json).unwrap_or_default(),
            Self::Json(text) | Self::Text(text) => text.clone(),
        }
    }

    pub fn json(&self) -> String {
        match self {
            Self::Json(json) => json.clone(),
            Self::Text(text) => serde_json::Value::from(text.as_str()).to_string(),
        }
    }
}

pub fn cell_error(row: usize, column: &str, cause: &str) -> String {
    format!("row {row}, column `{column}`: {cause}")
}

#[cfg(test)]
mod tests;
