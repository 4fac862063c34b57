//! One provider's settings, checked and with defaults filled in, and what they make of a call.

mod account;
mod account_name;
mod classify;
mod cost;
mod credential;
mod deployments;
mod hosts;
mod lanes;
mod patience;
mod points;
mod preset;
mod request;
mod reuse;
mod route;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use itertools::Itertools;
use toml::Spanned;

pub use self::account_name::shown_tenant;
pub use self::classify::Classified;
pub use self::credential::signature_life;
pub use self::hosts::{RUN_MAX_WAIT, preset_for};
pub use self::lanes::Lanes;
pub use self::patience::{Patience, is_far_off};
pub use self::points::QueryCosts;
pub use self::preset::{Preset, ReadFile};
pub use self::request::{CallOptions, ClassifyError, Request};
pub use self::reuse::Reuse;
pub use self::route::Route;
use crate::config::{
    AccountFrom, Estimate, Flaw, FreeStatus, Key, KeyHeader, LinkMembers, Settings, Timeout, Upstream,
};
use crate::model::{AccountId, Group, Limit, LimitSet, ScopeKey};
use crate::retry::RetryPolicy;
use crate::scheduler::Bounds;
use crate::signal::Dialect;

#[derive(Clone, Debug)]
pub struct Rules {
    /// The library needs none. Where there is one, routes are below its base.
    pub upstream: Option<Upstream>,
    pub limit_set: Arc<LimitSet>,
    /// What every call is charged to. The first is the account itself.
    pub scope_keys: Vec<ScopeKey>,
    pub routes: Vec<Route>,
    pub lanes: Lanes,
    /// What each caller's calls are also charged to.
    budgets: BTreeMap<String, Vec<ScopeKey>>,
    /// Some limit counts tokens, so writes are estimated and settled without a route saying so.
    counts_tokens: bool,
    pub dialect: Dialect,
    pub retry: RetryPolicy,
    is_max_wait_written: bool,
    pub deadline: Option<Duration>,
    pub repeats_inference: bool,
    /// Held calls are sent at once and once only.
    pub observes: bool,
    /// No configuration or preset describes the host, so its caller may well know better.
    pub is_unknown_host: bool,
    pub idempotency: Option<Idempotency>,
    pub keys: Vec<Key>,
    /// The accounts of `keys`, each once, with their names.
    pub accounts: Vec<(AccountId, String)>,
    pub key_header: KeyHeader,
    /// Other headers in which SDKs put their key, which is only a placeholder where `keys` are held.
    pub other_key_headers: Vec<HeaderName>,
    pools_keys: bool,
    pub account_from: Option<AccountFrom>,
    pub counted_by: Option<String>,
    pub queue: Bounds,
    pub max_replay_bytes: usize,
    pub connect_timeout: Duration,
    pub response_timeout: Duration,
    pub idle_timeout: Duration,
    pub ca_file: Option<PathBuf>,
    pub review_status: Option<u16>,
    rewrite_bodies: LinkMembers,
    reuse: Reuse,
    /// Some answers are given without asking, so writes have to be noted.
    pub has_timed_cache: bool,
    free_statuses: Vec<FreeStatus>,
}

#[derive(Clone, Debug)]
pub struct Idempotency {
    pub header: HeaderName,
    pub ttl: Duration,
}

impl Rules {
    pub fn compile(settings: &Settings) -> Result<Self, Flaw> {
        let anywhere = |message: String| (None, message);
        let or_secs =
            |period: Option<Timeout>, secs| period.map_or(Duration::from_secs(secs), |period| period.0);
        let mut limit_set = LimitSet {
            groups: Default::default(),
            headroom: settings.headroom.as_ref().map_or(0.0, |share| share.get_ref().0),
            arrival_margin: settings.arrival_margin.map(|period| period.0.into()),
            penalty: settings.penalty.map(|period| period.0.into()),
            max_pause: or_secs(settings.max_pause, 86_400).into(),
            refunds_points: settings
                .routes
                .iter()
                .any(|route| route.get_ref().estimate == Some(Estimate::Points)),
            free: settings.free_statuses.iter().flatten().map(|status| status.free).max(),
        };
        if limit_set.headroom >= 1.0 {
            let message = "a headroom of 100% leaves nothing to spend; write less, such as \"5%\"";
            return Err((settings.headroom.as_ref().map(Spanned::span), message.into()));
        }
        let limits = settings.limits.iter().flatten().map(|limit| (limit, false));
        let limits = limits.chain(settings.initial_limits.iter().flatten().map(|limit| (limit, true)));
        let concurrency = settings.concurrency.map(|count| count.0);
        let scope_keys =
            limit_set.file((LimitSet::ACCOUNT, "the account"), limits, concurrency).map_err(anywhere)?;
        let lanes = Lanes::compile(settings)?;
        let routes = settings.routes.iter().map(|route| Route::compile(route, &mut limit_set, &lanes));
        let routes: Vec<_> = routes.collect::<Result<_, _>>()?;
        if routes.iter().any(|route| route.exempt == Some(true)) {
            limit_set
                .file((LimitSet::EXEMPT, "the exempt routes"), std::iter::empty(), None)
                .map_err(anywhere)?;
        }

        settings.check_deployments().map_err(anywhere)?;
        let keys = settings.keys.clone().unwrap_or_default();
        if let Some(account_from) =
            settings.account_from.as_ref().filter(|_| settings.takes_account_from_key())
        {
            let remedy = "keep `keys` for Paceline to hold them, or `account_from` for callers to bring them";
            let message = format!(
                "`keys` and an `account_from` that names the key's header exclude each other; {remedy}"
            );
            return Err((Some(account_from.span()), message));
        }
        let accounts =
            keys.iter().map(Key::account_name).unique().map(|name| (AccountId::of(&name), name)).collect();

        let key_headers = settings.key_headers();

        Ok(Self {
            counts_tokens: limit_set
                .groups
                .values()
                .flat_map(|group| &group.limits)
                .any(|limit| limit.unit().is_tokens()),
            budgets: BTreeMap::new(),
            upstream: settings.upstream.clone(),
            limit_set: Arc::new(limit_set),
            scope_keys,
            routes,
            lanes,
            dialect: settings.dialect.clone().unwrap_or_default(),
            retry: retry_policy(settings),
            is_max_wait_written: settings.max_wait.is_some(),
            deadline: settings.deadline.map(|period| period.0),
            repeats_inference: settings.repeat_inference.unwrap_or(true),
            observes: settings.observe.unwrap_or(false),
            is_unknown_host: false,
            idempotency: settings.idempotency.as_ref().map(|written| Idempotency {
                header: written.header.0.clone(),
                // Where the provider does not say, less than the shortest known: Xero's six minutes.
                ttl: or_secs(written.ttl, 300),
            }),
            keys,
            accounts,
            key_header: key_headers[0].clone(),
            other_key_headers: key_headers[1..].iter().map(|header| header.name.clone()).collect(),
            pools_keys: settings.pool.unwrap_or(true),
            account_from: settings.account_from.as_ref().map(|place| place.get_ref().clone()),
            counted_by: settings.counted_by.clone(),
            queue: Bounds {
                calls: settings.max_queue.map_or(100_000, |count| count.0 as usize),
                bytes: settings.max_queue_bytes.map_or(256 << 20, |size| size.0),
            },
            max_replay_bytes: settings.max_replay_bytes.map_or(8 << 20, |size| size.0),
            connect_timeout: or_secs(settings.connect_timeout, 10),
            response_timeout: or_secs(settings.response_timeout, 600),
            idle_timeout: or_secs(settings.idle_timeout, 300),
            ca_file: settings.ca_file.clone(),
            review_status: settings.review_status.map(|status| status.0),
            rewrite_bodies: settings.rewrite_bodies.clone().unwrap_or_default(),
            reuse: Reuse::of(settings),
            has_timed_cache: reuse::has_timed_cache(settings),
            free_statuses: settings.free_statuses.clone().unwrap_or_default(),
        })
    }

    /// Gives a caller a limit of its own, inside the provider's.
    pub fn add_budget(&mut self, caller: &str, limit: &Limit) -> Result<(), String> {
        let key = Arc::make_mut(&mut self.limit_set).file_budget(caller, limit)?;
        let keys = self.budgets.entry(caller.to_owned()).or_default();
        keys.extend(Some(key).filter(|key| !keys.contains(key)));
        self.counts_tokens |= limit.unit().is_tokens();
        Ok(())
    }

    /// The groups of callers' own limits.
    pub fn budgets(&self) -> impl Iterator<Item = &Group> {
        self.budgets.values().flatten().unique().filter_map(|key| self.limit_set.groups.get(&key.group))
    }

    /// The part of a path that routes are matched against.
    pub fn below_base<'a>(&self, path: &'a str) -> &'a str {
        let base = self.upstream.as_ref().and_then(|upstream| upstream.base_of(path));
        &path[base.map_or(0, str::len)..]
    }

    /// Each group of the provider's limits once, in the order in which they were written.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        let scope_keys = self.scope_keys.iter().chain(self.routes.iter().flat_map(|route| &route.scope_keys));
        scope_keys.map(|key| key.group).unique().filter_map(|group| self.limit_set.groups.get(&group))
    }

    /// The upstream's own path, below which routes are matched.
    fn base_path(&self) -> &str {
        self.upstream.as_ref().map_or("", |upstream| &upstream.base_path)
    }

    /// What a reload from `old` counts afresh that the ledger cannot tell of. In a fleet, no count moves
    /// to a new name, since other nodes may still use the old one.
    pub fn fresh_counts(&self, old: &Self, in_fleet: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.account_from != old.account_from || (self.keys.is_empty() && !old.keys.is_empty()) {
            warnings.push("accounts are now told apart in another way, so their counts start afresh".into());
        }
        let limits_only_in = |rules: &Self, other: &Self| {
            let mut labels = Vec::new();
            for (id, group) in &rules.limit_set.groups {
                let others = other.limit_set.groups.get(id).map_or(0, |group| group.limits.len());
                labels.extend((group.limits.len() > others).then(|| group.label.clone()));
            }
            labels
        };
        if in_fleet && !limits_only_in(old, self).is_empty() {
            let new = limits_only_in(self, old);
            warnings.extend(new.iter().map(|label| format!("the count of {label} starts afresh")));
        }
        warnings
    }

    /// Settings that are valid, and probably not what the user wants.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.reuse_warnings().collect();
        // Whoever names the account of every key has thought of it.
        let may_share = self.keys.iter().array_combinations().any(|[a, b]| {
            a.upstream == b.upstream
                && a.account_name() != b.account_name()
                && (a.account.is_none() || b.account.is_none())
        });
        if let Some(counted_by) = self.counted_by.as_ref().filter(|_| may_share) {
            warnings.push(format!(
                "the provider counts by {counted_by}, not by key; give keys of one {counted_by} the same \
                 `account`, or they will be refused"
            ));
        }
        let base = self.base_path();
        if let Some(pattern) =
            self.routes.iter().flat_map(|route| route.patterns.iter()).find(|it| it.starts_with(base))
        {
            warnings.push(format!(
                "the route {} is matched below the upstream, which already ends in {base}; remove {base} \
                 from one of them",
                pattern.as_str()
            ));
        }
        for limit in self.groups().chain(self.budgets()).flat_map(|group| &group.limits) {
            let known = ["requests", "tokens", "input-tokens", "output-tokens", "points"];
            let has_cost = |route: &Route| {
                route.cost.iter().flat_map(|cost| &cost.amounts).any(|it| it.0 == limit.unit())
            };
            if known.contains(&&*limit.unit_name) || self.routes.iter().any(has_cost) {
                continue;
            }
            let unit = &limit.unit_name;
            let remedy = match known.into_iter().find(|meant| strsim::damerau_levenshtein(meant, unit) <= 2) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "send Paceline-Cost, give a route a `cost`, or leave the unit out".into(),
            };
            warnings
                .push(format!("the limit {limit} counts only calls that state a cost in `{unit}`; {remedy}"));
        }
        for route in &self.routes {
            let keys = self.scope_keys.iter().chain(&route.scope_keys);
            let groups = keys.filter_map(|key| self.limit_set.groups.get(&key.group));
            let costs_more = |limit: &&Limit| {
                let mut amounts = route.cost.iter().flat_map(|cost| &cost.amounts);
                amounts.any(|(unit, amount)| *unit == limit.unit() && *amount > limit.capacity())
            };
            if let Some(limit) =
                groups.flat_map(|group| &group.limits).filter(|limit| !limit.provisional).find(costs_more)
            {
                let route = route.patterns[0].as_str();
                warnings.push(format!(
                    "the route {route} costs more than the limit {limit} ever allows; lower its `cost`"
                ));
            }
        }
        warnings
    }
}

fn retry_policy(settings: &Settings) -> RetryPolicy {
    let (written, usual) = (&settings.retry, RetryPolicy::default());
    let statuses = written.statuses.as_ref().map(|list| list.iter().map(|status| status.0).collect());
    RetryPolicy {
        attempts: written.attempts.map_or(usual.attempts, |count| count.0),
        base: written.base.map_or(usual.base, |period| period.0),
        cap: written.cap.map_or(usual.cap, |period| period.0),
        jitter: written.jitter.map_or(usual.jitter, |share| share.0),
        statuses: statuses.unwrap_or(usual.statuses),
        max_wait: settings.max_wait.map_or(usual.max_wait, |period| period.0),
        penalty: settings.penalty.map(|period| period.0),
        is_attempts_written: written.attempts.is_some(),
        is_backoff_written: written.base.is_some() || written.cap.is_some(),
        is_statuses_written: written.statuses.is_some(),
    }
}
