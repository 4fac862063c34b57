//! Lets a person's few calls skip an even pace that nobody asked for.

use crate::model::{Span, Time};

/// An idle spell earns half a window's calls, which leaves room for another user of the key, or at least this many.
const FEW: u64 = 10;

/// Time in which no call wanted to go, which calls may spend instead of waiting for the pace.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Skips {
    pub idle: Span,
    /// Until then a call was waiting for room in the window.
    busy_until: Time,
}

impl Skips {
    pub fn note_wait(&mut self, until: Time) {
        if until != Time::UNKNOWN {
            self.busy_until = until;
        }
    }

    /// A call goes now. The pace had room from `due` on, and lets `count` calls go `gap` apart in a window.
    pub fn note_call(&mut self, due: Time, gap: Span, count: u64, now: Time) {
        let most = gap.times((count / 2).max(FEW) as f64);
        let is_first = due == Time::ZERO;
        let earned = if is_first { most } else { now - due.max(self.busy_until) };
        self.idle = if now < due { self.idle - gap } else { (self.idle + earned).min(most) };
    }
}
