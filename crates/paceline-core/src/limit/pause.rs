//! The pause that follows a refusal. It ends with one probe, and records what it saw on the way.

use super::{Constraint, Context, Demand};
use crate::model::{LimitSet, Span, Time};
use crate::snapshot;

/// Without a stated wait, a pause starts this short and doubles.
const FIRST: Span = Span::millis(250);
/// Past this it grows by a quarter of its length so far, so that a long window is not overshot much.
const DOUBLES_UNTIL: Span = Span::secs(16);
const LONGEST_UNSTATED: Span = Span::secs(600);

#[derive(Clone, Debug)]
pub(crate) struct Pause {
    pub until: Time,
    /// When the call that tests the end of the pause was sent.
    pub probe: Option<Time>,
    /// The probe has been granted and not written yet, so its silence says nothing.
    pub probe_is_held: bool,
    pub episode: Episode,
}

/// The evidence about the provider's limit, from the first refusal to the probe that passes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Episode {
    /// When the first refused call was sent.
    pub began: Time,
    pub refusals: u32,
    /// Request units that were sent and not accepted.
    pub refused_amount: u64,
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
    /// No stated quota or outage accounts for it, so there is a limit to learn.
    pub unexplained: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub sent: Time,
    pub amount: u64,
    pub wait: Option<Span>,
    pub others_in_flight: u32,
    pub said_concurrency: bool,
    pub unexplained: bool,
}

impl Pause {
    pub fn begin(refusal: Refusal, limit_set: &LimitSet, now: Time) -> Self {
        let episode = Episode {
            began: refusal.sent,
            refusal_time: now - refusal.sent,
            overlapping: refusal.others_in_flight,
            unexplained: refusal.unexplained,
            ..Episode::default()
        };
        let mut pause = Self { until: now, probe: None, probe_is_held: false, episode };
        pause.lengthen(refusal, limit_set, now);
        pause
    }

    pub fn send_probe(&mut self, now: Time) {
        self.probe = Some(now);
        self.probe_is_held = false;
    }

    pub fn refused_again(&mut self, refusal: Refusal, limit_set: &LimitSet, now: Time) {
        if self.probe.is_some_and(|probe| refusal.sent >= probe) {
            self.episode.failed_probes = self.episode.failed_probes.saturating_add(1);
            self.episode.refused_alone |= refusal.others_in_flight == 0;
            self.probe = None;
            return self.lengthen(refusal, limit_set, now);
        }
        // The rest of the batch in flight: it lengthens the pause only by stating a longer wait.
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
        let doubled = |first: Span| first.times(f64::from(1u32 << self.episode.failed_probes.min(20)));
        let wait = refusal.wait.unwrap_or_else(|| match limit_set.penalty {
            Some(penalty) => doubled(penalty).min(LONGEST_UNSTATED.max(penalty)),
            None => doubled(FIRST)
                .min(DOUBLES_UNTIL.max(Span((now - self.episode.began).0 / 4)))
                .min(LONGEST_UNSTATED),
        });
        self.until = self.until.max(now + wait.min(limit_set.max_pause));
    }

    fn count(&mut self, refusal: Refusal) {
        let episode = &mut self.episode;
        episode.refusals += 1;
        episode.refused_amount += refusal.amount;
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
        Self { until: saved.until, probe: None, probe_is_held: false, episode }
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
