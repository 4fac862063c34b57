//! A token bucket, kept as the time at which it is full again.

use crate::model::{Rate, Span, Time};
use crate::snapshot::Bucket;

impl Bucket {
    pub fn room_at(&self, rate: Rate, burst: u64, amount: u64, now: Time) -> Time {
        let time = self.full_at.max(now) + rate.time_for(amount) - rate.time_for(burst);
        // A microsecond covers the rounding of the times that were added up.
        if amount <= burst && time <= self.refills_from.max(now) + Span(1000) { now } else { time }
    }

    pub fn take(&mut self, rate: Rate, amount: u64, now: Time, arrived: Time) {
        if self.full_at <= now {
            self.refills_from = arrived;
        }
        self.full_at = self.full_at.max(arrived) + rate.time_for(amount);
    }

    pub fn give_back(&mut self, rate: Rate, amount: u64) {
        self.full_at = self.full_at - rate.time_for(amount);
    }

    /// The call that was expected to arrive by `expected` has been answered at `heard`.
    pub fn confirm(&mut self, rate: Rate, amount: u64, expected: Time, heard: Time) {
        // Later calls may also be late, so no more time is given back than this call took.
        let early = (expected - heard).min(rate.time_for(amount));
        if self.refills_from == expected {
            self.refills_from = expected - early;
            self.full_at = self.full_at - early;
        }
    }

    pub fn taken(&self, rate: Rate, now: Time) -> u64 {
        ((self.full_at - self.refills_from.max(now)).as_secs_f64() * rate.per_second()).round() as u64
    }
}
