//! Whose key a call brings. A signature or a short-lived token differs from call to call, so only the part
//! that names its holder counts.

use std::borrow::Cow;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use itertools::Itertools;
use serde_json::{Map, Value};

use super::request::Request;
use crate::signal::encoded_field;

const HEADERS: [&str; 8] = [
    "authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-auth-token",
    "x-access-token",
    "private-token",
    "ocp-apim-subscription-key",
];
/// `key` and `token` are left out, since they as often name an object or a page.
const QUERY_FIELDS: [&str; 3] = ["api_key", "apikey", "access_token"];
/// Of AWS's signatures, OAuth 1, Digest, HTTP signatures, Hawk and EdgeGrid.
const HOLDER_PARAMETERS: [&str; 7] =
    ["credential", "oauth_consumer_key", "oauth_token", "username", "keyid", "id", "client_token"];
const HOLDER_CLAIMS: [&str; 6] = ["iss", "sub", "azp", "client_id", "appid", "tid"];

/// `own_headers` are those in which the provider is known to take a key.
pub(super) fn holder<'a, 'b>(
    request: Request<'a>,
    own_headers: impl Iterator<Item = &'b HeaderName>,
) -> Option<Cow<'a, str>> {
    let mut names = own_headers.map(HeaderName::as_str).chain(HEADERS);
    match names.find_map(|name| request.headers?.get(name)?.to_str().ok()) {
        Some(value) => holder_in(value),
        None => {
            QUERY_FIELDS.iter().find_map(|name| encoded_field(request.query.as_bytes(), name)).map(Cow::from)
        }
    }
}

/// `None` for a form that may differ from call to call, and whose holder cannot be made out.
fn holder_in(value: &str) -> Option<Cow<'_, str>> {
    let token = value.trim().split_once(' ').map_or(value, |(_scheme, token)| token.trim_start());
    if let Some(claims) = claims(token) {
        let values = HOLDER_CLAIMS.iter().filter_map(|name| claims.get(*name)).join(" ");
        return (!values.is_empty()).then(|| values.into());
    }
    if token.contains('=') && token.contains([',', ';', '&']) {
        return parameters(token).map(Cow::from);
    }
    // As in `SharedKey account:signature`.
    Some(token.split_once(':').map_or(token, |(name, _)| name).into())
}

fn parameters(list: &str) -> Option<String> {
    let pairs = list.split([',', ';', '&']).filter_map(|pair| pair.trim().split_once('='));
    let named = pairs.filter(|(name, _)| HOLDER_PARAMETERS.iter().any(|it| it.eq_ignore_ascii_case(name)));
    // AWS puts the date and the region after the key's id.
    let values = named.sorted().filter_map(|(_, value)| value.split('/').next()).join(" ");
    (!values.is_empty()).then_some(values)
}

/// Of a JSON Web Token.
fn claims(token: &str) -> Option<Map<String, Value>> {
    let (_, payload, _) = token.split('.').collect_tuple()?;
    serde_json::from_slice(&URL_SAFE_NO_PAD_INDIFFERENT.decode(payload).ok()?).ok()
}

/// How long a request may wait before its signature is too old. AWS allows five minutes.
pub fn signature_life(headers: &HeaderMap) -> Option<Duration> {
    headers.get(AUTHORIZATION)?.as_bytes().starts_with(b"AWS4-").then_some(Duration::from_secs(240))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(claims: &str) -> String {
        format!("Bearer e30.{}.c2ln", URL_SAFE_NO_PAD_INDIFFERENT.encode(claims))
    }

    #[test]
    fn one_holder_has_one_name_however_each_call_is_signed() {
        let forms: [fn(&str, u32) -> String; 7] = [
            |key, _| format!("Bearer {key}"),
            |key, _| format!("Basic {key}=="),
            |key, _| key.to_owned(),
            |key, n| format!("AWS4-HMAC-SHA256 Credential={key}/2026010{n}/eu/s3, Signature={n}"),
            |key, n| format!(r#"OAuth oauth_nonce="{n}", oauth_consumer_key="app", oauth_token="{key}""#),
            |key, n| format!("SharedKey {key}:{n}="),
            |key, n| token(&format!(r#"{{"sub": "{key}", "iat": {n}}}"#)),
        ];
        for form in forms {
            let [first, again, other] = [form("a", 1), form("a", 2), form("b", 1)];
            assert!(holder_in(&first).is_some(), "{first}");
            assert_eq!(holder_in(&first), holder_in(&again));
            assert_ne!(holder_in(&first), holder_in(&other));
        }
    }

    #[test]
    fn a_signature_of_an_unknown_form_names_nobody() {
        assert_eq!(holder_in("Custom time=1, signature=abc"), None);
        assert_eq!(holder_in(&token(r#"{"access_key": "a", "nonce": 1}"#)), None);
    }

    #[test]
    fn a_key_is_found_in_the_query_but_a_page_token_is_not() {
        let of = |target| holder(Request::line(&http::Method::GET, target), std::iter::empty());
        assert_eq!(of("/items?page=2&api_key=abc").as_deref(), Some("abc"));
        assert_eq!(of("/items?token=abc&key=def"), None);
    }
}
