//! When a calendar quota starts again, in the provider's time zone.

use jiff::civil::{Date, Time as TimeOfDay};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Every {
    Hour,
    Day,
    Month,
}

/// The moments at which a quota resets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    every: Every,
    day: i8,
    hour: i8,
    minute: i8,
    zone: String,
}

impl Schedule {
    /// Reads `00:00 America/Los_Angeles`; for a month, also `15 09:00 UTC`, where 15 is the day.
    /// An hourly quota uses only the minutes.
    pub fn parse(text: &str, every: Every) -> Result<Self, String> {
        let unreadable =
            || format!("`{text}` is not a reset; write a time and a zone, such as \"00:00 UTC\"");
        let (day, time, zone) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [time, zone] => (1, time, zone),
            [day, time, zone] if every == Every::Month => {
                (day.parse().ok().filter(|day| (1..=31).contains(day)).ok_or_else(unreadable)?, time, zone)
            }
            _ => return Err(unreadable()),
        };
        let time = TimeOfDay::strptime("%H:%M", time).map_err(|_| unreadable())?;
        let zone = TimeZone::get(zone).map_err(|_| {
            format!("`{zone}` is not a time zone; write an IANA name, such as America/Los_Angeles or UTC")
        })?;
        let zone = zone.iana_name().unwrap_or("UTC").to_owned();
        Ok(Self { every, day, hour: time.hour(), minute: time.minute(), zone })
    }

    /// The first reset later than `after`.
    pub fn next(&self, after: Timestamp) -> Timestamp {
        self.try_next(after).unwrap_or(Timestamp::MAX)
    }

    fn try_next(&self, after: Timestamp) -> Option<Timestamp> {
        let zone = TimeZone::get(&self.zone).ok()?;
        let local = zone.to_datetime(after);
        if self.every == Every::Hour {
            // Counted in elapsed time, so that an hour which the clocks repeat is two periods.
            let into_hour =
                local.time().duration_since(TimeOfDay::new(local.hour(), self.minute, 0, 0).ok()?);
            let wait =
                if into_hour.is_negative() { -into_hour } else { SignedDuration::from_hours(1) - into_hour };
            return after.checked_add(wait).ok();
        }
        let date = |step: i32| -> Option<Date> {
            if self.every == Every::Day {
                return local.date().checked_add(step.days()).ok();
            }
            let month = local.date().first_of_month().checked_add(step.months()).ok()?;
            month.with().day(self.day.min(month.days_in_month())).build().ok()
        };
        let time = TimeOfDay::new(self.hour, self.minute, 0, 0).ok()?;
        // A time that the clocks skip moves forward, and one that they repeat counts once.
        (0..3)
            .filter_map(|step| zone.to_timestamp(date(step)?.to_datetime(time)).ok())
            .find(|reset| *reset > after)
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { day, hour, minute, zone, .. } = self;
        match self.every {
            Every::Hour => write!(f, "at {minute} minutes past each hour in {zone}"),
            Every::Day => write!(f, "at {hour:02}:{minute:02} {zone}"),
            Every::Month => write!(f, "on day {day} at {hour:02}:{minute:02} {zone}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(text: &str, every: Every, after: &str) -> String {
        Schedule::parse(text, every).unwrap().next(after.parse().unwrap()).to_string()
    }

    #[test]
    fn days_are_23_and_25_hours_long_when_the_clocks_change() {
        let midnight = "00:00 America/Los_Angeles";
        assert_eq!(next(midnight, Every::Day, "2026-03-08T08:00:00Z"), "2026-03-09T07:00:00Z");
        assert_eq!(next(midnight, Every::Day, "2026-11-01T07:00:00Z"), "2026-11-02T08:00:00Z");
    }

    #[test]
    fn a_skipped_time_moves_forward_and_a_repeated_one_counts_once() {
        assert_eq!(
            next("02:30 America/New_York", Every::Day, "2026-03-08T05:00:00Z"),
            "2026-03-08T07:30:00Z"
        );
        assert_eq!(
            next("01:30 America/New_York", Every::Day, "2026-11-01T05:30:00Z"),
            "2026-11-02T06:30:00Z"
        );
    }

    #[test]
    fn hours_follow_the_zone_and_the_repeated_hour_is_its_own_period() {
        assert_eq!(next("00:00 Asia/Kolkata", Every::Hour, "2026-01-01T10:00:00Z"), "2026-01-01T10:30:00Z");
        assert_eq!(
            next("00:00 America/New_York", Every::Hour, "2026-11-01T05:00:00Z"),
            "2026-11-01T06:00:00Z"
        );
        assert_eq!(next("00:15 UTC", Every::Hour, "2026-01-01T10:05:00Z"), "2026-01-01T10:15:00Z");
    }

    #[test]
    fn a_short_month_resets_on_its_last_day() {
        assert_eq!(next("31 00:00 UTC", Every::Month, "2026-01-31T00:00:00Z"), "2026-02-28T00:00:00Z");
        assert_eq!(next("0:00 europe/berlin", Every::Month, "2026-03-15T00:00:00Z"), "2026-03-31T22:00:00Z");
    }
}
