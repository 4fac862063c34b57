//! What one response says, in terms that no longer depend on the provider's dialect.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::Free;

/// Everything a response says about limits and about being repeated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub status: u16,
    /// Set when the provider refused the call for using too much, whatever the status.
    pub throttle: Option<Throttle>,
    /// The wait that the response states, or that a rule gives for it. The provider's `penalty` is not included.
    pub wait: Option<Wait>,
    /// The text of a `Retry-After` that could not be read, cut short for the log.
    #[serde(skip)]
    pub unreadable_wait: Option<String>,
    /// The provider's own advice (`x-should-retry`, `Stripe-Should-Retry`).
    pub should_retry: Option<bool>,
    pub quotas: Vec<Quota>,
    /// The pool of routes that the quotas belong to, where the provider names one.
    pub bucket: Option<String>,
    /// The provider's clock. Read only where a quota's reset is an absolute time.
    pub date: Option<Timestamp>,
    /// The same call has been refused before. The sender sets it, since no response says so.
    #[serde(skip)]
    pub is_repeat: bool,
    /// The refusal is of a part of the call, such as some items of a batch. The rest may have had its effect.
    #[serde(skip)]
    pub is_partial: bool,
    /// The key has expired or is not valid, as a 401 says.
    #[serde(skip)]
    pub rejects_key: bool,
    /// The provider does not count the call. The sender sets it, by `free_statuses`.
    #[serde(skip)]
    pub free: Option<Free>,
}

impl Reading {
    /// No HTTP status is zero. As a field of its own, this would change what a fleet's nodes send.
    const HEAD_ONLY: u16 = 0;

    /// For a reading of a head whose body is still to come: what to report meanwhile, if the head
    /// alone may ask for a wait.
    pub fn as_head_of_refusal(&self) -> Option<Self> {
        let assumed = Throttle { cause: Cause::Rate, reach: Reach::Unstated };
        let throttle = self.throttle.or((self.status >= 400 && self.wait.is_some()).then_some(assumed))?;
        Some(Self { status: Self::HEAD_ONLY, throttle: Some(throttle), ..self.clone() })
    }

    /// Whether it is a refusal that pauses, and names neither its reach nor a spent quota.
    pub fn has_unknown_reach(&self) -> bool {
        self.pauses()
            && self.throttle.is_some_and(|it| it.reach == Reach::Unstated)
            && !self.quotas.iter().any(|quota| quota.remaining.is_some_and(|left| left < 1.0))
    }

    /// Whether it is a refusal that holds other calls too.
    pub fn pauses(&self) -> bool {
        self.throttle.is_some_and(|it| it.cause != Cause::Incurable && it.reach != Reach::Call)
    }

    pub(crate) fn is_head_only(&self) -> bool {
        self.status == Self::HEAD_ONLY
    }
}

/// A refusal for using too much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throttle {
    pub cause: Cause,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// Too many calls in some span of time, or no reason given.
    Rate,
    /// The provider says that too many calls are in flight.
    Concurrency,
    /// Waiting will not help: no credit, a monthly cap, or a request above the whole allowance.
    Incurable,
}

/// Which calls the provider says a refusal applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reach {
    Unstated,
    /// Every route of the account, such as Discord's global limit.
    Account,
    /// This endpoint alone, such as Stripe's `endpoint-rate`.
    Endpoint,
    /// No other call is held, as when the request itself is too large.
    Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub duration: Duration,
    pub source: WaitSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
pub enum WaitSource {
    /// `Retry-After` or one of its relatives.
    #[display("the Retry-After header")]
    Header,
    #[display("the wait stated in the body")]
    Body,
    #[display("the reset of the spent quota")]
    QuotaReset,
    /// From a rule's `penalty` or `resets`.
    #[display("what is known of this refusal")]
    Rule,
    /// Worked out from a token bucket's remainder and the call's cost.
    #[display("the time that the quota takes to refill")]
    Refill,
}

/// One allowance, as far as the response describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    /// The same for the same quota in every response.
    pub name: String,
    /// `requests`, `tokens`, `input-tokens`, `output-tokens`, `points`, `content-bytes`,
    /// `concurrent-requests`, or whatever else the provider names.
    pub unit: String,
    /// Finite and not negative. Fractional where a provider states a rate such as 0.0167 a second.
    pub limit: Option<f64>,
    pub remaining: Option<f64>,
    pub reset: Option<Reset>,
    pub window: Option<Duration>,
    /// Units restored each second, where the dialect is known to describe a token bucket.
    pub refill: Option<f64>,
}

/// When a quota gives more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reset {
    /// From the response's `Date`, or else from its receipt. Zero if it has passed.
    pub after: Duration,
    /// The moment on the provider's clock, where the reset was stated that way.
    pub at: Option<Timestamp>,
    /// How coarsely it was stated: one second for `30`, one millisecond for `1.250` or `120ms`.
    pub precision: Duration,
}
