//! Turns refusals that no stated quota explains into a lesson: a rate, a cap on calls in flight, or noise.
//!
//! One pause teaches nothing. If the provider closes after the same count again, that is its window. Pauses
//! that follow each other in any other way lead to cuts on trial. If refusals go on through three cuts, they
//! are noise, and the cuts are undone. If they stop, the old level is tried again, since they may have stopped
//! by themselves.

mod cycle;
mod noise;
mod saved;
mod search;

pub(crate) use self::cycle::Evidence;
use self::cycle::{Cycle, Cycles, MATCH_ODDS, per_second};
use self::noise::Noise;
pub(crate) use self::search::{Kind, Search};
use super::notice::Event;
use super::pause::{DOUBLES_UNTIL, LONGEST_IN_STORM};
use crate::model::{Span, Time, TimeRange};

/// What each cut of a trial leaves of the rate that the provider took. A refusal after the last is noise.
const CUTS: [f64; 3] = [0.97, 0.94, 0.7];
/// Unless the provider stays closed time after time, a cut leaves at least this much.
const LEAST_LEFT: f64 = 0.6;
/// Even then a trial keeps this share of a pace that was known, or one call a second, so that it ends in seconds.
const KEPT_AT_LEAST: f64 = 0.1;
/// A refusal within so many calls of a rise came with that rise.
const AT_ONCE: u64 = 20;
/// The old level is tried again after this long without a pause, if not sooner.
const LONGEST_QUIET: Span = Span::secs(2);
/// Calls a second. Above it, the shortest pause covers several calls.
const FAST: f64 = 8.0;
const SLOWEST: f64 = 1.0 / 86_400.0;

#[derive(Clone, Debug, Default)]
pub(crate) struct Learner {
    pub search: Option<Search>,
    pub noise: Option<Noise>,
    pub grounds: Grounds,
    cycles: Cycles,
    trial: Option<Box<Trial>>,
    /// A trial has ended as noise. Its floor may have been above the limit, so the next has none.
    has_undone: bool,
}

/// What a lesson rests on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Grounds {
    pub pauses: u32,
    /// Of the last: when it ended, and the request units that were accepted in its cycle.
    pub at: Time,
    pub accepted: u64,
    pub length: Span,
}

/// What a trial cuts to.
#[derive(Clone, Copy)]
enum Cut {
    /// The calls that were in flight.
    Cap,
    /// The rate that the provider took, but no less than this.
    Rate { least: f64 },
}

/// Cuts that have yet to show that they help.
#[derive(Clone, Debug, Default)]
struct Trial {
    before: Option<Search>,
    /// The lowest rate that it cuts to.
    floor: f64,
    cuts: usize,
    /// The level stays as the last cut left it.
    is_holding: bool,
    has_tried_cap: bool,
    has_restarted: bool,
    accepted: u64,
    refused: u64,
}

impl Learner {
    /// Takes in a refusal. Returns whether known noise explains it.
    pub fn refused(&mut self, now: Time) -> bool {
        self.trial.iter_mut().for_each(|trial| trial.refused += 1);
        self.noise.take_if(|noise| noise.is_over(now));
        self.noise.as_mut().is_some_and(Noise::explains_refusal)
    }

    /// When the provider should have room again, if it has refused a call `sent` after `accepted` units since `start`.
    pub fn expects_room(&self, start: Time, accepted: u64, sent: Time) -> Option<TimeRange> {
        let search = self.search.as_ref().filter(|search| search.kind == Kind::Rate);
        let last = self.cycles.all.last().filter(|last| last.was_closed());
        if let Some(last) = last.filter(|last| {
            last.has_count(accepted) && search.is_none_or(|it| !it.is_guess() && !it.is_raised())
        }) {
            return Some(TimeRange { earliest: start + last.shortest, latest: start + last.longest });
        }
        // The first short waits of the last pause need not be tried again.
        let as_before = last
            .filter(|_| !self.cycles.have_stopped())
            .map(|last| last.paused.min(DOUBLES_UNTIL).times(0.25));
        let next = sent + search.map(Search::lead).or(as_before)?;
        Some(TimeRange { earliest: next, latest: next })
    }

    /// The window that was learned before any trial, if a pause should outlast it within seconds.
    pub fn short_window(&self) -> Option<Span> {
        let search = self.trial.as_ref().map_or(&self.search, |trial| &trial.before).as_ref()?;
        (!search.is_guess() && search.window < LONGEST_IN_STORM).then_some(search.window)
    }

    /// Takes in a pause that has ended. Returns the rate at which calls may go on.
    pub fn conclude(&mut self, after: &Evidence<'_>, now: Time, events: &mut Vec<Event>) -> f64 {
        let was_no_noise = self.noise.take_if(|noise| noise.is_unproven()).is_some();
        let cycle = Cycle::measure(after, self.noise.as_ref().map_or(0.0, |noise| noise.share));
        let calm = self.cycles.calm;
        self.cycles.push(cycle);
        let follows = self.cycles.all.len() > 1;
        let pauses = if follows || self.search.is_some() { self.grounds.pauses.saturating_add(1) } else { 1 };
        self.grounds = Grounds { pauses, at: now, accepted: cycle.accepted, length: cycle.longest };

        let (said_cap, has_cap) = (after.episode.said_concurrency, self.level(Kind::Cap).is_some());
        // A window that holds more calls than are in flight explains the refusals better.
        let holds_more =
            |it: &Search| it.level * it.window.as_secs_f64() > 1.25 * f64::from(after.episode.overlapping);
        let shows_cap = self.cycles.show_cap() && !self.search.as_ref().is_some_and(holds_more);
        let is_cap = said_cap || if has_cap { cycle.crowd.is_some() } else { shows_cap };
        let (refused_rate, taken) = (self.refused_rate(after), after.scale * self.cycles.rate());
        let search = self.search.as_ref();
        // Where calls are fast and none but single ones are refused, a refused test is as likely noise.
        let is_telling =
            |search: &Search| !self.cycles.stayed_open() || search.base < FAST || search.has_just_risen(calm);
        let was_a_test = search.is_some_and(|it| it.is_raised() && (has_cap || !is_cap && is_telling(it)));
        let penalised =
            after.configured.filter(|_| search.is_none()).and_then(|it| self.cycles.before_penalty(it));
        let has_window = search.is_some_and(|search| !search.is_guess() && !search.is_raised() && !has_cap);
        let window = penalised.or_else(|| self.cycles.window(has_window, after.margin));
        match window.filter(|_| !said_cap) {
            _ if was_a_test => self.fall_back(&cycle, after, now),
            Some(window) => events.push(self.adopt(&window, after, now)),
            None if is_cap => events.push(self.cut(Cut::Cap, after, now)),
            None if was_no_noise || self.cycles.stayed_closed() => {
                events.push(self.cut(Cut::Rate { least: 0.0 }, after, now))
            }
            // With no pace to cut, a provider that closes is left to show its count.
            None if !follows || refused_rate.is_none() && cycle.closure > 0 => {}
            None => {
                let sending = refused_rate.unwrap_or(after.scale * self.cycles.sending_rate());
                let was_long = self.cycles.all.iter().any(|cycle| cycle.paused > LONGEST_QUIET);
                let least = if was_long && refused_rate.is_none() { 0.0 } else { LEAST_LEFT * sending };
                events.push(self.cut(Cut::Rate { least }, after, now));
            }
        }
        self.search
            .iter_mut()
            .for_each(|search| search.pace.next = after.probe_sent + search.gap().times(after.scale));
        self.level(Kind::Rate).unwrap_or(taken)
    }

    /// The pace that was in force.
    fn refused_rate(&self, after: &Evidence<'_>) -> Option<f64> {
        self.level(Kind::Rate).or(after.configured.map(|rate| rate.per_second()))
    }

    fn fall_back(&mut self, cycle: &Cycle, after: &Evidence<'_>, now: Time) {
        let Some(search) = &mut self.search else { return };
        // Refusals that stopped with a cut and came back at once with the rise do depend on the level.
        // Noise can do that too, so it counts once.
        let came_back = search.is_guess() && cycle.accepted < AT_ONCE;
        if let Some(trial) = self.trial.as_mut().filter(|it| came_back && it.cuts > 1 && !it.has_restarted) {
            (trial.cuts, trial.has_restarted) = (1, true);
        }
        search.fall_back(CUTS[0] * after.scale * cycle.mean_rate, cycle, now);
    }

    fn adopt(&mut self, window: &Cycle, after: &Evidence<'_>, now: Time) -> Event {
        let over = |span| after.scale * per_second(window.accepted, after.margin.paced(span));
        let at_most = over(window.shortest).min(CUTS[0] * self.refused_rate(after).unwrap_or(f64::INFINITY));
        let rate = (over(window.longest) * at_most).sqrt().min(at_most);
        // A small count may have come up by chance after all, so it is soon tested as boldly as a cut.
        let is_configured = after.configured.is_some_and(|rate| rate.period == window.longest);
        let length = if window.accepted < MATCH_ODDS && !is_configured { Span::ZERO } else { window.longest };
        let penalty = window.paused - window.longest;
        self.search = Some(Search::new(Kind::Rate, rate, length, now).below(at_most, penalty));
        self.trial = None;
        Event::LearnedRate { per_second: rate, configured: after.configured }
    }

    fn cut(&mut self, cut: Cut, after: &Evidence<'_>, now: Time) -> Event {
        let taken = (after.scale * self.cycles.rate()).min(self.refused_rate(after).unwrap_or(f64::INFINITY));
        let (refused_cap, before) = (self.level(Kind::Cap), &self.search);
        let known = self.refused_rate(after).filter(|_| !self.has_undone).unwrap_or(0.0);
        let floor = (KEPT_AT_LEAST * known).min(1.0);
        let trial = self
            .trial
            .get_or_insert_with(|| Box::new(Trial { before: before.clone(), floor, ..Trial::default() }));
        let last = CUTS.len() - 1;
        match cut {
            // The provider's own word needs no trial, and the first cap gets one of its own.
            Cut::Cap
                if after.episode.said_concurrency || !std::mem::replace(&mut trial.has_tried_cap, true) =>
            {
                trial.cuts = 0
            }
            // Single refusals leave no doubt of the estimate, so the deep cut comes sooner.
            Cut::Rate { .. } if trial.cuts == 1 && self.cycles.stayed_open() => trial.cuts = last,
            _ => {}
        }
        let Some(&kept) = CUTS.get(trial.cuts) else { return self.undo_cuts(now) };
        let is_last = trial.cuts == last;
        (trial.cuts, trial.is_holding) = (trial.cuts + 1, true);
        let least = match cut {
            // The last cut is always to the rate, in case that was taken for a cap.
            _ if is_last => 0.0,
            Cut::Rate { least } => least,
            Cut::Cap => {
                let cap = f64::from(after.episode.overlapping)
                    .min(refused_cap.unwrap_or(f64::INFINITY) - 1.0)
                    .max(1.0);
                self.search = Some(Search::new(Kind::Cap, cap, after.occupancy, now));
                return Event::LearnedConcurrency(cap as u32);
            }
        };
        let rate = (kept * taken).max(least).max(trial.floor).max(SLOWEST);
        let search = self.search.insert(Search::new(Kind::Rate, rate, Span::ZERO, now));
        // The deep cut is only a test, and is not returned to.
        search.base = rate.max(CUTS[0] * CUTS[1] * taken);
        Event::LearnedRate { per_second: rate, configured: after.configured }
    }

    fn undo_cuts(&mut self, now: Time) -> Event {
        let Trial { before, accepted, refused, .. } = *self.trial.take().unwrap_or_default();
        self.search = before.filter(|before| !before.is_guess());
        self.search.iter_mut().for_each(|search| search.retest_at = now);
        (self.cycles, self.has_undone) = (Cycles::default(), true);
        Event::Noise(
            self.noise.insert(Noise::new((refused + 1) as f64 / (refused + accepted + 2) as f64, now)).share,
        )
    }

    /// `configured` is the rate that holds anyway.
    pub fn accepted(&mut self, amount: u64, sent: Time, configured: f64, now: Time, events: &mut Vec<Event>) {
        self.cycles.calm += amount;
        self.noise.take_if(|noise| noise.is_over(now));
        self.noise.iter_mut().for_each(Noise::accepted);
        self.trial.take_if(|trial| !trial.is_holding && self.cycles.have_stopped());
        let Some(search) = &mut self.search else { return };
        let (level, most) =
            (search.level, if search.kind == Kind::Rate { configured } else { f64::INFINITY });
        if let Some(trial) = &mut self.trial {
            trial.accepted += amount;
            let is_quiet =
                self.cycles.are_quiet() || now > self.grounds.at + LONGEST_QUIET && self.cycles.calm > 1;
            if trial.is_holding && !is_quiet {
                return;
            }
            if std::mem::take(&mut trial.is_holding) && search.kind == Kind::Rate {
                let before =
                    trial.before.as_ref().filter(|before| before.kind == Kind::Rate && !before.is_guess());
                search.window = before.map_or(Span::ZERO, |before| before.window);
                search.climb_to(before.map_or(most, Search::safe_level), now);
            }
        }
        if !search.accepted(amount, sent, most, now) {
            self.search = None;
            events.push(Event::Lifted);
        } else if search.level > level && search.kind == Kind::Cap {
            events.push(Event::RaisedConcurrency(search.level as u32));
        } else if search.level > level {
            events.push(Event::RaisedRate(search.level));
        }
    }

    pub fn level(&self, kind: Kind) -> Option<f64> {
        self.search.as_ref().filter(|search| search.kind == kind).map(|search| search.level)
    }

    pub fn is_blank(&self) -> bool {
        self.search.is_none() && self.noise.is_none() && self.cycles.have_stopped()
    }
}
