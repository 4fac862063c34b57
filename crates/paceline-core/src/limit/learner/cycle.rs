//! What pauses say of the limit. A cycle runs from the end of one pause to the end of the next.

use crate::limit::latency::Margin;
use crate::limit::pause::Episode;
use crate::limit::send_log::SendLog;
use crate::model::{Rate, Span, Time};

const MAX_CYCLES: usize = 4;
/// Two counts match if they differ by less than this share.
const MATCH: f64 = 0.05;
/// Counts that match are a window's once the odds against chance are this high: 8 twice, or 3 three times.
pub(super) const MATCH_ODDS: u64 = 8;
/// A cycle is measured from a later start where that gives a rate this many times as high.
const SLOW_START: f64 = 1.25;
/// So many further refusals, or a stated wait, show that the provider was closed.
const CLOSED: u64 = 2;
/// Pauses seem to have stopped once this many times the calls between them are accepted.
const QUIET: u64 = 4;
/// Even so, a pause within this many calls follows the last one.
const SOON_AFTER: u64 = 100;

/// What the meter knows when a probe has passed.
pub(crate) struct Evidence<'a> {
    pub episode: &'a Episode,
    /// What was sent in the cycle, and the probe that passed.
    pub history: &'a SendLog,
    /// How much of that was refused, in request units.
    pub refused: u64,
    pub probe_sent: Time,
    /// The most calls that were in flight when one was accepted.
    pub busiest: u32,
    /// How long a call usually holds its slot.
    pub occupancy: Span,
    pub margin: Margin,
    /// How many calls the fleet is taken to have sent for each of ours.
    pub scale: f64,
    /// The configured limit that already spaces calls, if any.
    pub configured: Option<Rate>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cycle {
    /// The provider took `accepted` request units. Counted from the first, it had no room until `shortest`, and
    /// had some at `longest`.
    pub accepted: u64,
    pub shortest: Span,
    pub longest: Span,
    /// Request units a second over the whole cycle, with any slow start.
    pub mean_rate: f64,
    /// How long the refusals held calls up.
    pub paused: Span,
    /// Refusals after the first, less the calls that got through meanwhile. A stated wait counts as `CLOSED`.
    pub closure: u64,
    /// The calls in flight at the refusal, if there had never been more.
    pub crowd: Option<u32>,
}

impl Cycle {
    /// Calls may have come slowly at first, so this takes the start that gives the highest rate. Calls that the
    /// share `noise` refuses count as taken, since they have to be sent too.
    pub fn measure(after: &Evidence<'_>, noise: f64) -> Self {
        let Evidence { episode, history, probe_sent, .. } = *after;
        let followers = history.between(episode.began + Span(1), episode.began + episode.refusal_time);
        let got_through = followers.saturating_sub(episode.refused_followers);
        let stated = if episode.longest_stated.is_some() { CLOSED } else { 0 };
        let refusals = episode.refused_followers + u64::from(episode.failed_probes) + stated;
        let from = |(start, sent): (Time, u64)| Self {
            accepted: (sent.saturating_sub(after.refused + history.since(probe_sent)) as f64 / (1.0 - noise))
                as u64,
            shortest: episode.closed_until - start,
            longest: probe_sent - start,
            mean_rate: 0.0,
            paused: probe_sent - episode.began,
            closure: refusals.saturating_sub(CLOSED * got_through),
            crowd: after.crowd(),
        };
        let mut tails = history.tails().filter(|(start, _)| *start <= episode.began).map(from);
        let whole = tails.next().unwrap_or_else(|| from((episode.began, 0)));
        let best = tails.max_by(|a, b| a.rate().total_cmp(&b.rate()));
        // A unit or two may have been left over from the last cycle.
        let mean_rate = per_second(whole.accepted.saturating_sub(2), whole.longest);
        Self { mean_rate, ..best.filter(|best| best.rate() > SLOW_START * whole.rate()).unwrap_or(whole) }
    }

    fn rate(&self) -> f64 {
        per_second(self.accepted, self.longest)
    }

    pub fn has_count(&self, accepted: u64) -> bool {
        (self.accepted.abs_diff(accepted) as f64) < MATCH * self.accepted.max(accepted) as f64
    }

    pub fn was_closed(&self) -> bool {
        self.closure >= CLOSED
    }
}

/// The cycles that have followed one another closely, the oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Cycles {
    pub all: Vec<Cycle>,
    /// Units accepted since the last.
    pub calm: u64,
}

impl Cycles {
    pub fn push(&mut self, cycle: Cycle) {
        let kept = if self.have_stopped() { 0 } else { MAX_CYCLES - 1 };
        self.all.drain(..self.all.len().saturating_sub(kept));
        self.all.push(cycle);
        self.calm = 0;
    }

    fn latest(&self, count: usize) -> &[Cycle] {
        &self.all[self.all.len().saturating_sub(count)..]
    }

    /// Whether the pauses seem to have stopped.
    pub fn are_quiet(&self) -> bool {
        self.all.iter().all(|cycle| self.calm >= QUIET * cycle.accepted.max(QUIET))
    }

    /// Whether a new pause would have nothing to do with these.
    pub fn have_stopped(&self) -> bool {
        self.all.is_empty() || self.are_quiet() && self.calm >= SOON_AFTER
    }

    /// Request units a second. What one cycle leaves unused passes to the next, so together they say more than
    /// each. The first may have emptied a full bucket, so it counts only where it lowers the rate.
    pub fn rate(&self) -> f64 {
        let over = |cycles| pooled(cycles, |cycle| cycle.longest);
        over(&self.all).min(over(self.latest(self.all.len().max(3) - 1)))
    }

    /// The rate between the last pauses.
    pub fn sending_rate(&self) -> f64 {
        pooled(self.latest(2), |cycle| (cycle.longest - cycle.paused).max(cycle.paused.times(0.1)))
    }

    /// Whether the provider was closed three times in a row, or nearly so.
    pub fn stayed_closed(&self) -> bool {
        let run = self.all.iter().rev().take_while(|cycle| cycle.closure > 0);
        run.map(|cycle| cycle.closure.min(CLOSED)).sum::<u64>() > 2 * CLOSED
    }

    /// Whether there were several pauses, and none for more than a single refusal.
    pub fn stayed_open(&self) -> bool {
        self.all.len() > 1 && self.all.iter().all(|cycle| cycle.closure == 0)
    }

    pub fn took_only_probes(&self) -> bool {
        self.latest(MAX_CYCLES - 1).iter().all(|cycle| cycle.accepted <= 1)
    }

    /// A cap refuses at the same number in flight, however many calls came before.
    pub fn show_cap(&self) -> bool {
        let most = self.all.iter().filter_map(|cycle| cycle.crowd).max().unwrap_or(0);
        let is_full = |cycle: &Cycle| cycle.crowd.is_some_and(|crowd| crowd + slack(most) >= most);
        // Where no call had ended yet, a rate limit would look the same.
        let has_turned_over =
            self.all.last().is_some_and(|last| last.accepted > u64::from(most + slack(most)).max(MATCH_ODDS));
        self.all.len() > 1 && has_turned_over && self.all.iter().all(is_full)
    }

    /// The last cycle as a window of the `configured` length, if the provider twice took the same lower count in
    /// that time and then closed for longer. Such a wait is a penalty, and says nothing of the window.
    pub fn before_penalty(&self, configured: Rate) -> Option<Cycle> {
        let ([other, last], window) = (*self.all.last_chunk()?, configured.period);
        let fits = |it: Cycle| it.was_closed() && it.longest - it.paused <= window && window < it.shortest;
        (fits(other) && fits(last) && other.has_count(last.accepted) && last.accepted < configured.count)
            .then_some(Cycle { shortest: window, longest: window, ..last })
    }

    /// The last cycle with the bounds of the provider's window, if its count has come up too often for chance.
    /// Where a window is `known`, the provider need not have stayed closed.
    pub fn window(&self, known: bool, margin: Margin) -> Option<Cycle> {
        let last = *self.all.last()?;
        let is_same = |cycle: &&Cycle| (known || cycle.closure > 0) && cycle.has_count(last.accepted);
        let earlier = || self.all.iter().rev().skip(1).filter(is_same);
        let other = earlier().next()?;
        // Windows are whole seconds long.
        let closed = last.shortest.max(other.shortest);
        let mut shortest = (closed - margin.within(closed)).ceil_secs().max(Span::SECOND);
        let mut longest = last.longest.min(other.longest).floor_secs();
        if shortest > longest || known && last.paused < longest.times(0.25) {
            // One of them began late in its window.
            longest = (last.longest + other.longest).times(0.5).floor_secs();
            shortest = shortest.max(longest);
        }
        let odds = last.accepted.max(2).saturating_pow(earlier().count() as u32);
        // A sliding window that still holds a burst lets a few calls through, as often as not the same few.
        let is_whole = 1.5 * per_second(last.accepted, longest) > self.rate();
        (odds >= MATCH_ODDS && longest > Span::ZERO && is_whole).then_some(Cycle {
            shortest,
            longest: longest.max(shortest),
            ..last
        })
    }
}

pub(super) fn per_second(units: u64, span: Span) -> f64 {
    units as f64 / span.max(Span::millis(1)).as_secs_f64()
}

fn pooled(cycles: &[Cycle], length: impl Fn(&Cycle) -> Span) -> f64 {
    let total = cycles.iter().fold(Span::ZERO, |total, cycle| total + length(cycle));
    per_second(cycles.iter().map(|cycle| cycle.accepted).sum(), total)
}

/// Calls on the wire count as in flight here, and not at the provider.
fn slack(in_flight: u32) -> u32 {
    in_flight.div_ceil(8)
}

impl Evidence<'_> {
    /// A cap refuses only while other calls are in flight, and only matters where calls take time.
    fn crowd(&self) -> Option<u32> {
        let Episode { overlapping, refused_alone, refusal_time, longest_stated, .. } = *self.episode;
        let is_crowded = !refused_alone
            && overlapping > 0
            && self.busiest <= overlapping + slack(overlapping) + 1
            && self.occupancy > refusal_time.times(2.0)
            && longest_stated.is_none_or(|wait| wait <= Span::SECOND);
        is_crowded.then_some(overlapping)
    }
}
