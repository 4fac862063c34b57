//! A thread and a runtime for each core, among which callers' connections are dealt.
//!
//! A connection stays on its thread, so no call crosses cores, and each thread's writes can leave
//! together. A runtime that steals work would allow neither.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// A runtime takes a few descriptors, so a low limit on open files allows fewer of them.
const MIN_CONNECTIONS_FOR_A_CORE: usize = 128;

/// The threads end when it is dropped. The default has none, and uses the caller's runtime.
#[derive(Default)]
pub(crate) struct Cores {
    threads: Vec<(Handle, oneshot::Sender<()>)>,
    turn: AtomicUsize,
}

impl Cores {
    pub fn start(limit: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let count = cores.min(limit / MIN_CONNECTIONS_FOR_A_CORE);
        if count < 2 {
            return Self::default();
        }
        let threads = (0..count).map(|_| start_thread()).collect::<io::Result<_>>().unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot start a thread for each core; check the limit on threads");
            Vec::new()
        });
        Self { threads, turn: AtomicUsize::new(0) }
    }

    /// The runtime whose turn it is to take a connection.
    pub(super) fn next(&self) -> Handle {
        let index = self.turn.fetch_add(1, Relaxed).checked_rem(self.threads.len());
        index.map_or_else(Handle::current, |index| self.threads[index].0.clone())
    }
}

fn start_thread() -> io::Result<(Handle, oneshot::Sender<()>)> {
    let (started, handle) = std::sync::mpsc::channel();
    let (keep_running, stop) = oneshot::channel();
    // The runtime is made on its thread, because it may not be dropped within another.
    std::thread::Builder::new().name("paceline-calls".into()).spawn(move || {
        let runtime = Builder::new_current_thread().enable_all().build();
        let _ = started.send(runtime.as_ref().map(|it| it.handle().clone()).map_err(io::Error::kind));
        let _ = runtime.map(|runtime| runtime.block_on(stop));
    })?;
    Ok((handle.recv().map_err(io::Error::other)??, keep_running))
}
