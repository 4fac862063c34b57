//! What a pause that has just ended calls for.

use super::cycle::{Cycle, Evidence};
use super::search::{Kind, Search};
use super::trial::Cut;
use super::{LONGEST_QUIET, Learner};

/// Unless the provider stays closed time after time, a cut leaves at least this much.
const LEAST_LEFT: f64 = 0.6;
/// Calls a second. Above it, the shortest pause covers several calls.
const FAST: f64 = 8.0;
/// A window explains refusals better than a cap if it holds this many times the calls in flight.
const WELL_OVER: f64 = 1.25;

pub(super) enum Diagnosis {
    TestFailed,
    Window(Cycle),
    TooEarlyToSay,
    Cut(Cut),
}

impl Learner {
    /// `calm` units were accepted before the pause. `was_no_noise` means that it has refuted a verdict of noise.
    pub(super) fn diagnose(
        &self,
        after: &Evidence<'_>,
        cycle: &Cycle,
        calm: u64,
        was_no_noise: bool,
    ) -> Diagnosis {
        let is_cap = self.points_to_a_cap(after, cycle);
        if self.search.as_ref().is_some_and(|search| self.was_a_test(search, is_cap, calm)) {
            return Diagnosis::TestFailed;
        }
        if let Some(window) = self.window(after).filter(|_| !after.episode.said_concurrency) {
            return Diagnosis::Window(window);
        }
        if is_cap {
            return Diagnosis::Cut(Cut::Cap);
        }
        if was_no_noise || self.cycles.stayed_closed() {
            return Diagnosis::Cut(Cut::Rate { least: 0.0 });
        }
        // With no pace to cut, a provider that closes is left to show its count.
        let pace = self.refused_rate(after);
        if self.cycles.all.len() == 1 || pace.is_none() && cycle.closure > 0 {
            return Diagnosis::TooEarlyToSay;
        }
        let was_long = self.cycles.all.iter().any(|cycle| cycle.paused > LONGEST_QUIET);
        let sending = if was_long { 0.0 } else { after.scale * self.cycles.sending_rate() };
        Diagnosis::Cut(Cut::Rate { least: LEAST_LEFT * pace.unwrap_or(sending) })
    }

    fn points_to_a_cap(&self, after: &Evidence<'_>, cycle: &Cycle) -> bool {
        let in_flight = f64::from(after.episode.overlapping);
        match &self.search {
            _ if after.episode.said_concurrency => true,
            Some(search) if search.kind == Kind::Cap => cycle.crowd.is_some(),
            Some(search) if search.level * search.window.as_secs_f64() > WELL_OVER * in_flight => false,
            _ => self.cycles.show_cap(),
        }
    }

    fn was_a_test(&self, search: &Search, is_cap: bool, calm: u64) -> bool {
        // Where calls are fast and none but single ones are refused, a refused test is as likely noise.
        let may_be_noise = !self.was_wrong
            && self.cycles.stayed_open()
            && search.base >= FAST
            && !search.has_just_risen(calm);
        search.is_raised() && (search.kind == Kind::Cap || !is_cap && !may_be_noise)
    }

    fn window(&self, after: &Evidence<'_>) -> Option<Cycle> {
        let Some(search) = &self.search else {
            let penalised = after.configured.and_then(|rate| self.cycles.before_penalty(rate));
            return penalised.or_else(|| self.cycles.window(false, after.margin));
        };
        let is_known = search.kind == Kind::Rate && !search.is_guess() && !search.is_raised();
        self.cycles.window(is_known, after.margin)
    }
}
