//! An engine's state, for operators.

use std::collections::BTreeMap;

use paceline_core::breaker::DownStatus;
use paceline_core::fleet::FleetStatus;
use paceline_core::ledger::ScopeStatus;
use paceline_core::model::AccountId;
use paceline_core::observation::Observed;
use serde::Serialize;

use super::Engine;
use crate::keys::KeyStatus;

/// Status lists the scopes that were used last, up to this many.
const MAX_SCOPES_SHOWN: usize = 200;
const MAX_BOTTLENECKS_SHOWN: usize = 10;

/// What an engine has spent and learned, and who waits.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Status {
    /// An operator has paused it.
    pub paused: bool,
    /// Null unless different calls have failed in a row, so that stored work waits.
    pub down: Option<DownStatus>,
    /// Null unless its limits are shared through Redis.
    pub fleet: Option<FleetStatus>,
    /// Null unless calls are only observed.
    pub observed: Option<Observed>,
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

impl Status {
    /// What is left of the longest pause that a refusal has caused, in seconds.
    pub fn longest_pause_s(&self) -> Option<f64> {
        self.scopes.iter().filter_map(|scope| scope.paused_s).reduce(f64::max)
    }
}

/// Something that calls wait for.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Bottleneck {
    /// One of `limit`, `concurrency`, `pause`, `quota`, `learned_rate` and `learned_concurrency`,
    /// and with Redis `fleet`, `share` and `redis`.
    pub kind: &'static str,
    /// In words.
    pub what: String,
    /// How many wait for it.
    pub calls: usize,
}

impl Engine {
    pub fn fleet(&self) -> Option<FleetStatus> {
        self.with(|state, _| {
            #[cfg(feature = "redis")]
            let problem = state.link.as_ref()?.problem.clone();
            #[cfg(not(feature = "redis"))]
            let problem = None;
            Some(FleetStatus { problem, ..state.admission.node()?.status() })
        })
    }

    pub fn down(&self) -> Option<DownStatus> {
        let has_many_hosts = self.setup().rules.upstream.as_ref().is_some_and(|it| it.has_label());
        self.with(|state, now| {
            let (down, count) = state.breakers.down(now)?;
            Some(DownStatus {
                since: state.admission.timestamp(down.since),
                cause: down.fault.into(),
                reason: down.fault.to_string(),
                failures: down.failures,
                hosts: (has_many_hosts && !down.is_endpoint).then_some(count),
                endpoints: down.is_endpoint.then_some(count),
            })
        })
    }

    pub fn status(&self) -> Status {
        let (setup, fleet, down) = (self.setup(), self.fleet(), self.down());
        let mut status = self.with(|state, now| {
            let mut keys = setup.keys.status(now);
            for key in keys.iter_mut().filter(|key| key.resting_s.is_none()) {
                if let Some((fault, next_probe)) = state.deployments.down(AccountId::of(&key.account)) {
                    key.resting_s = Some((next_probe - now).as_secs_f64());
                    key.problem = Some(format!("its deployment is down: {fault}"));
                }
            }
            let admission = &mut state.admission;
            let queue = setup.rules.lanes.iter().map(|(name, lane)| (name.to_owned(), admission.depth(lane)));
            let (queue, in_flight, bottlenecks) =
                (queue.collect(), admission.in_flight(), admission.bottlenecks());
            let ledger_time = admission.ledger_time(now);
            let ledger = admission.ledger();
            let bottlenecks = bottlenecks.into_iter().take(MAX_BOTTLENECKS_SHOWN);
            let bottlenecks = bottlenecks.map(|((scope, reason), calls)| Bottleneck {
                kind: reason.into(),
                what: ledger.describe(scope, reason),
                calls,
            });
            Status {
                waiting_for: bottlenecks.collect(),
                paused: ledger.is_halted(),
                down,
                fleet,
                observed: self.observes.then(|| state.observation.summary()),
                queue,
                in_flight,
                keys,
                scope_count: ledger.scope_count(),
                scopes: ledger.status(MAX_SCOPES_SHOWN, ledger_time),
            }
        });
        status.scopes.iter_mut().for_each(|scope| scope.account = self.account_name(scope.account_id));
        status
    }
}
