//! What a request costs and how it is answered by default: enough of each provider's API for its SDKs.

mod chat;
mod github;
mod shopify;

use chat::Chat;
use http::Method;
use serde_json::json;

use crate::{Arrival, Dialect, Limit, Reply, Verdict};

pub(crate) enum Operation {
    Echo,
    OpenaiChat(Chat),
    AnthropicChat(Chat),
    Github { origin: String },
    ShopifyQuery { points: u64 },
}

pub(crate) fn is_priced_by_body(dialect: Dialect, limit: &Limit) -> bool {
    match dialect {
        Dialect::Openai | Dialect::Anthropic => limit.unit_name().ends_with("tokens"),
        Dialect::ShopifyGraphql => limit.is_rate(),
        _ => false,
    }
}

impl Operation {
    pub(crate) fn of(dialect: Dialect, arrival: &Arrival, origin: impl FnOnce() -> String) -> Self {
        let posts_to = |suffix| arrival.method == Method::POST && arrival.path().ends_with(suffix);
        match dialect {
            Dialect::Openai if posts_to("/chat/completions") => Self::OpenaiChat(Chat::read(&arrival.body)),
            Dialect::Anthropic if posts_to("/messages") => Self::AnthropicChat(Chat::read(&arrival.body)),
            Dialect::Github => Self::Github { origin: origin() },
            Dialect::ShopifyGraphql => Self::ShopifyQuery { points: shopify::points(&arrival.body) },
            _ => Self::Echo,
        }
    }

    pub(crate) fn price(&self, limit: &Limit) -> u64 {
        match self {
            Self::OpenaiChat(chat) | Self::AnthropicChat(chat) => chat.price(limit.unit_name()),
            Self::ShopifyQuery { points } => *points,
            Self::Echo | Self::Github { .. } => 1,
        }
    }

    pub(crate) fn answer(&self, arrival: &Arrival, verdict: &Verdict) -> Reply {
        match self {
            Self::Echo => echo(arrival),
            Self::OpenaiChat(chat) => chat.answer_as_openai(),
            Self::AnthropicChat(chat) => chat.answer_as_anthropic(),
            Self::Github { origin } => github::answer(arrival, origin).unwrap_or_else(|| echo(arrival)),
            Self::ShopifyQuery { points } => shopify::answer(verdict, *points),
        }
    }
}

fn echo(arrival: &Arrival) -> Reply {
    let body = String::from_utf8_lossy(&arrival.body);
    Reply::json(200, &json!({ "method": arrival.method.as_str(), "target": arrival.target, "body": body }))
}
