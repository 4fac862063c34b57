//! Finds a caller's own credentials in a request, so that they can be erased when its job ends.
//!
//! They are known by their names. Where a name may mean either, it is taken for a credential.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use http::HeaderName;
use itertools::Itertools;
use paceline_core::config::AccountFrom;
use paceline_core::rules::Rules;
use paceline_jobs::Request;
use serde_json::value::RawValue;

/// A header or parameter with one of these in its name holds a credential.
const SECRET_WORDS: [&str; 8] = ["auth", "cookie", "credential", "key", "pass", "secret", "sig", "token"];
/// These may mark one. That is reason enough to erase it, and not to refuse its job.
const DOUBTFUL_WORDS: [&str; 2] = ["jwt", "session"];
/// A word does not count as part of one of these. Names are compared without their punctuation.
const HARMLESS: [&str; 33] = [
    "assign",
    "authored",
    "authorid",
    "authorname",
    "authors",
    "bypass",
    "compass",
    "consign",
    "continuationtoken",
    "correlationkey",
    "cursortoken",
    "deltatoken",
    "design",
    "idempotencykey",
    "idempotencytoken",
    "insight",
    "issuekey",
    "keyword",
    "maxtokens",
    "nexttoken",
    "pagetoken",
    "paginationtoken",
    "partitionkey",
    "passenger",
    "passive",
    "primarykey",
    "projectkey",
    "routingkey",
    "rowkey",
    "signal",
    "skiptoken",
    "sortkey",
    "synctoken",
];
/// In a body most names are the caller's data, so only these count.
const SECRET_FIELDS: [&str; 6] =
    ["accesstoken", "apikey", "apitoken", "authtoken", "clientsecret", "refreshtoken"];
/// These count too where the request has no other credential.
const LIKELY_SECRET_FIELDS: [&str; 3] = ["password", "secret", "token"];
/// A path segment of this length, with capitals, small letters and digits, may be a token.
const MIN_TOKEN_LENGTH: usize = 24;

/// The word that makes a header or parameter look like a credential, if one does.
pub(super) fn named_in(request: &Request, rules: &Rules) -> Option<&'static str> {
    let headers =
        request.headers.keys().filter(|name| !is_idempotency_key(name, rules)).map(HeaderName::as_str);
    let query = request.target.split_once('?').map_or("", |(_, query)| query);
    headers.chain(query.split('&').map(name_of)).find_map(|name| word_in(name, &SECRET_WORDS))
}

/// The value of `account_from`, where that names a customer. A token may be renewed, so it names nobody.
pub(super) fn customer<'a>(request: &'a Request, rules: &Rules) -> Option<&'a http::HeaderValue> {
    let Some(AccountFrom::Header(name)) = &rules.account_from else { return None };
    request.headers.get(name).filter(|_| *name != rules.key_header.name && !is_secret_name(name.as_str()))
}

/// The request without its caller's credentials. `None` if it has none.
pub(super) fn redact(request: &Request, rules: &Rules) -> Option<Request> {
    let mut redacted = request.clone();
    let is_secret = |name: &&HeaderName| {
        // Beside held keys, `account_from` names a customer and not a key.
        let is_own_key =
            rules.keys.is_empty() && rules.account_from.as_ref().is_some_and(|it| it.is_header(name));
        let is_configured = **name == rules.key_header.name || is_own_key;
        is_configured || (is_secret_name(name.as_str()) && !is_idempotency_key(name, rules))
    };
    for name in request.headers.keys().filter(is_secret) {
        redacted.headers.remove(name);
    }
    let (path, query) = request.target.split_at(request.target.find('?').unwrap_or(request.target.len()));
    let query = match query.strip_prefix('?') {
        Some(pairs) => format!("?{}", without_pairs(pairs, is_secret_name)),
        None => String::new(),
    };
    redacted.target = format!("{path}{query}");

    // With the gateway's keys, whatever the path and the body hold is data.
    if rules.keys.is_empty() {
        let has_no_other = redacted == *request;
        if has_no_other {
            let segments: Vec<_> = path.split('/').map(|it| if is_token(it) { "-" } else { it }).collect();
            redacted.target = format!("{}{query}", segments.join("/"));
        }
        redacted.body = redact_body(&request.body, has_no_other);
    }
    (redacted != *request).then_some(redacted)
}

/// The parts of a request that its `redacted` form lacks, by header and word.
pub(super) fn erased<'a>(request: &'a Request, redacted: &'a Request) -> impl Iterator<Item = &'a [u8]> {
    let words = |text: &'a [u8]| text.split(|byte| !byte.is_ascii_alphanumeric());
    let texts = [(request.target.as_bytes(), redacted.target.as_bytes()), (&request.body, &redacted.body)];
    let in_texts = texts.into_iter().filter(|(whole, left)| whole != left).flat_map(move |(whole, left)| {
        let left: HashSet<_> = words(left).collect();
        words(whole).filter(move |word| !left.contains(word))
    });
    let headers = request.headers.iter().filter(|(name, _)| !redacted.headers.contains_key(*name));
    headers.sorted_by_key(|(name, _)| name.as_str()).map(|(_, value)| value.as_bytes()).chain(in_texts)
}

fn is_idempotency_key(name: &HeaderName, rules: &Rules) -> bool {
    rules.idempotency.as_ref().is_some_and(|it| it.header == name)
}

pub(super) fn name_of(pair: &str) -> &str {
    pair.split('=').next().unwrap_or_default()
}

pub(super) fn plain(name: &str) -> String {
    name.replace(['-', '_', '.', '$'], "").to_ascii_lowercase()
}

fn word_in(name: &str, words: &[&'static str]) -> Option<&'static str> {
    let mut name = plain(name);
    let found = |name: &str| words.iter().copied().find(|word| name.contains(word));
    found(&name)?;
    for harmless in HARMLESS {
        name = name.replace(harmless, " ");
    }
    // "author" is harmless only at the end, since "authorization" begins with it.
    found(name.strip_suffix("author").unwrap_or(&name))
}

pub(super) fn is_secret_name(name: &str) -> bool {
    word_in(name, &SECRET_WORDS).or_else(|| word_in(name, &DOUBTFUL_WORDS)).is_some()
}

fn without_pairs(pairs: &str, is_secret: impl Fn(&str) -> bool) -> String {
    pairs.split('&').filter(|pair| !is_secret(name_of(pair))).join("&")
}

/// As in Telegram's and Discord's paths.
pub(super) fn is_token(segment: &str) -> bool {
    let is_plain = segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_:".contains(&byte));
    let has = |kind: fn(&u8) -> bool| segment.as_bytes().iter().any(kind);
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && has(u8::is_ascii_digit);
    let is_a_bots = segment.strip_prefix("bot").is_some_and(|rest| rest.contains(':'));
    is_a_bots || (segment.len() >= MIN_TOKEN_LENGTH && is_plain && is_mixed)
}

/// Of a body. The doubtful names count only where the request `has_no_other` credential.
pub(super) fn is_secret_field(name: &str, has_no_other: bool) -> bool {
    let name = plain(name);
    SECRET_FIELDS.iter().any(|it| name.ends_with(it))
        || (has_no_other && LIKELY_SECRET_FIELDS.contains(&&*name))
}

fn redact_body(body: &Bytes, has_no_other: bool) -> Bytes {
    let is_secret = |name: &str| is_secret_field(name, has_no_other);
    if !names_in(body).any(is_secret) {
        return body.clone();
    }
    let rest = match serde_json::from_slice::<BTreeMap<String, &RawValue>>(body) {
        Ok(mut fields) => {
            fields.retain(|name, _| !is_secret(name));
            serde_json::to_string(&fields).unwrap_or_default()
        }
        Err(_) => without_pairs(str::from_utf8(body).unwrap_or_default(), is_secret),
    };
    // One that is nested, or in XML, cannot be cut out.
    if names_in(rest.as_bytes()).any(is_secret) { Bytes::new() } else { rest.into() }
}

/// The words that stand where JSON, a form, XML or a multipart body has a field's name.
pub(super) fn names_in(body: &[u8]) -> impl Iterator<Item = &str> {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    memchr::memchr3_iter(b'"', b'=', b'>', body).filter_map(move |end| {
        let start = body[..end].iter().rposition(|byte| !is_letter(byte)).map_or(0, |before| before + 1);
        let is_name = match body[end] {
            b'"' => {
                body[end + 1..].trim_ascii_start().starts_with(b":") || body[..start].ends_with(b"name=\"")
            }
            b'=' => start == 0 || body[start - 1] == b'&',
            _ => body[..start].ends_with(b"<") || body[..start].ends_with(b":"),
        };
        str::from_utf8(&body[start..end]).ok().filter(|name| is_name && !name.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use paceline_core::config::Settings;

    use super::*;

    fn redacted(settings: &str, target: &str, headers: &[&'static str], body: &str) -> Option<String> {
        let rules =
            Settings::parse(settings).unwrap().into_rules(settings, &|_| Err("no files".into())).unwrap();
        let headers =
            headers.iter().map(|name| (HeaderName::from_static(name), "x".parse().unwrap())).collect();
        let request =
            Request { target: target.into(), headers, body: body.to_owned().into(), ..Request::default() };
        let Request { target, headers, body, .. } = redact(&request, &rules)?;
        let names: Vec<_> = headers.keys().map(HeaderName::as_str).collect();
        Some(format!("{target} {names:?} {}", str::from_utf8(&body).unwrap()))
    }

    #[test]
    fn credentials_are_cut_out_and_the_rest_stays() {
        let cases: [(&str, &[&str], &str, &str); 9] = [
            ("/a?b=1", &["authorization", "accept"], "{}", r#"/a?b=1 ["accept"] {}"#),
            ("/a", &["x-api-key", "cookie", "x-shop-session", "x-tenant"], "", r#"/a ["x-tenant"] "#),
            ("/a?apiKey=1&author=2&X-Amz-Signature=3", &[], "", "/a?author=2 [] "),
            ("/bot12:Ab/sendMessage", &[], "", "/-/sendMessage [] "),
            ("/hooks/T1/Zx81Kq0PmA7c2LdE9rTb4WnY?wait=1", &[], "", "/hooks/T1/-?wait=1 [] "),
            ("/a", &[], r#"{"token": "x", "text": [1, 2]}"#, r#"/a [] {"text":[1, 2]}"#),
            ("/a", &[], "text=hi&client_secret=x", "/a [] text=hi"),
            ("/a", &[], "<a><eBayAuthToken>x</eBayAuthToken></a>", "/a [] "),
            ("/a", &["authorization"], r#"{"password":"new"}"#, r#"/a [] {"password":"new"}"#),
        ];
        for (target, headers, body, expected) in cases {
            assert_eq!(redacted("", target, headers, body).as_deref(), Some(expected));
        }
        assert!(redacted("key_header = 'X-Shop: {key}'", "/a", &["x-shop"], "").is_some());
    }

    #[test]
    fn data_is_not_taken_for_a_credential() {
        let target = "/items/0b8f6f5e-6c1d-4a53-9d0e-3f1c2b7a9e44?keyword=a&pageToken=b&sort_key=c&author=d";
        let body = r#"{"key": "sku-1", "max_tokens": 5, "text": "the token=1, a \"password\" or secret"}"#;
        assert_eq!(redacted("", target, &["idempotency-key", "paceline-order"], body), None);
        let (with_keys, keyed) = ("keys = [{ env = 'K' }]", "idempotency = { header = 'X-Request-Key' }");
        assert_eq!(redacted(with_keys, "/bot1:A/x", &[], r#"{"api_key": "to store"}"#), None);
        assert_eq!(redacted(keyed, "/a", &["x-request-key"], ""), None);
    }
}
