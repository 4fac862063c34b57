//! A limiter's state, for operators.

use std::collections::BTreeMap;

use paceline_core::ledger::ScopeStatus;
use serde::Serialize;

use super::Engine;
use crate::keys::KeyStatus;

/// Status lists the scopes that were used last, up to this many.
const MOST_SCOPES_SHOWN: usize = 200;
const MOST_BOTTLENECKS_SHOWN: usize = 10;

/// What a limiter has spent and learned, and who waits.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Status {
    /// An operator has paused it.
    pub paused: bool,
    /// Waiting calls, by lane.
    pub queue: BTreeMap<String, usize>,
    /// What holds the most calls.
    pub waiting_for: Vec<Bottleneck>,
    /// Attempts whose response has not ended.
    pub in_flight: u64,
    /// Its keys, each with `key` (a label), `account`, `resting_s` and `problem`.
    pub keys: Vec<KeyStatus>,
    /// How many scopes are counted in all.
    pub scope_count: usize,
    /// Those that were used last.
    pub scopes: Vec<ScopeStatus>,
}

/// Something that calls wait for.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Bottleneck {
    /// One of `limit`, `concurrency`, `pause`, `quota`, `learned_rate` and `learned_concurrency`.
    pub kind: &'static str,
    /// In words.
    pub what: String,
    /// How many wait for it.
    pub calls: usize,
}

impl Engine {
    pub fn status(&self) -> Status {
        let setup = self.setup();
        let mut status = self.with(|state, now| {
            let depth = |lane: paceline_core::rules::Lane| {
                state
                    .scheduler
                    .depths()
                    .filter(|(known, _)| known.id == lane.id)
                    .map(|(_, calls)| calls)
                    .sum()
            };
            let bottlenecks = state.scheduler.bottlenecks().into_iter().take(MOST_BOTTLENECKS_SHOWN);
            let bottlenecks = bottlenecks.map(|((scope, hindrance), calls)| Bottleneck {
                kind: hindrance.kind(),
                what: state.ledger.describe(scope, hindrance),
                calls,
            });
            Status {
                waiting_for: bottlenecks.collect(),
                paused: state.ledger.is_halted(),
                queue: setup.rules.lanes.iter().map(|(name, lane)| (name.to_owned(), depth(lane))).collect(),
                in_flight: state.ledger.in_flight(),
                keys: setup.keys.status(now),
                scope_count: state.ledger.scope_count(),
                scopes: state.ledger.status(MOST_SCOPES_SHOWN, now),
            }
        });
        status.scopes.iter_mut().for_each(|scope| scope.account = self.account_name(scope.account_id));
        status
    }
}
