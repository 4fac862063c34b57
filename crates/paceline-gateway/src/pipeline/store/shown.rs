//! A job's request and answer as an operator sees them. Whatever may be a credential is masked.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use itertools::Itertools;
use paceline_engine::decode_whole;
use paceline_jobs::{Answer, KeptRequest};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::credentials::{is_secret_field, is_secret_name, is_token, name_of, names_in, plain};
use crate::net::is_hop_by_hop;

const MASK: &str = "***";
const MAX_UNPACKED_BYTES: usize = 16 << 20;
/// A job does not lose a field with one of these in its name, but nobody needs to read it.
const PRIVATE_WORDS: [&str; 7] =
    ["authorization", "cookie", "credential", "passw", "privatekey", "secret", "signature"];

#[derive(Serialize, ToSchema)]
#[schema(as = JobRequest)]
pub(crate) struct ShownRequest {
    method: String,
    /// The provider's host.
    host: String,
    /// With the query, and without the provider's name.
    path: String,
    headers: BTreeMap<String, String>,
    #[serde(flatten)]
    body: ShownBody,
}

#[derive(Serialize, ToSchema)]
#[schema(as = JobAnswer)]
pub(crate) struct ShownAnswer {
    status: u16,
    headers: BTreeMap<String, String>,
    #[serde(flatten)]
    body: ShownBody,
}

#[derive(Serialize, ToSchema)]
#[schema(as = JobBody)]
struct ShownBody {
    /// Null where it cannot be shown.
    body: Option<String>,
    /// As it is stored.
    body_bytes: usize,
    /// Why it is not shown, or not whole.
    body_note: Option<&'static str>,
}

impl ShownRequest {
    pub fn new(method: &str, kept: &KeptRequest, max_body_bytes: usize) -> Self {
        let KeptRequest { lasting, whole } = kept;
        let request = whole.as_ref().unwrap_or(lasting);
        // What a job erases goes by its provider's settings too, which may name any header.
        let mut headers = headers(&request.headers, |name| !lasting.headers.contains_key(name));
        // It names the gateway.
        headers.remove("host");
        let mut path = lasting.target.split('?').next().unwrap_or_default();
        if !request.at_root {
            path = path.get(1..).and_then(|rest| rest.find('/')).map_or("/", |end| &path[end + 1..]);
        }
        let query =
            request.target.split_once('?').map(|(_, query)| format!("?{}", pairs(query, is_secret_name)));
        Self {
            method: method.to_owned(),
            host: request.upstream.clone(),
            path: path.split('/').map(|it| if is_token(it) { shortened(it) } else { it.into() }).join("/")
                + &query.unwrap_or_default(),
            headers,
            body: ShownBody::new(&request.headers, Some(&request.body), &[], max_body_bytes),
        }
    }
}

impl ShownAnswer {
    /// A provider may repeat what it was sent: the gateway's `keys`, or the credentials of the job's `request`.
    pub fn new(
        answer: &Answer,
        keys: &[HeaderValue],
        request: Option<&KeptRequest>,
        max_body_bytes: usize,
    ) -> Self {
        let erased = request.iter().flat_map(|KeptRequest { lasting, whole }| {
            let fields = whole.iter().flat_map(|whole| &whole.headers);
            fields.filter(|(name, _)| !lasting.headers.contains_key(*name)).map(|(_, value)| value)
        });
        // Without its scheme. A shorter one would also be found in ordinary words.
        let secrets = keys.iter().chain(erased).filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let secrets = secrets.filter(|secret| secret.len() >= 8).collect_vec();
        let body = ShownBody::new(&answer.headers, answer.body.as_deref(), &secrets, max_body_bytes);
        let mut headers = headers(&answer.headers, |_| false);
        headers.values_mut().for_each(|value| *value = without(&secrets, std::mem::take(value)));
        headers.retain(|name, _| !name.starts_with("paceline-"));
        Self { status: answer.status.as_u16(), headers, body }
    }
}

/// Such a segment is as often an object's id as a token. Its end is enough to find the one, and not to use the other.
fn shortened(segment: &str) -> String {
    let end =
        segment.len().checked_sub(6).filter(|start| *start >= 18).and_then(|start| segment.get(start..));
    format!("{MASK}{}", end.unwrap_or_default())
}

fn headers(all: &HeaderMap, is_erased: impl Fn(&HeaderName) -> bool) -> BTreeMap<String, String> {
    let field = |name: &HeaderName| {
        let is_harmless =
            plain(name.as_str()).contains("ratelimit") || name == http::header::WWW_AUTHENTICATE;
        if is_erased(name) || (is_secret_name(name.as_str()) && !is_harmless) {
            return (name.to_string(), MASK.to_owned());
        }
        let mut values =
            all.get_all(name).iter().map(|value| in_text(&String::from_utf8_lossy(value.as_bytes())));
        (name.to_string(), values.join(", "))
    };
    all.keys().filter(|name| !is_hop_by_hop(name)).map(field).collect()
}

fn without(secrets: &[&str], text: String) -> String {
    secrets.iter().fold(text, |text, secret| text.replace(secret, MASK))
}

/// For text that may hold a URL with a key in its query, as a link does, or quote a bearer token.
fn in_text(text: &str) -> String {
    let word = |(before, word): (&str, &str)| match word.split_once('?') {
        _ if before.ends_with("Bearer") && !word.contains("=\"") => MASK.to_owned(),
        Some((start, query)) if query.contains('=') => format!("{start}?{}", pairs(query, is_secret_name)),
        _ => word.to_owned(),
    };
    std::iter::once("").chain(text.split(' ')).tuple_windows().map(word).join(" ")
}

fn pairs(all: &str, is_secret: impl Fn(&str) -> bool) -> String {
    all.split('&')
        .map(|pair| if is_secret(name_of(pair)) { format!("{}={MASK}", name_of(pair)) } else { pair.into() })
        .join("&")
}

impl ShownBody {
    fn new(headers: &HeaderMap, stored: Option<&[u8]>, secrets: &[&str], max_bytes: usize) -> Self {
        let text = stored.ok_or("It was not kept.").and_then(|stored| {
            let bytes = decode_whole(headers, stored, MAX_UNPACKED_BYTES).ok_or("It cannot be unpacked.")?;
            masked(without(secrets, String::from_utf8(bytes).map_err(|_| "It is not text.")?))
        });
        let (body, body_note) = match text {
            Ok(text) if text.len() > max_bytes => (
                Some(text[..text.floor_char_boundary(max_bytes)].to_owned()),
                Some("Only its start is shown."),
            ),
            Ok(text) => (Some(text), None),
            Err(note) => (None, Some(note)),
        };
        Self { body, body_bytes: stored.map_or(0, <[u8]>::len), body_note }
    }
}

fn is_private(name: &str) -> bool {
    is_secret_field(name, true) || PRIVATE_WORDS.iter().any(|word| plain(name).contains(word))
}

/// A body with nothing to mask stays byte for byte.
fn masked(text: String) -> Result<String, &'static str> {
    if let Ok(mut json) = serde_json::from_str::<Value>(&text) {
        return Ok(if mask_json(&mut json) { json.to_string() } else { text });
    }
    // A form writes a nested field as `a[b]`, which may be escaped.
    let is_in_form = |name: &str| {
        !name.contains(['<', '"', ' '])
            && name.replace("%5B", "[").replace("%5D", "]").split(['[', ']']).any(is_private)
    };
    let text = pairs(&text, is_in_form);
    let unmasked = text.split('&').filter(|pair| !pair.ends_with(MASK)).join("&");
    if names_in(unmasked.as_bytes()).any(is_private) {
        return Err("It holds a credential, in a form that cannot be masked.");
    }
    Ok(text)
}

/// Returns whether it has changed anything.
fn mask_json(value: &mut Value) -> bool {
    let mut has_changed = false;
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                if is_private(name) {
                    *field = MASK.into();
                }
                has_changed |= is_private(name) || mask_json(field);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| has_changed |= mask_json(item)),
        Value::String(text) => {
            let masked = in_text(text);
            has_changed = std::mem::replace(text, masked) != *text;
        }
        _ => {}
    }
    has_changed
}

#[cfg(test)]
mod tests {
    use paceline_jobs::Request;
    use serde_json::json;

    use super::*;

    fn request(target: &str, fields: &[(&'static str, &str)], body: &str) -> Request {
        let headers =
            fields.iter().map(|(name, it)| (HeaderName::from_static(name), it.parse().unwrap())).collect();
        Request { target: target.into(), headers, body: body.to_owned().into(), ..Request::default() }
    }

    #[test]
    fn credentials_are_masked_even_where_the_store_has_not_set_them_apart() {
        let fields = [("authorization", "Bearer s3"), ("x-shop", "s3"), ("paceline-order", "sku-9")];
        let whole =
            request("/shop/bot1:s3/pi_3MtwBwLkdIwHu7ix28a3tqPa?a=1&api_key=s3", &fields, "{\"b\": 2}");
        let lasting = request(&whole.target, &[fields[0], fields[2]], "");
        let shown = json!(ShownRequest::new("POST", &KeptRequest { lasting, whole: Some(whole) }, 100));
        assert_eq!(shown["path"], "/***/***a3tqPa?a=1&api_key=***");
        assert_eq!(
            shown["headers"],
            json!({ "authorization": "***", "x-shop": "***", "paceline-order": "sku-9" })
        );
        assert_eq!(shown["body"], "{\"b\": 2}");
    }

    #[test]
    fn a_body_is_masked_in_any_form_or_left_out() {
        let cases = [
            (r#"{"a": [{"client_secret": "s3", "n": 1}]}"#, Some(r#"{"a":[{"client_secret":"***","n":1}]}"#)),
            (
                r#"{"next": "https://a.test/?page=2&key=s3"}"#,
                Some(r#"{"next":"https://a.test/?page=2&key=***"}"#),
            ),
            (
                r#"{"z": 1.50, "max_tokens": 5, "q": "why?"}"#,
                Some(r#"{"z": 1.50, "max_tokens": 5, "q": "why?"}"#),
            ),
            ("a=1&password=s3&user%5Bapi_key%5D=s3", Some("a=1&password=***&user%5Bapi_key%5D=***")),
            ("<a b=\"1\"><eBayAuthToken>s3</eBayAuthToken></a>", None),
            ("<sku>9</sku>", Some("<sku>9</sku>")),
            (r#"{"echo": "got Bearer s3 twice"}"#, Some(r#"{"echo":"got Bearer *** twice"}"#)),
        ];
        for (body, expected) in cases {
            assert_eq!(masked(body.into()).ok().as_deref(), expected);
        }
    }

    #[test]
    fn a_key_that_the_provider_repeats_is_masked() {
        let Request { headers, body, .. } =
            request("", &[("x-seen", "held-key-1")], "bad keys: held-key-1, own-key-22");
        let answer = Answer { status: http::StatusCode::UNAUTHORIZED, headers, body: Some(body) };
        let sent = KeptRequest {
            lasting: request("", &[], ""),
            whole: Some(request("", &[("x-shop", "own-key-22")], "")),
        };
        let shown =
            json!(ShownAnswer::new(&answer, &["Token held-key-1".parse().unwrap()], Some(&sent), 100));
        assert_eq!(
            (&shown["body"], &shown["headers"]["x-seen"]),
            (&json!("bad keys: ***, ***"), &json!(MASK))
        );
    }

    #[test]
    fn a_long_body_is_cut_between_letters_and_says_so() {
        let shown = ShownBody::new(&HeaderMap::new(), Some("ééé".as_bytes()), &[], 3);
        assert_eq!(
            (shown.body.as_deref(), shown.body_bytes, shown.body_note.is_some()),
            (Some("é"), 6, true)
        );
        assert_eq!(ShownBody::new(&HeaderMap::new(), Some(b"\xff"), &[], 3).body, None);
    }
}
