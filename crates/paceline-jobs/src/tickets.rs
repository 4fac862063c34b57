//! Keeps the ticket of a job that was recalled from its engine's queue, for the job that replaces it.
//!
//! Otherwise each update would go to the back of that queue, and a value that changes often would never be sent.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// Nobody comes for the ticket of a job that was cancelled, or whose successor another gateway has taken.
const MAX_KEPT: usize = 4096;

/// A job's number in its engine's queue. The sender draws it, unless it has been handed down.
pub type Ticket = Arc<OnceLock<u64>>;

#[derive(Default)]
pub(crate) struct Tickets {
    by_place: BTreeMap<i64, Ticket>,
    /// Counts [`Tickets::void_all`]s.
    pub epoch: u64,
}

impl Tickets {
    pub fn take(&mut self, place: i64) -> Ticket {
        self.by_place.remove(&place).unwrap_or_default()
    }

    /// For a job that took it in `epoch`, and has left the queue. Two calls must never wait under one number.
    pub fn hand_down(&mut self, place: i64, ticket: Ticket, epoch: u64) {
        if epoch == self.epoch {
            self.by_place.insert(place, ticket);
        }
        if self.by_place.len() > MAX_KEPT {
            self.by_place.pop_first();
        }
    }

    /// After a reload a provider may have a new engine, which has its own numbers.
    pub fn void_all(&mut self) {
        *self = Self { by_place: BTreeMap::new(), epoch: self.epoch + 1 };
    }
}
