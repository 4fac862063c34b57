//! Judges arrivals against several limits at once, without I/O or a clock.

use std::sync::Arc;
use std::time::Duration;

use crate::counter::{self, Counter, Nanos};
use crate::limit::Limit;
use crate::verdict::{Policy, Standing, Verdict};

/// A provider's limits as a plain model, for simulations that keep their own time.
///
/// An accepted arrival takes constant amortised time for each limit. Only [`Limit::sliding`] keeps a log,
/// of at most `n` entries, which a refusal bisects.
///
/// ```
/// use paceline_stub::{Enforcer, Limit};
/// use std::time::Duration;
///
/// let mut provider = Enforcer::new([Limit::sliding(1, Duration::from_secs(1))]);
/// assert!(provider.arrive(Duration::from_millis(500), 1).accepted());
/// assert!(!provider.arrive(Duration::from_millis(1499), 1).accepted());
/// assert!(provider.arrive(Duration::from_millis(1500), 1).accepted());
/// ```
#[derive(Debug)]
pub struct Enforcer {
    meters: Vec<Meter>,
}

impl Enforcer {
    /// Starts at time zero with nothing spent. With no limits it accepts everything.
    pub fn new(limits: impl IntoIterator<Item = Limit>) -> Self {
        let meters = limits.into_iter().enumerate().map(|(n, limit)| Meter::new(Policy::new(n, limit, None)));
        Self { meters: meters.collect() }
    }

    /// Judges a call that arrives at `now`, and charges all limits together or none.
    ///
    /// `cost` applies to every limit but [`Limit::in_flight`]. A time earlier than the last is taken as
    /// the last.
    pub fn arrive(&mut self, now: Duration, cost: u64) -> Verdict {
        let all = 0..self.meters.len();
        judge(&mut self.meters, all, now, |_| cost)
    }

    /// Reports that an accepted call ended, which frees its place in flight.
    pub fn finish(&mut self) {
        self.meters.iter_mut().for_each(Meter::finish);
    }

    /// Adds a count of `limit` with nothing spent, as for another account, and returns its position.
    ///
    /// [`Dialect::Github`](crate::Dialect::Github) states `resource` as the group of paths that it covers.
    pub fn add(&mut self, limit: Limit, resource: Option<&str>) -> usize {
        let position = self.meters.len();
        self.meters.push(Meter::new(Policy::new(position, limit, resource.map(str::to_owned))));
        position
    }

    /// As [`Enforcer::arrive`], for a call that only the limits at `positions` cover, and that has a
    /// `cost` in each unit. Positions that hold no limit are ignored.
    pub fn arrive_at(&mut self, positions: &[usize], now: Duration, cost: impl Fn(&str) -> u64) -> Verdict {
        let known = self.meters.len();
        let chosen = positions.iter().copied().filter(move |position| *position < known);
        judge(&mut self.meters, chosen, now, |limit| cost(limit.unit_name()))
    }

    /// As [`Enforcer::finish`], for a call that [`Enforcer::arrive_at`] accepted.
    pub fn finish_at(&mut self, positions: &[usize]) {
        for &position in positions {
            if let Some(meter) = self.meters.get_mut(position) {
                meter.finish();
            }
        }
    }
}

/// Judges one call against the `chosen` indices of `meters`.
pub(crate) fn judge(
    meters: &mut [Meter],
    chosen: impl Iterator<Item = usize> + Clone,
    now: Duration,
    price: impl Fn(&Limit) -> u64,
) -> Verdict {
    let cost_of = |meter: &Meter| if meter.policy.limit.is_rate() { price(&meter.policy.limit) } else { 1 };
    let mut accepted = true;
    for index in chosen.clone() {
        let meter = &mut meters[index];
        meter.advance(now.as_nanos());
        accepted &= meter.admits(cost_of(meter));
    }
    let standings = chosen.map(|index| {
        let meter = &mut meters[index];
        meter.settle(cost_of(meter), accepted)
    });
    Verdict { accepted, standings: standings.collect() }
}

/// One running count of a limit, with its penalty.
#[derive(Debug)]
pub(crate) struct Meter {
    policy: Arc<Policy>,
    counter: Box<dyn Counter>,
    now: Nanos,
    barred_until: Nanos,
}

impl Meter {
    pub(crate) fn new(policy: Arc<Policy>) -> Self {
        Self { counter: counter::for_limit(&policy.limit), policy, now: 0, barred_until: 0 }
    }

    pub(crate) fn finish(&mut self) {
        self.counter.finish();
    }

    fn advance(&mut self, now: Nanos) {
        self.now = self.now.max(now);
        self.counter.advance(self.now);
    }

    fn admits(&self, cost: u64) -> bool {
        self.penalty_left() == 0 && cost <= self.room()
    }

    fn settle(&mut self, cost: u64, accepted: bool) -> Standing {
        let limit = &self.policy.limit;
        let violated = !accepted && !self.admits(cost);
        if violated && self.penalty_left() == 0 {
            self.barred_until = self.now + limit.penalty.as_nanos();
        }
        if accepted || (limit.counts_refusals && limit.is_rate()) {
            self.counter.charge(cost);
        }
        let penalised = self.penalty_left() > 0;
        Standing {
            policy: Arc::clone(&self.policy),
            cost,
            violated,
            penalised,
            remaining: if penalised { 0 } else { self.room() },
            reset: duration(self.counter.reset().max(self.penalty_left())),
            wait: if accepted { Duration::ZERO } else { duration(self.wait(cost).max(self.penalty_left())) },
        }
    }

    fn wait(&self, cost: u64) -> Nanos {
        match self.policy.limit.capacity.checked_sub(cost) {
            Some(target) if self.counter.used() > target && cost > 0 => self.counter.time_until(target),
            Some(_) => 0,
            // It will never fit, but an answer has to name some time.
            None => self.policy.limit.window.as_nanos(),
        }
    }

    fn room(&self) -> u64 {
        self.policy.limit.capacity.saturating_sub(self.counter.used())
    }

    fn penalty_left(&self) -> Nanos {
        self.barred_until.saturating_sub(self.now)
    }
}

/// Saturates at 584 years, which keeps the sums that dialects make far from overflow.
fn duration(nanos: Nanos) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
}
