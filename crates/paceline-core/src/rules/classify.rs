//! The first step of every call: whose it is, what it is charged to, its lane, cost and safety.

use std::sync::Arc;

use http::Method;
use smallvec::SmallVec;

use super::cost::{Priced, Pricing};
use super::request::{CallOptions, ClassifyError, Request};
use super::{Patience, Route, Rules};
use crate::config::{Estimate, LinkMembers, Per};
use crate::model::{Claim, Cost, Endpoint, Id, LimitSet, ScopeKey};
use crate::retry::Safety;
use crate::signal::{RequestFacts, encoded_field, form_field};

const MAX_MODEL_BYTES: usize = 200;

#[derive(Clone, Debug)]
pub struct Classified {
    pub claim: Claim,
    pub cost: Cost,
    pub safety: Safety,
    pub is_inference: bool,
    /// The model or deployment that it names.
    pub model: Option<Arc<str>>,
    pub patience: Patience,
    /// The cost is to be settled from the answer.
    pub settle: Option<Estimate>,
    /// Its query, where its points are for [`QueryCosts`](super::QueryCosts) to guess.
    pub query: Option<Id>,
    /// It is sent with a key. That is looked into only where `free_statuses` asks.
    pub has_key: bool,
}

impl Rules {
    /// Whether the request's body says something about its limits, cost or safety.
    pub fn needs_body(&self, method: &Method, path: &str) -> bool {
        !method.is_safe()
            && (self.is_graphql_path(path)
                || self.counts_tokens
                || self
                    .routes
                    .iter()
                    .any(|route| route.needs_body() && route.matched(method, path).is_some()))
    }

    /// The members that hold links, in the answer to a call.
    pub fn links(&self, method: &Method, path: &str) -> &LinkMembers {
        let of_route = self.routes.iter().find_map(|route| {
            route.rewrite_bodies.as_ref().filter(|_| route.matched(method, self.below_base(path)).is_some())
        });
        of_route.unwrap_or(&self.rewrite_bodies)
    }

    pub fn classify(&self, request: Request<'_>, options: &CallOptions) -> Result<Classified, ClassifyError> {
        let routes = self.routes_of(request);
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
        let exempt = [ScopeKey { group: LimitSet::EXEMPT, part: Id::NONE, shared: false }];
        let is_exempt = routes.iter().find_map(|route| route.exempt) == Some(true);
        let mut claim = Claim {
            account: self.account(request, options)?,
            scope_keys: SmallVec::from_slice(if is_exempt { &exempt } else { &self.scope_keys }),
            refusals: 0,
            quotas: 0,
            endpoint: Endpoint::of(request.method, request.path),
            lane,
            tenant: options.tenant.as_deref().or(options.caller.as_deref()).map_or(Id::NONE, Id::of),
        };
        // A preset knows what the provider counts apart, such as models, whatever else the user does.
        let preset_divides = routes.iter().any(|it| it.is_from_preset && it.separate && !it.per.is_empty());
        for route in &routes {
            let hears_provider = !(preset_divides && route.divides_own_limits());
            add_scope_keys(&mut claim, route, hears_provider, request, facts.as_ref());
        }

        let budgets = options.caller.as_deref().and_then(|caller| self.budgets.get(caller));
        claim.scope_keys.extend(budgets.into_iter().flatten().copied());

        let model = model_of(request, &routes, facts.as_ref());
        let call = Pricing {
            request,
            options,
            routes: &routes,
            facts: facts.as_ref(),
            claim: &claim,
            model: model.as_deref(),
        };
        let Priced { cost, settle, query } = self.price(call)?;
        let safety = self.safety(request, &routes, facts.as_ref());
        let is_inference = routes.iter().find_map(|route| route.inference) == Some(true);
        Ok(Classified {
            claim,
            cost,
            safety,
            is_inference,
            model,
            patience: self.patience(lane, options),
            settle,
            query,
            has_key: self.has_key(request),
        })
    }

    /// The `match` of the first route that a call fits. Unlike its path, that holds no secret.
    pub fn route_name(&self, method: &Method, path: &str) -> Option<&str> {
        self.routes.iter().find_map(|route| route.matched(method, path)).map(|pattern| pattern.as_str())
    }

    /// By the method and the routes alone.
    pub fn safety_of(&self, request: Request<'_>) -> Safety {
        self.safety(request, &self.routes_of(request), None)
    }

    fn routes_of(&self, request: Request<'_>) -> SmallVec<[&Route; 4]> {
        self.routes.iter().filter(|route| route.matched(request.method, request.path).is_some()).collect()
    }

    fn safety(&self, request: Request<'_>, routes: &[&Route], facts: Option<&RequestFacts>) -> Safety {
        let is_graphql = || {
            let stated = routes.iter().find_map(|route| route.graphql);
            stated.unwrap_or_else(|| self.is_graphql_path(request.path))
        };
        let is_read = routes.iter().find_map(|route| route.read_only).unwrap_or_else(|| {
            request.method.is_safe() || facts.is_some_and(|facts| is_graphql() && facts.is_graphql_read())
        });
        let idempotent = routes.iter().find_map(|route| route.idempotent.or(route.read_only));
        // Only the body tells whether the call also keeps something.
        let is_inference = || {
            routes.iter().find_map(|route| route.inference) == Some(true)
                && facts.is_some_and(|facts| !facts.has_lasting_effect())
        };
        match (idempotent, &self.idempotency) {
            (Some(true) | None, _) if is_read => Safety::Read,
            (Some(true), _) => Safety::Idempotent,
            (None, _) if Safety::of_method(request.method) == Safety::Idempotent => Safety::Idempotent,
            (_, Some(idempotency)) => Safety::Keyed(idempotency.ttl),
            (None, None) if self.repeats_inference && is_inference() => Safety::Read,
            (_, None) => Safety::Unsafe,
        }
    }

    /// An API that is GraphQL alone is often configured with its one URL as the upstream.
    fn is_graphql_path(&self, path: &str) -> bool {
        let path =
            Some(path.trim_end_matches('/')).filter(|path| !path.is_empty()).unwrap_or(self.base_path());
        path.ends_with("/graphql") || path.ends_with("/graphql.json")
    }
}

/// If the route `hears_provider`, it may be the one that refusals and stated quotas are about.
fn add_scope_keys(
    claim: &mut Claim,
    route: &Route,
    hears_provider: bool,
    request: Request<'_>,
    facts: Option<&RequestFacts>,
) {
    if !route.limited && !route.separate {
        return;
    }
    let value_of = |per: &Per| match per {
        Per::Parameter(name) => {
            match route.matched(request.method, request.path)?.parameter(name, request.path) {
                Some(value) => Some(Id::of(&value)),
                None => (name == Per::ENDPOINT).then_some(claim.endpoint.exact),
            }
        }
        Per::Body(name) if facts?.is_json() => Some(Id::of(&facts?.field(name)?)),
        Per::Body(name) => Some(Id::of(&form_field(request.body?, name)?)),
        Per::Query(name) => Some(Id::of(&encoded_field(request.query.as_bytes(), name)?)),
        Per::Header(name) => Some(Id::of(&String::from_utf8_lossy(request.headers?.get(name)?.as_bytes()))),
    };
    let part = route.per.iter().find_map(value_of).unwrap_or(Id::NONE);
    for (index, key) in route.scope_keys.iter().enumerate() {
        let key = ScopeKey { part, ..*key };
        let position = claim.scope_keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            claim.scope_keys.push(key);
            claim.scope_keys.len() - 1
        });
        if index > 0 || !hears_provider {
            continue;
        }
        if claim.refusals == 0 {
            claim.refusals = position;
        }
        if claim.quotas == 0 && route.separate {
            claim.quotas = position;
            // So a bucket that its answers name is not taken for that of other routes.
            claim.endpoint.family = claim.endpoint.family.with(key.group);
        }
    }
}

/// It is shown to operators, so text that does not look like a name is left out.
fn model_of(request: Request<'_>, routes: &[&Route], facts: Option<&RequestFacts>) -> Option<Arc<str>> {
    let in_path = |route: &&Route| {
        let name = route.per.iter().find_map(|per| match per {
            Per::Parameter(name) if ["model", "deployment"].contains(&name.as_str()) => Some(name),
            _ => None,
        })?;
        route.matched(request.method, request.path)?.parameter(name, request.path)
    };
    let in_body =
        || if facts?.is_json() { facts?.field("model") } else { form_field(request.body?, "model") };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/@+~".contains(&byte);
    let is_name = |name: &String| (1..=MAX_MODEL_BYTES).contains(&name.len()) && name.bytes().all(is_plain);
    routes.iter().find_map(in_path).or_else(in_body).filter(is_name).map(Arc::from)
}
