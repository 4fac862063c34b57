//! Narrows a reset that is stated in whole seconds, on a clock that is not ours.

use crate::model::{Span, Time, TimeRange};
use crate::signal::Reset;

/// Where the provider's clock stands against our timeline, narrowed by every `Date` it sends.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProviderClock {
    /// A reading of the provider's clock, and when on our timeline it showed that.
    known: Option<(Time, TimeRange)>,
}

impl ProviderClock {
    /// Clocks drift apart by up to about one part in this many.
    const DRIFT: u64 = 10_000;

    /// `date` is rounded down to the second, and was written between `sent` and `heard`.
    pub fn observe(&mut self, date: jiff::Timestamp, sent: Time, heard: Time) {
        let date = Time::since_epoch(date);
        let seen = TimeRange { earliest: sent - Span::SECOND, latest: heard };
        // Where they disagree, a clock was set or another server answered.
        self.known =
            Some((date, self.locate(date).and_then(|known| known.intersection(seen)).unwrap_or(seen)));
    }

    fn locate(&self, theirs: Time) -> Option<TimeRange> {
        let (reading, ours) = self.known?;
        let (ahead, behind) = (theirs - reading, reading - theirs);
        let drift = Span((ahead + behind).0 / Self::DRIFT);
        let earliest = ours.earliest + ahead - behind - drift;
        Some(TimeRange { earliest, latest: ours.latest + ahead + drift - behind })
    }

    /// When a stated reset falls on our timeline. Providers round it up.
    pub fn place(&self, reset: Reset, has_date: bool, sent: Time, heard: Time) -> TimeRange {
        let (after, precision) = (Span::from(reset.after), Span::from(reset.precision));
        match reset.at.filter(|_| has_date).and_then(|at| self.locate(Time::since_epoch(at))) {
            Some(at) => TimeRange { earliest: at.earliest - precision, latest: at.latest.min(heard + after) },
            None => TimeRange { earliest: sent + after - precision, latest: heard + after },
        }
    }
}
