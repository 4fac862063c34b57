//! The judgement of one arrival.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Response};

use crate::dialect::{self, Dialect};
use crate::enforcer::Policy;
use crate::limit::Limit;

/// Whether a call was accepted, and how each limit stood once it had been counted.
#[derive(Clone, Debug)]
pub struct Verdict {
    accepted: bool,
    pub(crate) standings: Vec<Standing>,
}

#[derive(Clone, Debug)]
pub(crate) struct Standing {
    pub(crate) policy: Arc<Policy>,
    pub(crate) cost: u64,
    /// This limit is a reason for the refusal.
    pub(crate) violated: bool,
    pub(crate) penalised: bool,
    pub(crate) remaining: u64,
    pub(crate) reset: Duration,
    /// For a refused call, the time until this limit would admit it.
    pub(crate) wait: Duration,
}

impl Verdict {
    pub(crate) fn new(accepted: bool, standings: Vec<Standing>) -> Self {
        Self { accepted, standings }
    }

    /// Whether every limit admitted the call.
    pub fn accepted(&self) -> bool {
        self.accepted
    }

    /// The fields, `Date` among them, that a provider of this dialect would send.
    ///
    /// `wall_clock` is the provider's time at the arrival. Times are rounded up. The reset is the window's
    /// end for fixed, anchored and weighted limits, the oldest entry's expiry for a sliding one, and the
    /// time of a full refill for a bucket.
    pub fn headers(&self, dialect: Dialect, wall_clock: SystemTime) -> HeaderMap {
        dialect::headers(self, dialect, wall_clock)
    }

    /// The whole answer to a refused call, for dialects that speak through the status or the body.
    /// It is `None` for an accepted call.
    pub fn refusal(&self, dialect: Dialect, wall_clock: SystemTime) -> Option<Response<Bytes>> {
        let cause = self.cause()?;
        Some(dialect::refusal(self, cause, dialect, self.headers(dialect, wall_clock)))
    }

    /// The whole answer, accepted or refused. An accepted call's has a body only where the dialect
    /// states its quota there.
    pub fn response(&self, dialect: Dialect, wall_clock: SystemTime) -> Response<Bytes> {
        self.refusal(dialect, wall_clock).unwrap_or_else(|| {
            let mut response = Response::new(Bytes::new());
            *response.headers_mut() = self.headers(dialect, wall_clock);
            if dialect == Dialect::ShopifyGraphql {
                let cost = dialect::query_cost(self, self.tightest().map_or(1, |standing| standing.cost));
                *response.body_mut() =
                    serde_json::json!({ "extensions": { "cost": cost } }).to_string().into();
            }
            response
        })
    }

    /// The time until a refused call would be accepted, if nothing else arrived.
    pub(crate) fn wait(&self) -> Duration {
        self.standings.iter().map(|standing| standing.wait).max().unwrap_or_default()
    }

    /// The violated limit that takes longest to clear.
    pub(crate) fn cause(&self) -> Option<&Standing> {
        self.standings.iter().filter(|standing| standing.violated).max_by_key(|standing| standing.wait)
    }

    /// The rate limit nearest exhaustion, for dialects that have room for only one.
    pub(crate) fn tightest(&self) -> Option<&Standing> {
        self.tightest_where(|_| true)
    }

    pub(crate) fn tightest_in(&self, unit: &str) -> Option<&Standing> {
        self.tightest_where(|limit| limit.unit_name() == unit)
    }

    fn tightest_where(&self, wanted: impl Fn(&Limit) -> bool) -> Option<&Standing> {
        self.standings
            .iter()
            .filter(|standing| standing.limit().is_rate() && wanted(standing.limit()))
            .max_by_key(|standing| (standing.wait, Reverse(standing.remaining), standing.reset))
    }
}

impl Standing {
    pub(crate) fn limit(&self) -> &Limit {
        &self.policy.limit
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.limit().capacity
    }

    pub(crate) fn used(&self) -> u64 {
        self.capacity() - self.remaining
    }

    /// GitHub's term for a refusal that its quota fields do not explain.
    pub(crate) fn is_secondary(&self) -> bool {
        self.penalised || !self.limit().is_rate()
    }
}
