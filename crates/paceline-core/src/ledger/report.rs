//! The reports that follow a grant: held, written, answered, lost, unsent, finished.

use super::claim::{Grant, Scope, Stage};
use super::meter::Meter;
use super::notice::Event;
use super::pause::Refusal;
use super::{Context, Ledger};
use crate::cost::{Cost, Unit};
use crate::signal::{Cause, Reach, Reading};
use crate::time::{Span, Time};

impl Ledger {
    fn update(
        &mut self,
        scope: Scope,
        now: Time,
        change: impl FnOnce(&mut Meter, &Context<'_>, &mut Vec<Event>),
    ) {
        let cx = self.common.at(now);
        let meter = self.meters.get(scope, &cx);
        let mut events = Vec::new();
        change(meter, &cx, &mut events);
        self.news.iter_mut().for_each(|news| news.changed(scope, meter.unsaved));
        if std::mem::take(&mut meter.unsaved) {
            self.unsaved.push(scope);
        }
        self.tell(scope, &mut events);
    }

    fn update_all(&mut self, grant: &Grant, now: Time, mut change: impl FnMut(&mut Meter, &Context<'_>)) {
        for scope in &grant.scopes {
            self.update(*scope, now, |meter, cx, _| change(meter, cx));
        }
    }

    /// The attempt has to wait for a connection or a key before it can be written.
    pub fn hold(&mut self, grant: &mut Grant, now: Time) {
        if grant.stage != Stage::Sent {
            return;
        }
        self.update_all(grant, now, |meter, cx| {
            for counter in &mut meter.counters {
                counter.hold(grant.cost.of(counter.unit), grant.sent, grant.margin, cx.clock);
            }
        });
        grant.stage = Stage::Held;
    }

    /// A held attempt is about to be written. Returns false, and changes nothing, if a pause has
    /// begun meanwhile; the attempt must then be reported unsent.
    pub fn write(&mut self, grant: &mut Grant, now: Time) -> bool {
        if grant.stage != Stage::Held {
            return true;
        }
        let paused = |scope| {
            let pause = self.meters.by_scope.get(scope).and_then(|meter| meter.pause.as_ref());
            pause.is_some_and(|pause| pause.probe != Some(grant.sent))
        };
        let may_go = !self.halted && !grant.scopes.iter().any(paused);
        if may_go {
            self.written(grant, now);
        }
        may_go
    }

    /// A held attempt was written, or may have been, by a node that could not ask.
    pub fn written(&mut self, grant: &mut Grant, now: Time) {
        if grant.stage != Stage::Held {
            return;
        }
        self.update_all(grant, now, |meter, cx| {
            for counter in meter.counters.iter_mut().filter(|counter| grant.cost.of(counter.unit) > 0) {
                counter.release(grant.cost.of(counter.unit), cx);
            }
            if let Some(pause) = meter.pause.as_mut().filter(|pause| pause.probe == Some(grant.sent)) {
                pause.probe = Some(now);
            }
        });
        (grant.stage, grant.sent, grant.margin) = (Stage::Sent, now, self.common.at(now).margin);
    }

    /// The attempt provably never left, so its cost is refunded.
    pub fn unsent(&mut self, grant: &mut Grant, now: Time) {
        self.hold(grant, now);
        if grant.stage != Stage::Held {
            return;
        }
        self.update_all(grant, now, |meter, _| {
            for counter in &mut meter.counters {
                counter.refund(grant.cost.of(counter.unit), grant.sent, grant.margin);
            }
            meter.unanswered.remove(&grant.cost);
            meter.lose_probe(grant.sent);
        });
        grant.stage = Stage::Over;
    }

    /// The response's head has come. Returns the scope of a bucket that the grant did not know of.
    pub fn answered(&mut self, grant: &mut Grant, reading: &Reading, now: Time) -> Option<Scope> {
        if grant.stage != Stage::Sent {
            return None;
        }
        grant.stage = Stage::Heard(now);
        let refusal = refusal_in(reading);
        grant.refused = refusal.is_some();
        let (sent, cost, mut has_gauges) = (grant.sent, &grant.cost, false);
        for scope in &grant.scopes {
            self.update(*scope, now, |meter, cx, events| {
                for counter in meter.counters.iter_mut().filter(|counter| cost.of(counter.unit) > 0) {
                    counter.confirm(cost.of(counter.unit), sent, grant.margin, now);
                }
                meter.unanswered.remove(cost);
                has_gauges |= !meter.gauges.is_empty();
                if refusal.is_none() {
                    meter.accept(cost.of(Unit::REQUESTS), sent, cx, events);
                }
            });
        }

        let bucket = self.named_bucket(grant, reading);
        let quota_scope = bucket.unwrap_or(grant.scopes[grant.quotas]);
        if has_gauges || !reading.quotas.is_empty() {
            self.read_quotas(grant, quota_scope, reading, now);
        }
        match refusal {
            Some(reach) => {
                let is_spent = |quota: &crate::signal::Quota| {
                    quota.remaining.is_some_and(|left| left < cost.of(Unit::named(&quota.unit)).max(1) as f64)
                };
                let explained = reading.quotas.iter().any(is_spent);
                let scope = match reach {
                    Reach::Account => grant.scopes[0],
                    _ if explained => quota_scope,
                    Reach::Endpoint if bucket.is_some() => quota_scope,
                    Reach::Endpoint | Reach::Unstated => grant.scopes[grant.refusals],
                };
                self.pause(grant, scope, reading, explained, now);
            }
            None => self.common.latency.record(now - sent),
        }
        self.common.revise_margin();
        bucket.filter(|bucket| !grant.scopes.contains(bucket))
    }

    fn named_bucket(&mut self, grant: &Grant, reading: &Reading) -> Option<Scope> {
        let (group, is_news) = self.directory.learn(grant.endpoint, reading.bucket.as_deref()?);
        self.directory_unsaved |= is_news;
        self.news.iter_mut().filter(|_| is_news).for_each(|news| news.directory_changed());
        let scope = Scope { account: grant.account, group, part: grant.part };
        self.has_room_for(scope).then_some(scope)
    }

    fn read_quotas(&mut self, grant: &Grant, quota_scope: Scope, reading: &Reading, now: Time) {
        if reading.quotas.is_empty() {
            for scope in &grant.scopes {
                if let Some(meter) =
                    self.meters.by_scope.get_mut(scope).filter(|meter| !meter.gauges.is_empty())
                {
                    let is_about_it = *scope == quota_scope || grant.scopes.last() == Some(scope);
                    meter.read_silence(&grant.cost, grant.sent, reading.status < 400 && is_about_it);
                }
            }
            return;
        }
        if let Some(date) = reading.date {
            self.provider_clock.observe(date, grant.sent, now);
        }
        let clock = self.provider_clock.clone();
        let place = |reset| clock.place(reset, reading.date.is_some(), grant.sent, now);
        self.update(quota_scope, now, |meter, cx, events| {
            meter.read_quotas(&reading.quotas, (&grant.cost, grant.sent), place, cx, events);
        });
        // A route's first guess gives way to what its answers state, wherever that is counted.
        self.update(grant.scopes[grant.refusals], now, |meter, _, _| meter.revise_counters(&reading.quotas));
    }

    fn pause(&mut self, grant: &Grant, paused: Scope, reading: &Reading, explained: bool, now: Time) {
        let mut began = false;
        self.update(paused, now, |meter, cx, events| {
            began = meter.pause.is_none();
            let refusal = Refusal {
                sent: grant.sent,
                amount: grant.cost.of(Unit::REQUESTS),
                wait: reading.wait.map(|wait| Span::from(wait.duration)),
                others_in_flight: meter.in_flight.saturating_sub(1),
                said_concurrency: reading
                    .throttle
                    .is_some_and(|throttle| throttle.cause == Cause::Concurrency),
                unexplained: reading.throttle.is_some() && !explained,
            };
            meter.refuse(refusal, cx, events);
        });
        if began && reading.throttle.is_some() {
            self.common.latency.record_refusal();
        }
        for scope in grant.scopes.iter().filter(|scope| **scope != paused) {
            self.update(*scope, now, |meter, _, _| meter.lose_probe(grant.sent));
        }
    }

    /// The response has ended, or the attempt was given up. Frees its slot. `real` is what the
    /// provider reported that the call cost. Quota stays spent unless the attempt was never written.
    pub fn finish(&mut self, mut grant: Grant, real: Option<Cost>, now: Time) {
        if grant.stage == Stage::Held {
            self.unsent(&mut grant, now);
        }
        self.update_all(&grant, now, |meter, cx| {
            meter.in_flight = meter.in_flight.saturating_sub(1);
            match (grant.stage, real) {
                (Stage::Sent, _) => {
                    meter.unanswered.remove(&grant.cost);
                    meter.read_silence(&grant.cost, grant.sent, false);
                    meter.lose_probe(grant.sent);
                }
                (Stage::Heard(heard), Some(real)) => {
                    meter.settle_apart(&grant, &real, heard, cx);
                    for counter in &mut meter.counters {
                        let (charged, real) = (grant.cost.of(counter.unit), real.of(counter.unit));
                        if charged != real {
                            meter.unsaved |=
                                counter.settle(charged, real, (grant.sent, heard), grant.margin, cx);
                        }
                    }
                }
                _ => {}
            }
        });
        if matches!(grant.stage, Stage::Heard(_)) && !grant.refused {
            self.common.latency.record_occupancy(now - grant.sent);
        }
    }
}

/// How far the answer asks callers to hold off, if it does. An outage with a stated length does too.
pub(crate) fn refusal_in(reading: &Reading) -> Option<Reach> {
    match reading.throttle {
        Some(throttle) if throttle.cause == Cause::Incurable => None,
        Some(throttle) => Some(throttle.reach),
        None => (matches!(reading.status, 503 | 529) && reading.wait.is_some()).then_some(Reach::Unstated),
    }
}
