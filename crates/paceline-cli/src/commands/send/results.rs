//! Writes each row's result, in the order of the input.
//!
//! Results are read back from the record on a thread of their own, so neither a slow row nor a slow
//! reader makes answers pile up in memory or holds up the requests in flight.

mod columns;
mod extract;
mod xlsx;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread::JoinHandle;

use self::columns::Columns;
pub use self::extract::Extract;
use self::xlsx::Xlsx;
use super::batch::Batch;
use super::record::{Entry, Record, State};
use super::row::{Cell, Row};
use crate::table::write_csv;

const UNWRITABLE: &str = "the results cannot be written";

#[derive(clap::Args, Clone, Default)]
pub struct Layout {
    /// Make a column from a JSON answer, such as label=/choices/0/message/content; may be given more than once
    #[arg(long, value_name = "NAME=POINTER")]
    pub extract: Vec<Extract>,
    /// Write JSON Lines and not CSV
    #[arg(long)]
    pub json: bool,
    /// Write a workbook and not CSV, so that a spreadsheet changes no value
    #[arg(long, conflicts_with = "json")]
    pub xlsx: bool,
}

impl Layout {
    /// Finds what would otherwise show only once the rows have been sent.
    pub fn check(&self, batch: &Batch) -> Result<(), String> {
        Columns::new(batch, &self.extract)?;
        if self.xlsx && batch.row_count > xlsx::MAX_ROWS {
            return Err(format!("a workbook holds {} results at most; leave out --xlsx", xlsx::MAX_ROWS));
        }
        Ok(())
    }
}

pub struct Results {
    /// Says that more rows have ended, and once it is dropped, that no more will.
    wake: SyncSender<()>,
    writer: JoinHandle<Result<Findings, String>>,
}

/// What the results show beyond their outcomes.
#[derive(Default)]
pub struct Findings {
    /// For each extract, its name, and how many rows succeeded with an answer that did not have it.
    pub not_found: Vec<(String, usize)>,
    /// How many cells were too long for a workbook.
    pub cut_cells: usize,
    pub redirects: usize,
    /// How many rows that did not succeed have each status.
    pub failures: BTreeMap<u16, usize>,
}

impl Findings {
    fn add(&mut self, entry: &Entry, found: &[Option<Cell>]) {
        match (entry.state, entry.status) {
            // A 303 says where to see the effect, and so that there was one.
            (State::Success, Some(301 | 302 | 307 | 308)) => self.redirects += 1,
            (State::Success, _) => {
                for ((_, count), cell) in self.not_found.iter_mut().zip(found) {
                    *count += usize::from(cell.is_none());
                }
            }
            (_, Some(status)) => *self.failures.entry(status).or_default() += 1,
            (_, None) => {}
        }
    }
}

impl Results {
    pub fn start(
        batch: Arc<Batch>,
        record: Arc<Record>,
        layout: Layout,
        out: impl Write + Send + 'static,
    ) -> Result<Self, String> {
        let (wake, woken) = mpsc::sync_channel(1);
        let write = move || write_all(&batch, &record, &layout, &woken, BufWriter::new(out));
        let writer = std::thread::Builder::new().spawn(write).map_err(unwritable)?;
        Ok(Self { wake, writer })
    }

    /// For when a row has ended. Fails if the writer has; [`Results::finish`] then says why.
    pub fn catch_up(&self) -> Result<(), String> {
        match self.wake.try_send(()) {
            Ok(()) | Err(TrySendError::Full(())) => Ok(()),
            Err(TrySendError::Disconnected(())) => Err(UNWRITABLE.into()),
        }
    }

    /// Waits until every row that has ended is written, also those behind one that has not.
    pub async fn finish(self) -> Result<Findings, String> {
        let Self { wake, writer } = self;
        drop(wake);
        let joined = tokio::task::spawn_blocking(move || writer.join().ok()).await;
        joined.ok().flatten().unwrap_or_else(|| Err(UNWRITABLE.into()))
    }
}

fn write_all(
    batch: &Batch,
    record: &Record,
    layout: &Layout,
    woken: &Receiver<()>,
    mut out: impl Write + Send,
) -> Result<Findings, String> {
    let columns = Columns::new(batch, &layout.extract)?;
    let mut workbook = layout.xlsx.then(|| Xlsx::new(&columns.header, &batch.scratch)).transpose()?;
    if !layout.json && !layout.xlsx {
        write_csv(&mut out, columns.header.iter().cloned()).map_err(unwritable)?;
    }
    let not_found = layout.extract.iter().map(|extract| (extract.name.clone(), 0)).collect();
    let mut findings = Findings { not_found, ..Findings::default() };
    for_each_ended(batch, record, woken, |row, entry| {
        let found: Vec<_> =
            layout.extract.iter().map(|extract| extract.find(entry.body.as_deref()?)).collect();
        findings.add(&entry, &found);
        let written = match &mut workbook {
            Some(workbook) => return workbook.add(&columns.cells(row, entry, found)),
            None if layout.json => {
                writeln!(out, "{}", columns.json(row, entry, found)).and_then(|()| out.flush())
            }
            None => write_csv(&mut out, columns.cells(row, entry, found).iter().map(Cell::text)),
        };
        written.map_err(unwritable)
    })?;
    findings.cut_cells = workbook.map_or(Ok(0), |workbook| workbook.save(&mut out))?;
    out.flush().map_err(unwritable)?;
    Ok(findings)
}

/// Waits for each row in turn. Once the run is over, those that have not ended are left out.
fn for_each_ended(
    batch: &Batch,
    record: &Record,
    woken: &Receiver<()>,
    mut write: impl FnMut(Row, Entry) -> Result<(), String>,
) -> Result<(), String> {
    let mut is_over = false;
    for (index, row) in batch.rows().enumerate() {
        let mut has_ended = record.has_ended(index)?;
        while !has_ended && !is_over {
            is_over = woken.recv().is_err();
            has_ended = record.has_ended(index)?;
        }
        if has_ended {
            write(row?, record.read(index)?.unwrap_or_default())?;
        } else if index >= record.rows_begun() {
            break;
        }
    }
    // To leave sooner would look like a failure to the runner.
    while woken.recv().is_ok() {}
    Ok(())
}

fn unwritable(error: io::Error) -> String {
    format!("cannot write the results: {error}")
}
