//! Watches a few of the reads that could be shared or cached, and are not.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use paceline_core::model::Time;
use paceline_core::reuse::{Repeated, Repeats, SeenRead};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Between two samples, which are a second apart. The other reads then cost one load of a number.
const MOST_WATCHED: u32 = 100;

pub(crate) struct RepeatWatch {
    watched: AtomicU32,
    repeats: Mutex<Repeats>,
    began: Instant,
}

impl Default for RepeatWatch {
    fn default() -> Self {
        Self { watched: AtomicU32::new(0), repeats: Mutex::default(), began: Instant::now() }
    }
}

impl RepeatWatch {
    pub fn wants_one(&self) -> bool {
        self.watched.load(Relaxed) < MOST_WATCHED && self.watched.fetch_add(1, Relaxed) < MOST_WATCHED
    }

    pub fn now(&self) -> Time {
        Time::ZERO + self.began.elapsed().into()
    }

    pub fn note(&self, read: SeenRead) {
        self.repeats.lock().note(read, self.now());
    }

    pub(super) fn begin_sample(&self) {
        self.watched.store(0, Relaxed);
    }

    pub(super) fn recent(&self) -> Repeated {
        self.repeats.lock().recent(self.now())
    }
}
