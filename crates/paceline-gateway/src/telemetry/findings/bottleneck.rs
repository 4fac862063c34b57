//! Waits that the provider's allowance does not call for.

use std::collections::VecDeque;

use paceline_core::ledger::{LimitStatus, QuotaStatus, ScopeStatus};

use super::{Code, Finding, Sample, percent, place};

/// Short, so that a finding goes soon after its cause.
const MINUTES_JUDGED: u64 = 15;
/// A cause must hold calls for this long in all, and for half of the time in which any waited.
const MIN_SECONDS: f64 = 10.0;
/// A limit that is used this much is being reached, and a quota that is used less has room.
const NEARLY_FULL: f64 = 0.8;

#[derive(Debug, Default)]
pub(super) struct Bottlenecks {
    minutes: VecDeque<Minute>,
    /// The latest of each, in words.
    cap: (String, &'static str),
    spare: String,
}

/// For how many seconds calls waited, and for how many of those each cause applied.
#[derive(Debug, Default)]
struct Minute {
    number: u64,
    queued_s: f64,
    capped_s: f64,
    spare_s: f64,
    /// A call was refused, or a quota was nearly spent.
    ran_out: bool,
}

impl Bottlenecks {
    pub fn record(&mut self, sample: &Sample<'_>) {
        let number = sample.at / 60;
        if self.minutes.back().is_none_or(|last| last.number != number) {
            self.minutes.retain(|minute| is_recent(minute, sample.at) && minute.number != number);
            self.minutes.push_back(Minute { number, ..Minute::default() });
        }
        let Some(minute) = self.minutes.back_mut() else { return };
        minute.ran_out |=
            sample.refused > 0 || sample.scopes.iter().flat_map(|scope| &scope.quotas).any(is_nearly_spent);
        let Some((kind, what)) = sample.waiting_for else { return };
        minute.queued_s += sample.span_s;
        let advice = match kind {
            "concurrency" => "Raise `concurrency`, if the provider allows more calls at once.",
            "learned_concurrency" => {
                "The provider refuses more calls at once. Ask it for a higher cap, or add another account to `keys`."
            }
            "limit" => {
                if let Some(spare) = spare_quota(sample.scopes) {
                    minute.spare_s += sample.span_s;
                    self.spare = spare;
                }
                return;
            }
            _ => return,
        };
        if !sample.scopes.iter().any(|scope| scope.in_flight > 0 && scope.limits.iter().any(is_reached)) {
            minute.capped_s += sample.span_s;
            self.cap = (what.to_owned(), advice);
        }
    }

    pub fn find(&self, now: u64) -> impl Iterator<Item = Finding> {
        let recent = || self.minutes.iter().filter(move |minute| is_recent(minute, now));
        let queued: f64 = recent().map(|minute| minute.queued_s).sum();
        let main_share = |seconds: f64| {
            (seconds >= MIN_SECONDS && seconds >= queued / 2.0).then(|| percent(seconds / queued))
        };
        // A fixed window has room for most of its length, and a refusal shows a limit besides the stated one.
        let unused = main_share(recent().map(|minute| minute.spare_s).sum())
            .filter(|_| !recent().any(|minute| minute.ran_out))
            .map(|_| Finding {
                code: Code::UnusedQuota,
                summary: self.spare.clone(),
                advice:
                    "Raise that entry of `limits`, or move it to `initial_limits` so that the provider's \
                         answers can raise it."
                        .into(),
            });
        let capped = main_share(recent().map(|minute| minute.capped_s).sum()).map(|share| Finding {
            code: Code::ConcurrencyBound,
            summary: format!(
                "For {share} of their time in the queue, calls waited for {}, with rate to spare.",
                self.cap.0
            ),
            advice: self.cap.1.into(),
        });
        unused.into_iter().chain(capped)
    }
}

fn is_recent(minute: &Minute, now: u64) -> bool {
    (now / 60).checked_sub(minute.number).is_some_and(|age| age < MINUTES_JUDGED)
}

/// A small limit is one call short of full between two calls.
fn is_reached(limit: &LimitStatus) -> bool {
    limit.used > 0 && limit.used.saturating_add(1) as f64 > NEARLY_FULL * limit.capacity as f64
}

fn is_nearly_spent(quota: &QuotaStatus) -> bool {
    quota.remaining.zip(quota.limit).is_some_and(|(left, all)| left < (1.0 - NEARLY_FULL) * all)
}

/// Describes a limit that is reached while every quota over the same calls allows more.
fn spare_quota(scopes: &[ScopeStatus]) -> Option<String> {
    let limits = scopes.iter().flat_map(|scope| scope.limits.iter().map(move |limit| (scope, limit)));
    limits.filter(|(_, limit)| is_reached(limit)).find_map(|(scope, limit)| {
        let covers = |other: &&ScopeStatus| {
            other.account_id == scope.account_id && (scope.whole_account || other.scope == scope.scope)
        };
        let quotas = || scopes.iter().filter(covers).flat_map(|scope| &scope.quotas);
        let shares = quotas().filter_map(|quota| Some((share_used(limit, quota)?, quota)));
        let (used, quota) = shares.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let waits = format!("Calls wait for the limit {} of {}", limit.limit, place(scope));
        let unused = format!("{} of the provider's quota {} goes unused", percent(1.0 - used), quota.name);
        (used <= NEARLY_FULL).then(|| format!("{waits}, while {unused}."))
    })
}

/// How much of a quota is spent by calls that go as fast as the limit lets them.
fn share_used(limit: &LimitStatus, quota: &QuotaStatus) -> Option<f64> {
    let rate = (quota.unit == limit.written.unit()).then(|| limit.rate.per_second())?;
    match quota.rate {
        // What is left says nothing of a token bucket, which stays full when spent at exactly its rate.
        Some(stated) => Some(rate / stated.per_second()),
        // Its window is not known, and may be the limit's own.
        None if quota.limit.is_some_and(|all| all * NEARLY_FULL <= limit.rate.count as f64) => None,
        None => {
            Some(1.0 - (quota.remaining? - rate * quota.reset_s?) / quota.limit.filter(|all| *all > 0.0)?)
        }
    }
}
