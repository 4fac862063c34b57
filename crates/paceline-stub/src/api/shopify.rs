//! Shopify's GraphQL API, as far as its costs go.

use serde_json::{Value, json};

use crate::{Reply, Verdict, dialect};

const MUTATION_POINTS: u64 = 10;
const CONNECTION_POINTS: u64 = 2;

/// A sketch of Shopify's pricing that a test can work out in its head: 10 for a mutation, otherwise
/// 2 + N for each literal `first: N` or `last: N`, and at least 1.
pub(super) fn points(body: &[u8]) -> u64 {
    let request: Value = serde_json::from_slice(body).unwrap_or_default();
    let query = request["query"].as_str().or(str::from_utf8(body).ok()).unwrap_or_default();
    if query.trim_start().starts_with("mutation") {
        return MUTATION_POINTS;
    }
    let page_sizes =
        ["first:", "last:"].into_iter().flat_map(|name| query.split(name).skip(1)).filter_map(|rest| {
            rest.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
        });
    page_sizes.map(|size| size.saturating_add(CONNECTION_POINTS)).fold(0, u64::saturating_add).max(1)
}

pub(super) fn answer(verdict: &Verdict, points: u64) -> Reply {
    let cost = dialect::query_cost(verdict, points);
    Reply::json(200, &json!({ "data": { "shop": { "name": "stub" } }, "extensions": { "cost": cost } }))
}
