//! Rows of cells below a header, as delimited text and sheets both have them.
//!
//! The templates name their columns, so little is guessed: the header is the first row that has those names.

use std::cmp::Reverse;
use std::collections::HashSet;

use itertools::Itertools;

use super::super::row::{Cell, Row, WHOLE_ROW, Warning, about_cell, json_object, shown};
use super::Sink;
use super::kept::Kept;
use super::text::is_blank;

/// Titles and notes above the header may take this many rows.
pub const HEADER_WITHIN: usize = 50;
const TOTALS: [&str; 13] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "zwischensumme",
    "totaal",
    "totale",
    "total général",
    "sous-total",
];
const MAY_BE_TOTAL: &str = "looks like a total, and is sent as a row";
const MAY_BE_NOTE: &str = "is alone in its row, like a note or a heading, and is sent as a row";

/// A row as the file has it.
#[derive(Default)]
pub struct RawRow {
    pub number: usize,
    pub cells: Vec<Cell>,
    pub flaws: Vec<Flaw>,
}

/// What a reader has to say about the cell at `position`. `cause` goes on from the cell's value.
pub struct Flaw {
    pub position: usize,
    pub harm: Harm,
    pub cause: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    /// It is not known where the row's cells begin and end.
    Row,
    /// The cell's value is not known, which matters only if it is sent.
    Cell,
    /// The reading is the likely one.
    Warning,
}

pub struct Header {
    pub number: usize,
    /// Up to the last column that has a name. Those without one are empty.
    names: Vec<String>,
    /// As `names`, but each is there and unlike the others.
    labels: Vec<String>,
    /// Where each wanted column is. `None` stands for the whole row.
    positions: Vec<Option<usize>>,
    /// What to do about a cell beyond the last name, or `None` if that is just a note in the margin.
    pub overflow_remedy: Option<String>,
}

impl RawRow {
    pub fn is_empty(&self) -> bool {
        self.texts().next().is_none() && self.flaws.iter().all(|flaw| flaw.harm == Harm::Warning)
    }

    /// The lowest is the most likely header.
    pub fn rank_as_header(&self, columns: &[String]) -> impl Ord + use<> {
        let found = columns.iter().filter(|column| !self.positions_of(column).is_empty()).count();
        let width = self.texts().count();
        // A row of one cell may be a title, so it is the header only if no wider row will do.
        (Reverse(found), width < 2, self.number, Reverse(width))
    }

    fn trimmed(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.as_written().trim_matches(is_blank))
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.trimmed().filter(|text| !text.is_empty())
    }

    /// A word for a sum, with nothing but figures beside it.
    fn is_total(&self) -> bool {
        let mut cells = self.texts();
        let label = cells.next().unwrap_or_default().trim_end_matches(':').to_lowercase();
        let mut figures = cells.peekable();
        TOTALS.contains(&&*label)
            && figures.peek().is_some()
            && figures.all(|it| it.contains(char::is_numeric))
    }

    /// Words, with nothing beside them.
    fn is_note(&self) -> bool {
        self.texts().exactly_one().is_ok_and(|text| text.contains(' '))
    }

    /// Letter case counts only where it tells two columns apart, and a name may be wrapped in its cell.
    fn positions_of(&self, column: &str) -> Vec<usize> {
        let exact: Vec<_> = self.trimmed().positions(|name| name == column).collect();
        if !exact.is_empty() {
            return exact;
        }
        let plain = |name: &str| name.to_lowercase().split_whitespace().join(" ");
        let wanted = plain(column);
        self.trimmed().positions(|name| plain(name) == wanted).collect()
    }

    fn position_of(&self, column: &str) -> Result<usize, String> {
        match self.positions_of(column)[..] {
            [position] => Ok(position),
            [] => {
                let names: String =
                    self.texts().join(", ").replace(char::is_whitespace, " ").chars().take(500).collect();
                let remedy = match names.contains('\0') {
                    true => "name the file's encoding, as in --encoding utf-16le",
                    false => "use those names in the templates",
                };
                Err(format!("no column is named `{column}`; row {} has {names:?}: {remedy}", self.number))
            }
            _ => Err(self.named_twice(column)),
        }
    }

    fn named_twice(&self, column: &str) -> String {
        format!("row {} names two columns `{}`; rename one", self.number, column.escape_debug())
    }
}

impl Header {
    pub fn new(raw_row: &RawRow, columns: &[String]) -> Result<Self, String> {
        if let Some(Flaw { position, cause, .. }) = raw_row.flaws.iter().find(|flaw| flaw.harm == Harm::Row) {
            return Err(format!("the header in row {}, {}, {cause}", raw_row.number, unnamed(*position)));
        }
        let position =
            |column: &String| (column != WHOLE_ROW).then(|| raw_row.position_of(column)).transpose();
        let positions: Vec<_> = columns.iter().map(position).collect::<Result<_, _>>()?;
        if positions.contains(&None)
            && let Some(name) = raw_row.texts().duplicates().next()
        {
            return Err(raw_row.named_twice(name));
        }
        let mut names: Vec<String> = raw_row.trimmed().map(Into::into).collect();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let mut seen = HashSet::new();
        let labels = names.iter().enumerate().map(|(at, name)| match name.as_str() {
            "" => unnamed(at),
            name if seen.insert(name) => name.into(),
            name => format!("{name} ({})", unnamed(at)),
        });
        let labels = labels.collect();
        Ok(Self { number: raw_row.number, names, labels, positions, overflow_remedy: None })
    }

    pub fn width(&self) -> usize {
        self.names.len()
    }

    /// How many cells a row needs to have all that is sent.
    pub fn width_needed(&self) -> usize {
        self.positions.iter().map(|position| position.map_or(self.width(), |at| at + 1)).max().unwrap_or(0)
    }

    pub fn wants_whole_rows(&self) -> bool {
        self.positions.contains(&None)
    }

    /// `raw_rows` are those below the header.
    pub fn read(
        &self,
        raw_rows: impl Iterator<Item = Result<RawRow, String>>,
        kept: &mut Kept,
        sink: Sink<'_>,
    ) -> Result<(), String> {
        // So that the kept columns are in the header's order, even if the first rows are short.
        let named = self.labels.iter().zip(&self.names).filter(|(_, name)| !name.is_empty());
        kept.keep(named.map(|(label, _)| (label, Cell::EMPTY)))?;
        // A total with nothing but notes below it is the table's own. Further up, it may be a product's name.
        let mut last_total = None;
        for raw_row in raw_rows.filter_ok(|raw_row| !self.is_empty(raw_row)) {
            let mut raw_row = raw_row?;
            let position = raw_row.trimmed().position(|text| !text.is_empty()).unwrap_or(0);
            if raw_row.is_total() {
                last_total = Some(raw_row.number);
                raw_row.flaws.push(Flaw { position, harm: Harm::Warning, cause: MAY_BE_TOTAL });
            } else if self.width() > 1 && raw_row.is_note() {
                raw_row.flaws.push(Flaw { position, harm: Harm::Warning, cause: MAY_BE_NOTE });
            } else {
                last_total = None;
            }
            sink(self.check(&raw_row).and_then(|()| self.row(&raw_row, kept)))?;
        }
        match last_total {
            Some(number) => sink(Err(format!(
                "row {number} looks like a total; remove it, or move it up if it is to be sent"
            ))),
            None => Ok(()),
        }
    }

    fn is_empty(&self, raw_row: &RawRow) -> bool {
        let is_margin_note = self.overflow_remedy.is_none()
            && raw_row.trimmed().take(self.width()).all(str::is_empty)
            && raw_row.flaws.iter().all(|flaw| flaw.position >= self.width());
        is_margin_note || raw_row.is_empty()
    }

    fn check(&self, raw_row: &RawRow) -> Result<(), String> {
        let refuses =
            |flaw: &&Flaw| flaw.harm == Harm::Row || flaw.harm == Harm::Cell && self.is_sent(flaw.position);
        if let Some(flaw) = raw_row.flaws.iter().find(refuses) {
            return Err(self.about(raw_row, flaw.position, flaw.cause));
        }
        if let Some(remedy) = &self.overflow_remedy
            && let Some(extra) = raw_row.trimmed().skip(self.width()).position(|text| !text.is_empty())
        {
            let cause = format!("is beyond the last column of the header in row {}; {remedy}", self.number);
            return Err(self.about(raw_row, self.width() + extra, &cause));
        }
        if raw_row.trimmed().take(self.width()).eq(self.names.iter().map(String::as_str)) {
            return Err(format!("row {} repeats the header; remove it", raw_row.number));
        }
        if let Some(missing) = (raw_row.cells.len()..self.width_needed()).find(|at| self.is_sent(*at)) {
            let cause = "ends before it; fill it in, or remove the row";
            return Err(about_cell(raw_row.number, &self.label(missing), "the row", cause));
        }
        Ok(())
    }

    /// `raw_row` has passed the check, so it has every cell that is sent.
    fn row(&self, raw_row: &RawRow, kept: &mut Kept) -> Result<Row, String> {
        let cell = |position: &Option<usize>| match position {
            Some(at) => raw_row.cells[*at].clone(),
            None => {
                let cells = self.names.iter().map(String::as_str).zip(&raw_row.cells);
                Cell::Json(json_object(cells.filter(|(name, _)| !name.is_empty())))
            }
        };
        let filled = raw_row.cells.iter().enumerate().filter(|(_, cell)| !cell.as_written().is_empty());
        let named = (0..self.width().min(raw_row.cells.len())).filter(|at| !self.names[*at].is_empty());
        let to_keep = filled.map(|(at, _)| at).merge(named).dedup();
        let warnings = raw_row.flaws.iter().filter(|flaw| flaw.harm == Harm::Warning).map(|flaw| {
            let column = self.label(flaw.position);
            let value = shown(&column, &raw_row.cells[flaw.position].text());
            Warning { column, value, cause: flaw.cause }
        });
        Ok(Row {
            number: raw_row.number,
            cells: self.positions.iter().map(cell).collect(),
            kept: kept.keep(to_keep.map(|at| (self.label(at), raw_row.cells[at].clone())))?,
            warnings: warnings.collect(),
        })
    }

    pub fn is_sent(&self, position: usize) -> bool {
        let is_named = self.names.get(position).is_some_and(|name| !name.is_empty());
        self.positions.iter().any(|wanted| wanted.map_or(is_named, |at| at == position))
    }

    fn label(&self, position: usize) -> String {
        self.labels.get(position).cloned().unwrap_or_else(|| unnamed(position))
    }

    fn about(&self, raw_row: &RawRow, position: usize, cause: &str) -> String {
        let label = self.label(position);
        let value = shown(&label, &raw_row.cells[position].text());
        match self.names.get(position).filter(|name| !name.is_empty()) {
            Some(_) => about_cell(raw_row.number, &label, &value, cause),
            None => format!("row {}, {label}: {value} {cause}", raw_row.number),
        }
    }
}

fn unnamed(position: usize) -> String {
    format!("column {}", position + 1)
}
