//! CSV and its kin, as spreadsheets and scripts write them.
//!
//! The csv crate takes any quote at the start of a cell for the start of a quoted cell, and never says that it
//! ended badly. Many exports quote nothing, so that would drop quotes and swallow rows in silence.

use std::fs::File;
use std::io::{self, BufRead};

use super::super::row::Cell;
use super::super::scratch::read_from;
use super::grid::{Flaw, HEADER_WITHIN, Harm, Header, RawRow};
use super::kept::Kept;
use super::quotes::{self, Judge, Quotes};
use super::text::add_line;
use super::{Options, Sink};

const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Delimited {
    text: File,
    dialect: Dialect,
    header: Header,
    header_has_quotes: bool,
    /// Where the line below the header starts.
    offset: u64,
}

#[derive(Clone, Copy)]
struct Dialect {
    delimiter: u8,
    quotes: Option<Quotes>,
    /// Spaces follow the delimiters, as layout.
    is_padded: bool,
}

/// A row as it was split.
#[derive(Default)]
struct Split {
    raw_row: RawRow,
    raw: Vec<u8>,
    /// The cells that were in quotes.
    quoted: Vec<usize>,
}

impl Delimited {
    /// The delimiter is the one that sets the wanted names apart. `start` is the beginning of `text`.
    pub fn find(text: File, start: &str, columns: &[String], options: &Options) -> Result<Self, String> {
        let delimiters = options.delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]);
        let mut candidates = Vec::new();
        for delimiter in delimiters {
            let dialect = Dialect { delimiter, quotes: options.quotes, is_padded: delimiter != b' ' };
            let mut offset = 0;
            let rows = dialect.split(start.as_bytes(), 0).map_while(Result::ok).map(|row| {
                offset += row.raw.len() as u64;
                (dialect, row, offset)
            });
            candidates.extend(rows.filter(|(_, row, _)| !row.raw_row.is_empty()).take(HEADER_WITHIN));
        }
        let best = candidates.into_iter().min_by_key(|(_, row, _)| row.raw_row.rank_as_header(columns));
        let (mut dialect, row, offset) = best.ok_or("it has no header; name the columns in the first row")?;
        let later_names = &row.raw_row.cells[1..];
        dialect.is_padded &=
            !later_names.is_empty() && later_names.iter().all(|name| name.as_written().starts_with(' '));

        let mut header = Header::new(&row.raw_row, columns)?;
        let delimiter = char::from(dialect.delimiter);
        header.overflow_remedy =
            Some(format!("put quotes around a value that holds {delimiter:?}, or give --delimiter"));
        Ok(Self { text, dialect, header, header_has_quotes: !row.quoted.is_empty(), offset })
    }

    pub fn delimiter(&self) -> u8 {
        self.dialect.delimiter
    }

    pub fn read(self, kept: &mut Kept, sink: Sink<'_>) -> Result<(), String> {
        let Self { text, dialect, header, header_has_quotes, offset } = &self;
        let mut judge = Judge::new(header, dialect.delimiter);
        // Whatever quotes the header also quotes what needs it.
        let is_in_doubt = dialect.quotes.is_none() && !header_has_quotes;
        let raw_rows = dialect.split(read_from(text, *offset), header.number).map(|row| {
            let Split { mut raw_row, raw, quoted } = row?;
            if dialect.is_padded {
                raw_row.cells.iter_mut().for_each(|cell| *cell = Cell::Text(cell.as_written().trim().into()));
            }
            if is_in_doubt && !quoted.is_empty() {
                judge.examine(&mut raw_row, &String::from_utf8_lossy(&raw), &quoted);
            }
            Ok(raw_row)
        });
        header.read(raw_rows, kept, sink)
    }
}

impl Dialect {
    /// Numbers the rows as a spreadsheet would, from `number` + 1: empty ones count, and lines in a cell do not.
    fn split(
        self,
        mut source: impl BufRead,
        mut number: usize,
    ) -> impl Iterator<Item = Result<Split, String>> {
        std::iter::from_fn(move || {
            number += 1;
            self.next_row(&mut source, number).map_err(|error| format!("row {number}: {error}")).transpose()
        })
    }

    fn next_row(self, source: &mut impl BufRead, number: usize) -> io::Result<Option<Split>> {
        let mut row = Split { raw_row: RawRow { number, ..RawRow::default() }, ..Split::default() };
        if !add_line(source, &mut row.raw)? {
            return Ok(None);
        }
        let mut start = 0;
        loop {
            let end = self.add_cell(source, &mut row, start)?;
            if row.raw.get(end) != Some(&self.delimiter) {
                return Ok(Some(row));
            }
            start = end + 1;
        }
    }

    /// Gives the end of the cell that begins at `start`.
    fn add_cell(self, source: &mut impl BufRead, row: &mut Split, start: usize) -> io::Result<usize> {
        let position = row.raw_row.cells.len();
        let spaces = row.raw[start..].iter().take_while(|byte| self.is_padded && **byte == b' ').count();
        let open = start + spaces;
        let plain_end = self.end_of_cell(&row.raw, start);
        let plain = String::from_utf8_lossy(&row.raw[start..plain_end]).into_owned();
        if self.quotes == Some(Quotes::Literal) || row.raw.get(open) != Some(&b'"') {
            row.raw_row.cells.push(Cell::Text(plain));
            return Ok(plain_end);
        }
        let Some(close) = closing_quote(source, &mut row.raw, open + 1)? else {
            row.raw_row.cells.push(Cell::Text(plain));
            row.raw_row.flaws.push(Flaw { position, harm: Harm::Row, cause: quotes::NEVER_CLOSED });
            return Ok(row.raw.len());
        };
        let end = self.end_of_cell(&row.raw, close + 1);
        let text = |from: usize, to: usize| String::from_utf8_lossy(&row.raw[from..to]);
        let after = text(close + 1, end);
        if after.trim().is_empty() {
            let within = text(open + 1, close).replace("\"\"", "\"");
            row.raw_row.cells.push(Cell::Text(format!("{}{within}{after}", text(start, open))));
            row.quoted.push(position);
            return Ok(end);
        }
        // Text goes on after the quote, so the cell was not quoted, as in `"Pro" stand`. That is certain only
        // if both readings end it in one place, and no further quote may be its real end.
        if end != plain_end || after.trim_end().ends_with('"') {
            row.raw_row.flaws.push(Flaw { position, harm: Harm::Row, cause: quotes::CLOSED_TOO_SOON });
        }
        row.raw_row.cells.push(Cell::Text(plain));
        Ok(end)
    }

    fn end_of_cell(self, raw: &[u8], from: usize) -> usize {
        let is_end = |byte: &u8| [self.delimiter, b'\r', b'\n'].contains(byte);
        raw[from..].iter().position(is_end).map_or(raw.len(), |at| from + at)
    }
}

/// The first quote from `at` on that is not doubled. Lines are added to `raw` until there is one.
fn closing_quote(source: &mut impl BufRead, raw: &mut Vec<u8>, mut at: usize) -> io::Result<Option<usize>> {
    loop {
        match raw[at..] {
            [b'"', b'"', ..] => at += 2,
            [b'"', ..] => return Ok(Some(at)),
            [_, ..] => at += 1,
            [] => {
                if !add_line(source, raw)? {
                    return Ok(None);
                }
            }
        }
    }
}
