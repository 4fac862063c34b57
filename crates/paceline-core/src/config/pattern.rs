//! A route's `match`: methods and a path, such as `POST|PUT /orders/{id}/**`.
//!
//! Every matching route applies, so routes are tried one by one. A radix router gives one winner.

use std::borrow::Cow;
use std::str::FromStr;

use http::Method;
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use crate::written;
use crate::written::Form;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// Empty matches all.
    methods: Vec<Method>,
    segments: Vec<Segment>,
    /// Ends in `/**`, which also matches nothing more.
    open_ended: bool,
    text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Segment {
    Literal(String),
    /// `*` or `{name}`, perhaps with text around it, as in `{id}.json`.
    Variable {
        before: String,
        name: String,
        after: String,
    },
}

impl Pattern {
    /// The `match` for requests like this one. Only plain words of the path are kept, since the rest may be secret.
    pub fn text_for(method: &Method, path: &str) -> String {
        const MAX_SEGMENTS: usize = 8;
        let is_word = |part: &str| {
            let word =
                part.strip_prefix('v').filter(|number| number.parse::<u8>().is_ok()).map_or(part, |_| "v");
            word.len() <= 24 && word.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_".contains(&byte))
        };
        let mut parts = path.split('/').filter(|part| !part.is_empty());
        let mut names = ["{id}", "{id2}", "{id3}"].into_iter();
        let word_or_name = |part| if is_word(part) { part } else { names.next().unwrap_or("*") };
        let shape = parts.by_ref().take(MAX_SEGMENTS).map(word_or_name).join("/");
        format!("{method} /{shape}{}", if parts.next().is_some() { "/**" } else { "" })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether its first segments spell out all of `path`, which has at least one.
    pub fn starts_with(&self, path: &str) -> bool {
        let literals: Vec<_> = segments(path).map(|part| Segment::Literal(part.into())).collect();
        !literals.is_empty() && self.segments.starts_with(&literals)
    }

    pub fn has_parameter(&self, wanted: &str) -> bool {
        let is_it = |segment: &Segment| matches!(segment, Segment::Variable { name, .. } if name == wanted);
        self.segments.iter().any(is_it)
    }

    pub fn matches(&self, method: &Method, path: &str) -> bool {
        let mut parts = segments(path);
        let fits = |segment: &Segment| parts.next().is_some_and(|part| segment.capture(&part).is_some());
        self.takes(method) && self.segments.iter().all(fits) && (self.open_ended || parts.next().is_none())
    }

    pub fn takes(&self, method: &Method) -> bool {
        self.methods.is_empty() || self.methods.contains(method)
    }

    /// The value of a parameter in a path that matches.
    pub fn parameter(&self, wanted: &str, path: &str) -> Option<String> {
        self.segments.iter().zip(segments(path)).find_map(|(segment, part)| match segment {
            Segment::Variable { name, .. } if name == wanted => segment.capture(&part).map(str::to_owned),
            _ => None,
        })
    }
}

/// Decoded, and without empty ones, so that another spelling of a path cannot slip past its limit.
fn segments(path: &str) -> impl Iterator<Item = Cow<'_, str>> {
    path.split('/').filter(|part| !part.is_empty()).map(|part| percent_decode_str(part).decode_utf8_lossy())
}

impl Segment {
    fn parse(text: &str) -> Option<Self> {
        let variable = match text.split_once('{') {
            Some((before, rest)) => {
                Some((before, rest.split_once('}').filter(|(name, _)| !name.is_empty())?))
            }
            None => text.split_once('*').map(|(before, after)| (before, ("", after))),
        };
        let is_plain = |text: &str| !text.contains(['{', '}', '*', '?']);
        match variable {
            Some((before, (name, after))) => [before, name, after]
                .into_iter()
                .all(is_plain)
                .then(|| Self::Variable { before: before.into(), name: name.into(), after: after.into() }),
            None => is_plain(text).then(|| Self::Literal(text.into())),
        }
    }

    fn capture<'a>(&self, part: &'a str) -> Option<&'a str> {
        match self {
            Self::Literal(literal) => (literal == part).then_some(part),
            Self::Variable { before, after, .. } => {
                part.strip_prefix(before.as_str())?.strip_suffix(after.as_str())
            }
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let flawed =
            |cause: &str| format!("`{text}` {cause}; write a route such as \"POST|PUT /orders/{{id}}/**\"");
        let (methods, path) = text.split_at(text.find('/').ok_or_else(|| flawed("has no path"))?);
        if !methods.is_empty() && !methods.ends_with(' ') {
            return Err(flawed("needs a path that starts with /"));
        }
        let methods: Vec<Method> = methods
            .split(['|', ',', ' '])
            .filter(|name| !name.is_empty() && *name != "*")
            .map(|name| name.to_ascii_uppercase().parse().map_err(|_| flawed("has an unreadable method")))
            .collect::<Result<_, _>>()?;
        // A route that can never match would leave its calls without their limit, and say nothing.
        if let Some(meant) = methods.iter().find_map(misspelled) {
            return Err(format!("`{text}` has an unknown method; did you mean {meant}?"));
        }
        if path.contains("/:") || path.contains("/<") {
            return Err(flawed("has a parameter that is not in braces"));
        }
        let path = path.trim_end();
        let fixed_part = path.strip_suffix("/**");
        let segments =
            segments(fixed_part.unwrap_or(path)).map(|part| Segment::parse(&part)).collect::<Option<_>>();
        let segments = segments.ok_or_else(|| {
            flawed("may have one * or {name} in a segment, ** only at the end, and no query")
        })?;
        let text = format!("{} {path}", methods.iter().join("|")).trim_start().to_owned();
        Ok(Self { methods, segments, open_ended: fixed_part.is_some(), text })
    }
}

/// Any word can be a method, as WebDAV's are, so only a slip of one letter is taken for a mistake.
fn misspelled(method: &Method) -> Option<&'static str> {
    let usual = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    usual.into_iter().find(|usual| strsim::osa_distance(usual, method.as_str()) == 1)
}

written!(Pattern, Form::Text, "methods and a path, such as \"POST|PUT /orders/{id}/**\"", |text| text
    .parse());

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_match_however_they_are_spelled() {
        let pattern: Pattern = "post|PUT /orders/{id}/**".parse().unwrap();
        for path in ["/orders/7", "/orders/7/", "//orders/7/lines/2", "/%6frders/%37"] {
            assert!(pattern.matches(&Method::POST, path), "{path}");
            assert_eq!(pattern.parameter("id", path).as_deref(), Some("7"));
        }
        assert!(!pattern.matches(&Method::GET, "/orders/7"));
        assert!(!pattern.matches(&Method::PUT, "/orders"));
    }

    #[test]
    fn a_variable_may_have_text_around_it() {
        let pattern: Pattern = "/api/*/products/{id}.json".parse().unwrap();
        assert_eq!(pattern.parameter("id", "/api/2026-07/products/9.json").as_deref(), Some("9"));
        assert!(!pattern.matches(&Method::GET, "/api/2026-07/products/9.xml"));
        assert!(!pattern.matches(&Method::GET, "/api/2026-07/products/9.json/more"));
    }

    #[test]
    fn flawed_patterns_are_refused() {
        for text in ["GET", "orders/7", "/a/**/b", "/a/{", "/a/{}", "/a?b=1", "/{a}{b}"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
