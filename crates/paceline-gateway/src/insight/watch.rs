//! The part of insight that is on the path of every call. A success takes no lock and allocates nothing.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::Duration;

use paceline::host::{Attempted, Observer};
use paceline::{Error, Report};
use paceline_core::ledger::{Event, Notice};
use paceline_core::rules::Lane;
use tokio::sync::Notify;

use super::keys::KeyTally;
use super::refusals::Refusals;
use crate::metrics::{AttemptResult, KnownQuotas, Tally, spans};

#[derive(Default)]
pub(crate) struct Watch {
    provider: String,
    pub tally: Tally,
    pub quotas: KnownQuotas,
    pub(super) keys: KeyTally,
    pub(super) refusals: Refusals,
    /// Something has happened since the last sample.
    stirred: AtomicBool,
    pub(super) wake: Notify,
}

impl Watch {
    pub fn new(provider: &str) -> Self {
        Self { provider: provider.to_owned(), ..Self::default() }
    }

    /// Keeps the sampler going, or starts it. All but the first call after a sample only read a flag.
    pub fn stir(&self) {
        if !self.stirred.load(Relaxed) && !self.stirred.swap(true, AcqRel) {
            self.wake.notify_one();
        }
    }

    pub(super) fn take_stirred(&self) -> bool {
        self.stirred.swap(false, AcqRel)
    }

    /// Counts what the caller of a held call is told.
    pub fn ended<T>(&self, result: &Result<(T, Report), Error>) {
        let report = result.as_ref().map_or_else(Error::report, |(_, report)| report);
        self.tally.count_outcome(report.outcome());
    }
}

impl Observer for Watch {
    fn waited(&self, lane: Lane, waited: Duration, admitted: bool) {
        let (lane, waits) = self.tally.lane(lane.id);
        waits.observe(waited);
        spans::wait(&self.provider, lane, waited, admitted);
        self.stir();
    }

    fn attempted(&self, attempt: &Attempted<'_>) {
        let result = AttemptResult::of(attempt.ending);
        self.tally.count_attempt(result, attempt.took);
        self.keys.count(attempt.account);
        if result == AttemptResult::Refused {
            self.keys.refused(attempt.account, attempt.caller);
            self.refusals.add(attempt, self.tally.lane(attempt.lane.id).0);
        }
        spans::attempt(&self.provider, attempt, result);
        self.stir();
    }

    fn noticed(&self, notice: &Notice, _label: &str) {
        if matches!(notice.event, Event::Paused { .. }) {
            self.tally.pauses.fetch_add(1, Relaxed);
        }
    }
}
