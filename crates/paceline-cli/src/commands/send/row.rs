//! A row of the input, whatever kind of file it came from.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The name that stands for a whole row, as a JSON object.
pub const WHOLE_ROW: &str = ".";

/// Of a value that a message shows.
const MAX_CHARS_SHOWN: usize = 60;
pub const HIDDEN: &str = "(hidden)";

#[derive(Serialize, Deserialize)]
pub struct Row {
    /// As a spreadsheet numbers it, its line in JSON Lines, or its place in a JSON array.
    pub number: usize,
    /// One for each column that the templates name.
    pub cells: Vec<Cell>,
    /// For `--keep-columns`: every cell, with the place of its name among the kept columns.
    pub kept: Vec<(usize, Cell)>,
    /// What its reader was not sure of.
    #[serde(skip)]
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cell {
    /// From CSV, which has no types, or a workbook's text.
    Text(String),
    /// A JSON value as it was written, so that no digit of a long number is lost.
    Json(String),
    /// A workbook's date or time of day, in ISO 8601. It is text, except in a workbook of results.
    Time(String),
    /// A whole number that a workbook shows as a code, such as `00123`. It is that text, unless a number is asked for.
    Code { text: String, number: String },
}

pub struct Warning {
    pub column: String,
    /// As [`shown`] gives it.
    pub value: String,
    pub cause: &'static str,
}

impl Cell {
    pub const EMPTY: Self = Self::Text(String::new());

    /// A string without its quotes, nothing for `null`, and any other value as JSON.
    pub fn text(&self) -> String {
        match self {
            Self::Json(json) if json == "null" => String::new(),
            Self::Json(json) if json.starts_with('"') => serde_json::from_str(json).unwrap_or_default(),
            other => other.as_written().into(),
        }
    }

    pub fn json(&self) -> String {
        match self {
            Self::Json(json) => json.clone(),
            other => Value::from(other.as_written()).to_string(),
        }
    }

    pub fn as_written(&self) -> &str {
        let (Self::Text(text) | Self::Json(text) | Self::Time(text) | Self::Code { text, .. }) = self;
        text
    }

    /// From valid JSON, in which a line break is only ever white space. Without it, the value fits on a line.
    pub fn of_json(json: &str) -> Self {
        Self::Json(json.replace(['\r', '\n'], ""))
    }
}

/// Written by hand, so that every digit is kept.
pub fn json_object<'a>(members: impl IntoIterator<Item = (&'a str, &'a Cell)>) -> String {
    let mut members =
        members.into_iter().map(|(name, cell)| format!("{}:{}", Value::from(name), cell.json()));
    format!("{{{}}}", members.join(","))
}

/// A value for a message: short, with what cannot be seen spelled out, and hidden if it may be a secret.
pub fn shown(column: &str, value: &str) -> String {
    let name = column.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let is_secret = ["passw", "secret"].iter().any(|word| name.contains(word))
        || ["token", "apikey", "accesskey", "privatekey"].iter().any(|word| name.ends_with(word));
    if is_secret || column == WHOLE_ROW {
        return HIDDEN.into();
    }
    let start: String = value.chars().take(MAX_CHARS_SHOWN).collect();
    let more = if start.len() < value.len() { "…" } else { "" };
    format!("{start:?}{more}")
}

/// `cause` goes on from the value, as in `is not a number`.
pub fn about_cell(row: usize, column: &str, value: &str, cause: &str) -> String {
    format!("row {row}, column `{}`: {value} {cause}", column.replace(char::is_control, " "))
}
