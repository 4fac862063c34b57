//! The record of a run: a JSON Lines file that says what has become of each row.
//!
//! A row's last line is its state. `sending` reaches the disk before its request leaves. Other
//! lines need no flush, because losing one only leaves its row in doubt, which is the safe side.
//! Answers stay in the file, and memory holds only where each row's last line is.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paceline_core::model::AccountId;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::batch::{Identity, digest};
use super::tally::Tally;

const VERSION: u32 = 1;

/// What to do with the record that a run's id already has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Resume,
    /// Resume it if it was interrupted.
    ResumeOrNew,
    New,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Waiting,
    Sending,
    Success,
    Stop,
    Review,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Among the file's rows, from 0.
    pub index: usize,
    pub request: u64,
    pub state: State,
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

/// The first attempt that may have had an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    pub since_ms: i64,
    pub account: AccountId,
    /// It carried the row's idempotency key.
    pub keyed: bool,
}

#[derive(Serialize, Deserialize)]
struct Head {
    version: u32,
    /// Makes this run's idempotency keys unlike any other's.
    #[serde(default)]
    salt: String,
}

const FINISHED: &[u8] = b"{\"finished\":true}\n";

pub struct Record {
    path: PathBuf,
    file: Arc<File>,
    salt: String,
    index: Mutex<Index>,
    /// How much of the file is known to be on the disk.
    flushed: tokio::sync::Mutex<u64>,
}

/// What is kept in memory of a record.
#[derive(Default)]
pub struct Index {
    rows: Vec<Option<Latest>>,
    end: u64,
    salt: Option<String>,
    finished: bool,
    /// How the finished run ended that this one takes the place of.
    pub replaced: Option<Tally>,
    /// A write failed, and may have left half a line.
    broken: bool,
}

#[derive(Clone, Copy)]
struct Latest {
    offset: u64,
    length: usize,
    request: u64,
    state: State,
    /// The provider has acted on the row, or may have.
    binding: bool,
}

impl Record {
    /// Holds the run's lock until it is dropped.
    pub fn open(path: &Path, start: Start, rows: &[Identity]) -> Result<Self, String> {
        let failed = |error| trouble(path, &error);
        let folder = path.parent().unwrap_or(Path::new("."));
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
        let file =
            OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path).map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                "this run is going on in another process; wait for it, or give other work another --run-id"
                    .into()
            }
            TryLockError::Error(error) => failed(error),
        })?;
        let index = Index::load(path, &file, start, rows)?;
        file.set_len(index.end).map_err(failed)?;

        let is_new = index.salt.is_none();
        let salt = index.salt.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let (file, index) = (Arc::new(file), Mutex::new(index));
        let record = Self { path: path.into(), file, salt, index, flushed: 0.into() };
        if is_new {
            record.append(&line(&Head { version: VERSION, salt: record.salt.clone() }))?;
            record.file.sync_all().and_then(|()| File::open(folder)?.sync_all()).map_err(failed)?;
        }
        Ok(record)
    }

    pub fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock()
    }

    /// The same for a row in every attempt and every resumption, and for no other row or run.
    pub fn key(&self, entry: &Entry) -> String {
        let bytes = digest([&*self.salt, &entry.index.to_string(), &entry.request.to_string()]);
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
    }

    pub fn read(&self, row: usize) -> Result<Option<Entry>, String> {
        let Some(latest) = self.index().rows[row] else { return Ok(None) };
        let mut line = vec![0; latest.length];
        let read = self.file.read_exact_at(&mut line, latest.offset);
        read.and_then(|()| Ok(serde_json::from_slice(&line)?)).map_err(|error| trouble(&self.path, &error))
    }

    pub fn write(&self, entry: &Entry) -> Result<(), String> {
        let line = line(entry);
        let offset = self.append(&line)?;
        self.index().rows[entry.index] = Some(Latest::of(entry, offset, line.len()));
        Ok(())
    }

    /// Waits until all that was written is on the disk. Rows that wait together share one flush.
    pub async fn flush(&self) -> Result<(), String> {
        let needed = self.index().end;
        let mut flushed = self.flushed.lock().await;
        if *flushed < needed {
            let (end, file) = (self.index().end, Arc::clone(&self.file));
            let synced = tokio::task::spawn_blocking(move || file.sync_data()).await;
            synced.unwrap_or_else(|error| Err(error.into())).map_err(|error| trouble(&self.path, &error))?;
            *flushed = end;
        }
        Ok(())
    }

    pub async fn finish(&self) -> Result<(), String> {
        self.append(FINISHED)?;
        self.flush().await
    }

    fn append(&self, line: &[u8]) -> Result<u64, String> {
        let mut index = self.index();
        let offset = index.end;
        let mended = if index.broken { self.file.set_len(offset) } else { Ok(()) };
        let written = mended.and_then(|()| (&*self.file).write_all(line));
        index.broken = written.is_err();
        written.map_err(|error| trouble(&self.path, &error))?;
        index.end += line.len() as u64;
        Ok(offset)
    }
}

impl Index {
    /// What a run would start from, with nothing locked or changed.
    pub fn peek(path: &Path, start: Start, rows: &[Identity]) -> Result<Self, String> {
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::empty(rows.len())),
            opened => Self::load(path, &opened.map_err(|error| trouble(path, &error))?, start, rows),
        }
    }

    /// The end of a row that is not to be sent again. One that stopped had no effect, so it is.
    pub fn settled(&self, row: usize) -> Option<State> {
        self.rows[row].map(|it| it.state).filter(|state| matches!(state, State::Success | State::Review))
    }

    fn tally(&self) -> Tally {
        let count = |state| self.rows.iter().flatten().filter(|row| row.state == state).count();
        let [success, stop, review] = [State::Success, State::Stop, State::Review].map(count);
        Tally { rows: self.rows.len(), success, stop, review, earlier: 0 }
    }

    fn empty(rows: usize) -> Self {
        Self { rows: vec![None; rows], ..Self::default() }
    }

    fn load(path: &Path, file: &File, start: Start, rows: &[Identity]) -> Result<Self, String> {
        const REMEDY: &str = "give --fresh to forget it and send every row";
        if start == Start::New {
            return Ok(Self::empty(rows.len()));
        }
        let mut index =
            Self::scan(file).map_err(|cause| format!("{} {cause}, or {REMEDY}", path.display()))?;
        if index.finished && start == Start::ResumeOrNew {
            return Ok(Self { replaced: Some(index.tally()), ..Self::empty(rows.len()) });
        }
        for (at, latest) in index.rows.iter_mut().enumerate() {
            let changed = latest.take_if(|it| rows.get(at).is_none_or(|row| row.request != it.request));
            if changed.is_some_and(|latest| latest.binding) {
                let row =
                    rows.get(at).map_or("a row that is now gone".into(), |it| format!("row {}", it.number));
                return Err(format!(
                    "this run has already sent {row}, as a different request; put the file and the templates \
                     back as they were to resume it, or {REMEDY}"
                ));
            }
        }
        index.rows.resize(rows.len(), None);
        Ok(index)
    }

    /// A last line without its end was cut by a crash, and is left out.
    fn scan(file: &File) -> Result<Self, String> {
        let (mut index, mut reader, mut line) = (Self::default(), BufReader::new(file), Vec::new());
        for number in 1.. {
            line.clear();
            reader
                .read_until(b'\n', &mut line)
                .map_err(|error| format!("cannot be read ({error}); mend that"))?;
            if !line.ends_with(b"\n") {
                break;
            }
            let damaged = || format!("is damaged in line {number}; restore it");
            index.finished = line == FINISHED;
            if number == 1 {
                let head: Head = serde_json::from_slice(&line).map_err(|_| damaged())?;
                if head.version != VERSION {
                    return Err(format!("has format {}; resume it with a newer Paceline", head.version));
                }
                index.salt = Some(head.salt);
            } else if !index.finished {
                let entry = serde_json::from_slice::<Entry>(&line).ok();
                let entry = entry.filter(|it| it.index < super::batch::MAX_ROWS).ok_or_else(damaged)?;
                index.rows.resize(index.rows.len().max(entry.index + 1), None);
                index.rows[entry.index] = Some(Latest::of(&entry, index.end, line.len()));
            }
            index.end += line.len() as u64;
        }
        Ok(index)
    }
}

impl Latest {
    fn of(entry: &Entry, offset: u64, length: usize) -> Self {
        let binding = entry.doubt.is_some() || !matches!(entry.state, State::Waiting | State::Stop);
        Self { offset, length, request: entry.request, state: entry.state, binding }
    }
}

fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("a record's lines are plain data");
    line.push(b'\n');
    line
}

fn trouble(path: &Path, error: &io::Error) -> String {
    format!("cannot keep the run's record in {}: {error}; make room there, or choose --data", path.display())
}

#[cfg(test)]
mod tests;
