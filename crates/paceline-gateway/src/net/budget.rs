//! A bound on the bytes that many bodies hold together.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Budget {
    used: AtomicUsize,
    most: AtomicUsize,
}

impl Budget {
    pub fn new(most: usize) -> Self {
        Self { used: AtomicUsize::new(0), most: AtomicUsize::new(most) }
    }

    pub fn resize(&self, most: usize) {
        self.most.store(most, Relaxed);
    }

    pub fn is_spent(&self) -> bool {
        self.used.load(Relaxed) >= self.most.load(Relaxed)
    }

    pub fn spend(&self, bytes: usize) {
        self.used.fetch_add(bytes, Relaxed);
    }

    pub fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}
