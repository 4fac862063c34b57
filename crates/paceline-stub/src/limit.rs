//! The description of one limit.

use std::sync::Arc;
use std::time::Duration;

/// One rule that a provider enforces.
///
/// A limit of zero refuses every call. A window of zero is taken as one nanosecond.
#[derive(Clone, Debug)]
#[must_use]
pub struct Limit {
    pub(crate) algorithm: Algorithm,
    /// What a window admits, or a bucket regains, in `window`.
    pub(crate) rate: u64,
    pub(crate) window: Duration,
    /// The most that can be spent at one instant.
    pub(crate) capacity: u64,
    pub(crate) penalty: Duration,
    pub(crate) counts_refusals: bool,
    pub(crate) unit: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Fixed,
    Anchored,
    Sliding,
    Weighted,
    Bucket,
    InFlight,
}

impl Limit {
    /// `n` in each window, with windows aligned to time zero.
    pub fn fixed(n: u64, window: Duration) -> Self {
        Self::new(Algorithm::Fixed, n, window)
    }

    /// `n` in each window, where a window opens at the first request after the last one closed.
    pub fn anchored(n: u64, window: Duration) -> Self {
        Self::new(Algorithm::Anchored, n, window)
    }

    /// `n` in any span of `window`, by an exact log. An entry expires exactly `window` after it arrived.
    pub fn sliding(n: u64, window: Duration) -> Self {
        Self::new(Algorithm::Sliding, n, window)
    }

    /// The two-counter estimate of a sliding window.
    ///
    /// It admits while `previous * (1 - fraction) + current`, before counting this request, is below `n`.
    /// A cost of `c` is admitted where `c` requests in a row would be.
    pub fn weighted(n: u64, window: Duration) -> Self {
        Self::new(Algorithm::Weighted, n, window)
    }

    /// A token bucket that holds `burst`, starts full, and regains `n` evenly over each `per`.
    pub fn bucket(n: u64, per: Duration, burst: u64) -> Self {
        Self { capacity: burst, ..Self::new(Algorithm::Bucket, n, per) }
    }

    /// At most `n` accepted calls that have not ended.
    pub fn in_flight(n: u64) -> Self {
        // Nobody knows when a slot will be free; providers that name a wait say one second.
        Self::new(Algorithm::InFlight, n, Duration::from_secs(1))
    }

    /// Once this limit is broken, refuses every call for `penalty`. Calls in that time do not extend it.
    pub fn penalty(self, penalty: Duration) -> Self {
        Self { penalty, ..self }
    }

    /// Charges refused calls too, whichever limit refused them. It has no effect on [`Limit::in_flight`].
    pub fn counting_refusals(self) -> Self {
        Self { counts_refusals: true, ..self }
    }

    /// Names what is counted, such as `tokens`, for the dialects that state it. The default is `requests`.
    pub fn unit(self, name: impl AsRef<str>) -> Self {
        Self { unit: Some(name.as_ref().into()), ..self }
    }

    fn new(algorithm: Algorithm, n: u64, window: Duration) -> Self {
        Self {
            algorithm,
            rate: n,
            window: window.max(Duration::from_nanos(1)),
            capacity: n,
            penalty: Duration::ZERO,
            counts_refusals: false,
            unit: None,
        }
    }

    pub(crate) fn is_rate(&self) -> bool {
        self.algorithm != Algorithm::InFlight
    }

    pub(crate) fn unit_name(&self) -> &str {
        self.unit.as_deref().unwrap_or("requests")
    }
}
