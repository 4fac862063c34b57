//! Many limits reduced to one number of requests a second, to hold throughput against.

use paceline_core::ledger::ScopeStatus;
use paceline_core::model::{AccountId, Rate, Span, Unit};
use paceline_engine::Status;

pub(crate) fn configured(scope: &ScopeStatus) -> Option<f64> {
    lowest(limits(scope))
}

pub(crate) fn stated(scope: &ScopeStatus) -> Option<f64> {
    lowest(quotas(scope))
}

/// What the accounts in use may send together. `None` if one has no known limit, or not all are listed.
pub(super) fn in_force(status: &Status) -> Option<f64> {
    let (shared, own): (Vec<_>, Vec<_>) = status
        .scopes
        .chunk_by(|a, b| a.account_id == b.account_id)
        .partition(|account| account[0].account_id == AccountId::EVERYONE);
    let all_listed = !own.is_empty() && status.scope_count == status.scopes.len();
    let together = own.into_iter().map(of_account).sum::<Option<f64>>().filter(|_| all_listed);
    let shared = shared.into_iter().flatten().filter(|scope| scope.whole_account).filter_map(of_scope);
    shared.chain(together).reduce(f64::min)
}

/// An account with no limit of its own may send what its routes and buckets add up to.
fn of_account(scopes: &[ScopeStatus]) -> Option<f64> {
    let own = scopes.iter().filter(|scope| scope.whole_account).find_map(of_scope);
    own.or_else(|| scopes.iter().filter_map(of_scope).reduce(|sum, rate| sum + rate))
}

fn of_scope(scope: &ScopeStatus) -> Option<f64> {
    let learned =
        scope.learned_rate_per_s.filter(|rate| *rate > 0.0).map(|rate| Rate::new(rate, Span::SECOND));
    lowest(limits(scope).chain(quotas(scope)).chain(learned))
}

fn limits(scope: &ScopeStatus) -> impl Iterator<Item = Rate> {
    scope.limits.iter().filter(|limit| limit.written.unit() == Unit::REQUESTS).map(|limit| limit.rate)
}

fn quotas(scope: &ScopeStatus) -> impl Iterator<Item = Rate> {
    scope.quotas.iter().filter(|quota| quota.unit == Unit::REQUESTS).filter_map(|quota| quota.rate)
}

/// A window over a minute is a budget that may be spent at any speed, so it counts only where there is no other.
fn lowest(rates: impl Iterator<Item = Rate>) -> Option<f64> {
    let ranked = rates.map(|rate| (rate.period > Span::MINUTE, rate.per_second()));
    ranked.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, rate)| rate)
}
