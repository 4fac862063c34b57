//! Where this process's clock stands against the ledger's, which all nodes share.

use crate::model::{Span, Time};

/// Clocks drift, so what a message showed is kept for only once or twice this long.
const REMEMBERED: Span = Span::secs(2);

#[derive(Debug, Default)]
pub(super) struct Timeline {
    /// How far the ledger's clock is ahead, by the quickest message of this span and of the last.
    ahead: [i64; 2],
    span_ends: Time,
}

impl Timeline {
    /// The timeline on which `local` is `shared`.
    pub fn through(local: Time, shared: Time) -> Self {
        Self { ahead: [shared.0.wrapping_sub(local.0).cast_signed(); 2], span_ends: local + REMEMBERED }
    }

    /// A message that was stamped `shared` has come at `local`.
    pub fn observe(&mut self, local: Time, shared: Time) {
        let seen = shared.0.wrapping_sub(local.0).cast_signed();
        if local >= self.span_ends {
            self.ahead = [seen, self.ahead[0]];
            self.span_ends = local + REMEMBERED;
        }
        self.ahead[0] = self.ahead[0].max(seen);
    }

    fn ahead(&self) -> i64 {
        self.ahead[0].max(self.ahead[1])
    }

    pub fn shared(&self, local: Time) -> Time {
        if local == Time::UNKNOWN { local } else { Time(local.0.saturating_add_signed(self.ahead())) }
    }

    pub fn local(&self, shared: Time) -> Time {
        if shared == Time::UNKNOWN { shared } else { Time(shared.0.saturating_sub_signed(self.ahead())) }
    }
}
