//! The header fields of each dialect.

use std::fmt::Display;
use std::time::Duration;

use super::clock::{decimal_seconds, go_duration, millis, rfc3339, seconds};
use super::{Dialect, Fields, ietf};
use crate::verdict::{Standing, Verdict};

pub(super) fn describe_quotas(fields: &mut Fields, verdict: &Verdict, dialect: Dialect, now: Duration) {
    match (dialect, verdict.tightest()) {
        (Dialect::Ietf, _) => ietf::named_lists(fields, verdict, "r", "t"),
        (Dialect::Ietf12, _) => ietf::named_lists(fields, verdict, "a", "w"),
        (_, None) => {}
        (Dialect::Ietf07, Some(quota)) => ietf::dictionary(fields, verdict, quota),
        (Dialect::Ietf06, Some(quota)) => ietf::three_fields(fields, verdict, quota),
        (Dialect::Legacy, Some(quota)) => x_ratelimit(fields, quota, seconds(now + quota.reset)),
        (Dialect::Github, Some(quota)) => github(fields, quota, now),
        (Dialect::Openai, _) => openai(fields, verdict),
        (Dialect::Anthropic, _) => anthropic(fields, verdict, now),
        (Dialect::Discord, Some(quota)) => discord(fields, quota, now),
        (Dialect::Shopify, Some(quota)) => {
            fields
                .set("x-shopify-shop-api-call-limit", format_args!("{}/{}", quota.used(), quota.capacity()));
        }
        (
            Dialect::Silent | Dialect::RetryAfter | Dialect::ShopifyGraphql | Dialect::Problem | Dialect::Aws,
            _,
        ) => {}
    }
}

pub(super) fn describe_refusal(fields: &mut Fields, cause: &Standing, wait: Duration, dialect: Dialect) {
    match dialect {
        Dialect::Silent | Dialect::ShopifyGraphql | Dialect::Problem => {}
        Dialect::Aws => fields.set("x-amzn-errortype", "ThrottlingException"),
        Dialect::Github if !cause.is_secondary() => {}
        Dialect::Openai if cause.cost > cause.capacity() => {}
        Dialect::Openai => {
            fields.set("retry-after-ms", millis(wait));
            fields.set("retry-after", seconds(wait));
        }
        Dialect::Discord => {
            fields.set("x-ratelimit-scope", "user");
            fields.set("retry-after", seconds(wait));
        }
        Dialect::Shopify => fields.set("retry-after", format_args!("{}.0", seconds(wait))),
        Dialect::RetryAfter
        | Dialect::Ietf
        | Dialect::Ietf12
        | Dialect::Ietf07
        | Dialect::Ietf06
        | Dialect::Legacy
        | Dialect::Github
        | Dialect::Anthropic => fields.set("retry-after", seconds(wait)),
    }
}

fn x_ratelimit(fields: &mut Fields, quota: &Standing, reset: impl Display) {
    fields.set("x-ratelimit-limit", quota.capacity());
    fields.set("x-ratelimit-remaining", quota.remaining);
    fields.set("x-ratelimit-reset", reset);
}

fn github(fields: &mut Fields, quota: &Standing, now: Duration) {
    // The reset is the only wait that a primary refusal states, so it has to be long enough.
    x_ratelimit(fields, quota, seconds(now + quota.reset.max(quota.wait)));
    fields.set("x-ratelimit-used", quota.used());
    fields.set("x-ratelimit-resource", quota.policy.resource.as_deref().unwrap_or("core"));
}

fn discord(fields: &mut Fields, quota: &Standing, now: Duration) {
    x_ratelimit(fields, quota, decimal_seconds(now + quota.reset));
    fields.set("x-ratelimit-reset-after", decimal_seconds(quota.reset));
    fields.set("x-ratelimit-bucket", &quota.policy.name);
}

fn openai(fields: &mut Fields, verdict: &Verdict) {
    for unit in ["requests", "tokens"] {
        let Some(quota) = verdict.tightest_in(unit) else { continue };
        fields.set(&format!("x-ratelimit-limit-{unit}"), quota.capacity());
        fields.set(&format!("x-ratelimit-remaining-{unit}"), quota.remaining);
        fields.set(&format!("x-ratelimit-reset-{unit}"), go_duration(quota.reset));
    }
}

fn anthropic(fields: &mut Fields, verdict: &Verdict, now: Duration) {
    for unit in ["requests", "tokens", "input-tokens", "output-tokens"] {
        let Some(quota) = verdict.tightest_in(unit) else { continue };
        fields.set(&format!("anthropic-ratelimit-{unit}-limit"), quota.capacity());
        fields.set(&format!("anthropic-ratelimit-{unit}-remaining"), quota.remaining);
        fields.set(&format!("anthropic-ratelimit-{unit}-reset"), rfc3339(now + quota.reset));
    }
}
