//! The rows of a run, every one checked before any is sent.
//!
//! They are kept in a temporary file. So memory does not grow with them, and what is sent is what was checked,
//! even if the input is a pipe or is overwritten meanwhile.

use std::fs::File;
use std::io::{BufRead, BufWriter, Read, Write};

use super::identity::Target;
use super::number::Decimal;
use super::recipe::{Recipe, Templates};
use super::row::{HIDDEN, Row};
use super::scratch::{Scratch, read_from};
use super::table::{Options, Table};
use super::template::Secrets;
use super::warnings::{Column, Warnings};

pub const MAX_ROWS: usize = 10_000_000;
const MAX_FLAWS_SHOWN: usize = 10;

pub struct Batch {
    pub templates: Templates,
    pub row_count: usize,
    /// The names of all the file's columns, with `--keep-columns`.
    pub kept: Option<Vec<String>>,
    pub warnings: Vec<String>,
    pub scratch: Scratch,
    target: Target,
    /// As JSON Lines.
    rows: File,
}

/// The file to read.
pub struct Input<'a, R> {
    /// For messages.
    pub name: &'a str,
    pub bytes: R,
    pub options: &'a Options,
}

impl Batch {
    pub fn new(
        input: Input<'_, impl Read>,
        recipe: &Recipe,
        target: Target,
        scratch: Scratch,
    ) -> Result<Self, String> {
        let in_file = |cause: String| format!("{}: {cause}", input.name);
        let mut templates = Templates::new(recipe, &target.path)?;
        let table =
            Table::open(input.bytes, templates.columns.clone(), input.options, &scratch).map_err(in_file)?;
        if recipe.decimal.is_none() && table.may_have_decimal_comma() {
            templates.decimal = Decimal::Unsure;
        }

        let rows = scratch.file()?;
        let mut check = Check::new(&templates, table.may_lose_zeros());
        let mut out = BufWriter::new(&rows);
        let kept = table.read(&mut |row| match check.passes(row)? {
            Some(row) => write_row(&mut out, &row).map_err(|error| scratch.trouble(error)),
            None => Ok(()),
        });
        let kept = kept.map_err(in_file)?;
        let (row_count, warnings) = check.finish()?;
        out.into_inner().map_err(|error| scratch.trouble(error))?;
        Ok(Self { templates, row_count, kept, warnings, scratch, target, rows })
    }

    /// From the first, for any number of readers at once.
    pub fn rows(&self) -> impl Iterator<Item = Result<Row, String>> {
        let rows = read_from(&self.rows, 0).lines().map(|line| Ok(serde_json::from_str(&line?)?));
        rows.map(|row| row.map_err(|error: std::io::Error| self.scratch.trouble(error)))
    }

    /// A hash of the row's request, by which a later run knows it again.
    pub fn identity(&self, row: &Row) -> Result<u64, String> {
        let filled = self.templates.fill(row, Secrets::Hidden)?;
        Ok(self.target.identities(&self.templates, &filled).next().unwrap_or_default())
    }

    pub fn has_identity(&self, row: &Row, recorded: u64) -> Result<bool, String> {
        let filled = self.templates.fill(row, Secrets::Hidden)?;
        Ok(self.target.identities(&self.templates, &filled).any(|identity| identity == recorded))
    }
}

fn write_row(out: &mut impl Write, row: &Row) -> std::io::Result<()> {
    serde_json::to_writer(&mut *out, row)?;
    out.write_all(b"\n")
}

struct Check<'a> {
    templates: &'a Templates,
    columns: Vec<Column<'a>>,
    rows: usize,
    flawed: usize,
    flaws: Vec<String>,
    warnings: Warnings,
}

impl<'a> Check<'a> {
    fn new(templates: &'a Templates, may_lose_zeros: bool) -> Self {
        let columns = templates.columns.iter().enumerate().map(|(at, name)| Column {
            name,
            is_secret: templates.is_secret(at),
            is_text: templates.is_text(at),
            may_lose_zeros,
        });
        Self {
            templates,
            columns: columns.collect(),
            rows: 0,
            flawed: 0,
            flaws: Vec::new(),
            warnings: Warnings::default(),
        }
    }

    /// Gives the row back if it makes a request.
    fn passes(&mut self, row: Result<Row, String>) -> Result<Option<Row>, String> {
        self.rows += 1;
        if self.rows > MAX_ROWS {
            return Err(format!("it has over {MAX_ROWS} rows; split it"));
        }
        let mut row = match row.and_then(|row| self.templates.request(&row).map(|_| row)) {
            Ok(row) => row,
            Err(flaw) => {
                self.flawed += 1;
                if self.flawed <= MAX_FLAWS_SHOWN {
                    self.flaws.push(flaw);
                }
                return Ok(None);
            }
        };
        for mut warning in std::mem::take(&mut row.warnings) {
            // A reader knows the column's name, and not where the templates put it.
            let is_same = |column: &Column<'_>| column.name.to_lowercase() == warning.column.to_lowercase();
            if self.columns.iter().any(|column| column.is_secret && is_same(column)) {
                warning.value = HIDDEN.into();
            }
            self.warnings.add(row.number, warning);
        }
        for (column, cell) in self.columns.iter().zip(&row.cells) {
            self.warnings.inspect(row.number, *column, cell);
        }
        Ok(Some(row))
    }

    /// Gives the number of rows, and the warnings.
    fn finish(mut self) -> Result<(usize, Vec<String>), String> {
        if self.flawed > MAX_FLAWS_SHOWN {
            self.flaws.push(format!("and {} more rows", self.flawed - MAX_FLAWS_SHOWN));
        }
        match (self.flawed, self.rows) {
            (0, 0) => Ok((0, vec!["the file has no rows".into()])),
            (0, rows) => Ok((rows, self.warnings.lines())),
            _ => Err(format!("nothing was sent:\n  {}", self.flaws.join("\n  "))),
        }
    }
}

#[cfg(test)]
impl Batch {
    pub fn of(text: &str, recipe: &Recipe, target: Target) -> Result<Self, String> {
        let input = Input { name: "rows.csv", bytes: text.as_bytes(), options: &Options::default() };
        Self::new(input, recipe, target, Scratch { folder: std::env::temp_dir() })
    }
}
