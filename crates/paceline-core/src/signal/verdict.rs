//! Decides whether a response is a refusal for using too much, and of what kind.

use http::header::RETRY_AFTER;

use super::dialect::{Meaning, Rule, StatedReach};
use super::quotas::{self, Shortfall};
use super::response::Response;
use super::{Cause, Dialect, Quota, Reach, Throttle};

const RETRY_ADVICE_HEADERS: [&str; 2] = ["x-should-retry", "stripe-should-retry"];

pub(super) struct Verdict {
    pub throttle: Option<Throttle>,
    pub should_retry: Option<bool>,
    pub shortfall: Option<Shortfall>,
}

pub(super) fn judge(response: &Response<'_>, dialect: &Dialect, quotas: &[Quota]) -> Verdict {
    let common = if response.is_error() { Dialect::common().rules.as_slice() } else { &[] };
    let (mut meaning, mut reach, mut retry) = (None, None, None);
    for rule in dialect.rules.iter().chain(common).filter(|rule| matches(rule, response)) {
        meaning = meaning.or(rule.means);
        reach = reach.or(rule.reach);
        retry = retry.or(rule.retry);
    }

    let meaning = meaning.unwrap_or_else(|| meaning_of_status(response, quotas));
    let shortfall = (meaning == Meaning::Throttled).then(|| quotas::shortfall(response, dialect)).flatten();
    let cause = match meaning {
        Meaning::NotThrottled => None,
        Meaning::Incurable => Some(Cause::Incurable),
        Meaning::Concurrency => Some(Cause::Concurrency),
        Meaning::Throttled if shortfall == Some(Shortfall::AboveCapacity) => Some(Cause::Incurable),
        Meaning::Throttled if only_concurrency_is_exhausted(quotas) => Some(Cause::Concurrency),
        Meaning::Throttled => Some(Cause::Rate),
    };
    let reach = match reach {
        Some(StatedReach::Account) => Reach::Account,
        Some(StatedReach::Endpoint) => Reach::Endpoint,
        None => Reach::Unstated,
    };
    let has_failed = response.is_error() || cause.is_some();
    Verdict {
        throttle: cause.map(|cause| Throttle { cause, reach }),
        should_retry: has_failed.then(|| retry_advice(response)).flatten().or(retry),
        shortfall,
    }
}

fn matches(rule: &Rule, response: &Response<'_>) -> bool {
    let accepted = |value: &str| accepts(rule, value).then_some(());
    rule.covers(response.status)
        && (rule.at.is_empty() || rule.at.iter().any(|place| place.first(response, accepted).is_some()))
}

fn accepts(rule: &Rule, value: &str) -> bool {
    if rule.is.is_empty() && rule.contains.is_empty() {
        return !value.is_empty();
    }
    let code = without_namespace(value);
    rule.is.iter().any(|text| text.0.eq_ignore_ascii_case(value) || text.0.eq_ignore_ascii_case(code))
        || rule.contains.iter().any(|text| text_after(value, &text.0).is_some())
}

/// Error codes come qualified in two ways: `some.service#Code` and `Code:http://some.service/`.
fn without_namespace(value: &str) -> &str {
    let value = value.split_once(':').map_or(value, |(code, _)| code);
    value.rsplit_once('#').map_or(value, |(_, code)| code)
}

/// What follows the first `phrase` in `text`, ignoring ASCII case. `phrase` is never empty.
pub(super) fn text_after<'a>(text: &'a str, phrase: &str) -> Option<&'a str> {
    let mut windows = text.as_bytes().windows(phrase.len());
    text.get(windows.position(|window| window.eq_ignore_ascii_case(phrase.as_bytes()))? + phrase.len()..)
}

fn meaning_of_status(response: &Response<'_>, quotas: &[Quota]) -> Meaning {
    // A soft daily allowance can be overdrawn for hours while calls go on, so an empty quota
    // explains a 403 only if it is the main one or says when it ends.
    let explains_refusal = |quota: &Quota| {
        quotas::is_exhausted(quota) && (quota.reset.is_some() || quota.name == quotas::DEFAULT_NAME)
    };
    match response.status {
        429 => Meaning::Throttled,
        403 if response.headers.contains_key(RETRY_AFTER) || quotas.iter().any(explains_refusal) => {
            Meaning::Throttled
        }
        _ => Meaning::NotThrottled,
    }
}

fn only_concurrency_is_exhausted(quotas: &[Quota]) -> bool {
    let mut exhausted = quotas.iter().filter(|quota| quotas::is_exhausted(quota)).peekable();
    exhausted.peek().is_some() && exhausted.all(|quota| quota.unit == "concurrent-requests")
}

fn retry_advice(response: &Response<'_>) -> Option<bool> {
    let mut lines = RETRY_ADVICE_HEADERS.into_iter().flat_map(|name| response.lines(name));
    lines.find_map(|line| line.to_ascii_lowercase().parse().ok())
}
