//! Callers, a scheduler, a ledger, a network and a provider, in virtual time.
//!
//! The provider is the stub's model, which shares no logic with the core.

#![allow(dead_code, reason = "the tests and the sweep each use a part")]

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use http::Method;
use paceline_core::config::Settings;
use paceline_core::ledger::{Grant, Ledger};
use paceline_core::rules::{Classified, Request, Rules, Wishes};
use paceline_core::scheduler::{Scheduler, Waiter};
use paceline_core::signal::{self, Reading};
use paceline_core::time::{Span, Time, WallClock};
use paceline_stub::{Dialect, Enforcer, Limit};
use slab::Slab;

/// 2026-09-24 07:28:00 UTC.
pub const START: Time = Time(1_790_234_880 * 1_000_000_000);

pub fn rules(settings: &str) -> Rules {
    Settings::parse(settings).unwrap().into_rules(settings, &|_| Err("no files".into())).unwrap()
}

pub fn classify(rules: &Rules, path: &str, wishes: Wishes<'_>) -> Classified {
    rules.classify(Request { method: &Method::GET, path, headers: None, body: None }, wishes, 0).unwrap()
}

pub struct World {
    pub rules: Rules,
    pub ledger: Ledger,
    pub now: Time,
    pub provider: Enforcer,
    pub dialect: Dialect,
    /// Each way, in seconds.
    pub delay: Range<f64>,
    /// What an accepted call takes at the provider.
    pub service: Span,
    /// How far the provider's clock is ahead, in seconds.
    pub skew: f64,
    pub log: Vec<Record>,
    scheduler: Scheduler,
    callers: Vec<Caller>,
    flights: Slab<Flight>,
    events: BinaryHeap<Reverse<(Time, u64, Event)>>,
    serial: u64,
    random: fastrand::Rng,
    /// The provider's windows do not start when we do.
    phase: Span,
}

/// One arrival at the provider. A stranger's has no caller.
#[derive(Clone, Copy)]
pub struct Record {
    pub at: Time,
    pub caller: Option<usize>,
    pub accepted: bool,
    pub waited: Span,
}

/// A kind of call. Each of its workers sends again `rest` after it is answered.
struct Caller {
    call: Classified,
    rest: Span,
}

struct Flight {
    caller: usize,
    asked: Time,
    grant: Option<Grant>,
    reading: Reading,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Ask(usize),
    Arrive(usize),
    Leave,
    Hear(usize),
    Stranger(Span),
}

impl World {
    pub fn new(settings: &str, limits: impl IntoIterator<Item = Limit>, seed: u64) -> Self {
        let rules = rules(settings);
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            ledger: Ledger::new(rules.tariff.clone(), WallClock::default()),
            scheduler: Scheduler::new(rules.queue),
            rules,
            now: START,
            provider: Enforcer::new(limits),
            dialect: Dialect::Silent,
            delay: 0.005..0.025,
            service: Span::ZERO,
            skew: random.f64(),
            log: Vec::new(),
            callers: Vec::new(),
            flights: Slab::new(),
            events: BinaryHeap::new(),
            serial: 0,
            phase: Span::from_secs_f64(3600.0 * random.f64()),
            random,
        }
    }

    /// Adds workers that call without rest. Returns their number in the log.
    pub fn workers(&mut self, count: usize) -> usize {
        self.workers_with(count, Wishes::default(), Span::ZERO)
    }

    pub fn workers_with(&mut self, count: usize, wishes: Wishes<'_>, rest: Span) -> usize {
        self.callers.push(Caller { call: classify(&self.rules, "/items", wishes), rest });
        let caller = self.callers.len() - 1;
        (0..count).for_each(|_| self.schedule(self.now, Event::Ask(caller)));
        caller
    }

    /// Adds another user of the key, who calls about every `gap` without asking.
    pub fn stranger(&mut self, gap: Span) {
        self.schedule(self.now + gap, Event::Stranger(gap));
    }

    pub fn run(&mut self, length: Span) {
        let end = self.now + length;
        loop {
            self.grant_what_is_due();
            // Real timers wake up to a millisecond late.
            let late = Span(self.random.u64(..1_000_000));
            let wake = self.scheduler.next_wake().map_or(end, |time| time + late);
            let next = self.events.peek().map_or(end, |event| event.0.0);
            self.now = self.now.max(wake.min(next).min(end));
            if self.now == end {
                return;
            }
            if let Some(Reverse((.., event))) = (next <= self.now).then(|| self.events.pop()).flatten() {
                self.happen(event);
            }
        }
    }

    fn schedule(&mut self, time: Time, event: Event) {
        self.serial += 1;
        self.events.push(Reverse((time, self.serial, event)));
    }

    fn one_way(&mut self) -> Span {
        Span::from_secs_f64(self.delay.start + self.random.f64() * (self.delay.end - self.delay.start))
    }

    fn grant_what_is_due(&mut self) {
        while let Some((flight, answer)) = self.scheduler.poll(&mut self.ledger, self.now) {
            self.flights[flight].grant = Some(answer.unwrap());
            let arrival = self.now + self.one_way();
            self.schedule(arrival, Event::Arrive(flight));
        }
        self.ledger.skip_saving();
    }

    fn happen(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Ask(caller) => {
                let token = self.flights.insert(Flight {
                    caller,
                    asked: now,
                    grant: None,
                    reading: Reading::default(),
                });
                let (call, scheduler) = (&self.callers[caller].call, &mut self.scheduler);
                let waiter = Waiter {
                    token,
                    seq: scheduler.next_seq(),
                    cost: call.cost,
                    expiry: Time::UNKNOWN,
                    bytes: 0,
                };
                scheduler.submit(&mut self.ledger, &call.claim, waiter, now);
            }
            Event::Arrive(flight) => self.arrive(flight),
            Event::Leave => self.provider.finish(),
            Event::Hear(flight) => {
                let Flight { caller, grant, reading, .. } = self.flights.remove(flight);
                let mut grant = grant.unwrap();
                self.ledger.answered(&mut grant, &reading, now);
                self.scheduler.wake(grant.scopes());
                self.ledger.finish(grant, None, now);
                let rest = self.callers[caller].rest.times(2.0 * self.random.f64());
                self.schedule(now + rest, Event::Ask(caller));
            }
            Event::Stranger(gap) => {
                let accepted = self.provider.arrive((now - START + self.phase).into(), 1).accepted();
                self.log.push(Record { at: now, caller: None, accepted, waited: Span::ZERO });
                accepted.then(|| self.provider.finish());
                let next = now + gap.times(0.7 + 0.6 * self.random.f64());
                self.schedule(next, Event::Stranger(gap));
            }
        }
    }

    fn arrive(&mut self, index: usize) {
        let (now, flight) = (self.now, &mut self.flights[index]);
        let grant = flight.grant.as_ref().unwrap();
        let cost = grant.cost().iter().next().unwrap().1;
        let verdict = self.provider.arrive((now - START + self.phase).into(), cost);
        let accepted = verdict.accepted();
        self.log.push(Record {
            at: now,
            caller: Some(flight.caller),
            accepted,
            waited: grant.sent() - flight.asked,
        });

        let theirs = UNIX_EPOCH + Duration::from_secs_f64(now.0 as f64 / 1e9 + self.skew);
        let (status, headers) = (if accepted { 200 } else { 429 }, verdict.headers(self.dialect, theirs));
        flight.reading =
            signal::read(status, &headers, b"", &self.rules.dialect, || WallClock::default().timestamp(now));
        let done = now + if accepted { self.service } else { Span::ZERO };
        accepted.then(|| self.schedule(done, Event::Leave));
        let heard = done + self.one_way();
        self.schedule(heard, Event::Hear(index));
    }

    pub fn refusals(&self) -> usize {
        self.log.iter().filter(|record| !record.accepted).count()
    }

    /// Over the last `span`: calls accepted as a share of `per_second`, and the share of arrivals refused.
    pub fn lately(&self, span: Span, per_second: f64) -> (f64, f64) {
        let recent = &self.log[self.log.partition_point(|record| record.at < self.now - span)..];
        let accepted = recent.iter().filter(|record| record.accepted).count() as f64;
        (
            accepted / (per_second * span.as_secs_f64()),
            1.0 - accepted / (recent.len() as f64).max(accepted).max(1.0),
        )
    }

    pub fn accepted_by_caller(&self) -> BTreeMap<usize, usize> {
        let mut counts = BTreeMap::new();
        let callers = self.log.iter().filter(|record| record.accepted).filter_map(|record| record.caller);
        callers.for_each(|caller| *counts.entry(caller).or_default() += 1);
        counts
    }
}
