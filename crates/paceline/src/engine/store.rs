//! The file that a ledger is saved in.
//!
//! Changes are appended before the grant that needs them is used, which is all that a killed
//! process needs. A thread then flushes them to the disk, against a loss of power.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use paceline_core::ledger::Ledger;

/// The file is written anew once its changes are this large, and larger than the ledger.
const COMPACT_AT: usize = 1 << 20;
const FLUSH_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Store {
    path: PathBuf,
    /// `None` until the first write, and after a failed one, which may have left half a line.
    file: Option<Arc<File>>,
    whole: usize,
    appended: usize,
    failing: bool,
    flusher: SyncSender<Arc<File>>,
    _lock: File,
}

impl Store {
    /// Also returns what the file holds, if it exists.
    pub fn open(path: &Path) -> io::Result<(Self, Option<Vec<u8>>)> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let lock = private().open(path.with_added_extension("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                io::Error::other("another Paceline is using it; give each its own data folder")
            }
            TryLockError::Error(error) => error,
        })?;
        let saved = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            saved => Some(saved?),
        };
        let (flusher, files) = sync_channel::<Arc<File>>(1);
        std::thread::Builder::new().name("paceline-flush".into()).spawn(move || {
            for file in files {
                // A disk that fails here fails the next write too, and that is reported.
                let _ = file.sync_data();
                std::thread::sleep(FLUSH_EVERY);
            }
        })?;
        Ok((
            Self {
                path: path.into(),
                file: None,
                whole: 0,
                appended: 0,
                failing: false,
                flusher,
                _lock: lock,
            },
            saved,
        ))
    }

    /// A disk that fails must not stop the calls: the limits still hold in memory.
    pub fn save(&mut self, ledger: &mut Ledger) {
        let result = match self.file.take().filter(|_| self.appended < COMPACT_AT.max(self.whole)) {
            Some(file) => self.append(file, &ledger.save_changes()),
            None => self.replace(&ledger.save_all()),
        };
        if let (Err(error), false) = (&result, self.failing) {
            tracing::error!(file = %self.path.display(), %error, "cannot save counts; a restart would forget them");
        }
        self.failing = result.is_err();
    }

    pub fn save_whole(&mut self, ledger: &mut Ledger) {
        self.file = None;
        self.save(ledger);
    }

    fn append(&mut self, file: Arc<File>, lines: &[u8]) -> io::Result<()> {
        (&*file).write_all(lines)?;
        self.appended += lines.len();
        // If the channel is full, a flush that covers these lines is already due.
        let _ = self.flusher.try_send(Arc::clone(&file));
        self.file = Some(file);
        Ok(())
    }

    pub fn replace(&mut self, lines: &[u8]) -> io::Result<()> {
        self.file = None;
        let draft = self.path.with_added_extension("new");
        let mut file = private().truncate(true).open(&draft)?;
        file.write_all(lines)?;
        file.sync_data()?;
        fs::rename(&draft, &self.path)?;
        self.file = Some(Arc::new(file));
        self.whole = lines.len();
        self.appended = 0;
        Ok(())
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).write(true);
    options
}
