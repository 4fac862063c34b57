//! The count of a calendar quota.

use crate::model::{Schedule, Span, Time, WallClock};
use crate::snapshot::Period;

/// The provider's clock may differ from ours by this much, so a period opens this late, and calls
/// this close to its end are counted in the next as well.
const CLOCK_DOUBT: Span = Span::SECOND;

impl Period {
    pub fn ends(&self, clock: WallClock) -> Time {
        clock.time(WallClock::default().timestamp(self.ends))
    }

    pub fn next_opens(&self, clock: WallClock) -> Time {
        self.ends(clock) + CLOCK_DOUBT
    }

    pub fn spent(&mut self, schedule: &Schedule, clock: WallClock, now: Time) -> u64 {
        if now >= self.next_opens(clock) {
            let ends = schedule.next(clock.timestamp(now - CLOCK_DOUBT));
            let follows = ends == schedule.next(WallClock::default().timestamp(self.ends));
            let spent = if follows { self.carried } else { 0 };
            *self = Self { ends: Time::since_epoch(ends), spent, carried: 0 };
        }
        self.spent
    }

    pub fn add(&mut self, schedule: &Schedule, clock: WallClock, amount: u64, now: Time, arrived: Time) {
        self.spent = self.spent(schedule, clock, now) + amount;
        if arrived + CLOCK_DOUBT >= self.ends(clock) {
            self.carried += amount;
        }
    }

    /// Takes back part of what was added at `sent`, unless its period has ended.
    pub fn remove(&mut self, schedule: &Schedule, clock: WallClock, amount: u64, sent: Time) {
        if Time::since_epoch(schedule.next(clock.timestamp(sent - CLOCK_DOUBT))) == self.ends {
            self.spent = self.spent.saturating_sub(amount);
        }
    }
}
