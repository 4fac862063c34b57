//! The attempts that have failed or been refused in a row. A success only reads a flag.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use derive_more::Display;
use paceline_core::retry::Ending;
use paceline_core::signal::{Cause, Reach};
use parking_lot::Mutex;
use tokio::time::Instant;

/// An ending that no call could have avoided. A 404 or a 422 is about its own call, and is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub(super) enum Failure {
    #[display("no connection can be made")]
    NoConnection,
    #[display("calls get no answer")]
    NoAnswer,
    #[display("it answers {_0}")]
    Status(u16),
    #[display("it answers {_0}, so check the key and its rights")]
    Denied(u16),
    #[display("it answers {_0}: the account is out of credit")]
    NoCredit(u16),
}

impl Failure {
    pub fn of(ending: Ending<'_>) -> Option<Self> {
        let reading = match ending {
            Ending::NotSent => return Some(Self::NoConnection),
            Ending::Unknown => return Some(Self::NoAnswer),
            Ending::Answered(reading) => reading,
        };
        match (reading.throttle, reading.status) {
            (Some(it), status) if it.cause == Cause::Incurable && it.reach != Reach::Call => {
                Some(Self::NoCredit(status))
            }
            (Some(_), _) => None,
            (None, status @ (401..=403 | 407)) => Some(Self::Denied(status)),
            (None, status @ 500..) => Some(Self::Status(status)),
            (None, _) => None,
        }
    }
}

#[derive(Default)]
pub(super) struct FailureWatch {
    has_streak: AtomicBool,
    /// With the time of the last failure, and of the last refusal.
    streaks: Mutex<(Streaks, [Option<Instant>; 2])>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Streaks {
    /// Since the provider last served a call.
    pub failures: u32,
    pub refusals: u32,
    pub last_failure: Option<Failure>,
    pub failure_age: Duration,
    pub refusal_age: Duration,
}

impl FailureWatch {
    pub fn served(&self) {
        if self.has_streak.load(Relaxed) {
            let (streaks, _) = &mut *self.streaks.lock();
            self.has_streak.store(false, Relaxed);
            *streaks = Streaks { failures: 0, refusals: 0, ..*streaks };
        }
    }

    pub fn failed(&self, failure: Failure) {
        let (streaks, [time, _]) = &mut *self.streaks.lock();
        self.has_streak.store(true, Relaxed);
        streaks.failures = streaks.failures.saturating_add(1);
        streaks.last_failure = Some(failure);
        *time = Some(Instant::now());
    }

    pub fn refused(&self) {
        let (streaks, [_, time]) = &mut *self.streaks.lock();
        self.has_streak.store(true, Relaxed);
        // It has answered, so whatever failed before is over.
        streaks.failures = 0;
        streaks.refusals = streaks.refusals.saturating_add(1);
        *time = Some(Instant::now());
    }

    pub fn read(&self) -> Streaks {
        let (streaks, times) = *self.streaks.lock();
        let [failure_age, refusal_age] = times.map(|time| time.map_or(Duration::MAX, |time| time.elapsed()));
        Streaks { failure_age, refusal_age, ..streaks }
    }
}
