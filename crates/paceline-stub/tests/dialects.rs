//! What each dialect says.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use paceline_stub::{Dialect, Enforcer, Limit, Verdict};
use serde_json::{Value, json};

const SECOND: Duration = Duration::from_secs(1);

/// 2026-09-24 07:28:00.250 UTC.
fn wall_clock() -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(1_790_234_880_250)
}

/// The verdict on the last of `calls` that arrive 1.5 s after time zero.
fn after(calls: usize, limits: impl IntoIterator<Item = Limit>) -> Verdict {
    let mut enforcer = Enforcer::new(limits);
    (0..calls).map(|_| enforcer.arrive(Duration::from_millis(1500), 1)).reduce(|_, later| later).unwrap()
}

fn fields(verdict: &Verdict, dialect: &str) -> String {
    let mut headers = verdict.headers(dialect.parse().unwrap(), wall_clock());
    assert_eq!(headers.remove("date").unwrap(), "Thu, 24 Sep 2026 07:28:00 GMT");
    let mut lines: Vec<_> =
        headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
    lines.sort();
    lines.join(" | ")
}

fn refusal(verdict: &Verdict, dialect: Dialect) -> (u16, Value) {
    let response = verdict.refusal(dialect, wall_clock()).unwrap();
    (response.status().as_u16(), serde_json::from_slice(response.body()).unwrap_or_default())
}

#[test]
fn each_dialect_words_a_refusal_in_its_own_fields() {
    let verdict = after(3, [Limit::fixed(2, 10 * SECOND)]);
    let legacy = "x-ratelimit-limit: 2 | x-ratelimit-remaining: 0 | x-ratelimit-reset: 1790234889";
    let expected = [
        ("silent", ""),
        ("retry-after", "retry-after: 9"),
        ("ietf", r#"ratelimit-policy: "limit-1";q=2;w=10 | ratelimit: "limit-1";r=0;t=9 | retry-after: 9"#),
        ("ietf12", r#"ratelimit-policy: "limit-1";q=2;w=10 | ratelimit: "limit-1";a=0;w=9 | retry-after: 9"#),
        ("ietf07", "ratelimit-policy: 2;w=10 | ratelimit: limit=2, remaining=0, reset=9 | retry-after: 9"),
        (
            "ietf06",
            "ratelimit-limit: 2 | ratelimit-policy: 2;w=10 | ratelimit-remaining: 0 | ratelimit-reset: 9 | \
             retry-after: 9",
        ),
        ("legacy", &format!("retry-after: 9 | {legacy}")),
        ("github", &format!("{legacy} | x-ratelimit-resource: core | x-ratelimit-used: 2")),
        (
            "openai",
            "retry-after-ms: 8500 | retry-after: 9 | x-ratelimit-limit-requests: 2 | \
             x-ratelimit-remaining-requests: 0 | x-ratelimit-reset-requests: 8.5s",
        ),
        (
            "anthropic",
            "anthropic-ratelimit-requests-limit: 2 | anthropic-ratelimit-requests-remaining: 0 | \
             anthropic-ratelimit-requests-reset: 2026-09-24T07:28:09Z | retry-after: 9",
        ),
        (
            "discord",
            "retry-after: 9 | x-ratelimit-bucket: limit-1 | x-ratelimit-limit: 2 | x-ratelimit-remaining: 0 | \
             x-ratelimit-reset-after: 8.500 | x-ratelimit-reset: 1790234888.750 | x-ratelimit-scope: user",
        ),
        ("shopify", "retry-after: 9.0 | x-shopify-shop-api-call-limit: 2/2"),
        ("shopify-graphql", ""),
        ("problem", ""),
        ("aws", "x-amzn-errortype: ThrottlingException"),
    ];
    for (dialect, expected) in expected {
        assert_eq!(fields(&verdict, dialect), expected, "{dialect}");
    }
}

#[test]
fn some_dialects_refuse_through_the_status_or_the_body() {
    let verdict = after(5, [Limit::bucket(2, SECOND, 4)]);
    let expected = [
        (Dialect::Silent, 429, "", Value::Null),
        (Dialect::Ietf, 429, "/violated-policies", json!(["limit-1"])),
        (Dialect::Github, 403, "/message", json!("API rate limit exceeded for user ID 1.")),
        (Dialect::Openai, 429, "/error/code", json!("rate_limit_exceeded")),
        (Dialect::Anthropic, 429, "/error/type", json!("rate_limit_error")),
        (Dialect::Discord, 429, "/retry_after", json!(0.5)),
        (Dialect::ShopifyGraphql, 200, "/errors/0/extensions/code", json!("THROTTLED")),
        (Dialect::ShopifyGraphql, 200, "/extensions/cost/throttleStatus/restoreRate", json!(2.0)),
        (Dialect::Problem, 429, "/retryAfter", json!(1)),
        (Dialect::Aws, 400, "/__type", json!("ThrottlingException")),
    ];
    for (dialect, status, pointer, value) in expected {
        let (actual_status, body) = refusal(&verdict, dialect);
        assert_eq!((actual_status, body.pointer(pointer)), (status, Some(&value)), "{dialect:?}");
    }
}

#[test]
fn a_reset_means_something_different_for_each_algorithm() {
    let window = 100 * SECOND;
    let limits = [Limit::fixed(4, window), Limit::sliding(4, window), Limit::bucket(4, window, 4)];
    let mut enforcer = Enforcer::new(limits);
    enforcer.arrive(10 * SECOND, 1);
    let headers = enforcer.arrive(30 * SECOND, 1).headers(Dialect::Ietf, wall_clock());
    assert_eq!(headers["ratelimit"], r#""limit-1";r=2;t=70, "limit-2";r=2;t=80, "limit-3";r=2;t=30"#);
}

#[test]
fn a_policy_states_its_unit_and_only_a_window_of_whole_seconds() {
    let limits =
        [Limit::bucket(2, SECOND, 40).unit("tokens"), Limit::fixed(5, SECOND / 2), Limit::in_flight(3)];
    assert_eq!(
        after(1, limits).headers(Dialect::Ietf, wall_clock())["ratelimit-policy"],
        r#""limit-1";q=40;w=20;qu="tokens", "limit-2";q=5, "limit-3";q=3;qu="concurrent-requests""#
    );
}

#[test]
fn a_dialect_with_room_for_one_quota_states_the_nearest_to_exhaustion() {
    let verdict = after(2, [Limit::fixed(10, SECOND), Limit::fixed(3, 60 * SECOND), Limit::in_flight(2)]);
    assert_eq!(verdict.headers(Dialect::Ietf07, wall_clock())["ratelimit"], "limit=3, remaining=1, reset=59");
}

#[test]
fn github_calls_a_cap_in_flight_a_secondary_limit() {
    let verdict = after(2, [Limit::fixed(10, SECOND), Limit::in_flight(1)]);
    let headers = verdict.headers(Dialect::Github, wall_clock());
    assert_eq!(headers["retry-after"], "1");
    assert_eq!(headers["x-ratelimit-remaining"], "9");
    assert!(refusal(&verdict, Dialect::Github).1["message"].as_str().unwrap().contains("secondary rate"));
}

#[test]
fn openai_writes_resets_as_go_durations() {
    for (millis, text) in [(120, "120ms"), (1000, "1s"), (360_000, "6m0s"), (3_723_500, "1h2m3.5s")] {
        let verdict = after(1, [Limit::sliding(5, Duration::from_millis(millis)).unit("tokens")]);
        assert_eq!(verdict.headers(Dialect::Openai, wall_clock())["x-ratelimit-reset-tokens"], text);
    }
}

#[test]
fn a_cost_that_can_never_fit_is_named_as_such() {
    let verdict = Enforcer::new([Limit::bucket(10, SECOND, 10).unit("tokens")]).arrive(SECOND, 11);
    let (_, openai) = refusal(&verdict, Dialect::Openai);
    assert_eq!(openai["error"]["message"], "Request too large on tokens: Limit 10, Requested 11.");
    let (_, shopify) = refusal(&verdict, Dialect::ShopifyGraphql);
    assert_eq!(shopify["errors"][0]["extensions"]["code"], "MAX_COST_EXCEEDED");
}

#[test]
fn an_unknown_dialect_is_answered_with_the_known_ones() {
    let error = "gitlab".parse::<Dialect>().unwrap_err().to_string();
    assert!(error.starts_with("there is no dialect `gitlab`; use one of silent, retry-after, "), "{error}");
}
