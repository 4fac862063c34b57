//! Configured limits that the provider does not bear out, and refusals that may pause too much.

use itertools::Itertools;
use paceline_core::ledger::{LimitStatus, ScopeStatus};
use paceline_core::model::{AccountId, PerSecond, Rate, Roughly, Shape, Unit};

use super::{Code, Finding, place};

/// A smaller difference may be Paceline's own margin.
const WELL_BELOW: f64 = 0.85;

/// A route whose refusals have paused its whole account, with no word on how far they reach.
#[derive(Clone, Debug)]
pub struct RefusedRoute {
    /// As a `match` is written.
    pub route: String,
    /// How many of the last refusals were its own, if all were and other routes were served between them.
    pub alone: Option<usize>,
    /// What is left of the wait that its last refusal asked for.
    pub wait_s: f64,
}

pub(super) fn too_high(scope: &ScopeStatus) -> impl Iterator<Item = (f64, Finding)> {
    scope.limits.iter().filter_map(move |limit| {
        let (real, source) = stated(scope, limit).or_else(|| learned(scope, limit))?;
        let summary = format!("The real limit of {} is below the configured {}: {source}.", place(scope), limit.limit);
        let advice = "Paceline keeps to the lower one. Write it in `limits`, so that no call is refused to find it. \
                      If the provider has raised it since, run `paceline reset`.";
        Some((limit.rate.per_second() / real, Finding { code: Code::LimitTooHigh, summary, advice: advice.into() }))
    })
}

fn stated(scope: &ScopeStatus, limit: &LimitStatus) -> Option<(f64, String)> {
    let mut quotas =
        scope.quotas.iter().filter(|it| it.unit == limit.written.unit() && !limit.written.provisional);
    quotas.find_map(|quota| {
        let most =
            quota.rate.or(quota.limit.zip(quota.least_window).map(|(all, window)| Rate::new(all, window)))?;
        // A reset's rounding may add a second.
        let longer_by = most.period.as_secs_f64() - limit.rate.period.as_secs_f64();
        let is_lower = if longer_by < 0.0 {
            most.per_second() < WELL_BELOW * limit.rate.per_second()
        } else {
            longer_by <= 1.0 && most.count < limit.rate.count
        };
        let words =
            if longer_by < 0.0 && quota.rate.is_some() { most.to_string() } else { most.count.to_string() };
        is_lower.then(|| (most.per_second(), format!("the provider states {words}")))
    })
}

fn learned(scope: &ScopeStatus, limit: &LimitStatus) -> Option<(f64, String)> {
    let is_a_rate = limit.written.unit() == Unit::REQUESTS
        && limit.written.starts_at.is_none()
        && matches!(limit.written.shape, Shape::Even | Shape::Bucket { .. });
    let rate =
        scope.proven_rate_per_s.filter(|rate| is_a_rate && *rate < WELL_BELOW * limit.rate.per_second())?;
    Some((rate, format!("its refusals stop at about {}", PerSecond(rate))))
}

pub(super) fn wide_pause(refused: &RefusedRoute, scopes: &[ScopeStatus]) -> Option<Finding> {
    let route = &refused.route;
    let is_long =
        |scope: &&ScopeStatus| scope.whole_account && scope.paused_s.is_some_and(|left| left > 60.0);
    let paused = scopes.iter().filter(is_long).collect_vec();
    let summary = if refused.wait_s > 60.0 && !paused.is_empty() {
        let name = match paused[..] {
            [only] if only.account_id > AccountId::POOL => format!(", {},", only.account),
            _ => String::new(),
        };
        format!(
            "A refusal of {route} has paused its whole account{name} for {} more.",
            Roughly(refused.wait_s)
        )
    } else {
        format!(
            "The last {} refusals were all of {route}, and each paused its whole account.",
            refused.alone?
        )
    };
    let per = if route.contains("{id}") { ", and per = \"id\" if each id has its own limit" } else { "" };
    let advice = format!(
        "If the provider limits only that route, add routes = [{{ match = \"{route}\", separate = true }}] to the \
         provider in a configuration file{per}. Then lift the pause with `paceline reset`."
    );
    Some(Finding { code: Code::WidePause, summary, advice })
}
