//! Which counts a request is charged to.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use crate::enforcer::{self, Meter};
use crate::verdict::Policy;
use crate::{Arrival, Limit, Verdict};

/// Values past this many share one count: forgetting a value instead would grant it a fresh budget.
const MAX_VALUES_PER_RULE: usize = 100_000;

#[derive(Default)]
pub(crate) struct Rules {
    rules: Vec<Rule>,
    /// Only grows, so a call in flight can hold indices into it.
    meters: Vec<Meter>,
}

pub(crate) enum Scope {
    All,
    PathPrefix(String),
    PerHeader(String),
}

struct Rule {
    scope: Scope,
    policy: Arc<Policy>,
    shared_meter: usize,
    /// Keyed by a hash of the header's value, so that long values take no more room.
    meter_by_value: HashMap<u64, usize>,
    hasher: RandomState,
}

/// The meters that one call was judged by.
pub(crate) struct Charged(Vec<usize>);

impl Rules {
    pub(crate) fn add(&mut self, scope: Scope, limit: Limit) {
        let resource = match &scope {
            Scope::PathPrefix(prefix) => prefix.split('/').find(|part| !part.is_empty()).map(str::to_owned),
            Scope::All | Scope::PerHeader(_) => None,
        };
        let policy = Policy::new(self.rules.len(), limit, resource);
        let shared_meter = open_meter(&mut self.meters, &policy);
        let (meter_by_value, hasher) = Default::default();
        self.rules.push(Rule { scope, policy, shared_meter, meter_by_value, hasher });
    }

    pub(crate) fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.rules.iter().map(|rule| &rule.policy.limit)
    }

    pub(crate) fn judge(
        &mut self,
        arrival: &Arrival,
        now: Duration,
        price: impl Fn(&Limit) -> u64,
    ) -> (Verdict, Charged) {
        let chosen: Vec<_> =
            self.rules.iter_mut().filter_map(|rule| rule.meter_for(arrival, &mut self.meters)).collect();
        (enforcer::judge(&mut self.meters, chosen.iter().copied(), now, price), Charged(chosen))
    }

    pub(crate) fn finish(&mut self, charged: &Charged) {
        for &index in &charged.0 {
            self.meters[index].finish();
        }
    }
}

impl Rule {
    fn meter_for(&mut self, arrival: &Arrival, meters: &mut Vec<Meter>) -> Option<usize> {
        let value = match &self.scope {
            Scope::PathPrefix(prefix) if !arrival.path().starts_with(prefix) => return None,
            Scope::All | Scope::PathPrefix(_) => None,
            Scope::PerHeader(name) => arrival.headers.get(name).map(|value| self.hasher.hash_one(value)),
        };
        let has_room = self.meter_by_value.len() < MAX_VALUES_PER_RULE;
        Some(match value.filter(|value| has_room || self.meter_by_value.contains_key(value)) {
            Some(value) => {
                *self.meter_by_value.entry(value).or_insert_with(|| open_meter(meters, &self.policy))
            }
            None => self.shared_meter,
        })
    }
}

fn open_meter(meters: &mut Vec<Meter>, policy: &Arc<Policy>) -> usize {
    meters.push(Meter::new(Arc::clone(policy)));
    meters.len() - 1
}
