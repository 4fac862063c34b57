//! What is known of a provider's limits, in a few words, and as the setting that would state them.

use itertools::Itertools;
use paceline_core::ledger::ScopeStatus;
use paceline_core::model::{PerSecond, Unit};
use paceline_core::observation::Observed;

/// With many accounts or routes, the first few say enough.
const MAX_SHOWN: usize = 3;

/// Such as `10/s (configured)`. The limits of whole accounts come first.
pub(crate) fn in_words(scopes: &[ScopeStatus], observed: Option<&Observed>) -> Vec<String> {
    let scopes = scopes.iter().sorted_by_key(|scope| !scope.whole_account);
    let estimated =
        observed.and_then(|it| it.estimated_limit.as_ref()).map(|it| format!("about {it} (estimated)"));
    let known = scopes.flat_map(of_scope).unique().take(MAX_SHOWN).collect_vec();
    if known.is_empty() { Vec::from_iter(estimated) } else { known }
}

fn of_scope(scope: &ScopeStatus) -> impl Iterator<Item = String> {
    let limits = scope.limits.iter().map(|it| {
        format!("{} ({})", it.limit, if it.written.provisional { "first guess" } else { "configured" })
    });
    let quotas = scope.quotas.iter().filter_map(|quota| {
        let size = quota.rate.map(|rate| rate.to_string()).or(quota.limit.map(|limit| limit.to_string()))?;
        let name = if quota.unit == Unit::REQUESTS && quota.rate.is_some() { "" } else { &quota.name };
        Some(format!("{} (stated)", format!("{size} {name}").trim_end()))
    });
    let rate = scope.learned_rate_per_s.map(|rate| format!("about {} (learned)", PerSecond(rate)));
    let cap = scope.learned_concurrency.map(|cap| format!("{cap} in flight (learned)"));
    limits.chain(quotas).chain(rate).chain(cap)
}

/// Such as `limits = ["10/s"]`, for observed calls. `None` where they show no limit.
pub(crate) fn as_setting(scopes: &[ScopeStatus], observed: &Observed) -> Option<String> {
    let quotas = scopes.iter().filter(|scope| scope.whole_account).flat_map(|scope| &scope.quotas);
    let stated = quotas.filter(|quota| quota.unit == Unit::REQUESTS).filter_map(|quota| quota.rate);
    // Accounts may be on different plans, and a written limit holds for each of them.
    let highest = stated
        .sorted_by_key(|rate| (rate.period, std::cmp::Reverse(rate.count)))
        .dedup_by(|a, b| a.period == b.period);
    let mut rates = highest.map(|rate| rate.to_string()).collect_vec();
    if rates.is_empty() {
        rates.push(observed.estimated_limit.clone()?);
    }
    Some(format!("limits = [{}]", rates.iter().map(|rate| format!("\"{rate}\"")).join(", ")))
}
