//! Headers that pack several figures into one value.

use super::{Figures, MAX_QUOTAS, Quotas, REQUESTS};
use crate::signal::response::Response;
use crate::signal::time::{self, SECOND};

enum Format {
    /// `32/40`. The rate at which it drains is known only for the stated capacity.
    UsedOfCapacity { capacity: f64, refill: f64 },
    /// `api-usage=18/5000; per-app-api-usage=17/250(appName=demo)`
    NamedUsedOfLimit,
    /// `20:1,100:120` as count:seconds, with use written the same way in another header.
    CountsByWindow { name: &'static str, used: &'static str },
    /// `total=100; remaining=99; resets=41`, for the quota that the rest of the header names.
    Labelled,
}

/// A name that ends in a hyphen is a prefix.
const HEADERS: &[(&str, Format)] = &[
    ("x-shopify-shop-api-call-limit", Format::UsedOfCapacity { capacity: 40.0, refill: 2.0 }),
    ("sforce-limit-info", Format::NamedUsedOfLimit),
    ("x-app-rate-limit", Format::CountsByWindow { name: "app", used: "x-app-rate-limit-count" }),
    ("x-method-rate-limit", Format::CountsByWindow { name: "method", used: "x-method-rate-limit-count" }),
    ("zendesk-ratelimit-", Format::Labelled),
];

/// Returns whether the header is one of these.
pub(super) fn read(header: &str, value: &str, response: &Response<'_>, quotas: &mut Quotas) -> bool {
    let known = HEADERS.iter().find_map(|(name, format)| {
        let rest = header.strip_prefix(name)?;
        (rest.is_empty() != name.ends_with('-')).then_some((rest, format))
    });
    let Some((rest_of_name, format)) = known else { return false };
    match *format {
        Format::UsedOfCapacity { capacity, refill } => {
            if let Some(figures) = used_of_limit(value) {
                let refill = (figures.limit == Some(capacity)).then_some(refill);
                quotas.add("", REQUESTS, Figures { refill, ..figures });
            }
        }
        Format::NamedUsedOfLimit => {
            for (name, pair) in labelled(value) {
                if let Some(figures) = used_of_limit(pair.split_once('(').map_or(pair, |(pair, _note)| pair))
                {
                    quotas.add(name, REQUESTS, figures);
                }
            }
        }
        Format::CountsByWindow { name, used } => {
            for (limit, seconds) in counts_by_window(value).take(MAX_QUOTAS) {
                let used = response.lines(used).flat_map(counts_by_window).find(|pair| pair.1 == seconds);
                let (used, window) = (used.map(|pair| pair.0), Some(time::seconds(seconds)));
                let figures = Figures { limit: Some(limit), used, window, ..Figures::default() };
                quotas.add(&format!("{name}-{seconds}s"), REQUESTS, figures);
            }
        }
        Format::Labelled => {
            let field = |wanted| labelled(value).find(|(label, _)| *label == wanted).map(|(_, text)| text);
            let figures = Figures {
                limit: field("total").and_then(time::number),
                remaining: field("remaining").and_then(time::number),
                reset: field("resets").and_then(|text| time::reset(text, SECOND, &|| response.clock())),
                ..Figures::default()
            };
            quotas.add(rest_of_name, REQUESTS, figures);
        }
    }
    true
}

fn used_of_limit(text: &str) -> Option<Figures> {
    let (used, limit) = number_pair(text, '/')?;
    Some(Figures { limit: Some(limit), used: Some(used), ..Figures::default() })
}

fn counts_by_window(text: &str) -> impl Iterator<Item = (f64, f64)> {
    text.split(',').filter_map(|item| number_pair(item, ':'))
}

fn labelled(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let members = text.split([';', ',']).filter_map(|member| member.split_once('='));
    members.map(|(label, value)| (label.trim_ascii(), value.trim_ascii()))
}

fn number_pair(text: &str, separator: char) -> Option<(f64, f64)> {
    let (left, right) = text.split_once(separator)?;
    Some((time::number(left.trim_ascii())?, time::number(right.trim_ascii())?))
}
