//! Collects the quotas of a response, from every form in which they are written.

mod described;
mod families;
mod ietf;
mod packed;
mod refill;

use std::time::Duration;

use http::HeaderName;

pub(super) use self::described::{Shortfall, shortfall};
use self::families::Families;
use super::response::{Response, clipped, may_concern_limits};
use super::{Dialect, Quota, Reset, response};

/// The name of a quota that its provider does not name.
pub(super) const DEFAULT_NAME: &str = "default";
const REQUESTS: &str = "requests";

/// No provider is known to state more than six.
const MAX_QUOTAS: usize = 16;

static BUCKET_HEADERS: [HeaderName; 2] =
    [HeaderName::from_static("x-ratelimit-bucket"), HeaderName::from_static("x-ratelimit-resource")];

pub(super) fn read(response: &Response<'_>, dialect: &Dialect) -> Vec<Quota> {
    let mut quotas = Quotas::default();
    described::read(response, dialect, &mut quotas);

    let mut families = Families::default();
    let mut has_structured_fields = false;
    for (name, value) in response.headers {
        if may_concern_limits(name.as_str())
            && !dialect.describes(name)
            && let Some(value) = response::text(value)
        {
            if ietf::is_field(name.as_str()) {
                has_structured_fields = true;
            } else if !packed::read(name.as_str(), value, response, &mut quotas) {
                families.note(name.as_str(), value, response);
            }
        }
    }
    if has_structured_fields {
        ietf::read(response, dialect, &mut quotas);
    }
    families.finish(response, &mut quotas);
    quotas.finish()
}

pub(super) fn bucket(response: &Response<'_>, dialect: &Dialect) -> Option<String> {
    let named = |text: &str| (!text.is_empty()).then(|| clipped(text).to_owned());
    match &dialect.bucket {
        Some(place) => place.first(response, named),
        None => BUCKET_HEADERS.iter().flat_map(|name| response.lines(name)).find_map(named),
    }
}

pub(super) fn is_exhausted(quota: &Quota) -> bool {
    quota.remaining.is_some_and(|remaining| remaining < 1.0)
}

/// What is known of one quota, before it has a name.
#[derive(Clone, Copy, Default)]
struct Figures {
    limit: Option<f64>,
    remaining: Option<f64>,
    used: Option<f64>,
    reset: Option<Reset>,
    window: Option<Duration>,
    refill: Option<f64>,
}

impl Figures {
    /// `None` unless there is a limit or a remainder. A limit is never inferred from use.
    fn into_quota(self, name: &str, unit: &str) -> Option<Quota> {
        let remaining = self.remaining.or_else(|| Some((self.limit? - self.used?).max(0.0)));
        self.limit.or(remaining)?;
        Some(Quota {
            name: clipped(name).to_owned(),
            unit: clipped(unit).to_owned(),
            limit: self.limit,
            remaining,
            reset: self.reset,
            window: self.window.filter(|window| !window.is_zero()),
            refill: self.refill.filter(|refill| refill.is_normal()),
        })
    }
}

/// The quotas found so far. Each list holds at most [`MAX_QUOTAS`].
#[derive(Default)]
struct Quotas {
    named: Vec<Quota>,
    /// These may be other spellings of a named quota, or of each other.
    unnamed: Vec<Quota>,
    /// Limits and windows without names, as in `RateLimit-Policy: 10;w=1` up to draft 07.
    policies: Vec<(f64, Option<Duration>)>,
}

impl Quotas {
    fn add(&mut self, name: &str, unit: &str, figures: Figures) {
        let list = if name.is_empty() { &mut self.unnamed } else { &mut self.named };
        if list.len() < MAX_QUOTAS
            && let Some(quota) = figures.into_quota(if name.is_empty() { DEFAULT_NAME } else { name }, unit)
            && !list.contains(&quota)
        {
            list.push(quota);
        }
    }

    fn add_policy(&mut self, limit: f64, window: Option<Duration>) {
        if self.policies.len() < MAX_QUOTAS && !self.policies.contains(&(limit, window)) {
            self.policies.push((limit, window));
        }
    }

    fn finish(self) -> Vec<Quota> {
        let Self { mut named, unnamed, policies } = self;
        let mut quotas = if named.is_empty() && unnamed.len() == 1 {
            unnamed
        } else {
            let mut distinct: Vec<Quota> = Vec::new();
            for quota in unnamed {
                match named.iter_mut().chain(&mut distinct).find(|known| is_respelling(&quota, known)) {
                    Some(known) => complete(known, &quota),
                    None => distinct.push(quota),
                }
            }
            distinct.append(&mut named);
            distinct
        };
        for (limit, window) in policies {
            apply_policy(&mut quotas, limit, window);
        }
        quotas.truncate(MAX_QUOTAS);
        number_repeated_names(&mut quotas);
        quotas
    }
}

/// Whether an unnamed quota shares a figure with a known one and contradicts it in none.
fn is_respelling(quota: &Quota, known: &Quota) -> bool {
    /// Two spellings of one reset may be rounded in opposite directions.
    const ROUNDING: Duration = Duration::from_secs(2);

    fn agree<T: PartialEq>(left: Option<T>, right: Option<T>) -> Option<bool> {
        Some(left? == right?)
    }
    let counts = [agree(quota.limit, known.limit), agree(quota.remaining, known.remaining)];
    let resets_differ = match (quota.reset, known.reset) {
        // An absolute reset is only as good as the clock it was measured against.
        (Some(left), Some(right)) if left.at.is_some() == right.at.is_some() => {
            left.after.abs_diff(right.after) > ROUNDING
        }
        _ => false,
    };
    quota.unit == known.unit
        && counts.contains(&Some(true))
        && !counts.contains(&Some(false))
        && agree(quota.window, known.window) != Some(false)
        && !resets_differ
}

fn complete(known: &mut Quota, other: &Quota) {
    known.limit = known.limit.or(other.limit);
    known.remaining = known.remaining.or(other.remaining);
    known.window = known.window.or(other.window);
    known.reset = better_reset(known.reset, other.reset);
}

/// A relative reset needs no clock, so it is preferred. Between two of a kind, the later is safe.
fn better_reset(left: Option<Reset>, right: Option<Reset>) -> Option<Reset> {
    left.into_iter().chain(right).max_by_key(|reset| (reset.at.is_none(), reset.after))
}

/// An unnamed policy belongs to the live quota with the same limit, or else stands alone.
fn apply_policy(quotas: &mut Vec<Quota>, limit: f64, window: Option<Duration>) {
    let has_limit = |quota: &Quota| quota.limit == Some(limit) && quota.unit == REQUESTS;
    let fits = |quota: &&mut Quota| has_limit(quota) && (quota.window.is_none() || quota.window == window);
    if let Some(quota) = quotas.iter_mut().find(fits) {
        quota.window = window;
        return;
    }
    let name = match window {
        Some(window) => format!("{limit}/{}s", window.as_secs_f64()),
        None => limit.to_string(),
    };
    quotas.extend(Figures { limit: Some(limit), window, ..Figures::default() }.into_quota(&name, REQUESTS));
}

/// Quotas are told apart by name, so a second `default` becomes `default#2`.
fn number_repeated_names(quotas: &mut [Quota]) {
    for index in (1..quotas.len()).rev() {
        let earlier = quotas[..index].iter().filter(|quota| quota.name == quotas[index].name).count();
        if earlier > 0 {
            quotas[index].name += &format!("#{}", earlier + 1);
        }
    }
}

#[cfg(test)]
mod tests;
