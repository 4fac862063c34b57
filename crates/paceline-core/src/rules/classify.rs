//! The first step of every call: whose it is, what it is charged to, its lane, cost and safety.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, Method};
use itertools::Itertools;

use super::{Per, Route, Rules};
use crate::config::Estimate;
use crate::model::{AccountId, Claim, Cost, Endpoint, Id, ScopeKey, TooManyUnits, Unit};
use crate::retry::Safety;
use crate::signal::RequestFacts;

/// What an answer is expected to take where the request sets no maximum.
const DEFAULT_OUTPUT_TOKENS: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub method: &'a Method,
    /// Below the upstream's base, without the query.
    pub path: &'a str,
    pub headers: Option<&'a HeaderMap>,
    /// The whole body, where [`Rules::needs_body`] asks for it and it can be held.
    pub body: Option<&'a [u8]>,
}

impl<'a> Request<'a> {
    pub fn of(head: &'a Parts, body: Option<&'a [u8]>) -> Self {
        Self { method: &head.method, path: head.uri.path(), headers: Some(&head.headers), body }
    }
}

/// What the caller asks for. Each option outranks the routes.
#[derive(Clone, Debug, Default)]
pub struct CallOptions {
    pub priority: Option<Cow<'static, str>>,
    /// The lane where neither the call nor a route names one.
    pub default_priority: Option<Cow<'static, str>>,
    /// The highest lane, whatever names another.
    pub max_priority: Option<Cow<'static, str>>,
    pub cost: Vec<(Unit, u64)>,
    pub account: Option<Cow<'static, str>>,
    /// The customer's label, where each has a host. Each is counted apart.
    pub customer: Option<String>,
    pub tenant: Option<Cow<'static, str>>,
    /// Nothing is sent for the call after this long.
    pub deadline: Option<Duration>,
    /// The name of the gateway's caller, for findings.
    pub caller: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub struct Classified {
    pub claim: Claim,
    pub cost: Cost,
    pub safety: Safety,
    /// The cost is to be settled from the answer.
    pub settle: Option<Estimate>,
}

/// Why a call can never be sent as it is.
#[derive(Debug, thiserror::Error)]
pub enum ClassifyError {
    #[error("{0}")]
    UnknownLane(String),
    #[error("no key belongs to that account; name one of: {0}")]
    UnknownAccount(String),
    #[error(transparent)]
    TooManyUnits(#[from] TooManyUnits),
    #[error(
        "the call costs {amount} {unit}, and the limit {limit} of {label} never allows more than {most}; split the call"
    )]
    ImpossibleCost { amount: u64, unit: String, limit: String, label: String, most: u64 },
}

impl Rules {
    /// Whether the request's body says something about its limits, cost or safety.
    pub fn needs_body(&self, method: &Method, path: &str) -> bool {
        !method.is_safe()
            && (self.is_graphql_path(path)
                || self.counts_tokens
                || self.routes.iter().any(|route| route.needs_body() && route.pattern.matches(method, path)))
    }

    /// `recent_points` is what calls that are settled in points have cost of late.
    pub fn classify(
        &self,
        request: Request<'_>,
        options: &CallOptions,
        recent_points: u64,
    ) -> Result<Classified, ClassifyError> {
        let routes: smallvec::SmallVec<[&Route; 4]> =
            self.routes.iter().filter(|route| route.pattern.matches(request.method, request.path)).collect();
        let facts =
            request.body.filter(|_| self.needs_body(request.method, request.path)).map(RequestFacts::parse);

        let named_lane = |name| self.lanes.find(name).map_err(ClassifyError::UnknownLane);
        let of_route = routes.iter().find_map(|route| route.lane);
        let lane = match (options.priority.as_deref(), of_route, options.default_priority.as_deref()) {
            (Some(name), ..) | (None, None, Some(name)) => named_lane(name)?,
            (None, Some(lane), _) => lane,
            (None, None, None) => self.lanes.normal(),
        };
        let highest = options.max_priority.as_deref().map(named_lane).transpose()?;
        let lane = highest.filter(|highest| lane.outranks(*highest)).unwrap_or(lane);
        let mut claim = Claim {
            account: self.account(request, options)?,
            scope_keys: smallvec::SmallVec::from_slice(&self.scope_keys),
            refusals: 0,
            quotas: 0,
            endpoint: Endpoint::of(request.method, request.path),
            lane,
            tenant: options.tenant.as_deref().map_or(Id::NONE, Id::of),
        };
        for route in &routes {
            add_scope_keys(&mut claim, route, request.path, facts.as_ref());
        }

        let settle = routes.iter().find_map(|route| route.estimate);
        let settle = settle.or((self.counts_tokens && !request.method.is_safe()).then_some(Estimate::Tokens));
        let mut cost = Cost::ONE_REQUEST;
        match (settle, &facts) {
            (Some(Estimate::Tokens), Some(facts)) => estimate_tokens(&mut cost, facts)?,
            (Some(Estimate::Points), _) => cost.set(Unit::POINTS, recent_points)?,
            _ => {}
        }
        let by_route = routes.iter().find_map(|route| route.cost.as_ref()).map_or(&[][..], |cost| &cost.0);
        for &(unit, amount) in by_route.iter().chain(&options.cost) {
            cost.set(unit, amount)?;
        }
        // Points and output tokens are guessed from other calls, which is no ground to refuse this one.
        let guessed = |unit| [Unit::POINTS, Unit::OUTPUT_TOKENS].contains(&unit);
        self.check_possible(&claim, &cost, |unit| {
            !guessed(unit) || by_route.iter().chain(&options.cost).any(|(stated, _)| *stated == unit)
        })?;

        let safety = self.safety(request, &routes, facts.as_ref());
        Ok(Classified { claim, cost, safety, settle })
    }

    fn account(&self, request: Request<'_>, options: &CallOptions) -> Result<AccountId, ClassifyError> {
        if !self.accounts.is_empty() {
            return match (options.account.as_deref().or(options.customer.as_deref()), &self.accounts[..]) {
                (None, [(only, _)]) => Ok(*only),
                (None, _) => Ok(AccountId::POOL),
                // One key that names no account serves every customer's host.
                (Some(_), _)
                    if options.account.is_none() && self.keys.iter().all(|key| key.account.is_none()) =>
                {
                    Ok(AccountId::of(options.customer.as_deref().unwrap_or_default()))
                }
                (Some(wanted), accounts) => {
                    let found = accounts.iter().find(|(_, name)| name.eq_ignore_ascii_case(wanted));
                    found.map(|(id, _)| *id).ok_or_else(|| {
                        ClassifyError::UnknownAccount(accounts.iter().map(|(_, name)| &**name).join(", "))
                    })
                }
            };
        }
        let own_key = || request.headers?.get(self.account_from.as_ref()?).map(http::HeaderValue::as_bytes);
        let name = options.account.as_deref().map(str::as_bytes).or_else(own_key);
        Ok(match (options.customer.as_deref(), name) {
            (None, None) => AccountId::DEFAULT,
            (Some(customer), None) => AccountId::of(customer),
            (None, Some(name)) => AccountId::of(name),
            (Some(customer), Some(name)) => AccountId::of([customer.as_bytes(), b"/", name].concat()),
        })
    }

    fn check_possible(
        &self,
        claim: &Claim,
        cost: &Cost,
        is_known: impl Fn(Unit) -> bool,
    ) -> Result<(), ClassifyError> {
        if *cost == Cost::ONE_REQUEST {
            return Ok(());
        }
        for group in claim.scope_keys.iter().filter_map(|key| self.limit_set.groups.get(&key.group)) {
            for limit in group.limits.iter().filter(|limit| !limit.provisional && is_known(limit.unit())) {
                let (amount, most) = (cost.of(limit.unit()), limit.capacity());
                if amount > most {
                    let (unit, label) = (limit.unit_name.clone(), group.label.clone());
                    let limit = limit.to_string();
                    return Err(ClassifyError::ImpossibleCost { amount, unit, limit, label, most });
                }
            }
        }
        Ok(())
    }

    fn safety(&self, request: Request<'_>, routes: &[&Route], facts: Option<&RequestFacts>) -> Safety {
        let graphql = || {
            let stated = routes.iter().find_map(|route| route.graphql);
            stated.unwrap_or_else(|| self.is_graphql_path(request.path))
        };
        let safety =
            match (Safety::of_method(request.method), routes.iter().find_map(|route| route.idempotent)) {
                (_, Some(false)) => Safety::Unsafe,
                (Safety::Read, _) => Safety::Read,
                _ if facts.is_some_and(|facts| graphql() && facts.is_graphql_read()) => Safety::Read,
                (_, Some(true)) => Safety::Idempotent,
                (by_method, None) => by_method,
            };
        match &self.idempotency {
            Some(idempotency) if safety == Safety::Unsafe => Safety::Keyed(idempotency.ttl),
            _ => safety,
        }
    }

    /// An API that is GraphQL alone is often configured with its one URL as the upstream.
    fn is_graphql_path(&self, path: &str) -> bool {
        let path =
            Some(path.trim_end_matches('/')).filter(|path| !path.is_empty()).unwrap_or(self.base_path());
        path.ends_with("/graphql") || path.ends_with("/graphql.json")
    }
}

fn add_scope_keys(claim: &mut Claim, route: &Route, path: &str, facts: Option<&RequestFacts>) {
    if !route.limited && !route.separate {
        return;
    }
    let value = match &route.per {
        Some(Per::Parameter(name)) => route.pattern.parameter(name, path),
        Some(Per::BodyField(name)) => facts.and_then(|facts| facts.field(name)),
        None => None,
    };
    let part = value.map_or(Id::NONE, |value| Id::of(&value));
    for (index, key) in route.scope_keys.iter().enumerate() {
        let key = ScopeKey { part, ..*key };
        let position = claim.scope_keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            claim.scope_keys.push(key);
            claim.scope_keys.len() - 1
        });
        if index == 0 && claim.refusals == 0 {
            claim.refusals = position;
        }
        if index == 0 && claim.quotas == 0 && route.separate {
            claim.quotas = position;
        }
    }
}

fn estimate_tokens(cost: &mut Cost, facts: &RequestFacts) -> Result<(), TooManyUnits> {
    let input = facts.input_tokens();
    if input == 0 {
        return Ok(());
    }
    let output = facts.max_output_tokens().unwrap_or(DEFAULT_OUTPUT_TOKENS);
    cost.set(Unit::TOKENS, input.saturating_add(output))?;
    cost.set(Unit::INPUT_TOKENS, input)?;
    // Providers that count output apart count what is produced, which is seldom the maximum.
    cost.set(Unit::OUTPUT_TOKENS, output.min(4 * DEFAULT_OUTPUT_TOKENS))
}
