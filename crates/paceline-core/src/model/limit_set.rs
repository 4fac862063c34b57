//! The limits of one provider, sorted into groups that are counted together.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Id, Limit, Shape, Span};

/// All that the ledger needs to know of the configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitSet {
    pub groups: BTreeMap<Id, Group>,
    pub headroom: f64,
    /// `None` takes it from how much response times vary.
    pub arrival_margin: Option<Span>,
    pub penalty: Option<Span>,
    pub max_pause: Span,
    /// Calls ask for more points than they spend, so those in the queue may take next to none. Other nodes are not told.
    #[serde(skip)]
    pub refunds_points: bool,
    /// The most that an answer can be free of. Other nodes are not told.
    #[serde(skip)]
    pub free: Option<Free>,
}

/// What an answer that the provider does not count is refunded by. Stated quotas always refund it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Free {
    /// Those whose window is over a minute.
    OfLongLimits,
    OfAllLimits,
}

/// The limits of an account, of a route, or of one name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Group {
    /// For messages: `the account`, `the route GET /search`.
    pub label: String,
    #[serde(with = "super::limit::as_fields")]
    pub limits: Vec<Limit>,
    pub concurrency: Option<u32>,
    /// The `per` of its route. It is neither sent to other nodes nor compared with theirs.
    #[serde(skip)]
    pub per: Option<String>,
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.label == other.label && self.limits == other.limits && self.concurrency == other.concurrency
    }
}

/// A scope without its account, which is chosen only when the call is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ScopeKey {
    pub group: Id,
    /// The value of `per`, where the group is counted for each.
    pub part: Id,
    /// Counted once for all accounts.
    pub shared: bool,
}

impl LimitSet {
    /// Every call is charged to this group, which also takes the pauses that concern the whole account.
    pub const ACCOUNT: Id = Id::of("account");

    /// Takes its place for the calls of `exempt` routes.
    pub const EXEMPT: Id = Id::of("exempt");

    /// The `part` of every budget's scope. It travels with a claim, so any leader can tell a budget by it.
    pub const BUDGET: Id = Id::NONE.and("budget").and("");

    fn group(&mut self, id: Id, label: &str) -> &mut Group {
        self.groups.entry(id).or_insert_with(|| Group { label: label.into(), ..Group::default() })
    }

    /// Makes this at least as strict as `other`, which another node of a fleet was configured with.
    pub(crate) fn tighten(&mut self, other: &Self) {
        self.headroom = self.headroom.max(other.headroom);
        self.arrival_margin = self.arrival_margin.max(other.arrival_margin);
        self.penalty = self.penalty.max(other.penalty);
        self.max_pause = self.max_pause.max(other.max_pause);
        for (id, theirs) in &other.groups {
            let ours = self.group(*id, &theirs.label);
            ours.concurrency = ours.concurrency.into_iter().chain(theirs.concurrency).min();
            for limit in theirs.limits.iter().filter(|limit| limit.capacity().min(limit.rate.count) > 0) {
                let kind = |limit: &Limit| {
                    (limit.unit(), limit.rate.period, std::mem::discriminant(&limit.shape), limit.provisional)
                };
                let size = |limit: &Limit| (limit.rate.count, limit.capacity());
                match ours.limits.iter().position(|own| kind(own) == kind(limit)) {
                    Some(index) if size(limit) < size(&ours.limits[index]) => {
                        ours.limits[index] = limit.clone()
                    }
                    Some(_) => {}
                    None => ours.limits.push(limit.clone()),
                }
            }
        }
    }

    /// Files a limit of a caller's own. Callers that give one `name` share it.
    pub(crate) fn file_budget(&mut self, caller: &str, limit: &Limit) -> Result<ScopeKey, String> {
        if limit.starts_at.is_some() {
            return Err("a budget is no guess; remove `up_to`".into());
        }
        let (group, label) = match &limit.name {
            Some(name) => (Id::of("shared budget").and(name), format!("the callers that share \"{name}\"")),
            None => (Id::of("budget").and(caller), format!("the caller {caller}")),
        };
        // Only Paceline counts it, so there is no provider's way of counting for an even pace to suit.
        let shape = if limit.may_skip_pace { Shape::Free } else { limit.shape.clone() };
        let limit = Limit { shape, is_budget: true, shared: true, may_skip_pace: false, ..limit.clone() };
        self.add_limit(group, &label, limit)?;
        Ok(ScopeKey { group, part: Self::BUDGET, shared: true })
    }

    fn add_limit(&mut self, group: Id, label: &str, limit: Limit) -> Result<(), String> {
        let filed = &mut self.group(group, label).limits;
        let rival = |other: &&Limit| other.rate.period == limit.rate.period && other.unit() == limit.unit();
        match (filed.iter().find(rival), &limit.name) {
            (Some(other), _) if *other == limit => {}
            (Some(other), Some(name)) => {
                return Err(format!(
                    "the limit \"{name}\" is also written as {}; make them the same",
                    other.rate
                ));
            }
            _ => filed.push(limit),
        }
        Ok(())
    }

    /// Files `limits` under `owner`, or under their names, and returns the scope keys that they are in.
    /// The first is the owner's own.
    pub(crate) fn file<'a>(
        &mut self,
        owner: (Id, &str),
        limits: impl Iterator<Item = (&'a Limit, bool)>,
        concurrency: Option<u32>,
    ) -> Result<Vec<ScopeKey>, String> {
        let (id, label) = owner;
        let own = self.group(id, label);
        own.concurrency = own.concurrency.into_iter().chain(concurrency).min();
        let mut scope_keys = vec![ScopeKey { group: id, part: Id::NONE, shared: false }];
        for (limit, provisional) in limits {
            if limit.starts_at.is_some() && !provisional {
                return Err("a limit with `up_to` is a first guess; move it to `initial_limits`".into());
            }
            let limit = Limit { provisional, ..limit.clone() };
            let (mut group, mut label) = match &limit.name {
                Some(name) => (Id::of("name").and(name), format!("the limit \"{name}\"")),
                None => (id, label.to_owned()),
            };
            if limit.shared {
                group = group.and("shared");
                if id == Self::ACCOUNT && limit.name.is_none() {
                    label = "the provider".into();
                }
            }
            let key = ScopeKey { group, part: Id::NONE, shared: limit.shared };
            if !scope_keys.contains(&key) {
                scope_keys.push(key);
            }
            self.add_limit(group, &label, limit)?;
        }
        Ok(scope_keys)
    }
}
