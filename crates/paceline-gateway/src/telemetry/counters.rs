//! Counts that every call adds to: atomics only, with no lock and no allocation.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use paceline_core::model::Id;
use paceline_core::retry::{AttemptResult, Outcome};
use paceline_core::rules::Lanes;
use paceline_engine::Saving;
use strum::VariantArray;

/// Lanes past this many, in the life of the process, are counted as `other`.
const MAX_LANES: usize = 32;
pub(crate) const OTHER: &str = "other";

/// In milliseconds: from "did not wait" to a pause of an hour.
const BOUNDS: [u64; 15] =
    [1, 10, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000, 900_000, 3_600_000];

pub(super) const OUTCOMES: [Outcome; 4] = [Outcome::Success, Outcome::Stop, Outcome::Review, Outcome::Defer];

#[derive(Default)]
pub(crate) struct Counters {
    lanes: [OnceLock<(Id, String, Histogram)>; MAX_LANES],
    other_lanes: Histogram,
    attempts: [AtomicU64; AttemptResult::VARIANTS.len()],
    pub(super) attempt_time: Histogram,
    pub(super) outcomes: [AtomicU64; OUTCOMES.len()],
    pub pauses: AtomicU64,
    /// The failed attempts that were not about their own call.
    pub faults: AtomicU64,
    /// Held calls and permits.
    pub deferred: AtomicU64,
    /// Of the access log.
    pub lines_dropped: AtomicU64,
    savings: [AtomicU64; Saving::VARIANTS.len()],
}

impl Counters {
    /// Gives each new lane the next free place.
    pub fn name_lanes(&self, lanes: &Lanes) {
        for (name, lane) in lanes.iter().filter(|(name, _)| *name != OTHER) {
            let entry = || (lane.id, name.to_owned(), Histogram::default());
            self.lanes.iter().find(|place| place.get_or_init(entry).0 == lane.id);
        }
    }

    pub fn lane(&self, lane: Id) -> (&str, &Histogram) {
        let found = self.lanes.iter().map_while(OnceLock::get).find(|(id, ..)| *id == lane);
        found.map_or((OTHER, &self.other_lanes), |(_, name, waits)| (name, waits))
    }

    pub fn waits(&self) -> impl Iterator<Item = (&str, &Histogram)> {
        let named = self.lanes.iter().map_while(OnceLock::get).map(|(_, name, waits)| (name.as_str(), waits));
        named.chain((self.other_lanes.count() > 0).then_some((OTHER, &self.other_lanes)))
    }

    pub fn count_attempt(&self, result: AttemptResult, took: Duration) {
        self.attempts[result as usize].fetch_add(1, Relaxed);
        self.attempt_time.observe(took);
    }

    pub fn attempts(&self, result: AttemptResult) -> u64 {
        self.attempts[result as usize].load(Relaxed)
    }

    pub fn count_saving(&self, saving: Saving) {
        self.savings[saving as usize].fetch_add(1, Relaxed);
    }

    pub fn savings(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Saving::VARIANTS.iter().zip(&self.savings).map(|(saving, count)| (saving.into(), count.load(Relaxed)))
    }

    pub fn count_outcome(&self, outcome: Outcome) {
        if let Some(index) = OUTCOMES.iter().position(|known| *known == outcome) {
            self.outcomes[index].fetch_add(1, Relaxed);
        }
    }
}

#[derive(Default)]
pub(crate) struct Histogram {
    /// The last has no upper bound.
    buckets: [AtomicU64; BOUNDS.len() + 1],
    micros: AtomicU64,
}

impl Histogram {
    pub fn observe(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.buckets[BOUNDS.partition_point(|bound| bound * 1000 < micros)].fetch_add(1, Relaxed);
        if micros > 0 {
            self.micros.fetch_add(micros, Relaxed);
        }
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|bucket| bucket.load(Relaxed)).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.micros.load(Relaxed) as f64 / 1e6
    }

    /// Each bound in seconds, with the count up to it.
    pub(super) fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS.iter().zip(&self.buckets).scan(0, |total, (bound, bucket)| {
            *total += bucket.load(Relaxed);
            Some((*bound as f64 / 1e3, *total))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_the_count_includes_the_overflow() {
        let histogram = Histogram::default();
        for micros in [0, 1000, 1001, 7_200_000_000] {
            histogram.observe(Duration::from_micros(micros));
        }
        let buckets: Vec<_> = histogram.cumulative().collect();
        assert_eq!((buckets[0], buckets[1], buckets[14]), ((0.001, 2), (0.01, 3), (3600.0, 3)));
        assert_eq!((histogram.count(), histogram.seconds()), (4, 7200.002001));
    }
}
