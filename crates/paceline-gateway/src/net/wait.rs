//! How long a connection has waited for its peer, counted in the ticks of one timer.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// A wait begins anywhere between two ticks, so it is cut up to one tick late.
pub(super) const TICKS_IN_TIMEOUT: u8 = 4;

/// Zero, or else one more than the ticks for which it has lasted.
#[derive(Default)]
pub(super) struct Wait(AtomicU8);

impl Wait {
    pub fn is_on(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    pub fn set(&self, is_on: bool) {
        if self.is_on() != is_on {
            self.0.store(is_on.into(), Relaxed);
        }
    }

    pub fn restart(&self) {
        self.0.store(1, Relaxed);
    }

    pub fn tick(&self) {
        // It fails only for a wait that is not on.
        let _ = self.0.try_update(Relaxed, Relaxed, |ticks| (ticks > 0).then(|| ticks.saturating_add(1)));
    }

    pub fn is_overdue(&self) -> bool {
        self.0.load(Relaxed) > 1 + TICKS_IN_TIMEOUT
    }
}
