//! The ledger in words and figures, for messages and for operators.

use std::sync::Arc;

use serde::Serialize;

use super::Ledger;
use super::directory::Directory;
use super::grant::WaitReason;
use super::lessons::{Lesson, lessons};
use super::refused::REFUSED_ENDPOINT;
use crate::limit::Kind;
use crate::model::{AccountId, Id, Limit, LimitSet, PerSecond, Rate, Scope, Shape, Span, Time, Unit};

/// Past this many, further models go unnamed.
const MAX_MODELS: usize = 2000;

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ScopeStatus {
    #[serde(skip)]
    pub account_id: AccountId,
    /// Every call of the account is counted here, whatever its route.
    #[serde(skip)]
    pub whole_account: bool,
    /// It counts a caller's own limits.
    #[serde(skip)]
    pub is_budget: bool,
    /// The label of its group of limits, which `scope` adds a model's name to.
    #[serde(skip)]
    pub group: String,
    /// Its name, or the start of a hash where that is not known or may be a secret.
    pub account: String,
    pub scope: String,
    pub in_flight: u32,
    pub concurrency: Option<u32>,
    pub paused_s: Option<f64>,
    pub limits: Vec<LimitStatus>,
    pub quotas: Vec<QuotaStatus>,
    pub learned_rate_per_s: Option<f64>,
    pub learned_concurrency: Option<u32>,
    /// What Paceline has concluded by itself. `paceline reset` drops it.
    pub lessons: Vec<Lesson>,
    /// A learned rate that has lasted a whole window.
    #[serde(skip)]
    pub proven_rate_per_s: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LimitStatus {
    pub limit: String,
    pub used: u64,
    /// What calls in flight hold of a budget, beside what is used.
    pub reserved: u64,
    pub capacity: u64,
    /// For a calendar quota.
    pub reset_s: Option<f64>,
    #[serde(skip)]
    pub rate: Rate,
    /// As configured, before headroom and the provider's answers changed it.
    #[serde(skip)]
    pub written: Limit,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QuotaStatus {
    pub name: String,
    pub limit: Option<f64>,
    /// Null after its reset, until the provider says again.
    pub remaining: Option<f64>,
    pub reset_s: Option<f64>,
    pub window_s: Option<f64>,
    /// What something else is seen to spend of it.
    pub others_per_s: f64,
    /// Where both its count and its window can be trusted.
    #[serde(skip)]
    pub rate: Option<Rate>,
    #[serde(skip)]
    pub unit: Unit,
    /// The window, or the least that it can be.
    #[serde(skip)]
    pub least_window: Option<Span>,
}

impl Ledger {
    pub fn scope_count(&self) -> usize {
        self.meters.by_scope.len()
    }

    pub fn in_flight(&self) -> u64 {
        let accounts = self.meters.by_scope.iter().filter(|(scope, _)| {
            [LimitSet::ACCOUNT, LimitSet::EXEMPT].contains(&scope.group)
                && scope.account != AccountId::EVERYONE
        });
        accounts.map(|(_, meter)| u64::from(meter.in_flight)).sum()
    }

    /// The provider knows this model, so its name is no secret that a caller has put in the wrong place.
    pub fn name_model(&mut self, name: &Arc<str>) {
        if self.models.len() < MAX_MODELS {
            self.models.entry(Id::of(name)).or_insert_with(|| Arc::clone(name));
        }
    }

    pub fn knows_model(&self, name: &str) -> bool {
        self.models.contains_key(&Id::of(name))
    }

    /// Such as `the account` or `the route GET /search`. Of a caller's text, it holds only a known model's name.
    pub fn label(&self, scope: Scope) -> String {
        let label = self.group_label(scope);
        match (self.models.get(&scope.part), label.rsplit_once(" for each ")) {
            (Some(name), Some((route, per))) => format!("{route} for the {per} {name}"),
            (Some(name), None) => format!("{label} for {name}"),
            (None, _) => label,
        }
    }

    fn group_label(&self, scope: Scope) -> String {
        match (self.env.limit_set.groups.get(&scope.group), self.directory.name(scope.group)) {
            (Some(group), _) => group.label.clone(),
            (None, Some(name)) if self.directory.found().contains(&scope.group) => {
                format!("the endpoints {name}")
            }
            (None, Some(name)) => format!("the bucket {name:?}"),
            (None, None) if scope.group == Directory::UNSORTED => "the calls of no known bucket".into(),
            (None, None) if scope.group == REFUSED_ENDPOINT => {
                format!("the endpoint #{:08x}", scope.part.low_bits())
            }
            (None, None) => "a former route".into(),
        }
    }

    /// Names what a call is waiting for, such as `the limit 10/s of the account`.
    pub fn describe(&self, scope: Scope, reason: WaitReason) -> String {
        let label = self.label(scope);
        let meter = self.meters.by_scope.get(&scope);
        let group = self.env.limit_set.groups.get(&scope.group);
        match reason {
            WaitReason::Limit(index) => match group.and_then(|group| group.limits.get(index)) {
                Some(limit) if scope.is_budget() => {
                    format!("the budget {} of {label}", Limit { name: None, ..limit.clone() })
                }
                Some(limit) if limit.name.is_some() => format!("the limit {limit}"),
                Some(limit) => format!("the limit {limit} of {label}"),
                None => format!("a limit of {label}"),
            },
            WaitReason::Quota(index) => match meter.and_then(|meter| meter.quotas.get(index)) {
                Some(advertised) => format!("the provider's quota {:?} for {label}", advertised.name),
                None => format!("the provider's quota for {label}"),
            },
            WaitReason::LearnedRate => match meter.and_then(|meter| meter.learned(Kind::Rate)) {
                Some(rate) => format!("the learned rate limit of {} for {label}", PerSecond(rate)),
                None => format!("the slow start of {label}, whose limit is not known"),
            },
            WaitReason::Concurrency => format!("the cap on calls in flight (`concurrency`) of {label}"),
            WaitReason::LearnedConcurrency => format!("the learned cap on calls in flight of {label}"),
            WaitReason::Pause if self.halted => "an operator's pause".into(),
            WaitReason::Pause => format!("the pause of {label} after a refusal"),
            WaitReason::Full => {
                format!("the bound of {} accounts and routes counted at once", self.meters.max)
            }
            WaitReason::Fleet => "its turn among the gateways that share Redis".into(),
            WaitReason::Store => "a connection to Redis".into(),
            WaitReason::Share => format!("the share of {label} that may be spent while gateways are cut off"),
        }
    }

    /// The same for all scopes that have one label, whichever account they are of.
    pub fn kind_of(&self, scope: Scope) -> (Id, Id) {
        let is_named = scope.is_budget() || self.models.contains_key(&scope.part);
        (scope.group, if is_named { scope.part } else { Id::NONE })
    }

    pub fn accounts(&self) -> impl Iterator<Item = AccountId> {
        self.meters.by_scope.keys().map(|scope| scope.account)
    }

    /// Up to `most` scopes of the wanted accounts: budgets, then those that are held, then those used last.
    pub fn status(
        &mut self,
        is_wanted: impl Fn(AccountId) -> bool,
        most: usize,
        now: Time,
    ) -> Vec<ScopeStatus> {
        let cx = self.env.at(now);
        let wanted = self.meters.by_scope.iter_mut().filter(|(scope, _)| is_wanted(scope.account));
        let mut ranked: Vec<_> = wanted
            .map(|(scope, meter)| {
                ((scope.is_budget(), meter.longest_hold(&cx).is_some(), meter.last_used), *scope)
            })
            .collect();
        if ranked.len() > most {
            ranked.select_nth_unstable_by_key(most, |(rank, _)| std::cmp::Reverse(*rank));
            ranked.truncate(most);
        }
        let mut all: Vec<_> = ranked.into_iter().map(|(_, scope)| self.scope_status(scope, now)).collect();
        all.sort_by(|a, b| (a.account_id, &a.scope).cmp(&(b.account_id, &b.scope)));
        all
    }

    fn scope_status(&mut self, scope: Scope, now: Time) -> ScopeStatus {
        let (label, is_found) = (self.label(scope), self.directory.found().contains(&scope.group));
        let group = self.group_label(scope);
        let cx = self.env.at(now);
        let written = cx.limit_set.groups.get(&scope.group).map_or(&[][..], |group| &group.limits);
        let meter = self.meters.get(scope, &cx);
        let lessons = lessons(meter, is_found, now);
        // What a budget has reserved for calls in flight is mostly not spent.
        let reserved =
            Unit::OF_TOKENS.map(|unit| (unit, if scope.is_budget() { meter.unsettled(unit) } else { 0 }));
        let reserved =
            |wanted| reserved.iter().find(|(unit, _)| *unit == wanted).map_or(0, |(_, amount)| *amount);
        let limits = meter.counters.iter_mut().zip(written).filter(|(counter, _)| counter.binds());
        let limits = limits.map(|(counter, limit)| LimitStatus {
            limit: Limit { rate: counter.rate, ..limit.clone() }.to_string(),
            used: counter.taken(&cx).saturating_sub(reserved(counter.unit)),
            reserved: reserved(counter.unit),
            capacity: counter.capacity(),
            reset_s: matches!(limit.shape, Shape::Calendar { .. })
                .then(|| (counter.clear_at(cx.clock) - now).as_secs_f64()),
            rate: counter.rate,
            written: limit.clone(),
        });
        let quotas = meter.quotas.iter().map(|advertised| QuotaStatus {
            name: advertised.name.to_string(),
            limit: advertised.limit,
            remaining: advertised.remaining(now),
            reset_s: advertised
                .level
                .filter(|level| advertised.has_reset() && now < level.reset.latest)
                .map(|level| (level.reset.latest - now).as_secs_f64()),
            window_s: advertised.window.stated.map(Span::as_secs_f64),
            others_per_s: advertised.external_rate(),
            rate: advertised.rate(),
            least_window: advertised.window.length(),
            unit: advertised.unit,
        });
        let search = meter.learner.as_ref().and_then(|learner| learner.search.as_ref());
        let pause = meter.pause.as_ref().filter(|pause| pause.until > now);
        ScopeStatus {
            account_id: scope.account,
            whole_account: scope.group == LimitSet::ACCOUNT,
            is_budget: scope.is_budget(),
            group,
            account: scope.account.to_string(),
            scope: label,
            in_flight: meter.in_flight,
            concurrency: meter.concurrency.cap(),
            paused_s: pause.map(|pause| (pause.until - now).as_secs_f64()),
            limits: limits.collect(),
            quotas: quotas.collect(),
            learned_rate_per_s: meter.learned(Kind::Rate),
            learned_concurrency: meter.learned(Kind::Cap).map(|cap| cap as u32),
            lessons,
            proven_rate_per_s: search.filter(|it| it.kind == Kind::Rate).and_then(|search| search.proven),
        }
    }
}
