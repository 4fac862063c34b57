//! CSV as spreadsheets save it.
//!
//! The templates name their columns, so little is guessed: the header is the first row that has
//! those names, and the delimiter is the one that sets them apart.

use std::cmp::Reverse;

use itertools::Itertools;
use serde_json::Value;

use super::{Cell, Row, WHOLE_ROW, cell_error};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Titles and notes above the header may take this many rows.
const HEADER_WITHIN: usize = 50;
const TOTALS: [&str; 9] =
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale", "total général"];

pub(super) struct Layout {
    pub delimiter: u8,
    header: Record,
    /// Where each wanted column is. `None` stands for the whole row.
    positions: Vec<Option<usize>>,
    /// The header has spaces after its delimiters, so those in the rows are layout too.
    padded: bool,
}

struct Record {
    number: usize,
    fields: Vec<String>,
    /// The field in which a quote opens and does not close.
    open_quote: Option<usize>,
}

impl Layout {
    pub fn find(text: &str, columns: &[String], delimiter: Option<u8>) -> Result<Self, String> {
        let named: Vec<&str> = columns.iter().map(String::as_str).filter(|it| *it != WHOLE_ROW).collect();
        let delimiters = DELIMITERS.into_iter().filter(|_| delimiter.is_none()).chain(delimiter);
        let candidates =
            delimiters.flat_map(|it| records(text, it).take(HEADER_WITHIN).map(move |row| (it, row)));
        let best = candidates.min_by_key(|(_, row)| {
            let found = named.iter().filter(|name| !row.positions_of(name).is_empty()).count();
            let width = row.names().count();
            // A row of one cell may be a title, so it is the header only if no wider row will do.
            (Reverse(found), width < 2, row.number, Reverse(width))
        });
        let (delimiter, mut header) = best.ok_or("it has no header; name the columns in the first row")?;
        let padded = header.fields.len() > 1 && header.fields[1..].iter().all(|name| name.starts_with(' '));
        header.fields.iter_mut().for_each(|name| *name = name.trim().to_owned());

        let position =
            |column: &String| (column != WHOLE_ROW).then(|| header.position_of(column)).transpose();
        let positions: Vec<_> = columns.iter().map(position).collect::<Result<_, _>>()?;
        if positions.contains(&None) {
            header.names().try_for_each(|name| header.position_of(name).map(drop))?;
        }
        Ok(Self { delimiter, header, positions, padded })
    }

    pub fn rows<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<Row, String>> + 'a {
        let below_header = records(text, self.delimiter).skip_while(|row| row.number <= self.header.number);
        let mut rest = below_header.peekable();
        std::iter::from_fn(move || {
            let record = rest.next()?;
            if rest.peek().is_none() && record.is_total() {
                let remedy = "remove it, or move it up if it is to be sent";
                return Some(Err(format!("row {} looks like a total; {remedy}", record.number)));
            }
            Some(self.row(record))
        })
    }

    fn row(&self, mut record: Record) -> Result<Row, String> {
        if self.padded {
            record.fields.iter_mut().for_each(|field| *field = field.trim().to_owned());
        }
        let (number, names) = (record.number, &self.header.fields);
        let flaw = |position: usize, cause: &str| match names.get(position).filter(|name| !name.is_empty()) {
            Some(name) => cell_error(number, name, cause),
            None => format!("row {number}, column {}: {cause}", position + 1),
        };
        if let Some(position) = record.open_quote {
            let cause = "a quote opens and never closes; close it, and double any quote within";
            return Err(flaw(position, cause));
        }
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if let Some(extra) = record.fields.iter().skip(width).position(|field| !field.trim().is_empty()) {
            let (header, delimiter) = (self.header.number, char::from(self.delimiter));
            let cause = format!(
                "the header in row {header} has no such column; put quotes around a value that holds \
                 {delimiter:?}, or give --delimiter"
            );
            return Err(flaw(width + extra, &cause));
        }
        if record.fields.len() >= width
            && names.iter().zip(&record.fields).all(|(name, it)| name == it.trim())
        {
            return Err(format!("row {number} repeats the header; remove it"));
        }

        let text = |position: usize| {
            let missing = || flaw(position, "the row ends before it; fill it in, or remove the row");
            record.fields.get(position).cloned().ok_or_else(missing)
        };
        let whole = || {
            let named = names.iter().enumerate().filter(|(_, name)| !name.is_empty());
            let fields =
                named.map(|(at, name)| Ok(format!("{}:{}", Value::from(&**name), Value::from(text(at)?))));
            Ok(Cell::Json(format!("{{{}}}", fields.collect::<Result<Vec<_>, String>>()?.join(","))))
        };
        let cells =
            self.positions.iter().map(|position| position.map_or_else(whole, |at| text(at).map(Cell::Text)));
        Ok(Row { number, cells: cells.collect::<Result<_, _>>()? })
    }
}

impl Record {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|name| name.trim()).filter(|name| !name.is_empty())
    }

    /// A word for a sum, with nothing but figures beside it.
    fn is_total(&self) -> bool {
        let mut cells = self.names();
        let label = cells.next().unwrap_or_default().trim_end_matches(':').to_lowercase();
        let mut figures = cells.peekable();
        TOTALS.contains(&&*label)
            && figures.peek().is_some()
            && figures.all(|it| it.contains(char::is_numeric))
    }

    /// Letter case counts only where it tells two columns apart.
    fn positions_of(&self, column: &str) -> Vec<usize> {
        let matching = |is_same: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.fields.len()).filter(|at| is_same(self.fields[*at].trim())).collect()
        };
        let exact = matching(&|name| name == column);
        if exact.is_empty() { matching(&|name| name.to_lowercase() == column.to_lowercase()) } else { exact }
    }

    fn position_of(&self, column: &str) -> Result<usize, String> {
        match self.positions_of(column)[..] {
            [position] => Ok(position),
            [] => {
                let names: String = self.names().join(", ").chars().take(500).collect();
                let remedy = "use those names in the templates";
                Err(format!("no column is named `{column}`; row {} has {names:?}: {remedy}", self.number))
            }
            _ => Err(format!("row {} names two columns `{column}`; rename one", self.number)),
        }
    }
}

/// The rows that are not empty, numbered as a spreadsheet would: empty ones count.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Record> + '_ {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader =
        builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let (mut record, mut number) = (csv::StringRecord::new(), 0);
    let all = std::iter::from_fn(move || {
        let start = reader.position().byte() as usize;
        // Reading valid text from memory, with rows of any length, cannot fail.
        reader.read_record(&mut record).ok().filter(|more| *more)?;
        let mut raw = text.get(start..reader.position().byte() as usize)?;
        if text[..start].ends_with('\r') {
            raw = raw.strip_prefix('\n').unwrap_or(raw);
        }
        let empty_lines = &raw[..raw.len() - raw.trim_start_matches(['\r', '\n']).len()];
        number += 1 + empty_lines.replace("\r\n", "\n").len();
        // The reader lets such a quote swallow the rows below it without a word.
        let open_quote = match raw.matches('"').count() % 2 {
            1 => record.iter().position(|field| field.contains(['\r', '\n'])),
            _ => None,
        };
        Some(Record { number, fields: record.iter().map(str::to_owned).collect(), open_quote })
    });
    all.filter(|record| record.names().next().is_some())
}
