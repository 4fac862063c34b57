//! Which jobs an operator means.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::state::State;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub provider: Option<String>,
    pub state: Option<State>,
    /// Only jobs whose `seq` is lower.
    pub before: Option<i64>,
    pub details: Details,
}

/// The part of a filter that no index serves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    pub caller: Option<String>,
    pub method: Option<String>,
    pub route: Option<String>,
    /// Any part of the id, in either case.
    pub search: Option<String>,
    pub stored_since: Option<Timestamp>,
    pub stored_until: Option<Timestamp>,
    /// Neither its state nor its attempts have changed after this time.
    pub unchanged_since: Option<Timestamp>,
}

/// The jobs of one provider in one state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = JobCount)]
pub struct Count {
    pub provider: String,
    pub state: State,
    pub jobs: u64,
    /// When the oldest of them was stored.
    #[schema(value_type = String, format = DateTime)]
    pub oldest: Timestamp,
}

/// The jobs that a filter matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = MatchingJobs)]
pub struct Matching {
    pub jobs: u64,
    /// Those of which an attempt may have had its effect.
    pub in_doubt: u64,
    /// Those whose caller's credentials are erased at their end, after which they cannot be retried.
    pub with_credentials: u64,
}

impl Filter {
    pub(super) fn covers(&self, count: &Count) -> bool {
        self.provider.as_ref().is_none_or(|it| *it == count.provider)
            && self.state.is_none_or(|it| it == count.state)
    }

    /// Whether it is quicker to read all jobs in their order than to jump to those of its provider and state.
    pub(super) fn is_broad(&self, counts: &[Count]) -> bool {
        let all: u64 = counts.iter().map(|count| count.jobs).sum();
        let covered: u64 = counts.iter().filter(|count| self.covers(count)).map(|count| count.jobs).sum();
        covered > all / 10
    }

    pub(super) fn has_details(&self) -> bool {
        self.details != Details::default()
    }
}

impl Details {
    /// For `LIKE`, with a backslash as the escape.
    pub(super) fn id_pattern(&self) -> Option<String> {
        let escaped = self.search.as_ref()?.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
        Some(format!("%{escaped}%"))
    }
}

impl Matching {
    pub(super) fn add(&mut self, [jobs, in_doubt, with_credentials]: [i64; 3]) {
        self.jobs += jobs.cast_unsigned();
        self.in_doubt += in_doubt.cast_unsigned();
        self.with_credentials += with_credentials.cast_unsigned();
    }
}
