//! What a meter makes of the provider's answers: quotas, refusals, and the end of a pause.

use super::Meter;
use crate::limit::{AdvertisedQuota, Context, Event, Evidence, Pause, QuotaSample, Refusal};
use crate::model::{Cost, Rate, Span, Time, TimeRange, Unit};
use crate::signal::{Quota, Reset};

const MAX_QUOTAS: usize = 16;

impl Meter {
    /// `place` puts a stated reset on our timeline.
    pub fn read_quotas(
        &mut self,
        quotas: &[Quota],
        (cost, sent): (&Cost, Time),
        place: impl Fn(Reset) -> TimeRange,
        cx: &Context<'_>,
        events: &mut Vec<Event>,
    ) {
        self.revise_counters(quotas);
        // Some providers write zeros for "no limit". A true zero comes with a refusal, which pauses.
        for quota in quotas.iter().filter(|quota| quota.limit != Some(0.0)) {
            let unit = Unit::named(&quota.unit);
            if unit == Unit::IN_FLIGHT {
                self.concurrency.stated =
                    quota.limit.map(|limit| (limit as u32).max(1)).or(self.concurrency.stated);
                continue;
            }
            let (amount, unanswered) = (cost.of(unit), self.unanswered.of(unit));
            let sample = QuotaSample { quota, reset: quota.reset.map(&place), sent, amount, unanswered };
            let index = match self.quotas.iter().position(|advertised| advertised.is(unit, quota)) {
                Some(index) => index,
                None if self.quotas.len() == MAX_QUOTAS || self.is_bucket_rate(unit, quota) => continue,
                None => {
                    events.extend(self.difference(unit, quota));
                    self.quotas.push(AdvertisedQuota::new(unit, &sample, cx.now));
                    self.quotas.len() - 1
                }
            };
            let advertised = &mut self.quotas[index];
            let alone = advertised.external_rate() == 0.0;
            self.unsaved |= advertised.observe(&sample, cx);
            if alone && advertised.external_rate() > 0.0 {
                events.push(Event::ExternalUsage(advertised.external_rate()));
            }
        }
        // A quota that the provider has stopped mentioning holds until its reset, and no longer.
        self.quotas.retain(|advertised| advertised.last_seen == cx.now || cx.now < advertised.stale_at());
    }

    pub fn revise_counters(&mut self, quotas: &[Quota]) {
        for counter in self.counters.iter_mut().filter(|counter| counter.is_provisional()) {
            for quota in quotas {
                self.unsaved |= Unit::named(&quota.unit) == counter.unit && counter.revise(quota);
            }
        }
    }

    /// Whether the quota only states a rate that a configured bucket already keeps to. Pacing by it would
    /// forbid the burst.
    fn is_bucket_rate(&self, unit: Unit, quota: &Quota) -> bool {
        let (Some(limit), Some(window), None) = (quota.limit, quota.window, quota.remaining) else {
            return false;
        };
        let stated = limit / window.as_secs_f64();
        self.counters
            .iter()
            .any(|own| own.unit == unit && own.is_bucket() && own.rate.per_second() <= 1.01 * stated)
    }

    fn difference(&self, unit: Unit, quota: &Quota) -> Option<Event> {
        let stated = Rate::new(quota.limit.filter(|limit| *limit > 0.0)?, quota.window?.into());
        let same_window =
            self.counters.iter().find(|own| own.unit == unit && own.rate.period == stated.period)?;
        (same_window.binds() && same_window.rate != stated)
            .then_some(Event::StatedLimitDiffers { stated, configured: same_window.rate })
    }

    /// The call ended without saying what is left. `accepted` means that the provider served it.
    pub fn read_silence(&mut self, cost: &Cost, sent: Time, accepted: bool) {
        self.quotas.retain(|advertised| !accepted || sent < advertised.stale_at());
        self.quotas.iter_mut().for_each(|advertised| advertised.assume_spent(cost.of(advertised.unit)));
    }

    pub fn refuse(&mut self, refusal: Refusal, cx: &Context<'_>, events: &mut Vec<Event>) {
        self.quotas.iter_mut().for_each(|advertised| advertised.refused(cx.now));
        let before = self.pause.as_ref().map(|pause| (pause.until, pause.episode.failed_probes));
        match &mut self.pause {
            Some(pause) => pause.refused_again(refusal, cx.limit_set, cx.now),
            // It was sent before the last pause ended, so that pause covered it.
            None if refusal.sent < self.since_pause.began && refusal.wait.is_none() => return,
            None => {
                let unexplained = refusal.unexplained && refusal.sent >= self.since_pause.began;
                let refusal = Refusal { unexplained, ..refusal };
                self.pause = Some(Box::new(Pause::begin(refusal, cx.limit_set, cx.now)));
            }
        }
        let Some(pause) = &self.pause else { return };
        // Other calls that were in flight move the end by a few milliseconds, which is not worth a notice.
        if before.is_none_or(|(until, probes)| {
            probes < pause.episode.failed_probes || pause.until > until + Span::SECOND
        }) {
            events.push(Event::Paused { length: pause.until - cx.now, asked: refusal.wait });
        }
        self.unsaved |= before.is_none_or(|(until, _)| pause.until > until);
    }

    /// An attempt sent at `sent` was answered with something other than a refusal.
    pub fn accept(&mut self, amount: u64, sent: Time, cx: &Context<'_>, events: &mut Vec<Event>) {
        if self.pause.as_ref().is_some_and(|pause| pause.probe.is_some_and(|probe| sent >= probe)) {
            self.resume(cx, events);
        }
        self.since_pause.busiest = self.since_pause.busiest.max(self.in_flight);
        if let Some(learner) = &mut self.learner {
            let known = events.len();
            learner.accepted(amount, sent, self.in_flight, cx.now, events);
            self.unsaved |= events.len() > known;
            if learner.is_blank() {
                self.learner = None;
            }
        }
    }

    /// Ends the pause if its probe has been out for so long that it must have passed.
    pub fn resume_if_unrefused(&mut self, cx: &Context<'_>, events: &mut Vec<Event>) {
        let has_passed = |pause: &Pause| pause.probe.is_some() && cx.now >= pause.ends_at();
        if self.unread_refusals == 0 && self.pause.as_deref().is_some_and(has_passed) {
            self.resume(cx, events);
        }
    }

    fn resume(&mut self, cx: &Context<'_>, events: &mut Vec<Event>) {
        let Some(mut pause) = self.pause.take() else { return };
        let probe_sent = pause.probe.unwrap_or(cx.now);
        // The probe that passed belongs to the next window.
        let probe_amount = self.since_pause.sent.since(probe_sent);
        pause.episode.refused_amount += probe_amount;
        // A wait of zero says that the provider is ready again, not that it has a limit.
        if pause.episode.unexplained && pause.episode.longest_stated != Some(Span::ZERO) {
            let paced =
                self.counters.iter().filter(|counter| counter.unit == Unit::REQUESTS && counter.is_paced());
            let aftermath = Evidence {
                episode: &pause.episode,
                history: &self.since_pause.sent,
                probe_sent,
                others_in_flight: self.in_flight.saturating_sub(1),
                busiest: self.since_pause.busiest,
                margin: cx.margin,
                scale: cx.scale(),
                occupancy: cx.latency.occupancy(),
                configured: paced
                    .map(|counter| counter.rate)
                    .min_by(|a, b| a.per_second().total_cmp(&b.per_second())),
            };
            let learner = self.learner.get_or_insert_default();
            events.extend(learner.conclude(&aftermath, cx.now));
            if let Some(search) = &mut learner.rate {
                search.pace.next = probe_sent + Span::from_secs_f64(probe_amount as f64 / search.rate);
            }
        }
        self.since_pause.sent.clear();
        self.since_pause.sent.record(probe_sent, probe_amount, Span::ZERO);
        self.since_pause.began = probe_sent;
        self.since_pause.busiest = 0;
        self.unsaved = true;
    }

    /// Keeps the end of a pause, and forgets its probe and its evidence, which another process gathered.
    pub fn interrupt_pause(&mut self) {
        if let Some(pause) = &mut self.pause {
            pause.probe = None;
            pause.episode.unexplained = false;
        }
    }

    /// The probe got no answer either way, so the next call takes its turn.
    pub fn lose_probe(&mut self, sent: Time) {
        if let Some(pause) = self.pause.as_mut().filter(|pause| pause.probe == Some(sent)) {
            pause.probe = None;
        }
    }
}
