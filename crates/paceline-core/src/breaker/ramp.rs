//! Lets stored work start small, so that a backlog does not run into an outage all at once.

use crate::time::{Span, Time};

/// Enough to show an outage, if they all fail.
const FIRST: u32 = super::FAILURES_TO_OPEN;
/// Failures come fast and answers may be slow, so silence widens it too.
const DOUBLES_EVERY: Span = Span::millis(250);
/// For how long a good answer shows that the provider is up.
const TRUSTED_FOR: Span = Span::SECOND;

#[derive(Debug, Default)]
pub(super) struct Ramp {
    trusted_until: Time,
    began: Time,
    sent: u32,
    last_sent: Time,
}

impl Ramp {
    /// Counts an attempt, or says when to ask again.
    pub fn take(&mut self, now: Time) -> Result<(), Time> {
        if now < self.trusted_until {
            self.last_sent = now;
            return Ok(());
        }
        if self.is_idle(now) {
            self.restart(now);
        }
        let doublings = (now - self.began).0 / DOUBLES_EVERY.0;
        if u64::from(self.sent) >= u64::from(FIRST) << doublings.min(32) {
            return Err(self.began + DOUBLES_EVERY.times((doublings + 1) as f64));
        }
        self.sent = self.sent.saturating_add(1);
        self.last_sent = now;
        Ok(())
    }

    /// Returns whether attempts may have been waiting for this.
    pub fn trust(&mut self, now: Time) -> bool {
        let was_trusted = now < self.trusted_until;
        self.trusted_until = now + TRUSTED_FOR;
        !was_trusted
    }

    pub fn distrust(&mut self, now: Time) {
        if std::mem::take(&mut self.trusted_until) > Time::ZERO {
            self.restart(now);
        }
    }

    pub fn is_idle(&self, now: Time) -> bool {
        now > self.last_sent + TRUSTED_FOR
    }

    fn restart(&mut self, now: Time) {
        self.began = now;
        self.sent = 0;
    }
}
