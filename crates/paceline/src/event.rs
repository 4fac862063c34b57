//! What a limiter tells its observer.

use std::sync::Arc;
use std::time::Duration;

use paceline_core::ledger;
use paceline_core::ledger::Notice;
use paceline_core::model::Lane;
use paceline_core::retry::Outcome;
use paceline_core::rules::Lanes;
use paceline_engine::Observer;

/// Something that happened, for metrics. See [`Builder::observer`](crate::Builder::observer).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A call's wait for a turn has ended.
    #[non_exhaustive]
    Waited {
        /// Such as `normal`.
        lane: &'a str,
        /// Zero if it went at once.
        waited: Duration,
        /// False if it was turned away.
        admitted: bool,
    },
    /// An attempt has ended.
    #[non_exhaustive]
    Attempted {
        /// `None` if there was no answer.
        status: Option<u16>,
        /// The provider refused it for using too much, whatever the status.
        refused: bool,
        /// From sending to the response's head, or to the failure.
        took: Duration,
        /// What follows it.
        outcome: Outcome,
    },
    /// A refusal has begun or lengthened a pause.
    #[non_exhaustive]
    Paused {
        /// Which calls wait, such as `the account`.
        scope: &'a str,
        /// From now.
        length: Duration,
    },
}

pub(crate) type Callback = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// Passes on the part of what the engine tells that is stable.
pub(crate) struct Adapter(pub Callback, pub Lanes);

impl Observer for Adapter {
    fn waited(&self, lane: Lane, waited: Duration, admitted: bool) {
        self.0(Event::Waited { lane: self.1.name(lane), waited, admitted });
    }

    fn attempted(&self, attempt: &paceline_engine::Attempted<'_>) {
        let reading = attempt.ending.reading();
        self.0(Event::Attempted {
            status: reading.map(|reading| reading.status),
            refused: reading.is_some_and(|reading| reading.throttle.is_some()),
            took: attempt.took,
            outcome: attempt.decision.map_or(Outcome::Retry, |decision| decision.outcome),
        });
    }

    fn noticed(&self, notice: &Notice) {
        if let ledger::Event::Paused { length, .. } = notice.event {
            self.0(Event::Paused { scope: &notice.label, length: length.into() });
        }
    }
}
