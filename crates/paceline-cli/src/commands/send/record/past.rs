//! What an earlier start of a run has left, and whether today's rows are still its rows.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::super::batch::{Batch, MAX_ROWS};
use super::entry::{Entry, FINISHED, Head, State, VERSION};
use super::index::{Index, Slot};
use super::tally::Tally;
use super::trouble;

const FORGET_IT: &str = "give --fresh to forget it and send every row";

/// What to do with the record that a run's id already has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Resume,
    /// Resume it, and send the rows in doubt again too.
    RetryReview,
    /// Resume it if it was interrupted.
    ResumeOrNew,
    New,
}

pub struct Past {
    pub index: Index,
    /// Of the record's last whole line.
    pub end: u64,
    /// `None` for a new run.
    pub salt: Option<String>,
    pub earlier: Earlier,
}

#[derive(Clone, Copy, Default)]
pub struct Earlier {
    /// The rows that are not sent again. Those that stopped had no effect, so they are.
    pub ended: Tally,
    /// The index of the last row that has succeeded.
    pub last_success: Option<usize>,
    /// How the finished run ended that this one takes the place of.
    pub replaced: Option<Tally>,
}

impl Past {
    /// What a run would start from, with nothing locked or changed.
    pub fn peek(path: &Path, start: Start, batch: &Batch) -> Result<Self, String> {
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::none(batch),
            opened => Self::load(path, &opened.map_err(|error| trouble(path, &error))?, start, batch),
        }
    }

    pub fn load(path: &Path, file: &File, start: Start, batch: &Batch) -> Result<Self, String> {
        let mut past = Self::none(batch)?;
        if start == Start::New {
            return Ok(past);
        }
        let is_finished = past.scan(path, file)?;
        if is_finished && start == Start::ResumeOrNew {
            let replaced = past.tally(file).map_err(|error| trouble(path, &error))?;
            past = Self::none(batch)?;
            past.earlier.replaced = Some(replaced);
        } else {
            past.compare(path, file, start, batch)?;
        }
        Ok(past)
    }

    fn none(batch: &Batch) -> Result<Self, String> {
        let earlier = Earlier { ended: Tally::of(batch.row_count), ..Earlier::default() };
        Ok(Self { index: Index::new(batch.scratch.file()?), end: 0, salt: None, earlier })
    }

    /// Says whether the run has finished. A last line without its end was cut by a crash, and is left out.
    fn scan(&mut self, path: &Path, file: &File) -> Result<bool, String> {
        let refuse = |cause: String| format!("{} {cause}, or {FORGET_IT}", path.display());
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        let mut is_finished = false;
        for number in 1.. {
            line.clear();
            let read = reader.read_until(b'\n', &mut line);
            read.map_err(|error| refuse(format!("cannot be read ({error}); mend that")))?;
            if !line.ends_with(b"\n") {
                break;
            }
            let damaged = || refuse(format!("is damaged in line {number}; restore it"));
            is_finished = line == FINISHED;
            if number == 1 {
                let head: Head = serde_json::from_slice(&line).map_err(|_| damaged())?;
                if head.version != VERSION {
                    return Err(refuse(format!(
                        "has format {}; resume it with a newer Paceline",
                        head.version
                    )));
                }
                self.salt = Some(head.salt);
            } else if !is_finished {
                let entry = serde_json::from_slice::<Entry>(&line).ok();
                let entry = entry.filter(|it| it.index < MAX_ROWS).ok_or_else(damaged)?;
                let slot = Slot { offset: self.end, length: line.len() as u64, has_ended: false };
                self.index.set(entry.index, Some(slot)).map_err(|error| trouble(path, &error))?;
            }
            self.end += line.len() as u64;
        }
        Ok(is_finished)
    }

    fn tally(&self, file: &File) -> io::Result<Tally> {
        let mut tally = Tally::of(self.index.len);
        for row in 0..self.index.len {
            if let Some(slot) = self.index.get(row)? {
                tally.add(slot.entry_in(file)?.state);
            }
        }
        Ok(tally)
    }

    /// Marks the rows that have ended, and forgets those that have changed and had no effect.
    fn compare(&mut self, path: &Path, file: &File, start: Start, batch: &Batch) -> Result<(), String> {
        let failed = |error| trouble(path, &error);
        let mut rows = batch.rows();
        for at in 0..self.index.len {
            let row = rows.next().transpose()?;
            let Some(slot) = self.index.get(at).map_err(failed)? else { continue };
            let entry = slot.entry_in(file).map_err(failed)?;
            // Whoever asks for a row in doubt to be sent again may also mend it first.
            let is_open = start == Start::RetryReview && entry.state != State::Success;
            let is_same = match &row {
                Some(row) => batch.has_identity(row, entry.request)?,
                None => false,
            };
            if !is_same && entry.may_have_had_effect() && !is_open {
                let row = row.map_or("a row that is now gone".into(), |it| format!("row {}", it.number));
                return Err(format!(
                    "this run has already sent {row}, as a different request; put the file and the templates \
                     back as they were to resume it, or {FORGET_IT}"
                ));
            }
            if !is_same {
                self.index.set(at, None).map_err(failed)?;
            } else if matches!(entry.state, State::Success | State::Review) && !is_open {
                self.index.set(at, Some(Slot { has_ended: true, ..slot })).map_err(failed)?;
                self.earlier.ended.add(entry.state);
                if entry.state == State::Success {
                    self.earlier.last_success = Some(at);
                }
            }
        }
        Ok(())
    }
}

/// False also where the record cannot be read.
pub fn is_unfinished(path: &Path) -> bool {
    let last_bytes = || -> io::Result<_> {
        let (file, mut bytes) = (File::open(path)?, [0; FINISHED.len()]);
        file.read_exact_at(&mut bytes, file.metadata()?.len().saturating_sub(FINISHED.len() as u64))?;
        Ok(bytes)
    };
    last_bytes().is_ok_and(|bytes| bytes != FINISHED)
}
