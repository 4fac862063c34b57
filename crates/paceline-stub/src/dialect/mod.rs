//! The ways in which providers state their limits and refuse calls.

mod clock;
mod headers;
mod ietf;
mod refusal;

use std::str::FromStr;

pub(crate) use headers::{date, headers};
pub(crate) use refusal::{query_cost, refusal};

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
