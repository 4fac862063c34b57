//! Which reads are identical.

use http::HeaderName;
use http::header::{CACHE_CONTROL, PRAGMA};
use http::request::Parts;
use itertools::{Itertools, chain};

use crate::model::{AccountId, digest};
use crate::rules::Rules;

/// Headers that differ from call to call, and change no answer. `*` stands for any ending.
const TRACING: [&str; 16] = [
    "b3",
    "baggage",
    "newrelic",
    "request-id",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "uber-trace-id",
    "x-amzn-trace-id",
    "x-b3-*",
    "x-cloud-trace-context",
    "x-correlation-id",
    "x-datadog-*",
    "x-request-id",
    "x-stainless-retry-count",
    "x-stripe-client-telemetry",
];

/// Stands for all that a read sends. It is a strong hash, since a collision would give one caller another's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key([u8; 32]);

impl Key {
    /// `account` decides which key is added, where the gateway holds keys. What the caller has put in its place
    /// is not sent, so it does not count.
    pub fn of_read(rules: &Rules, account: AccountId, head: &Parts, body: &[u8]) -> Self {
        let is_placeholder = |name| !rules.keys.is_empty() && rules.key_headers().any(|it| it == name);
        let counts =
            |name| !is_tracing(name) && !is_placeholder(name) && name != CACHE_CONTROL && name != PRAGMA;
        let headers =
            head.headers.iter().filter(|(name, _)| counts(name)).sorted_by_key(|(name, _)| name.as_str());
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let account = u64::from(account).to_le_bytes();
        let line = [&account, head.method.as_str().as_bytes(), target.as_bytes(), body];
        let fields = headers.flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
        Self(digest(&chain(line, fields).collect_vec()))
    }

    /// Tells apart reads that differ in these.
    pub fn and<'a>(self, parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut all = vec![&self.0[..]];
        parts.into_iter().for_each(|part| all.push(part));
        Self(digest(&all))
    }

    /// A cache at the provider may obey the caller too, so only reads that ask the same of it share a call.
    pub fn and_cache_control(self, head: &Parts) -> Self {
        let values = head.headers.get_all(CACHE_CONTROL).iter().chain(head.headers.get_all(PRAGMA));
        self.and(values.map(|value| value.as_bytes()))
    }
}

fn is_tracing(name: &HeaderName) -> bool {
    let name = name.as_str();
    TRACING
        .iter()
        .any(|known| known.strip_suffix('*').map_or(name == *known, |start| name.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn key(settings: &str, target: &str, headers: &[(&str, &str)]) -> Key {
        let rules = Rules::compile(&Settings::parse(settings).unwrap()).unwrap();
        let request =
            headers.iter().fold(http::Request::get(target), |it, (name, value)| it.header(*name, *value));
        Key::of_read(&rules, AccountId::DEFAULT, &request.body(()).unwrap().into_parts().0, b"")
    }

    #[test]
    fn all_that_is_sent_counts_but_tracing_and_the_order_of_names() {
        let (accept, token) = (("accept", "a"), ("authorization", "Bearer 1"));
        let first = key("", "/a?b=1", &[accept, token]);
        assert_eq!(first, key("", "/a?b=1", &[("x-b3-spanid", "7"), token, ("traceparent", "00"), accept]));
        let others = [
            key("", "/a?b=2", &[accept, token]),
            key("", "/a?b=1", &[accept, ("authorization", "Bearer 2")]),
            key("", "/a?b=1", &[accept, token, ("cookie", "session=1")]),
            key("", "/a?b=1", &[accept, token, ("x-request-id-of-tenant", "1")]),
            key("", "/a?b=1", &[accept]),
        ];
        assert!(!others.contains(&first));
    }

    #[test]
    fn a_placeholder_for_a_held_key_does_not_count() {
        let held = "keys = [{ env = 'KEY' }]";
        assert_eq!(key(held, "/a", &[("authorization", "Bearer unused")]), key(held, "/a", &[]));
    }
}
