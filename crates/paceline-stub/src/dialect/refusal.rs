//! The status and body with which each dialect refuses a call.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::Dialect;
use super::clock::{go_duration, millis, seconds};
use crate::verdict::{Standing, Verdict};

pub(super) fn response(
    verdict: &Verdict,
    cause: &Standing,
    dialect: Dialect,
    mut headers: HeaderMap,
) -> Response<Bytes> {
    let body = body(verdict, cause, dialect);
    if body.is_some() {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type(dialect)));
    }
    let mut response = Response::new(body.map(|body| body.to_string().into()).unwrap_or_default());
    *response.status_mut() = status(dialect);
    *response.headers_mut() = headers;
    response
}

/// Shopify's `extensions.cost`, which successes carry too.
pub(crate) fn query_cost(verdict: &Verdict, points: u64) -> Value {
    let (maximum, available, restore_rate) = match verdict.tightest() {
        Some(quota) => {
            let limit = quota.limit();
            (limit.capacity, quota.remaining, limit.rate as f64 / limit.window.as_secs_f64())
        }
        // With no limit to report, a standard store that is never drawn down.
        None => (2000, 2000, 100.0),
    };
    json!({
        "requestedQueryCost": points,
        "actualQueryCost": verdict.accepted().then_some(points),
        "throttleStatus": {
            "maximumAvailable": maximum as f64,
            "currentlyAvailable": available,
            "restoreRate": restore_rate,
        },
    })
}

fn status(dialect: Dialect) -> StatusCode {
    match dialect {
        Dialect::Github => StatusCode::FORBIDDEN,
        Dialect::ShopifyGraphql => StatusCode::OK,
        Dialect::Aws => StatusCode::BAD_REQUEST,
        _ => StatusCode::TOO_MANY_REQUESTS,
    }
}

fn media_type(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Ietf | Dialect::Ietf12 | Dialect::Problem => "application/problem+json",
        Dialect::Aws => "application/x-amz-json-1.1",
        _ => "application/json",
    }
}

fn body(verdict: &Verdict, cause: &Standing, dialect: Dialect) -> Option<Value> {
    let wait = verdict.wait();
    Some(match dialect {
        Dialect::Silent => return None,
        Dialect::RetryAfter | Dialect::Ietf07 | Dialect::Ietf06 | Dialect::Legacy => {
            json!({ "message": "Too many requests." })
        }
        Dialect::Ietf | Dialect::Ietf12 => quota_exceeded(verdict),
        Dialect::Github if cause.is_secondary() => {
            json!({ "message": "You have exceeded a secondary rate limit. Please wait before you try again." })
        }
        Dialect::Github => json!({ "message": "API rate limit exceeded for user ID 1." }),
        Dialect::Openai => openai(cause, wait),
        Dialect::Anthropic => {
            let (capacity, unit) = (cause.capacity(), cause.limit().unit_name());
            let message = format!("This request would exceed the rate limit of {capacity} {unit}.");
            json!({ "type": "error", "error": { "type": "rate_limit_error", "message": message } })
        }
        Dialect::Discord => {
            let retry_after = millis(wait) as f64 / 1000.0;
            json!({ "message": "You are being rate limited.", "retry_after": retry_after, "global": false })
        }
        Dialect::Shopify => json!({ "errors": "Exceeded the call limit for this API client." }),
        Dialect::ShopifyGraphql => shopify_graphql(verdict, cause),
        Dialect::Problem => json!({
            "type": "about:blank",
            "title": "Too Many Requests",
            "status": 429,
            "code": "RATE_LIMITED",
            "retryAfter": seconds(wait),
        }),
        Dialect::Aws => json!({ "__type": "ThrottlingException", "message": "Rate exceeded" }),
    })
}

fn quota_exceeded(verdict: &Verdict) -> Value {
    let violated = verdict.standings.iter().filter(|quota| quota.violated);
    json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "violated-policies": violated.map(|quota| quota.policy.name.as_str()).collect::<Vec<_>>(),
    })
}

fn openai(cause: &Standing, wait: Duration) -> Value {
    let (unit, limit, used, cost) = (cause.limit().unit_name(), cause.capacity(), cause.used(), cause.cost);
    let message = if cost > limit {
        format!("Request too large on {unit}: Limit {limit}, Requested {cost}.")
    } else {
        let wait = go_duration(wait);
        format!(
            "Rate limit reached on {unit}: Limit {limit}, Used {used}, Requested {cost}. \
             Please try again in {wait}."
        )
    };
    json!({ "error": { "message": message, "type": unit, "param": null, "code": "rate_limit_exceeded" } })
}

fn shopify_graphql(verdict: &Verdict, cause: &Standing) -> Value {
    let (message, code) = if cause.cost > cause.capacity() {
        ("The query costs more than the bucket holds.", "MAX_COST_EXCEEDED")
    } else {
        ("Throttled", "THROTTLED")
    };
    let points = verdict.tightest().unwrap_or(cause).cost;
    json!({
        "errors": [{ "message": message, "extensions": { "code": code } }],
        "extensions": { "cost": query_cost(verdict, points) },
    })
}
