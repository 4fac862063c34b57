//! Calls with the same claim. They meet the same obstacles, so they wait and move as one line.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::{Waiter, Why};
use crate::model::{Claim, Time, Totals, Unit};

/// Calls that spend no tokens must not wait behind those that do, so the units are part of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct FlowKey {
    pub claim: Claim,
    pub units: SmallVec<[Unit; 4]>,
}

impl FlowKey {
    pub fn hash_code(&self) -> u64 {
        FixedState::default().hash_one(self)
    }
}

#[derive(Debug)]
pub(super) struct Flow {
    pub key: FlowKey,
    /// In order of arrival.
    waiters: VecDeque<Waiter>,
    pub totals: Totals,
    /// No waiter expires before this.
    pub first_expiry: Time,
    /// The gate that it waits at, and why.
    pub parked: Option<(usize, Why)>,
}

impl Flow {
    pub fn new(key: FlowKey) -> Self {
        let (waiters, totals) = Default::default();
        Self { key, waiters, totals, first_expiry: Time::UNKNOWN, parked: None }
    }

    pub fn head(&self) -> Option<&Waiter> {
        self.waiters.front()
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn seqs(&self) -> impl Iterator<Item = u64> {
        self.waiters.iter().map(|waiter| waiter.seq)
    }

    pub fn is_last(&self, seq: u64) -> bool {
        self.waiters.back().is_some_and(|last| last.seq == seq)
    }

    pub fn get(&self, seq: u64) -> Option<&Waiter> {
        self.waiters.get(self.position(seq).ok()?)
    }

    fn position(&self, seq: u64) -> Result<usize, usize> {
        // Calls nearly always join at one end and leave at the other.
        match (self.waiters.front(), self.waiters.back()) {
            (Some(first), _) if first.seq == seq => Ok(0),
            (_, Some(last)) if last.seq == seq => Ok(self.waiters.len() - 1),
            (_, Some(last)) if last.seq < seq => Err(self.waiters.len()),
            _ => self.waiters.binary_search_by_key(&seq, |waiter| waiter.seq),
        }
    }

    pub fn insert(&mut self, waiter: Waiter) {
        self.totals.add(&waiter.cost);
        self.first_expiry = self.first_expiry.min(waiter.expiry);
        self.waiters.insert(self.position(waiter.seq).unwrap_or_else(|index| index), waiter);
    }

    pub fn remove(&mut self, seq: u64) -> Option<Waiter> {
        let waiter = self.waiters.remove(self.position(seq).ok()?)?;
        self.totals.remove(&waiter.cost);
        Some(waiter)
    }

    /// The waiters that cannot wait until `time`.
    pub fn expiring_before(&mut self, time: Time) -> Vec<u64> {
        if self.first_expiry >= time {
            return Vec::new();
        }
        let expiries = self.waiters.iter().map(|waiter| waiter.expiry);
        self.first_expiry = expiries.filter(|expiry| *expiry >= time).min().unwrap_or(Time::UNKNOWN);
        self.waiters.iter().filter(|waiter| waiter.expiry < time).map(|waiter| waiter.seq).collect()
    }
}
