//! The generations of draft-ietf-httpapi-ratelimit-headers.

use super::Fields;
use super::clock::seconds;
use crate::limit::{Algorithm, Limit};
use crate::verdict::{Standing, Verdict};

/// Draft 8 and later, which differ only in the names of the two live parameters.
pub(super) fn named_lists(fields: &mut Fields, verdict: &Verdict, remaining_key: &str, reset_key: &str) {
    let state = |quota: &Standing| {
        let mut item = format!("\"{}\";{remaining_key}={}", quota.policy.name, quota.remaining);
        if quota.limit().is_rate() {
            item += &format!(";{reset_key}={}", seconds(quota.reset));
        }
        item
    };
    set_list(fields, "ratelimit", verdict.standings.iter().map(state));
    set_list(fields, "ratelimit-policy", verdict.standings.iter().map(named_policy));
}

/// Draft 7.
pub(super) fn dictionary(fields: &mut Fields, verdict: &Verdict, quota: &Standing) {
    let (limit, remaining, reset) = (quota.capacity(), quota.remaining, seconds(quota.reset));
    fields.set("ratelimit", format_args!("limit={limit}, remaining={remaining}, reset={reset}"));
    unnamed_policies(fields, verdict);
}

/// Drafts 4 to 6.
pub(super) fn three_fields(fields: &mut Fields, verdict: &Verdict, quota: &Standing) {
    fields.set("ratelimit-limit", quota.capacity());
    fields.set("ratelimit-remaining", quota.remaining);
    fields.set("ratelimit-reset", seconds(quota.reset));
    unnamed_policies(fields, verdict);
}

fn named_policy(quota: &Standing) -> String {
    let limit = quota.limit();
    let mut item = format!("\"{}\";q={}", quota.policy.name, limit.capacity);
    if let Some(window) = stated_window(limit) {
        item += &format!(";w={window}");
    }
    match limit.unit_name() {
        _ if !limit.is_rate() => item += ";qu=\"concurrent-requests\"",
        "requests" => {}
        unit => item += &format!(";qu={unit:?}"),
    }
    item
}

fn unnamed_policies(fields: &mut Fields, verdict: &Verdict) {
    let policy = |quota: &Standing| Some(format!("{};w={}", quota.capacity(), stated_window(quota.limit())?));
    set_list(fields, "ratelimit-policy", verdict.standings.iter().filter_map(policy));
}

/// The seconds in which the whole capacity comes back. The drafts allow only whole seconds, and a rounded
/// window would state another rate than the one enforced, so any other is left unsaid.
fn stated_window(limit: &Limit) -> Option<u128> {
    const SECOND: u128 = 1_000_000_000;
    let (nanos, divisor) = match limit.algorithm {
        Algorithm::InFlight => return None,
        Algorithm::Bucket => {
            (limit.window.as_nanos().checked_mul(limit.capacity.into())?, SECOND * u128::from(limit.rate))
        }
        _ => (limit.window.as_nanos(), SECOND),
    };
    (nanos > 0 && nanos.is_multiple_of(divisor)).then(|| nanos / divisor)
}

fn set_list(fields: &mut Fields, name: &str, items: impl Iterator<Item = String>) {
    let items: Vec<_> = items.collect();
    if !items.is_empty() {
        fields.set(name, items.join(", "));
    }
}
