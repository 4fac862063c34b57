//! The name by which operators see an account or a tenant that a call has named. In doubt, it stays a hash.

use http::HeaderName;

use super::Rules;
use super::request::{CallOptions, Request};
use crate::config::AccountFrom;
use crate::model::AccountId;

const MAX_BYTES: usize = 100;
const SECRET_WORDS: [&str; 10] =
    ["apikey", "auth", "authorization", "bearer", "cookie", "key", "password", "secret", "session", "token"];
/// How keys are known to begin, before a `-` or `_`.
const KEY_PREFIXES: [&str; 14] = [
    "sk",
    "pk",
    "rk",
    "ghp",
    "gho",
    "ghs",
    "ghu",
    "github_pat",
    "glpat",
    "gsk",
    "hf",
    "shpat",
    "xoxb",
    "xoxp",
];
/// A header with one of these in its name says whose a call is, and proves nothing.
const CUSTOMER_WORDS: [&str; 7] =
    ["account", "customer", "org", "organization", "seller", "tenant", "workspace"];

impl Rules {
    /// Of the `account` that the call was classified to. `None` if it is not named, or its name may be a secret.
    pub fn account_name(
        &self,
        account: AccountId,
        request: Request<'_>,
        options: &CallOptions,
    ) -> Option<String> {
        let name = match (options.account.as_deref(), &self.account_from) {
            (Some(stated), _) => Some(stated.to_owned()).filter(|it| !may_be_secret(it)),
            (None, Some(AccountFrom::Header(header))) if self.names_customers(header) => {
                let value = String::from_utf8(self.account_in(request)?.into_owned()).ok();
                value.filter(|it| is_uuid(it) || !may_be_secret(it))
            }
            (None, _) => None,
        };
        let is_the_key = |name: &String| self.holder(request).is_some_and(|holder| holder == **name);
        let parts: Vec<_> =
            options.customer.iter().cloned().chain(name.filter(|it| !is_the_key(it))).collect();
        // Where a part was left out, the rest would name another account.
        Some(parts.join("/")).filter(|name| AccountId::of(name) == account)
    }

    fn names_customers(&self, header: &HeaderName) -> bool {
        let has = |list: &[&str]| words(header.as_str()).any(|word| list.contains(&word));
        let is_for_keys = has(&SECRET_WORDS) || self.key_headers().any(|it| it == header);
        !is_for_keys && (has(&CUSTOMER_WORDS) || !self.keys.is_empty())
    }
}

/// A tenant proves nothing, so a UUID there is taken for an id.
pub fn shown_tenant(name: &str) -> String {
    if may_be_secret(name) && !is_uuid(name) { AccountId::of(name).to_string() } else { name.to_owned() }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric())
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-')
}

/// A name is made of words and short numbers. A key is long and random, or says what it is.
fn may_be_secret(name: &str) -> bool {
    let lower = name.to_lowercase();
    let has_prefix =
        |prefix: &&str| lower.strip_prefix(*prefix).is_some_and(|rest| rest.starts_with(['-', '_']));
    let is_random = |word: &str| {
        let kinds = word.chars().map(|it| (it.is_numeric(), it.is_uppercase()));
        let changes = kinds.clone().zip(kinds.skip(1)).filter(|(a, b)| a != b).count();
        word.len() >= 32 || (word.len() >= 16 && changes > word.len() / 4)
    };
    let digits = name.bytes().filter(u8::is_ascii_digit).count();
    name.len() > MAX_BYTES
        || name.contains(char::is_control)
        // It would pass for a hash.
        || name.starts_with('#')
        || KEY_PREFIXES.iter().any(has_prefix)
        || words(&lower).any(|word| SECRET_WORDS.contains(&word))
        || words(name).any(is_random)
        || (name.len() >= 28 && digits > name.len() / 4)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn name_of(
        settings: &str,
        stated: Option<&'static str>,
        fields: &[(&'static str, &str)],
    ) -> Option<String> {
        let rules =
            Settings::parse(settings).unwrap().into_rules(settings, &|_| Err("no files".into())).unwrap();
        let headers =
            fields.iter().map(|(name, it)| (HeaderName::from_static(name), it.parse().unwrap())).collect();
        let request = Request { headers: Some(&headers), ..Request::line(&http::Method::GET, "/acme/x") };
        let options = CallOptions { account: stated.map(Into::into), ..CallOptions::default() };
        rules.account_name(rules.classify(request, &options).unwrap().claim.account, request, &options)
    }

    #[test]
    fn a_name_is_shown() {
        let names = [
            "acme",
            "seller-117",
            "Müller GmbH",
            "A2EUQ1WTGCTBG2",
            "1234567890",
            "keystone-supply",
            "ops@acme.example",
            "acme-production-2027-eu-west-1",
            "NorthwindTradersEurope",
            "customer000000117",
        ];
        for name in names {
            assert_eq!(name_of("", Some(name), &[]).as_deref(), Some(name));
        }
    }

    #[test]
    fn what_may_be_a_key_is_not() {
        let keys = [
            "sk-live",
            "ghp_short",
            "Bearer abc",
            "my-secret-1",
            "9f86d081884c7d659a2f",
            "Zx81Kq0PmA7c2LdE9rTb",
            "QwErTyUiOpAsDfGhJkLz",
            "0b8f6f5e-6c1d-4a53-9d0e-3f1c2b7a9e44",
            "abcdefghijklmnopqrstuvwxyzabcdef",
            "#311f8b43",
        ];
        for key in keys {
            assert_eq!(name_of("", Some(key), &[]), None, "{key}");
            assert_eq!(shown_tenant(key) == key, is_uuid(key), "{key}");
        }
        assert_eq!(name_of("", Some("hunter2"), &[("authorization", "Bearer hunter2")]), None);
    }

    #[test]
    fn a_header_is_shown_only_where_it_names_customers() {
        let uuid = "0b8f6f5e-6c1d-4a53-9d0e-3f1c2b7a9e44";
        let by = |header: &'static str| {
            name_of(&format!("account_from = 'header:{header}'"), None, &[(header, uuid)])
        };
        assert_eq!(by("xero-tenant-id").as_deref(), Some(uuid));
        assert_eq!([by("authorization"), by("x-account-token"), by("x-shop")], [None, None, None]);
        assert_eq!(name_of("account_from = 'path:1'", None, &[]), None);
    }
}
