//! The counting algorithms, in whole nanoseconds so that every edge is exact.

use std::collections::VecDeque;
use std::fmt::Debug;

use crate::limit::{Algorithm, Limit};

pub(crate) type Nanos = u128;

/// What has been spent against one limit. Every method but `advance` speaks of the time last advanced to.
pub(crate) trait Counter: Debug + Send + Sync {
    /// Moves to `now`, which never goes back.
    fn advance(&mut self, now: Nanos);
    /// What counts against the capacity. It can be more than the capacity where refusals are charged.
    fn used(&self) -> u64;
    fn charge(&mut self, cost: u64);
    /// The time until what providers call the reset.
    fn reset(&self) -> Nanos;
    /// The time until `used` has fallen to `target`. Asked only while it is above.
    fn time_until(&self, target: u64) -> Nanos;
    /// An accepted call ended.
    fn finish(&mut self) {}
}

pub(crate) fn for_limit(limit: &Limit) -> Box<dyn Counter> {
    let window = limit.window.as_nanos();
    let capacity = u128::from(limit.capacity);
    match limit.algorithm {
        Algorithm::Fixed => Box::new(Fixed { window, aligned: true, ..Fixed::default() }),
        Algorithm::Anchored => Box::new(Fixed { window, ..Fixed::default() }),
        Algorithm::Sliding => Box::new(Sliding { window, capacity, ..Sliding::default() }),
        Algorithm::Weighted => Box::new(Weighted { window, ..Weighted::default() }),
        Algorithm::Bucket => {
            Box::new(Bucket { window, capacity, rate: limit.rate.into(), ..Bucket::default() })
        }
        Algorithm::InFlight => Box::new(InFlight { guess: window, open: 0 }),
    }
}

#[derive(Debug, Default)]
struct Fixed {
    /// Windows follow one another from time zero. Otherwise each opens at its first request.
    aligned: bool,
    window: Nanos,
    now: Nanos,
    closes: Option<Nanos>,
    used: u64,
}

impl Counter for Fixed {
    fn advance(&mut self, now: Nanos) {
        if self.closes.take_if(|closes| *closes <= now).is_some() {
            self.used = 0;
        }
        if self.aligned {
            self.closes = Some(now - now % self.window + self.window);
        }
        self.now = now;
    }

    fn used(&self) -> u64 {
        self.used
    }

    fn charge(&mut self, cost: u64) {
        self.closes.get_or_insert(self.now + self.window);
        self.used = self.used.saturating_add(cost);
    }

    fn reset(&self) -> Nanos {
        self.closes.map_or(self.window, |closes| closes - self.now)
    }

    fn time_until(&self, _: u64) -> Nanos {
        self.reset()
    }
}

#[derive(Debug, Default)]
struct Sliding {
    window: Nanos,
    capacity: u128,
    now: Nanos,
    /// At most `capacity` entries, oldest first.
    log: VecDeque<Entry>,
    charged: u128,
    expired: u128,
}

#[derive(Debug)]
struct Entry {
    expires: Nanos,
    /// All that was charged up to and including this entry, so that a wait is a binary search.
    charged: u128,
}

impl Counter for Sliding {
    fn advance(&mut self, now: Nanos) {
        while let Some(oldest) = self.log.pop_front_if(|entry| entry.expires <= now) {
            self.expired = oldest.charged;
        }
        self.now = now;
    }

    fn used(&self) -> u64 {
        narrow(self.charged - self.expired)
    }

    fn charge(&mut self, cost: u64) {
        if cost == 0 {
            return;
        }
        self.charged += u128::from(cost);
        self.log.push_back(Entry { expires: self.now + self.window, charged: self.charged });
        // Where later entries fill the window by themselves, an earlier one decides nothing.
        while let Some(oldest) = self.log.pop_front_if(|entry| self.charged - entry.charged >= self.capacity)
        {
            self.expired = oldest.charged;
        }
    }

    fn reset(&self) -> Nanos {
        self.log.front().map_or(0, |oldest| oldest.expires - self.now)
    }

    fn time_until(&self, target: u64) -> Nanos {
        let last_to_go = self.log.partition_point(|entry| self.charged - entry.charged > target.into());
        self.log.get(last_to_go).map_or(0, |entry| entry.expires - self.now)
    }
}

#[derive(Debug, Default)]
struct Weighted {
    window: Nanos,
    now: Nanos,
    previous: u64,
    current: u64,
}

impl Weighted {
    /// The longest time before a window's end at which `count` weighs less than `target + 1`.
    fn lead(&self, count: u64, target: u64) -> Nanos {
        (u128::from(target) + 1).saturating_mul(self.window).div_ceil(count.max(1).into()) - 1
    }
}

impl Counter for Weighted {
    fn advance(&mut self, now: Nanos) {
        let windows_passed = now / self.window - self.now / self.window;
        if windows_passed > 0 {
            self.previous = if windows_passed == 1 { self.current } else { 0 };
            self.current = 0;
        }
        self.now = now;
    }

    fn used(&self) -> u64 {
        // Rounding down is exact here: an estimate is below a whole number just when its floor is.
        let carried = u128::from(self.previous).saturating_mul(self.reset()) / self.window;
        narrow(carried).saturating_add(self.current)
    }

    fn charge(&mut self, cost: u64) {
        self.current = self.current.saturating_add(cost);
    }

    fn reset(&self) -> Nanos {
        self.window - self.now % self.window
    }

    fn time_until(&self, target: u64) -> Nanos {
        match target.checked_sub(self.current) {
            Some(room) => self.reset().saturating_sub(self.lead(self.previous, room)),
            None => self.reset() + self.window.saturating_sub(self.lead(self.current, target)),
        }
    }
}

#[derive(Debug, Default)]
struct Bucket {
    window: Nanos,
    capacity: u128,
    rate: u128,
    now: Nanos,
    /// Missing tokens times `window`, so that each nanosecond repays exactly `rate`.
    debt: u128,
}

impl Counter for Bucket {
    fn advance(&mut self, now: Nanos) {
        self.debt = self.debt.saturating_sub((now - self.now).saturating_mul(self.rate));
        self.now = now;
    }

    fn used(&self) -> u64 {
        narrow(self.debt.div_ceil(self.window))
    }

    fn charge(&mut self, cost: u64) {
        let debt = self.debt.saturating_add(self.window.saturating_mul(cost.into()));
        self.debt = debt.min(self.window.saturating_mul(self.capacity));
    }

    fn reset(&self) -> Nanos {
        self.time_until(0)
    }

    fn time_until(&self, target: u64) -> Nanos {
        match self.rate {
            // It never refills, but an answer has to name some time.
            0 => self.window,
            rate => self.debt.saturating_sub(self.window.saturating_mul(target.into())).div_ceil(rate),
        }
    }
}

#[derive(Debug)]
struct InFlight {
    guess: Nanos,
    open: u64,
}

impl Counter for InFlight {
    fn advance(&mut self, _: Nanos) {}

    fn used(&self) -> u64 {
        self.open
    }

    fn charge(&mut self, _: u64) {
        self.open += 1;
    }

    fn reset(&self) -> Nanos {
        0
    }

    fn time_until(&self, _: u64) -> Nanos {
        self.guess
    }

    fn finish(&mut self) {
        self.open = self.open.saturating_sub(1);
    }
}

fn narrow(count: u128) -> u64 {
    count.try_into().unwrap_or(u64::MAX)
}
