//! Lets a job take over the ticket of the one that it has replaced, in their engine's queue.
//!
//! Otherwise each update would go to the back of that queue, and a value that changes often would never be sent.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tokio::sync::Mutex;

/// Nobody comes for the ticket of a job that was cancelled, or whose successor another gateway has taken.
const MAX_KEPT: usize = 4096;

#[derive(Default)]
pub struct Ticket {
    /// The job's number in the queue. The first sender draws it.
    pub number: OnceLock<u64>,
    /// Two calls must never wait under one number, so a job waits here until the one before has left.
    pub(crate) in_use: Mutex<()>,
}

/// By the place of their jobs.
#[derive(Default)]
pub(crate) struct Tickets(BTreeMap<i64, Arc<Ticket>>);

impl Tickets {
    pub fn of(&mut self, place: i64) -> Arc<Ticket> {
        if self.0.len() >= MAX_KEPT {
            self.0.pop_first();
        }
        Arc::clone(self.0.entry(place).or_default())
    }

    /// Its job has had its turn, or has been turned away.
    pub fn used(&mut self, place: i64) {
        self.0.remove(&place);
    }

    /// After a reload a provider may have a new engine, which has its own numbers.
    pub fn void_all(&mut self) {
        self.0.clear();
    }
}
