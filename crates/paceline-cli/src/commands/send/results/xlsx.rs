//! Results as a workbook. From CSV a spreadsheet would take `00123` for 123, and round a long id.

use std::io::Write;

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, XlsxError};

use super::super::row::Cell;
use super::super::scratch::Scratch;

/// Below the header.
pub const MAX_ROWS: usize = 1_048_575;
/// Of a cell, in UTF-16 code units.
const MAX_LENGTH: usize = 32_767;
/// A spreadsheet shows a longer number with an exponent.
const MAX_DIGITS: usize = 11;
/// In characters. It fits a date with its time.
const COLUMN_WIDTH: f64 = 20.0;

pub struct Xlsx {
    workbook: Workbook,
    rows: u32,
    cut_cells: usize,
}

impl Xlsx {
    pub fn new(header: &[String], scratch: &Scratch) -> Result<Self, String> {
        let mut workbook = Workbook::new();
        workbook.set_tempdir(&scratch.folder).map_err(failed)?;
        let sheet = workbook.add_worksheet_with_constant_memory().map_err(failed)?;
        sheet.set_freeze_panes(1, 0).map_err(failed)?;
        for (column, _) in (0..=u16::MAX).zip(header) {
            sheet.set_column_width(column, COLUMN_WIDTH).map_err(failed)?;
        }
        sheet.set_row_format(0, &Format::new().set_bold()).map_err(failed)?;
        let mut xlsx = Self { workbook, rows: 0, cut_cells: 0 };
        xlsx.add(&header.iter().cloned().map(Cell::Text).collect::<Vec<_>>())?;
        Ok(xlsx)
    }

    /// Text is stored as text, which a spreadsheet never runs as a formula.
    pub fn add(&mut self, cells: &[Cell]) -> Result<(), String> {
        let sheet = self.workbook.worksheet_from_index(0).map_err(failed)?;
        for (column, cell) in (0..=u16::MAX).zip(cells) {
            if let Some(number) = short_number(cell) {
                sheet.write_number(self.rows, column, number).map_err(failed)?;
                continue;
            }
            if let Some((time, format)) = time(cell) {
                sheet.write_datetime_with_format(self.rows, column, time, &format).map_err(failed)?;
                continue;
            }
            if let Cell::Json(json) = cell
                && let Ok(truth) = json.parse()
            {
                sheet.write_boolean(self.rows, column, truth).map_err(failed)?;
                continue;
            }
            let mut text = cell.text();
            if text.encode_utf16().count() > MAX_LENGTH {
                let start: Vec<u16> = text.encode_utf16().take(MAX_LENGTH - 1).collect();
                text = char::decode_utf16(start).flatten().chain(['…']).collect();
                self.cut_cells += 1;
            }
            sheet.write_string(self.rows, column, text).map_err(failed)?;
        }
        self.rows += 1;
        Ok(())
    }

    /// Gives the number of cells that were cut.
    pub fn save(mut self, out: impl Write + Send) -> Result<usize, String> {
        self.workbook.save_to_writer(out).map_err(failed)?;
        Ok(self.cut_cells)
    }
}

/// Only what came as a number goes back as one.
fn short_number(cell: &Cell) -> Option<f64> {
    let Cell::Json(json) = cell else { return None };
    let whole_digits = json.trim_start_matches('-').split('.').next().unwrap_or_default().len();
    let number: f64 = json.parse().ok()?;
    let is_exact = number.to_string() == *json || json.len() <= MAX_DIGITS && !json.contains(['e', 'E']);
    (whole_digits <= MAX_DIGITS && is_exact).then_some(number)
}

fn time(cell: &Cell) -> Option<(ExcelDateTime, Format)> {
    let Cell::Time(text) = cell else { return None };
    let format = match (text.contains('-'), text.contains(':')) {
        (true, true) => "yyyy-mm-dd hh:mm:ss",
        (true, false) => "yyyy-mm-dd",
        (false, _) => "hh:mm:ss",
    };
    Some((ExcelDateTime::parse_from_str(text).ok()?, Format::new().set_num_format(format)))
}

fn failed(error: XlsxError) -> String {
    format!("cannot write the results: {error}")
}
