//! What a call is taken to cost before it is sent.

use super::request::{CallOptions, ClassifyError, Request};
use super::{Route, Rules, points};
use crate::config::Estimate;
use crate::model::{Claim, Cost, Guess, Id, Limit, Unit};
use crate::signal::RequestFacts;

/// What an answer is expected to take where the request sets no maximum.
const DEFAULT_OUTPUT: u64 = 256;
/// Providers that count output apart count what is produced, which is seldom the maximum.
const LIKELY_OUTPUT: u64 = 1024;
/// What a budget reserves for such an answer. Few are longer, and more would leave a caller few calls in flight.
const MOST_OUTPUT: u64 = 32_768;

/// What is known of a call when its cost is worked out.
#[derive(Clone, Copy)]
pub(super) struct Pricing<'a> {
    pub request: Request<'a>,
    pub options: &'a CallOptions,
    pub routes: &'a [&'a Route],
    pub facts: Option<&'a RequestFacts<'a>>,
    pub claim: &'a Claim,
    pub model: Option<&'a str>,
}

pub(super) struct Priced {
    pub cost: Cost,
    pub settle: Option<Estimate>,
    pub query: Option<Id>,
}

impl Rules {
    pub(super) fn price(&self, call: Pricing<'_>) -> Result<Priced, ClassifyError> {
        let Pricing { request, options, routes, facts, claim, .. } = call;
        let settle = routes.iter().find_map(|route| route.estimate);
        let settle = settle.or((self.counts_tokens && !request.method.is_safe()).then_some(Estimate::Tokens));
        let mut cost = match settle {
            Some(Estimate::Tokens) => guess_tokens(call, self.has_budget(claim, Unit::TOKENS)),
            _ => Cost::ONE_REQUEST,
        };
        if settle == Some(Estimate::Points) {
            cost.set(Unit::POINTS, points::FIRST_GUESS)?;
        }

        let mut stated = Vec::new();
        for &(unit, amount) in
            routes.iter().find_map(|route| route.cost.as_ref()).iter().flat_map(|it| &it.amounts)
        {
            cost.set(unit, amount)?;
            stated.push(unit);
        }
        for &(unit, amount) in &options.cost {
            // A caller cannot talk down what its own budget counts.
            let is_guessed = cost.guesses(unit) || unit == Unit::POINTS && settle == Some(Estimate::Points);
            if !(self.has_budget(claim, unit) && (is_guessed || amount < cost.of(unit))) {
                cost.set(unit, amount)?;
                stated.push(unit);
            }
        }
        cost.guess.take_if(|_| stated.iter().any(|unit| unit.is_tokens()));
        // A guess is no ground to refuse a call.
        self.check_possible(claim, &cost, &stated)?;

        let query = (settle == Some(Estimate::Points) && !stated.contains(&Unit::POINTS)).then(|| {
            let text = facts.and_then(|facts| facts.field("query"));
            text.map_or(claim.endpoint.exact, |text| points::query_id(&text))
        });
        Ok(Priced { cost, settle, query })
    }

    /// Each limit that the call is charged to, with its group's label.
    fn limits_of<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = (&'a Limit, &'a str)> {
        let groups = claim.scope_keys.iter().filter_map(|key| self.limit_set.groups.get(&key.group));
        groups.flat_map(|group| group.limits.iter().map(|limit| (limit, group.label.as_str())))
    }

    /// One kind of token stands for all three.
    fn has_budget(&self, claim: &Claim, unit: Unit) -> bool {
        let counts = |limit: &Limit| limit.unit() == unit || limit.unit().is_tokens() && unit.is_tokens();
        !self.budgets.is_empty() && self.limits_of(claim).any(|(limit, _)| limit.is_budget && counts(limit))
    }

    fn check_possible(&self, claim: &Claim, cost: &Cost, stated: &[Unit]) -> Result<(), ClassifyError> {
        for &unit in stated.iter().filter(|_| !self.observes) {
            let is_passed = |(limit, _): &(&Limit, &str)| {
                !limit.provisional && limit.unit() == unit && cost.of(unit) > limit.capacity()
            };
            if let Some((limit, label)) = self.limits_of(claim).find(is_passed) {
                return Err(ClassifyError::ImpossibleCost {
                    amount: cost.of(unit),
                    unit: limit.unit_name.clone(),
                    limit: limit.to_string(),
                    label: label.to_owned(),
                    most: limit.capacity(),
                });
            }
        }
        Ok(())
    }
}

/// A request in which no prompt is found costs no tokens, unless a budget has to allow for it.
fn guess_tokens(call: Pricing<'_>, has_budget: bool) -> Cost {
    let Pricing { request, options, facts, claim, model, .. } = call;
    let stated =
        options.cost.iter().filter(|(unit, _)| unit.is_tokens() && has_budget).map(|(_, amount)| *amount);
    let input = facts.map_or_else(|| stated.max().unwrap_or(0), RequestFacts::input_tokens);
    if input == 0 && !has_budget {
        return Cost::ONE_REQUEST;
    }
    let is_embedding =
        ["/embeddings", "mbedContent", "mbedContents"].iter().any(|end| request.path.ends_with(end));
    let most = if is_embedding { Some(0) } else { facts.and_then(RequestFacts::max_output_tokens) };
    let output = most.unwrap_or(DEFAULT_OUTPUT);
    let mut cost = Cost::ONE_REQUEST.with_tokens(input, output);
    // The unit is there already, so there is room for it.
    let _ = cost.set(Unit::OUTPUT_TOKENS, output.min(LIKELY_OUTPUT));

    // A cached prompt costs a fraction of its length.
    let caching = if facts.is_some_and(RequestFacts::asks_for_caching) { "cached" } else { "" };
    let kind = claim.endpoint.exact.and(model.unwrap_or_default()).and(caching);
    cost.guess = Some(Guess::new(kind, most.unwrap_or(MOST_OUTPUT)));
    cost
}
