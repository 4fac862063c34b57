//! A route as it is written, and how a user's routes join a preset's.

use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::duplicate_check::DuplicateCheck;
use super::links::LinkMembers;
use super::pattern::Pattern;
use super::reuse::Caching;
use super::values::Count;
use crate::model::{Limit, StatedCost};
use crate::written;
use crate::written::{Form, List};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a route, under [[providers.NAME.routes]]")]
pub struct RouteSettings {
    /// Optional methods, and a path below the upstream, such as POST|PUT /orders/{id}/**. Several share one count.
    #[serde(rename = "match")]
    pub patterns: List<Pattern>,
    /// Calls that a user's route has taken over from this one.
    #[serde(skip)]
    pub except: Vec<Pattern>,
    #[serde(skip)]
    pub is_from_preset: bool,
    /// On top of the provider's.
    pub limits: Option<Vec<Limit>>,
    /// A first guess, which gives way when the provider states that quota.
    pub initial_limits: Option<Vec<Limit>>,
    /// The most calls in flight on this route.
    pub concurrency: Option<Count>,
    /// Counts the route for each value of a path parameter (id), or of body:NAME, query:NAME or header:NAME,
    /// or for each endpoint. Of a list, the first that has a value counts.
    #[schemars(with = "Option<List<Per>>")]
    pub per: Option<Spanned<List<Per>>>,
    /// The quotas in this route's answers are its own, and not the account's.
    pub separate: Option<bool>,
    /// The limits and pauses of the whole provider do not apply to this route.
    pub exempt: Option<bool>,
    /// A number of requests, or amounts by unit, such as { points = 10 }.
    pub cost: Option<StatedCost>,
    /// The cost is guessed, and settled from the answer.
    pub estimate: Option<Estimate>,
    /// Its lane.
    #[schemars(with = "Option<String>")]
    pub priority: Option<Spanned<String>>,
    /// Whether it only reads, whatever its method.
    pub read_only: Option<bool>,
    /// Whether sending it twice is harmless, whatever its method.
    pub idempotent: Option<bool>,
    /// Its calls run a model and keep nothing, so they are repeated as reads are.
    pub inference: Option<bool>,
    /// A query here counts as a read.
    pub graphql: Option<bool>,
    /// As for the provider.
    pub rewrite_bodies: Option<LinkMembers>,
    /// As for the provider.
    pub coalesce: Option<bool>,
    /// As for the provider.
    pub cache: Option<Caching>,
    /// For jobs: a GET that tells whether a write in doubt happened.
    pub duplicate_check: Option<DuplicateCheck>,
}

/// A cost that is guessed before a call and settled from its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Estimate {
    Tokens,
    Points,
}

/// What a route is counted for each value of.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Per {
    /// Where the route has no such parameter, [`Per::ENDPOINT`] is the method and the path without its ids.
    Parameter(String),
    #[display("body:{_0}")]
    Body(String),
    #[display("query:{_0}")]
    Query(String),
    #[display("header:{_0}")]
    Header(HeaderName),
}

impl Per {
    pub const ENDPOINT: &str = "endpoint";
}

written!(Per, Form::Text, "a path parameter, or a name after body:, query: or header:", |text| {
    match text.split_once(':').map(|(kind, name)| (kind, name.trim())) {
        None => Ok(Self::Parameter(text.into())),
        Some(("body", name)) if !name.is_empty() => Ok(Self::Body(name.into())),
        Some(("query", name)) if !name.is_empty() => Ok(Self::Query(name.into())),
        Some(("header", name)) => name.parse().map(Self::Header).map_err(|_| Self::remedy()),
        _ => Err(Self::remedy()),
    }
});

impl RouteSettings {
    /// Whether it has limits of its own.
    pub fn is_limited(&self) -> bool {
        self.all_limits().next().is_some() || self.concurrency.is_some()
    }

    /// Whether it sets a key that says how calls are counted.
    fn counts(&self) -> bool {
        let has_limits = self.limits.is_some() || self.initial_limits.is_some() || self.concurrency.is_some();
        has_limits || self.per.is_some() || self.separate.is_some() || self.exempt.is_some()
    }

    fn all_limits(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().chain(&self.initial_limits).flatten()
    }

    /// Whether this route of the user's only holds its calls to less than a preset's route does.
    fn tightens(&self, preset: &Self) -> bool {
        let is_undercut = |theirs: &Limit| {
            self.all_limits().any(|ours| {
                ours.unit() == theirs.unit()
                    && ours.rate.per_second() <= theirs.rate.per_second()
                    && ours.capacity() <= theirs.capacity()
            })
        };
        let keeps_limits = self.limits.is_none() && self.initial_limits.is_none();
        self.is_limited()
            && (keeps_limits || preset.all_limits().all(is_undercut))
            && self.concurrency.zip(preset.concurrency).is_none_or(|(ours, theirs)| ours.0 <= theirs.0)
            && (self.per.is_none() || self.per == preset.per)
    }

    /// Takes a preset's `per`, without the parameters that only its other matches have.
    fn divide_as(&mut self, preset: &Self) {
        let Some(mut per) = preset.per.clone().filter(|_| self.per.is_none()) else { return };
        per.get_mut().0.retain(|per| match per {
            Per::Parameter(name) => {
                name == Per::ENDPOINT || self.patterns.iter().any(|it| it.has_parameter(name))
            }
            _ => true,
        });
        self.separate = self.separate.or(preset.separate).or(Some(true));
        self.per = Some(per);
    }

    /// Takes the keys that it leaves out from the count of a preset's route.
    fn count_as(&mut self, preset: &Self) {
        let is_stated = |guess: &Limit| {
            self.limits
                .iter()
                .flatten()
                .any(|limit| limit.unit() == guess.unit() && limit.shared == guess.shared)
        };
        let guesses = preset.initial_limits.iter().flatten().filter(|guess| !is_stated(guess));
        let guesses = guesses.filter(|_| self.limits.as_ref().is_none_or(|limits| !limits.is_empty()));
        let guesses = guesses.cloned().collect();
        self.initial_limits.get_or_insert(guesses);
        self.limits = self.limits.take().or_else(|| preset.limits.clone());
        self.divide_as(preset);
        self.concurrency = self.concurrency.or(preset.concurrency);
        self.separate = self.separate.or(preset.separate);
        self.exempt = self.exempt.or(preset.exempt);
    }

    fn without_count(&self) -> Self {
        let (limits, initial_limits, concurrency, per, separate, exempt) = Default::default();
        Self { limits, initial_limits, concurrency, per, separate, exempt, ..self.clone() }
    }
}

/// The user's routes come first, so their keys win, and the preset's still fill in the rest. Limits add up that
/// way, so where the user changes a count, those calls are moved out of the preset's route.
pub(super) fn join(
    mut user: Vec<Spanned<RouteSettings>>,
    mut preset: Vec<Spanned<RouteSettings>>,
) -> Vec<Spanned<RouteSettings>> {
    for ours in user.iter_mut().map(Spanned::get_mut).filter(|ours| ours.counts()) {
        let has_same_match =
            |theirs: &RouteSettings| ours.patterns.iter().all(|it| theirs.patterns.contains(it));
        let Some(index) = preset.iter().position(|it| it.get_ref().counts() && has_same_match(it.get_ref()))
        else {
            continue;
        };
        let rest = Spanned::new(preset[index].span(), preset[index].get_ref().without_count());
        let theirs = preset[index].get_mut();
        // A limit for all models together must not become one for each, just because the preset tells them apart.
        let is_another_count = ours.is_limited() && !theirs.is_limited();
        // Taken out of a count that other calls share, they would add to its limit.
        let stays_inside = theirs.patterns.len() > ours.patterns.len() && ours.tightens(theirs);
        if is_another_count || stays_inside {
            if !is_another_count {
                ours.divide_as(theirs);
            }
            // A count goes by its first match, and these two must stay apart.
            theirs.patterns.0.sort_by_key(|pattern| ours.patterns.contains(pattern));
            continue;
        }
        ours.count_as(theirs);
        theirs.patterns.0.retain(|pattern| !ours.patterns.contains(pattern));
        theirs.except.extend(ours.patterns.iter().cloned());
        if theirs.patterns.is_empty() {
            preset[index] = rest;
        } else {
            preset.insert(index, rest);
        }
    }
    user.append(&mut preset);
    user
}
