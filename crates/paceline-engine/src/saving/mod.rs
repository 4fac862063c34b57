//! Saves ledgers, away from the threads that serve calls and outside the engines' locks.
//!
//! Two threads serve all providers. The *writer* appends changes, which is all that a killed process needs,
//! and a grant waits for it. The *flusher* does what can be slow: it flushes files against a loss of power,
//! compacts them, and tries again where the disk has failed. No call waits for the flusher.

mod file;

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use paceline_core::ledger::{Ledger, Unsaved};
use paceline_core::model::Time;
use paceline_core::snapshot::Snapshot;
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

pub(crate) use self::file::LedgerFile;

const FLUSH_INTERVAL: Duration = Duration::from_millis(200);
/// A disk that hangs must not stop the calls. The limits still hold in memory.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// The engine's lock is held while this many meters are copied, and then let go.
const METERS_AT_ONCE: usize = 256;

/// Keeps one ledger's file up to date.
pub(crate) struct Saver {
    ledger: Arc<Mutex<dyn AsMut<Ledger> + Send>>,
    path: PathBuf,
    file: Mutex<LedgerFile>,
    state: SaveState,
}

#[derive(Default)]
struct SaveState {
    /// Saves are numbered: the last that was asked for, and the last that has ended, well or not.
    requested: AtomicU64,
    finished: AtomicU64,
    has_finished: Notify,
    /// It is in a thread's queue. So neither queue is longer than there are providers.
    awaits_writer: AtomicBool,
    awaits_flusher: AtomicBool,
    is_failing: AtomicBool,
    /// Held while the file is written anew.
    rewriting: Mutex<()>,
}

impl Saver {
    pub fn new(file: LedgerFile, ledger: Arc<Mutex<dyn AsMut<Ledger> + Send>>) -> Arc<Self> {
        let path = file.path.clone();
        Arc::new(Self { ledger, path, file: Mutex::new(file), state: SaveState::default() })
    }

    /// Asks the writer to save. Call it under the ledger's lock, so that each change belongs to one save.
    pub fn request(self: &Arc<Self>) {
        static WRITER: OnceLock<Sender<Arc<Saver>>> = OnceLock::new();
        if !self.state.is_failing.load(SeqCst) && !self.state.awaits_writer.swap(true, SeqCst) {
            self.state.requested.fetch_add(1, SeqCst);
            self.hand_to(WRITER.get_or_init(|| start("paceline-writer", Duration::ZERO, Self::save)));
        }
    }

    pub fn is_saved(&self) -> bool {
        self.state.finished.load(SeqCst) >= self.state.requested.load(SeqCst)
    }

    /// Waits until the changes so far are in the file, or the disk has failed.
    pub async fn saved(&self) {
        let wanted = self.state.requested.load(SeqCst);
        loop {
            let has_finished = self.state.has_finished.notified();
            let before = Instant::now();
            tokio::task::yield_now().await;
            if self.state.finished.load(SeqCst) >= wanted {
                return;
            }
            // Under tokio's paused time, a task that slept here would let the clock jump ahead.
            if Instant::now() != before && timeout(WRITE_TIMEOUT, has_finished).await.is_err() {
                return;
            }
        }
    }

    fn save(self: &Arc<Self>) {
        let mut file = self.file.lock();
        let (unsaved, number) = {
            let mut ledger = self.ledger.lock();
            self.state.awaits_writer.store(false, SeqCst);
            (ledger.as_mut().take_unsaved(), self.state.requested.load(SeqCst))
        };
        let written =
            unsaved.as_ref().map_or(Ok(()), |unsaved| self.write(unsaved, |lines| file.append(lines)));
        match (&written, self.state.is_failing.swap(written.is_err(), SeqCst)) {
            (Err(error), false) => {
                tracing::error!(file = %self.path.display(), %error, "cannot save counts; a restart would forget them");
            }
            (Ok(()), true) => tracing::info!(file = %self.path.display(), "counts are saved again"),
            _ => {}
        }
        if let (Err(_), Some(unsaved)) = (written, unsaved) {
            self.ledger.lock().as_mut().put_back(&unsaved.scopes);
        }
        self.state.finished.fetch_max(number, SeqCst);
        self.state.has_finished.notify_waiters();

        static FLUSHER: OnceLock<Sender<Arc<Saver>>> = OnceLock::new();
        if file.is_ours() && !self.state.awaits_flusher.swap(true, SeqCst) {
            self.hand_to(FLUSHER.get_or_init(|| start("paceline-flusher", FLUSH_INTERVAL, Self::flush)));
        }
    }

    fn write(&self, unsaved: &Unsaved, mut write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        write(&unsaved.head.encode())?;
        for scopes in unsaved.scopes.chunks(METERS_AT_ONCE) {
            let snapshot = self.ledger.lock().as_mut().snapshot(scopes);
            write(&snapshot.encode())?;
        }
        Ok(())
    }

    fn flush(self: &Arc<Self>) {
        self.state.awaits_flusher.store(false, SeqCst);
        // While the disk fails, nothing asks the writer to save.
        if self.ledger.lock().as_mut().needs_saving() {
            self.save();
        }

        // A disk that fails here fails the next append too, and that is reported.

        let _ = self.compact();
        let handle = self.file.lock().handle();
        if let Some(handle) = handle {
            let _ = handle.sync_data();
        }
    }

    /// The writer goes on appending meanwhile, and what it adds is copied over at the end.
    fn compact(&self) -> io::Result<()> {
        let _rewriting = self.state.rewriting.lock();
        let Some(offset) = self.file.lock().start_compaction() else { return Ok(()) };
        let whole = self.ledger.lock().as_mut().whole();
        let draft = self.draft(&whole, b"")?;
        self.file.lock().replace_with(draft, Some(offset))
    }

    fn draft(&self, whole: &Unsaved, end: &[u8]) -> io::Result<NamedTempFile> {
        crate::atomic_file::draft(&self.path, |draft| {
            draft.write_all(&Snapshot::opening().encode())?;
            self.write(whole, |lines| draft.write_all(lines))?;
            draft.write_all(end)
        })
    }

    /// Saves the exact counts, and blocks until they are on the disk.
    pub fn close(&self, now: Time) {
        let (_rewriting, mut file) = (self.state.rewriting.lock(), self.file.lock());
        let whole = self.ledger.lock().as_mut().close(now);
        let Some(whole) = whole.filter(|_| file.is_ours()) else { return };
        let draft = self.draft(&whole, &Snapshot::closing().encode());
        if let Err(error) = draft.and_then(|draft| file.replace_with(draft, None)) {
            tracing::error!(file = %self.path.display(), %error, "cannot save counts");
        }
    }

    pub fn was_wanted(&self) -> bool {
        self.file.lock().was_wanted()
    }

    pub fn discard(&self) {
        let _rewriting = self.state.rewriting.lock();
        self.file.lock().discard();
    }

    /// Lets another engine have the file at once, though a thread may still hold this saver.
    pub fn release(&self) {
        self.file.lock().release();
    }

    fn hand_to(self: &Arc<Self>, thread: &Sender<Arc<Self>>) {
        thread.send(Arc::clone(self)).expect("the thread runs for as long as the process");
    }
}

/// Starts a thread that works through its queue, and rests for `interval` after each round.
fn start(name: &str, interval: Duration, work: fn(&Arc<Saver>)) -> Sender<Arc<Saver>> {
    let (sender, queue) = channel();
    let run = move || {
        while let Ok(first) = queue.recv() {
            let round: Vec<_> = std::iter::once(first).chain(queue.try_iter()).collect();
            round.iter().for_each(work);
            thread::sleep(interval);
        }
    };
    thread::Builder::new().name(name.into()).spawn(run).expect("cannot start Paceline's thread");
    sender
}
