//! An advertised quota across restarts, and in the copies of a fleet.

use super::external::ExternalUsage;
use super::window::{Rounding, WindowEstimate};
use super::{AdvertisedQuota, Remainder};
use crate::limit::{Pace, SendLog};
use crate::model::{Span, Time};
use crate::snapshot;

impl AdvertisedQuota {
    /// Whether so much has been spent since the last save that a restart must know.
    pub(super) fn take_unsaved(&mut self, level: &Remainder, now: Time) -> bool {
        let change = (self.saved_remaining.unwrap_or(f64::MAX) - level.remaining).abs();
        let is_outdated = change >= self.save_block().max(1.0).min(level.remaining.max(1.0));
        let outlasts_a_restart =
            level.reset.latest - now > Span::MINUTE || level.remaining < 1.0 && self.span() > Span::SECOND;
        if is_outdated && outlasts_a_restart {
            self.saved_remaining = Some(level.remaining);
        }
        is_outdated && outlasts_a_restart
    }

    fn save_block(&self) -> f64 {
        self.limit.unwrap_or(0.0) / 100.0
    }

    /// Allows for what was spent between the last save and a crash.
    pub fn recover(&mut self, restart: Time) {
        let unsaved = self.save_block().floor();
        self.level =
            self.level.map(|level| Remainder { remaining: (level.remaining - unsaved).max(0.0), ..level });
        self.shared_until = restart + self.span();
    }

    pub fn shrink(&mut self, now: Time) {
        self.history.forget_before(now - self.span().times(2.0) - Span::MINUTE, usize::MAX);
        self.history.coarsen();
    }

    pub fn snapshot(&self) -> snapshot::Quota {
        let remainder = |Remainder { remaining, heard, reset, .. }| snapshot::Remainder {
            remaining,
            heard,
            reset,
            retired: (),
        };
        snapshot::Quota {
            name: self.name.clone(),
            unit: self.unit,
            limit: self.limit,
            stated_window: self.window.stated,
            longest_reset: self.window.longest_reset,
            refills_fully: self.window.has_refilled,
            is_rounded_up: self.window.rounding == Rounding::Shown,
            refill: self.refill,
            remainder: self.level.map(remainder),
            last_seen: self.last_seen,
            last_sent: self.last_sent,
            shared_until: self.shared_until,
            external: self.external.snapshot(),
            sent: self.history.snapshot(),
            pace: self.pace.next,
            retired: (),
        }
    }

    pub fn restore(saved: snapshot::Quota) -> Self {
        let remainder = |snapshot::Remainder { remaining, heard, reset, .. }| Remainder {
            remaining,
            heard,
            reset,
            refilled: Time::ZERO,
        };
        let level = saved.remainder.map(remainder);
        let mut window = WindowEstimate::default();
        (window.stated, window.longest_reset) = (saved.stated_window, saved.longest_reset);
        window.has_refilled = saved.refills_fully;
        window.rounding = if saved.is_rounded_up { Rounding::Shown } else { Rounding::Unknown };
        Self {
            name: saved.name,
            unit: saved.unit,
            limit: saved.limit,
            capacity: saved.limit.unwrap_or(0.0),
            window,
            refill: saved.refill,
            level,
            first_seen: saved.last_seen,
            last_seen: saved.last_seen,
            last_sent: saved.last_sent,
            is_spent: level.is_some_and(|level| level.remaining < 1.0),
            shared_until: saved.shared_until,
            external: ExternalUsage::restore(saved.external),
            history: SendLog::restore(saved.sent),
            pace: Pace { next: saved.pace },
            ..Self::default()
        }
    }
}
