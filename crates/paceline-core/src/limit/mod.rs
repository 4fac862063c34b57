//! The kinds of limit that can hold a call back, behind one interface.
//!
//! | Kind | Comes from |
//! |---|---|
//! | `counter`, `concurrency` | The configuration |
//! | `advertised` | The quotas that the provider states in its answers |
//! | `learner` | Refusals that no stated quota explains |
//! | `pause` | The wait after a refusal |
//! | `ramp` | Caution, at a start and after a pause |

mod advertised;
mod concurrency;
mod counter;
mod latency;
mod learner;
mod notice;
mod pause;
mod ramp;
mod reserve;
mod reset;
mod send_log;
mod share;

use std::sync::Arc;

pub(crate) use self::advertised::{AdvertisedQuota, QuotaSample};
pub(crate) use self::concurrency::Concurrency;
pub(crate) use self::counter::{Counter, ReservationState};
pub(crate) use self::latency::{CATCH_UP, Latency, MIN_MARGIN, Margin, Pace};
pub(crate) use self::learner::{Evidence, Kind, Learner};
pub use self::notice::{Event, Notice};
pub(crate) use self::pause::{Pause, Refusal};
pub(crate) use self::ramp::Ramp;
pub(crate) use self::reset::ProviderClock;
pub(crate) use self::send_log::SendLog;
pub(crate) use self::share::Share;
pub use self::share::{Portion, ShareIndex};
use crate::model::{Cost, Free, LimitSet, Span, Time, Totals, Unit, WallClock};

/// Something that holds calls back within one scope.
pub(crate) trait Constraint {
    /// Calls that spend nothing in this unit need not queue behind it.
    fn unit(&self) -> Unit {
        Unit::REQUESTS
    }

    /// When the call may go, if it leaves the fraction `reserve` of a long limit unspent.
    fn ready_at(&mut self, demand: &Demand<'_>, reserve: f64, cx: &Context<'_>) -> Time;

    /// A lower bound on when the call goes, if `ahead` units go first and none goes before `from`.
    fn earliest(&mut self, _demand: &Demand<'_>, _ahead: u64, from: Time, _cx: &Context<'_>) -> Time {
        from
    }

    /// The least time between this call and the next.
    fn spacing(&self, _demand: &Demand<'_>, _cx: &Context<'_>) -> Span {
        Span::ZERO
    }

    /// How much of a `wait` for it may be Paceline's own caution, and not the provider's limit.
    fn own_delay(&self, _wait: Span, _cx: &Context<'_>) -> Span {
        Span::ZERO
    }

    /// Whether it gives back the cost of a call whose answer is `free`.
    fn refunds(&self, _free: Free) -> bool {
        false
    }

    /// Counts the call as sent now. Returns whether the ledger must be saved before it leaves.
    fn charge(&mut self, _demand: &Demand<'_>, _cx: &Context<'_>) -> bool {
        false
    }
}

/// One call's cost, and the scope's other calls that are under way.
pub(crate) struct Demand<'a> {
    pub cost: &'a Cost,
    pub in_flight: u32,
    /// The cost of the calls that the provider has not answered yet.
    pub unanswered: &'a Totals,
    /// For a configured limit: the quotas that the provider states for the same calls.
    pub quotas: &'a [AdvertisedQuota],
}

/// What all limits of one provider go by.
#[derive(Debug)]
pub(crate) struct Environment {
    pub limit_set: Arc<LimitSet>,
    pub clock: WallClock,
    pub latency: Latency,
    /// Follows from `latency`. It is worked out once for each answer, and not for each call.
    margin: Margin,
    /// The part of each limit that this node may spend. `None` outside a fleet.
    pub share: Option<Box<Share>>,
}

/// The [`Environment`] at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub now: Time,
    pub limit_set: &'a LimitSet,
    pub clock: WallClock,
    pub margin: Margin,
    pub latency: &'a Latency,
    pub share: Option<&'a Share>,
}

impl Environment {
    pub fn new(limit_set: Arc<LimitSet>, clock: WallClock) -> Self {
        let margin = Latency::default().margin(limit_set.arrival_margin);
        Self { limit_set, clock, latency: Latency::default(), margin, share: None }
    }

    pub fn at(&self, now: Time) -> Context<'_> {
        let Self { limit_set, clock, latency, margin, share } = self;
        Context { now, limit_set, clock: *clock, margin: *margin, latency, share: share.as_deref() }
    }

    pub fn revise_margin(&mut self) {
        self.margin = self.latency.margin(self.limit_set.arrival_margin);
    }
}

impl Context<'_> {
    /// How many times each call counts: more than once while unreachable nodes may be sending too.
    pub fn scale(&self) -> f64 {
        self.share.map_or(1.0, |share| share.scale)
    }

    /// Whether some answer would cost nothing under `limit`.
    pub fn may_refund(&self, limit: &dyn Constraint) -> bool {
        self.limit_set.free.is_some_and(|free| limit.refunds(free))
    }

    fn scaled(&self, amount: u64) -> u64 {
        self.share.map_or(amount, |share| share.scaled(amount))
    }
}
