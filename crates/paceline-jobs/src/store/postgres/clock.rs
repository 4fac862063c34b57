//! The server's time, carried forward between readings by the monotonic clock.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::job::later;

pub(super) struct Clock(Mutex<(Instant, Timestamp)>);

impl Clock {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), Timestamp::now())))
    }

    pub fn now(&self) -> Timestamp {
        let (instant, time) = *self.0.lock();
        time.checked_add(instant.elapsed()).unwrap_or(time)
    }

    /// The server read `stated` from its clock at some moment since `asked`.
    pub fn correct(&self, stated: Timestamp, asked: Instant) {
        let mut anchor = self.0.lock();
        let now = Instant::now();
        let estimate = anchor.1.checked_add(now - anchor.0).unwrap_or(anchor.1);
        *anchor = (now, corrected(estimate, stated, now - asked));
    }
}

/// Moves the estimate only as far as the reading proves it wrong, so a slow answer does no harm.
fn corrected(estimate: Timestamp, stated: Timestamp, round_trip: Duration) -> Timestamp {
    // The reading was rounded down to a millisecond.
    estimate.min(later(stated, round_trip + Duration::from_millis(1))).max(stated)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_is_corrected_and_a_slow_answer_spoils_no_right_one() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        assert_eq!(corrected(at(5_000), at(10_000), Duration::from_millis(2)), at(10_000));
        assert_eq!(corrected(at(15_000), at(10_000), Duration::from_millis(2)), at(10_003));
        assert_eq!(corrected(at(15_000), at(10_000), Duration::from_secs(6)), at(15_000));
    }
}
