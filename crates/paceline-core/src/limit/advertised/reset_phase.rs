//! Where in its stated second the next reset will fall, judged by where the last ones fell.
//!
//! It only times calls that have credit, so a wrong guess costs a wait and never a refusal.

use crate::model::{Span, Time, TimeRange};

/// All moments are those of sending: a call sent at `latest` finds the quota refilled.
#[derive(Clone, Debug, Default)]
pub(crate) struct ResetPhase {
    last_miss: Time,
    last_refill: Option<Time>,
    next: Option<TimeRange>,
}

impl ResetPhase {
    /// A call sent at `sent` found no refill.
    pub fn missed(&mut self, sent: Time) {
        self.last_miss = self.last_miss.max(sent);
    }

    /// A call sent at `sent` found the refill that was stated for `stated`. Delays vary by `jitter`.
    pub fn found(&mut self, sent: Time, stated: TimeRange, jitter: Span) {
        let expected = self.narrow(stated).unwrap_or(stated);
        let earliest = self.last_miss.max(expected.earliest).min(sent);
        // Windows are whole seconds long.
        let window = self.last_refill.replace(sent).map(|last| (sent - last).as_secs_f64().round());
        self.next = window
            .map(Span::from_secs_f64)
            .map(|window| TimeRange { earliest: earliest + window - jitter, latest: sent + window + jitter });
    }

    /// The part of `stated` in which the reset is expected, unless a call has already missed it there.
    pub fn narrow(&self, stated: TimeRange) -> Option<TimeRange> {
        self.next.filter(|next| self.last_miss < next.latest)?.intersection(stated)
    }
}
