//! What is remembered of a provider's traffic. The hourly roll-ups are a stored format.

use serde::{Deserialize, Serialize};

use super::Sample;
use super::bottleneck::Bottlenecks;
use super::forecast::Forecasts;
use crate::telemetry::stored::{self, Unreadable};

pub(super) const HOUR: u64 = 3600;
pub(super) const DAY: u64 = 24 * HOUR;
/// The top of an hour, in seconds.
pub(super) const OPENING: u64 = 300;
const HOURS_KEPT: u64 = 30 * 24;
const FORMAT: u32 = 1;

/// One hour of UTC in which there were calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hour {
    /// Seconds since the Unix epoch.
    pub start: u64,
    pub calls: u64,
    /// Those of the first five minutes.
    pub opening_calls: u64,
    pub waited_s: f64,
    pub refused: u64,
}

#[derive(Debug, Default)]
pub struct History {
    /// The oldest first.
    hours: Vec<Hour>,
    pub(super) bottlenecks: Bottlenecks,
    pub(super) forecasts: Forecasts,
}

#[derive(Serialize, Deserialize)]
struct Saved<Hours> {
    format: u32,
    hours: Hours,
}

impl History {
    pub fn restore(saved: &[u8]) -> Result<Self, Unreadable> {
        let Saved::<Vec<Hour>> { mut hours, .. } = stored::parse(saved, FORMAT)?;
        hours.sort_by_key(|hour| hour.start);
        Ok(Self { hours, ..Self::default() })
    }

    pub fn save(&self) -> String {
        serde_json::json!(Saved { format: FORMAT, hours: &self.hours }).to_string()
    }

    pub fn hours(&self) -> &[Hour] {
        &self.hours
    }

    /// Returns whether the roll-ups changed, and so need saving.
    pub fn record(&mut self, sample: Sample<'_>) -> bool {
        self.bottlenecks.record(&sample);
        self.forecasts.record(sample.scopes, sample.at);
        if sample.calls == 0 && sample.refused == 0 && sample.waited_s == 0.0 {
            return false;
        }
        let hour = self.hour(sample.at - sample.at % HOUR);
        let opening_calls = if sample.at % HOUR < OPENING { sample.calls } else { 0 };
        hour.calls = hour.calls.saturating_add(sample.calls);
        hour.opening_calls = hour.opening_calls.saturating_add(opening_calls);
        hour.waited_s += sample.waited_s;
        hour.refused = hour.refused.saturating_add(sample.refused);
        true
    }

    /// The clock may have been set back, so the hour is not always the last, and others may lie far ahead.
    fn hour(&mut self, start: u64) -> &mut Hour {
        if self.hours.last().is_none_or(|last| last.start != start) {
            self.hours.retain(|hour| hour.start.abs_diff(start) < HOURS_KEPT * HOUR);
        }
        let index = self.hours.binary_search_by_key(&start, |hour| hour.start).unwrap_or_else(|index| {
            self.hours.insert(index, Hour { start, ..Hour::default() });
            index
        });
        &mut self.hours[index]
    }
}
