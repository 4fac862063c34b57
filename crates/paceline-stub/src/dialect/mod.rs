//! The ways in which providers state their limits and refuse calls.

mod clock;
mod headers;
mod ietf;
mod refusal;

use std::fmt::Display;
use std::str::FromStr;
use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
pub(crate) use refusal::query_cost;

use crate::verdict::Verdict;

/// How a provider words its limits and its refusals.
///
/// It parses from the variant's name in kebab case, such as `retry-after` or `shopify-graphql`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// A bare 429.
    Silent,
    /// A 429 with `Retry-After`, and nothing on a success.
    #[default]
    RetryAfter,
    /// IETF drafts 8 to 11: `RateLimit: "name";r=4;t=20` and `RateLimit-Policy`, listing every limit.
    Ietf,
    /// IETF draft 12: as [`Dialect::Ietf`], with `a` and `w` for `r` and `t`.
    Ietf12,
    /// IETF draft 7: `RateLimit: limit=10, remaining=4, reset=1`.
    Ietf07,
    /// IETF drafts 4 to 6: `RateLimit-Limit`, `RateLimit-Remaining` and `RateLimit-Reset`.
    Ietf06,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`, the last in epoch seconds.
    Legacy,
    /// GitHub: the legacy fields with `-used` and `-resource`, and refusals as 403.
    Github,
    /// OpenAI: `x-ratelimit-*-requests` and `-tokens`, with resets such as `6m0s`.
    Openai,
    /// Anthropic: `anthropic-ratelimit-*`, with RFC 3339 resets.
    Anthropic,
    /// Discord: fractional resets, a bucket id, and `retry_after` in the body.
    Discord,
    /// Shopify's REST API: `X-Shopify-Shop-Api-Call-Limit: used/capacity`.
    Shopify,
    /// Shopify's GraphQL API: `extensions.cost` in the body, and refusals as 200.
    ShopifyGraphql,
    /// A 429 whose only wait is `retryAfter` in a problem+json body.
    Problem,
    /// AWS: a 400 `ThrottlingException`, with no wait.
    Aws,
}

const NAMES: [(&str, Dialect); 15] = [
    ("silent", Dialect::Silent),
    ("retry-after", Dialect::RetryAfter),
    ("ietf", Dialect::Ietf),
    ("ietf12", Dialect::Ietf12),
    ("ietf07", Dialect::Ietf07),
    ("ietf06", Dialect::Ietf06),
    ("legacy", Dialect::Legacy),
    ("github", Dialect::Github),
    ("openai", Dialect::Openai),
    ("anthropic", Dialect::Anthropic),
    ("discord", Dialect::Discord),
    ("shopify", Dialect::Shopify),
    ("shopify-graphql", Dialect::ShopifyGraphql),
    ("problem", Dialect::Problem),
    ("aws", Dialect::Aws),
];

impl FromStr for Dialect {
    type Err = UnknownDialect;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        known.map(|(_, dialect)| *dialect).ok_or_else(|| UnknownDialect(text.to_owned()))
    }
}

/// A name that is no [`Dialect`]. Its message lists the names that are.
#[derive(Clone, Debug, thiserror::Error)]
#[error("there is no dialect `{0}`; use one of {names}", names = NAMES.map(|(name, _)| name).join(", "))]
pub struct UnknownDialect(String);

impl Verdict {
    /// The fields, `Date` among them, that a provider of this dialect would send.
    ///
    /// `wall_clock` is the provider's time at the arrival. Times are rounded up. The reset is the window's
    /// end for fixed, anchored and weighted limits, the oldest entry's expiry for a sliding one, and the
    /// time of a full refill for a bucket.
    pub fn headers(&self, dialect: Dialect, wall_clock: SystemTime) -> HeaderMap {
        let mut fields = Fields(date(wall_clock));
        headers::describe_quotas(&mut fields, self, dialect, clock::since_epoch(wall_clock));
        if let Some(cause) = self.cause() {
            headers::describe_refusal(&mut fields, cause, self.wait(), dialect);
        }
        fields.0
    }

    /// The whole answer to a refused call, for dialects that speak through the status or the body.
    /// It is `None` for an accepted call.
    pub fn refusal(&self, dialect: Dialect, wall_clock: SystemTime) -> Option<Response<Bytes>> {
        Some(refusal::response(self, self.cause()?, dialect, self.headers(dialect, wall_clock)))
    }

    /// The whole answer, accepted or refused. An accepted call's has a body only where the dialect
    /// states its quota there.
    pub fn response(&self, dialect: Dialect, wall_clock: SystemTime) -> Response<Bytes> {
        self.refusal(dialect, wall_clock).unwrap_or_else(|| {
            let mut response = Response::new(Bytes::new());
            *response.headers_mut() = self.headers(dialect, wall_clock);
            if dialect == Dialect::ShopifyGraphql {
                let cost = query_cost(self, self.tightest().map_or(1, |standing| standing.cost));
                *response.body_mut() =
                    serde_json::json!({ "extensions": { "cost": cost } }).to_string().into();
            }
            response
        })
    }
}

/// `Date` alone.
pub(crate) fn date(wall_clock: SystemTime) -> HeaderMap {
    let mut fields = Fields(HeaderMap::new());
    fields.set("date", clock::http_date(clock::since_epoch(wall_clock)));
    fields.0
}

struct Fields(HeaderMap);

impl Fields {
    /// Leaves out a field that HTTP cannot carry, which only an odd unit name can cause.
    fn set(&mut self, name: &str, value: impl Display) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.to_string()))
        {
            self.0.insert(name, value);
        }
    }
}
