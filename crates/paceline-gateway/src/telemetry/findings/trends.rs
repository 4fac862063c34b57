//! Patterns that take hours or days to show.

use super::history::{DAY, HOUR, OPENING};
use super::{Code, Finding, Hour, percent};

/// Each of the latest days must be slow, and is compared with at least as many earlier ones.
const DAYS_COMPARED: usize = 3;
const MIN_CALLS_A_DAY: f64 = 100.0;
/// Days whose traffic differs by less are alike, so a Monday is not compared with a weekend.
const LEVEL: f64 = 0.2;
const SLOWER: f64 = 1.5;
/// A rise or a wait below this troubles nobody.
const NOTICEABLE_S: f64 = 0.5;

const MIN_SPIKES: usize = 3;
const MIN_CALLS_IN_A_SPIKE: u64 = 30;
/// How many times the rate of the rest of the hour.
const SPIKE: f64 = 3.0;

#[derive(Clone, Copy, Default)]
struct Day {
    calls: f64,
    waited_s: f64,
}

impl Day {
    fn mean_wait(&self) -> f64 {
        self.waited_s / self.calls
    }
}

pub(super) fn wait_rising(hours: &[Hour], now: u64) -> Option<Finding> {
    let mut days = [Day::default(); 30];
    for (age, hour) in ended(hours, now) {
        if let Some(day) = days.get_mut((age / DAY) as usize) {
            day.calls += hour.calls as f64;
            day.waited_s += hour.waited_s;
        }
    }
    let busy: Vec<_> = days.iter().filter(|day| day.calls >= MIN_CALLS_A_DAY).collect();
    let (latest, earlier) = busy.split_at_checked(DAYS_COMPARED)?;
    let rise = |day: &&Day| {
        let alike = earlier.iter().filter(|other| (other.calls / day.calls - 1.0).abs() <= LEVEL);
        let mut waits: Vec<_> = alike.map(|other| other.mean_wait()).collect();
        waits.sort_by(f64::total_cmp);
        let (usual, wait) = (*waits.get(waits.len().saturating_sub(1) / 2)?, day.mean_wait());
        (waits.len() >= DAYS_COMPARED && wait >= (usual * SLOWER).max(usual + NOTICEABLE_S))
            .then_some((usual, wait))
    };
    let (usual, wait) = *latest.iter().map(rise).collect::<Option<Vec<_>>>()?.first()?;
    Some(Finding {
        code: Code::WaitRising,
        summary: format!(
            "The mean wait has risen from {usual:.1} s to {wait:.1} s over days with the same traffic, so the \
             real limit may have fallen."
        ),
        advice: "Compare `limits` with the provider's current plan and with the learned rate, and look for \
                 another user of the key."
            .into(),
    })
}

pub(super) fn hourly_spike(hours: &[Hour], now: u64) -> Option<Finding> {
    let recent = ended(hours, now).filter(|(age, hour)| *age < DAY && hour.calls >= MIN_CALLS_IN_A_SPIKE);
    let (spikes, calm): (Vec<_>, Vec<_>) = recent.map(|(_, hour)| hour).partition(|hour| {
        let (opening, rest) =
            (hour.opening_calls as f64, hour.calls.saturating_sub(hour.opening_calls) as f64);
        let hurts = hour.refused > 0 || hour.waited_s >= NOTICEABLE_S * opening;
        hour.opening_calls >= MIN_CALLS_IN_A_SPIKE
            && hurts
            && opening / OPENING as f64 >= SPIKE * rest / (HOUR - OPENING) as f64
    });
    let total = |calls: fn(&Hour) -> u64| spikes.iter().map(|hour| calls(hour) as f64).sum::<f64>();
    (spikes.len() >= MIN_SPIKES && spikes.len() > calm.len()).then(|| Finding {
        code: Code::HourlySpike,
        summary: format!(
            "In {} of the last 24 hours, {} of the calls came in the first five minutes, and queued.",
            spikes.len(),
            percent(total(|hour| hour.opening_calls) / total(|hour| hour.calls))
        ),
        advice: "Start scheduled work at different minutes, or send it as jobs with `Paceline-Spread: 1h`."
            .into(),
    })
}

/// The hours that are over, with the seconds since each ended.
fn ended(hours: &[Hour], now: u64) -> impl Iterator<Item = (u64, &Hour)> {
    hours.iter().filter_map(move |hour| Some((now.checked_sub(hour.start)?.checked_sub(HOUR)?, hour)))
}
