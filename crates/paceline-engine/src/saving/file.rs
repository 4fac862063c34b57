//! A ledger's file, which only ever ends with a whole line or one that is cut short.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use paceline_core::snapshot::Snapshot;
use tempfile::NamedTempFile;

/// The file is compacted once it has grown by this much, and has doubled.
const MIN_GROWTH: u64 = 1 << 20;

/// The extension of an empty file, which tells the owner that another process counts beside it.
const WANTED: &str = "wanted";

pub(crate) struct LedgerFile {
    pub path: PathBuf,
    /// Keeps other processes out. `None` once it is released, and then nothing more is written.
    lock: Option<File>,
    /// Opened by the first append, so that an idle provider costs no write.
    handle: Option<Arc<File>>,
    /// Up to the end of the last whole line.
    length: u64,
    compact_at: u64,
}

impl LedgerFile {
    /// Also returns what the file holds, if it exists.
    pub fn open(path: &Path) -> io::Result<(Self, Option<Vec<u8>>)> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let lock = lock(&path.with_added_extension("lock"))?;
        // Left for an earlier owner, if it is there at all.
        let _ = fs::remove_file(path.with_added_extension(WANTED));
        let saved = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            saved => Some(saved?),
        };
        let last_line_end = saved.as_ref().and_then(|saved| saved.iter().rposition(|byte| *byte == b'\n'));
        let length = last_line_end.map_or(0, |end| end as u64 + 1);
        let file = Self { path: path.into(), lock: Some(lock), handle: None, length, compact_at: MIN_GROWTH };
        Ok((file, saved))
    }

    /// What a file that another process owns holds so far. Leaves that process a mark.
    pub fn read_beside_owner(path: &Path) -> Option<Vec<u8>> {
        let _ = private().open(path.with_added_extension(WANTED));
        fs::read(path).ok().filter(|saved| saved.contains(&b'\n'))
    }

    /// Whether another process has found it taken.
    pub fn was_wanted(&self) -> bool {
        self.path.with_added_extension(WANTED).exists()
    }

    /// Removes it, with its lock. A file that stays behind is only read again.
    pub fn discard(&mut self) {
        if self.is_ours() {
            let _ = fs::remove_file(&self.path);
            for extension in [WANTED, "lock"] {
                let _ = fs::remove_file(self.path.with_added_extension(extension));
            }
        }
        self.release();
    }

    pub fn is_ours(&self) -> bool {
        self.lock.is_some()
    }

    pub fn release(&mut self) {
        // Closing it is not enough while a child process that is just starting has a copy.
        let _ = self.lock.take().map(|lock| lock.unlock());
        self.handle = None;
    }

    pub fn handle(&self) -> Option<Arc<File>> {
        self.handle.clone()
    }

    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if !self.is_ours() {
            return Ok(());
        }
        if self.length == 0 {
            self.write(&Snapshot::opening().encode())?;
        }
        self.write(lines)
    }

    /// A write that fails may leave half a line, so the file is opened anew, and cut back, before the next.
    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        let handle = match self.handle.take() {
            Some(handle) => handle,
            None => {
                let file = private().append(true).open(&self.path)?;
                file.set_len(self.length)?;
                Arc::new(file)
            }
        };
        (&*handle).write_all(lines)?;
        self.length += lines.len() as u64;
        self.handle = Some(handle);
        Ok(())
    }

    /// The present length, if a compaction is due. One that fails is tried again only after as much growth.
    pub fn start_compaction(&mut self) -> Option<u64> {
        if self.length < self.compact_at || self.handle.is_none() {
            return None;
        }
        self.compact_at = 2 * self.length;
        Some(self.length)
    }

    /// Puts `draft` in the file's place, with the lines that were appended from `offset` on.
    pub fn replace_with(&mut self, mut draft: NamedTempFile, offset: Option<u64>) -> io::Result<()> {
        if !self.is_ours() {
            return Ok(());
        }
        let compacted = draft.stream_position()?;
        if let Some(offset) = offset {
            let mut old = File::open(&self.path)?;
            old.seek(SeekFrom::Start(offset))?;
            io::copy(&mut old.take(self.length - offset), draft.as_file_mut())?;
        }
        let length = draft.stream_position()?;
        self.handle = Some(Arc::new(draft.persist(&self.path)?));
        self.length = length;
        self.compact_at = compacted + compacted.max(MIN_GROWTH);
        Ok(())
    }
}

fn lock(path: &Path) -> io::Result<File> {
    loop {
        let file = private().open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::new(
                io::ErrorKind::WouldBlock,
                "another Paceline is using it; give each its own data folder",
            ),
            TryLockError::Error(error) => error,
        })?;
        // Its last owner may have removed it in between, and a lock on such a file keeps nobody out.
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            let locked = file.metadata()?.ino();
            if !fs::metadata(path).is_ok_and(|named| named.ino() == locked) {
                continue;
            }
        }
        return Ok(file);
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).write(true);
    options
}
