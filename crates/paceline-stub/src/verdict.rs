//! The judgement of one arrival.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::limit::Limit;

/// Whether a call was accepted, and how each limit stood once it had been counted.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub(crate) accepted: bool,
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

/// A limit with the names that answers call it by.
#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) limit: Limit,
    pub(crate) name: String,
    /// GitHub's word for the group of paths that a limit covers.
    pub(crate) resource: Option<String>,
}

impl Policy {
    pub(crate) fn new(position: usize, limit: Limit, resource: Option<String>) -> Arc<Self> {
        Arc::new(Self { limit, name: format!("limit-{}", position + 1), resource })
    }
}

impl Verdict {
    /// Whether every limit admitted the call.
    pub fn accepted(&self) -> bool {
        self.accepted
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
