//! Workbooks: .xlsx, .xls and .ods. Finds the sheet, and gathers its cells into rows.

mod open;
mod values;

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Sheets, Xlsx};
use itertools::Itertools;

pub use self::open::begins_with;
use self::open::{BYTES_PER_CELL, MAX_UNPACKED_BYTES, damaged, too_large};
use self::values::{NEVER_COMPUTED, Value, value_of};
use super::super::row::Cell;
use super::super::scratch::Scratch;
use super::Sink;
use super::grid::{Flaw, HEADER_WITHIN, Harm, Header, RawRow};
use super::kept::Kept;

type Source = BufReader<File>;
/// The row and the column, from 0.
type Position = (u32, u32);
type Cells<'a> = Box<dyn Iterator<Item = Result<(Position, Value), String>> + 'a>;

pub struct Sheet {
    workbook: Sheets<Source>,
    name: String,
    header: Header,
}

impl Sheet {
    /// Without `wanted`, it is the one visible sheet that has rows with those columns.
    pub fn find(
        input: impl Read,
        columns: &[String],
        wanted: Option<&str>,
        scratch: &Scratch,
    ) -> Result<Self, String> {
        let mut workbook = open::workbook(input, scratch)?;
        let (mut fitting, mut unfit) = (Vec::new(), Vec::new());
        for name in names(&workbook, wanted)? {
            match header_of(&mut workbook, &name, columns) {
                Ok((header, has_rows)) => fitting.push((name, header, has_rows)),
                Err(cause) => unfit.push(format!("sheet {name:?}: {cause}")),
            }
        }
        if fitting.iter().any(|(.., has_rows)| *has_rows) {
            fitting.retain(|(.., has_rows)| *has_rows);
        }
        if fitting.len() > 1 {
            let names = listed(fitting.iter().map(|(name, ..)| name));
            return Err(format!("the sheets {names} all have those columns; choose one with --sheet"));
        }
        let (name, mut header, _) = fitting.pop().ok_or_else(|| unfit.iter().take(10).join("\n  "))?;
        if header.wants_whole_rows() {
            header.overflow_remedy = Some("give the column a name, or remove the cell".into());
        }
        Ok(Self { workbook, name, header })
    }

    /// calamine gives the formats of an .xlsx alone.
    pub fn has_formats(&self) -> bool {
        matches!(self.workbook, Sheets::Xlsx(_))
    }

    pub fn read(self, kept: &mut Kept, sink: Sink<'_>) -> Result<(), String> {
        let Self { mut workbook, name, header } = self;
        let uncomputed = match &mut workbook {
            Sheets::Xlsx(xlsx) => uncomputed_formulas(xlsx, &name),
            _ => HashSet::new(),
        };
        let cells = cells(&mut workbook, &name)?.map_ok(|(position, mut value)| {
            if uncomputed.contains(&position) {
                value.flaw = Some(NEVER_COMPUTED);
            }
            (position, value)
        });
        let below = raw_rows(cells, header.width()).filter_ok(|raw_row| raw_row.number > header.number);
        header.read(below, kept, sink)
    }
}

/// The sheets to look in.
fn names(workbook: &Sheets<Source>, wanted: Option<&str>) -> Result<Vec<String>, String> {
    let all = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let plain = |name: &str| name.trim().to_lowercase();
    let chosen = all.clone().filter(|sheet| match wanted {
        Some(wanted) => plain(&sheet.name) == plain(wanted),
        None => sheet.visible == SheetVisible::Visible,
    });
    let chosen: Vec<_> = chosen.map(|sheet| sheet.name.clone()).collect();
    match wanted {
        Some(wanted) if chosen.iter().any(|name| name == wanted) => Ok(vec![wanted.into()]),
        _ if !chosen.is_empty() => Ok(chosen),
        _ => {
            let missing = wanted.map_or("visible sheet".into(), |name| format!("sheet {name:?}"));
            Err(format!("it has no {missing}; give --sheet one of {}", listed(all.map(|sheet| &sheet.name))))
        }
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.take(50).map(|name| format!("{name:?}")).join(", ")
}

/// Also says whether any row is below the header.
fn header_of(
    workbook: &mut Sheets<Source>,
    name: &str,
    columns: &[String],
) -> Result<(Header, bool), String> {
    let filled = raw_rows(cells(workbook, name)?, 0).filter_ok(|raw_row| !raw_row.is_empty());
    let first: Vec<_> = filled.take(HEADER_WITHIN + 1).try_collect()?;
    let best = first.iter().take(HEADER_WITHIN).min_by_key(|raw_row| raw_row.rank_as_header(columns));
    let header = Header::new(best.ok_or("it is empty")?, columns)?;
    let has_rows = first.iter().any(|raw_row| raw_row.number > header.number);
    Ok((header, has_rows))
}

fn cells<'a>(workbook: &'a mut Sheets<Source>, name: &str) -> Result<Cells<'a>, String> {
    if let Sheets::Xlsx(xlsx) = workbook {
        let mut reader = xlsx.worksheet_cells_reader(name).map_err(damaged)?;
        return Ok(Box::new(std::iter::from_fn(move || {
            let next = reader.next_cell_with_style_id().map_err(damaged).transpose()?;
            Some(next.map(|(cell, style)| {
                let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
                let format = format.map_or("", |format| &format.format_code);
                (cell.get_position(), value_of(cell.get_value().clone().into(), format))
            }))
        })));
    }
    let range = workbook.worksheet_range(name).map_err(damaged)?;
    let (Some((top, left)), Some((bottom, right))) = (range.start(), range.end()) else {
        return Ok(Box::new(std::iter::empty()));
    };
    Ok(Box::new((top..=bottom).cartesian_product(left..=right).map(move |position| {
        Ok((position, value_of(range.get_value(position).cloned().unwrap_or_default(), "")))
    })))
}

/// A script that writes a formula stores no result with it, and the cell would pass for an empty one.
/// calamine gives a cell's formula or its format but not both, so this is a pass of its own.
fn uncomputed_formulas(xlsx: &mut Xlsx<Source>, name: &str) -> HashSet<Position> {
    // Damage is reported by the pass that follows.
    let Ok(mut reader) = xlsx.worksheet_cells_reader(name) else { return HashSet::new() };
    let cells = std::iter::from_fn(|| reader.next_cell_with_formula_metadata().ok()?);
    cells.filter(|cell| cell.formula.is_some() && cell.value == DataRef::Empty).map(|cell| cell.pos).collect()
}

/// Each has at least `width` cells, since a workbook does not store empty ones.
fn raw_rows(
    cells: impl Iterator<Item = Result<(Position, Value), String>>,
    width: usize,
) -> impl Iterator<Item = Result<RawRow, String>> {
    let mut cells =
        cells.filter_ok(|(_, value)| value.cell != Cell::EMPTY || value.flaw.is_some()).peekable();
    // A text is stored once however many cells have it, so the cells may come to far more than the file.
    let mut bytes = 0;
    let mut last_number = 0;
    let mut next_row = move || {
        let mut raw_row = RawRow::default();
        // An error is taken at once, whatever its row.
        while let Some(cell) = cells.next_if(|cell| match cell {
            Ok(((row, _), _)) => raw_row.cells.is_empty() || *row as usize + 1 == raw_row.number,
            Err(_) => true,
        }) {
            let ((row, column), Value { cell, flaw }) = cell?;
            let position = column as usize;
            raw_row.number = row as usize + 1;
            let added = (position + 1).max(width).saturating_sub(raw_row.cells.len());
            bytes += added as u64 * BYTES_PER_CELL + cell.as_written().len() as u64;
            if bytes > MAX_UNPACKED_BYTES {
                return Err(too_large());
            }
            raw_row.cells.resize(raw_row.cells.len() + added, Cell::EMPTY);
            raw_row.cells[position] = cell;
            raw_row.flaws.extend(flaw.map(|cause| Flaw { position, harm: Harm::Cell, cause }));
        }
        if raw_row.cells.is_empty() {
            return Ok(None);
        }
        if raw_row.number <= last_number {
            return Err(damaged(format!("row {} is stored out of order", raw_row.number)));
        }
        last_number = raw_row.number;
        Ok(Some(raw_row))
    };
    std::iter::from_fn(move || next_row().transpose())
}

#[cfg(test)]
mod tests;
