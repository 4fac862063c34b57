//! Lets stored work start small, so that a backlog does not run into an outage all at once.

use super::outage::{FIRST_UNSAFE_INTERVAL, LONGEST_INTERVAL};
use crate::model::{Span, Time};

/// Enough to show an outage, if they all fail.
const FIRST: u32 = super::FAILURES_TO_OPEN;
/// Failures come fast and answers may be slow, so time alone widens it too.
const DOUBLES_EVERY: Span = Span::millis(250);
/// For how long a good answer shows that the provider is up.
const TRUSTED_FOR: Span = Span::SECOND;

#[derive(Debug, Default)]
pub(super) struct Ramp {
    trusted_until: Time,
    began: Time,
    sent: u32,
    last_sent: Time,
    /// The attempts since the last good answer, less those that have failed, and when the first went.
    unanswered: u32,
    silent_since: Time,
    /// Of the recent good answers.
    slowest: Span,
}

impl Ramp {
    /// Counts an attempt, or says when to ask again.
    pub fn take(&mut self, now: Time) -> Result<(), Time> {
        if now >= self.trusted_until {
            if self.is_idle_for(TRUSTED_FOR, now) {
                self.restart(now);
            }
            let doublings = (now - self.began).0 / DOUBLES_EVERY.0;
            if u64::from(self.sent) >= u64::from(FIRST) << doublings.min(32) {
                return Err(self.began + DOUBLES_EVERY.times((doublings + 1) as f64));
            }
            self.sent = self.sent.saturating_add(1);
        }
        if self.unanswered == 0 {
            self.silent_since = now;
        }
        self.unanswered = self.unanswered.saturating_add(1);
        self.last_sent = now;
        Ok(())
    }

    /// A provider that hangs fails no call until `response_timeout`, and by then every unsafe write would
    /// be in doubt. So while the first few calls are overdue, those go only as often as unsafe probes.
    pub fn silent_until(&self, now: Time) -> Option<Time> {
        let is_silent = self.unanswered >= FIRST && now - self.silent_since >= self.slowest.times(2.0);
        let interval = (self.last_sent - self.silent_since).clamp(FIRST_UNSAFE_INTERVAL, LONGEST_INTERVAL);
        Some(self.last_sent + interval).filter(|next| is_silent && now < *next)
    }

    /// Returns whether attempts may have been waiting for this.
    pub fn answered(&mut self, sent: Time, now: Time) -> bool {
        let was_holding = now >= self.trusted_until || self.silent_until(now).is_some();
        self.trusted_until = now + TRUSTED_FOR;
        self.unanswered = 0;
        self.slowest = self.slowest.times(0.99).max(now - sent);
        was_holding
    }

    pub fn failed(&mut self, now: Time) {
        self.unanswered = self.unanswered.saturating_sub(1);
        if std::mem::take(&mut self.trusted_until) > Time::ZERO {
            self.restart(now);
        }
    }

    pub fn is_idle_for(&self, span: Span, now: Time) -> bool {
        now > self.last_sent + span
    }

    fn restart(&mut self, now: Time) {
        self.began = now;
        self.sent = 0;
    }
}
