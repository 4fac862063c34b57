//! The pause that follows a refusal. It ends with one probe, and records what it saw on the way.

use super::{Constraint, Context, Demand};
use crate::model::{LimitSet, Span, Time, TimeRange};
use crate::snapshot;

/// Without a stated wait, a pause starts this short and doubles.
const FIRST: Span = Span::millis(250);
/// It doubles up to this. After a minute it grows by half of its length so far, so a long window is not overshot much.
pub(super) const DOUBLES_UNTIL: Span = Span::secs(16);
/// Where calls keep to a known window, a long closure is likelier a storm, so for this long it grows more slowly.
const LONGEST_STORM: Span = Span::secs(300);
pub(super) const LONGEST_IN_STORM: Span = Span::secs(8);
/// A stated wait that proves short is lengthened up to this. The refused calls themselves wait longer still.
const LONGEST_FLOOR: Span = Span::secs(2);
/// As many as a call has by default.
const RETRIES: u32 = 4;
const LONGEST_UNSTATED: Span = Span::secs(600);

#[derive(Clone, Debug)]
pub(crate) struct Pause {
    pub until: Time,
    /// When the call that tests the end of the pause was sent.
    pub probe: Option<Time>,
    /// The probe has been granted and not written yet, so its silence says nothing.
    pub probe_is_held: bool,
    pub episode: Episode,
    /// Without a stated wait, the time to the next probe starts from this.
    step: Span,
    /// That of the pace which calls kept to.
    window: Option<Span>,
}

/// The evidence about the provider's limit, from the first refusal to the probe that passes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Episode {
    /// When the first refused call was sent.
    pub began: Time,
    /// Request units that were sent after it, before the pause, and were refused too.
    pub refused_followers: u64,
    pub failed_probes: u32,
    /// The provider is known to have had no room until then.
    pub closed_until: Time,
    /// How long a refusal takes to come back.
    pub refusal_time: Span,
    /// Our calls that the provider was working on when it first refused.
    pub overlapping: u32,
    /// A call was refused with nothing else in flight.
    pub refused_alone: bool,
    pub longest_stated: Option<Span>,
    pub said_concurrency: bool,
    /// Another call than the first has been refused.
    has_refused_others: bool,
    /// No stated quota or outage accounts for it, so there is a limit to learn.
    pub unexplained: bool,
}

impl Episode {
    /// Whether it says anything of a limit. A wait of zero says that the provider is ready again. One call that is
    /// refused on all its attempts may be refused for what it is.
    pub fn teaches(&self) -> bool {
        let is_one_calls = !self.has_refused_others && self.failed_probes >= RETRIES;
        self.unexplained && self.longest_stated != Some(Span::ZERO) && !is_one_calls
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub sent: Time,
    pub amount: u64,
    pub wait: Option<Span>,
    pub others_in_flight: u32,
    pub said_concurrency: bool,
    pub unexplained: bool,
    /// The same call has been refused before.
    pub is_repeat: bool,
}

impl Pause {
    pub fn begin(refusal: Refusal, window: Option<Span>, limit_set: &LimitSet, now: Time) -> Self {
        let episode = Episode {
            began: refusal.sent,
            refusal_time: now - refusal.sent,
            overlapping: refusal.others_in_flight,
            ..Episode::default()
        };
        let mut pause = Self { until: now, probe: None, probe_is_held: false, episode, step: FIRST, window };
        pause.lengthen(refusal, limit_set, now);
        pause
    }

    /// The provider's window is known to end in this range, so the probes halve it.
    pub fn expect_room(&mut self, range: TimeRange) {
        let middle = range.earliest + range.width().times(0.5);
        if middle > self.until {
            let wait = middle - self.episode.began;
            (self.until, self.step) = (middle, range.width().times(0.125).max(wait.times(0.25)).max(FIRST));
        }
    }

    pub fn send_probe(&mut self, now: Time) {
        self.probe = Some(now);
        self.probe_is_held = false;
    }

    pub fn refused_again(&mut self, refusal: Refusal, limit_set: &LimitSet, now: Time) {
        self.episode.has_refused_others |= !refusal.is_repeat;
        if self.probe.is_some_and(|probe| refusal.sent >= probe) {
            self.episode.failed_probes = self.episode.failed_probes.saturating_add(1);
            self.episode.refused_alone |= refusal.others_in_flight == 0;
            self.probe = None;
            return self.lengthen(refusal, limit_set, now);
        }
        // The rest of the batch in flight: it lengthens the pause only by stating a longer wait.
        self.episode.refused_followers += refusal.amount;
        self.episode.overlapping = self.episode.overlapping.saturating_sub(1);
        self.count(refusal);
        if let Some(until) =
            refusal.wait.map(|wait| now + wait.min(limit_set.max_pause)).filter(|until| *until > self.until)
        {
            self.until = until;
            self.probe = None;
        }
    }

    fn lengthen(&mut self, refusal: Refusal, limit_set: &LimitSet, now: Time) {
        self.count(refusal);
        // One call may be refused for what it is, and has a backoff of its own.
        let doublings = if self.episode.has_refused_others { self.episode.failed_probes.min(20) } else { 0 };
        let doubled = |first: Span| first.times(f64::from(1u32 << doublings));
        let so_far = now - self.episode.began;
        let longest = match self.window.filter(|_| so_far < LONGEST_STORM) {
            Some(window) => window.max(so_far.times(0.5)).times(0.5).clamp(Span::SECOND, LONGEST_IN_STORM),
            None if so_far < Span::MINUTE => DOUBLES_UNTIL,
            None => so_far.times(0.5),
        };
        let backoff = doubled(self.step).min(longest);
        let wait = match (refusal.wait, limit_set.penalty) {
            // The last stated wait proved short for another call too.
            (Some(wait), _) if self.episode.failed_probes > 0 && !refusal.is_repeat => {
                wait.max(backoff.min(LONGEST_FLOOR))
            }
            (Some(wait), _) => wait,
            (None, Some(penalty)) => doubled(penalty).min(LONGEST_UNSTATED.max(penalty)),
            (None, None) => backoff.min(LONGEST_UNSTATED),
        };
        self.until = self.until.max(now + wait.min(limit_set.max_pause));
    }

    fn count(&mut self, refusal: Refusal) {
        let episode = &mut self.episode;
        episode.unexplained |= refusal.unexplained;
        episode.said_concurrency |= refusal.said_concurrency;
        episode.longest_stated = episode.longest_stated.max(refusal.wait);
        // A stated wait may have been rounded up by a second.
        let closed_for = refusal.wait.map_or(Span::ZERO, |wait| wait - Span::SECOND);
        episode.closed_until = episode.closed_until.max(refusal.sent + closed_for);
    }

    /// When the next call may go. A probe that is not refused as quickly as refusals come has
    /// passed, so a slow or silent one does not hold the others.
    pub fn ends_at(&self) -> Time {
        match self.probe {
            Some(_) if self.probe_is_held => Time::UNKNOWN,
            Some(sent) => sent + self.episode.refusal_time.times(3.0).max(FIRST),
            None => self.until,
        }
    }

    pub fn snapshot(&self) -> snapshot::Pause {
        let Episode { began, failed_probes, refusal_time, .. } = self.episode;
        let episode = snapshot::Episode { began, failed_probes, refusal_time, retired: () };
        snapshot::Pause { until: self.until, episode }
    }

    /// The evidence is gone, so nothing is learned from this episode.
    pub fn restore(saved: snapshot::Pause) -> Self {
        let snapshot::Episode { began, failed_probes, refusal_time, .. } = saved.episode;
        let episode = Episode { began, failed_probes, refusal_time, ..Episode::default() };
        Self { until: saved.until, probe: None, probe_is_held: false, episode, step: FIRST, window: None }
    }
}

impl Constraint for Pause {
    fn ready_at(&mut self, _: &Demand<'_>, _: f64, _: &Context<'_>) -> Time {
        self.ends_at()
    }

    /// The first call that a pause lets through is its probe.
    fn charge(&mut self, _: &Demand<'_>, cx: &Context<'_>) -> bool {
        self.send_probe(cx.now);
        false
    }
}
