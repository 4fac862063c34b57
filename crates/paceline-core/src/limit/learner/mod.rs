//! Turns episodes of refusals into a learned rate or a learned cap on calls in flight.

mod cap_search;
mod rate_search;

use self::cap_search::CapSearch;
use self::rate_search::{Bracket, RateSearch, SearchStep};
use super::latency::Margin;
use super::notice::Event;
use super::pause::Episode;
use super::send_log::SendLog;
use crate::model::{Rate, Span, Time};
use crate::snapshot;

/// One episode is believed only with this many accepted calls behind it.
const ENOUGH_ACCEPTED: u64 = 10;
/// A second episode within this many accepted calls is no accident.
const SOON_AFTER: u64 = 100;
const STREAK_FOR_A_TINY_LIMIT: u32 = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Learner {
    pub rate: Option<RateSearch>,
    pub cap: Option<CapSearch>,
    /// After this many more accepted calls, a new episode no longer counts as a repeat.
    suspicion: u64,
    /// How many episodes have followed one another so closely.
    streak: u32,
    cap_ruled_out: bool,
}

/// What the meter knows when a probe has passed.
pub(crate) struct Evidence<'a> {
    pub episode: &'a Episode,
    /// What was sent since the last episode, and before this one's first probe.
    pub history: &'a SendLog,
    pub probe_sent: Time,
    pub others_in_flight: u32,
    pub busiest: u32,
    /// How long a call usually holds its slot.
    pub occupancy: Span,
    pub margin: Margin,
    /// How many calls the fleet is taken to have sent for each of ours.
    pub scale: f64,
    /// The configured limit that already spaces calls, if any.
    pub configured: Option<Rate>,
}

impl Learner {
    pub fn conclude(&mut self, after: &Evidence<'_>, now: Time) -> Option<Event> {
        let episode = after.episode;
        let bracket = bracket(after);
        let repeated = std::mem::replace(&mut self.suspicion, SOON_AFTER.max(3 * bracket.accepted)) > 0;
        self.streak = if repeated { self.streak.saturating_add(1) } else { 1 };
        if self.looks_crowded(after, bracket)
            && (repeated || episode.refusals > 1 || episode.said_concurrency)
        {
            let holds = match &mut self.cap {
                Some(search) => search.refused(episode.overlapping, episode.said_concurrency),
                None => self.cap.insert(CapSearch::begin(episode.overlapping)).cap > 0,
            };
            if let Some(search) = self.cap.as_ref().filter(|_| holds) {
                self.rate = self.rate.take().filter(|search| search.believed);
                return Some(Event::LearnedConcurrency(search.cap));
            }
            self.cap = None;
            self.cap_ruled_out = true;
        }

        // A few calls between two refusals look like a tiny limit, and are more often a bad moment.
        let convincing = match bracket.accepted {
            0 => false,
            _ if bracket.window.is_some() && repeated => true,
            1..ENOUGH_ACCEPTED => self.streak >= STREAK_FOR_A_TINY_LIMIT,
            _ => repeated || episode.refusals > 1,
        };
        match self.rate.as_mut().filter(|search| search.believed) {
            Some(_) if bracket.accepted == 0 => return None,
            Some(search) => search.refused(bracket, now),
            None if convincing => self.rate = Some(RateSearch::begin(bracket, repeated, now)),
            None => {
                self.rate = after.configured.is_none().then(|| RateSearch::ramp(bracket, now));
                return None;
            }
        }
        let configured = after.configured;
        self.rate.as_ref().map(|search| Event::LearnedRate { per_second: search.rate, configured })
    }

    /// A cap refuses only while other calls are in flight, and only matters where calls take time.
    fn looks_crowded(&self, after: &Evidence<'_>, bracket: Bracket) -> bool {
        let episode = after.episode;
        let all_at_once = bracket.accepted <= 2 * u64::from(episode.overlapping) + 2;
        episode.said_concurrency
            || !self.cap_ruled_out
                && !self.rate.as_ref().is_some_and(|search| search.believed)
                && !episode.refused_alone
                && after.busiest <= episode.overlapping + episode.overlapping / 2 + 2
                && after.others_in_flight < episode.overlapping
                && after.occupancy > episode.refusal_time.times(1.5) + Span::millis(5)
                && episode
                    .longest_stated
                    .is_none_or(|wait| wait <= Span::SECOND && (all_at_once || self.cap.is_some()))
    }

    pub fn accepted(&mut self, amount: u64, sent: Time, in_flight: u32, now: Time, events: &mut Vec<Event>) {
        self.suspicion = self.suspicion.saturating_sub(amount);
        if let Some(search) = &mut self.rate {
            let believed = search.believed;
            match search.accepted(amount, sent, now) {
                SearchStep::Raised if believed => events.push(Event::RaisedRate(search.rate)),
                SearchStep::Unchanged | SearchStep::Raised => {}
                SearchStep::Lifted => {
                    self.rate = None;
                    self.cap_ruled_out = false;
                    if believed {
                        events.push(Event::Lifted);
                    }
                }
            }
        }
        if let Some(search) = &mut self.cap {
            match search.accepted(in_flight) {
                SearchStep::Unchanged => {}
                SearchStep::Raised => events.push(Event::RaisedConcurrency(search.cap)),
                SearchStep::Lifted => {
                    self.cap = None;
                    events.push(Event::Lifted);
                }
            }
        }
    }

    pub fn is_blank(&self) -> bool {
        self.rate.is_none() && self.cap.is_none() && self.suspicion == 0
    }

    pub fn snapshot(&self) -> snapshot::Learned {
        let cap = self.cap.as_ref().map(CapSearch::snapshot);
        snapshot::Learned { rate: self.rate.as_ref().map(RateSearch::snapshot), cap, retired: () }
    }

    pub fn restore(saved: snapshot::Learned) -> Self {
        let cap = saved.cap.map(CapSearch::restore);
        Self { rate: saved.rate.map(RateSearch::restore), cap, ..Self::default() }
    }
}

/// Estimates the rate from one episode. The provider's window ended when the probe passed, but its start is
/// unknown, so take the start that gives the highest rate. The next refusal corrects an estimate that is too
/// high, while one that is too low wastes the allowance for long.
fn bracket(after: &Evidence<'_>) -> Bracket {
    let episode = after.episode;
    let accepted = |sent: u64| sent.saturating_sub(episode.refused_amount);
    let over = |count: u64, span: Span| count as f64 / span.max(Span::millis(1)).as_secs_f64();
    let tails = after.history.tails().map(|(start, sent)| (start, accepted(sent)));
    let rate = |(start, count): &(Time, u64)| over(*count, after.probe_sent - *start);
    let (start, count) = tails.max_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap_or((episode.began, 0));
    let (shortest, longest) = (episode.closed_until - start, after.probe_sent - start);
    let blip = episode.refusals == 1 && episode.longest_stated.is_none() && count >= 2 * ENOUGH_ACCEPTED;
    // Where the documented window fits what we saw, it is only the documented count that is wrong. A longer
    // wait that follows less than one such window is a penalty, and says nothing of the rate.
    let fits = |rate: &Rate| {
        (shortest..=longest).contains(&rate.period)
            || (shortest > rate.period && count < rate.count && episode.began - start <= rate.period)
    };
    let documented = after.configured.filter(fits).map(|rate| rate.period);
    let (likely, at_most) = match documented {
        Some(window) => (over(count, after.margin.paced(window)), over(count, after.margin.paced(window))),
        None => (over(count, longest), over(count, shortest)),
    };
    Bracket {
        likely: likely * after.scale,
        at_most: at_most * after.scale,
        accepted: count,
        blip,
        window: documented,
        paused: after.probe_sent - episode.began,
        refusals: episode.refusals,
    }
}
