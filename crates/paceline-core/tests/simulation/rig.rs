//! A ledger and a scheduler driven by hand, for tests that script each answer.

use http::{HeaderMap, HeaderName};
use paceline_core::ledger::{Grant, Ledger, ScopeStatus};
use paceline_core::model::{Span, Time, WallClock};
use paceline_core::rules::{CallOptions, Rules};
use paceline_core::scheduler::{Denial, Scheduler, Ticket, Waiter};
use paceline_core::signal::{self, Reading};

use crate::setup::{START, classify, rules};

pub struct Rig {
    pub rules: Rules,
    pub ledger: Ledger,
    pub scheduler: Scheduler,
    pub now: Time,
    /// How long calls that are asked for from now on will wait.
    pub max_wait: Span,
    pub denied: Vec<(usize, Denial)>,
    asked: usize,
}

pub fn lane(name: &str) -> CallOptions {
    CallOptions { priority: Some(name.to_owned().into()), ..CallOptions::default() }
}

pub fn quota<'a>(limit: &'a str, remaining: &'a str, reset: &'a str) -> [(&'a str, &'a str); 3] {
    [("x-ratelimit-limit", limit), ("x-ratelimit-remaining", remaining), ("x-ratelimit-reset", reset)]
}

pub fn reading(status: u16, headers: &[(&str, &str)]) -> Reading {
    let field = |(name, value): &(&str, &str)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
    let headers: HeaderMap = headers.iter().map(field).collect();
    signal::read(status, &headers, b"", &Default::default(), || WallClock::default().timestamp(START))
}

impl Rig {
    pub fn new(settings: &str) -> Self {
        let rules = rules(settings);
        let mut ledger = Ledger::new(rules.limit_set.clone(), WallClock::default());
        ledger.set_pool(&rules.pool());
        let scheduler = Scheduler::new(rules.queue);
        Self { rules, ledger, scheduler, now: START, max_wait: Span::LONGEST, denied: Vec::new(), asked: 0 }
    }

    /// Calls are numbered from 0, in the order in which they are asked for.
    pub fn ask(&mut self, count: usize, path: &str, options: CallOptions) -> Ticket {
        let tickets = (0..count).map(|_| {
            self.asked += 1;
            self.ask_again(self.asked - 1, path, options.clone())
        });
        tickets.fold(None, |_, ticket| Some(ticket)).unwrap()
    }

    /// A retry of call `number`, in its old place.
    pub fn ask_again(&mut self, number: usize, path: &str, options: CallOptions) -> Ticket {
        let call = classify(&self.rules, path, options);
        let waiter = Waiter {
            token: number,
            seq: number as u64,
            cost: call.cost,
            expiry: self.now + self.max_wait,
            bytes: 100,
        };
        self.scheduler.submit(&mut self.ledger, &call.claim, waiter, self.now)
    }

    /// The grants that are due now.
    pub fn due(&mut self) -> Vec<(usize, Grant)> {
        let mut grants = Vec::new();
        while let Some((number, answer)) = self.scheduler.poll(&mut self.ledger, self.now) {
            match answer {
                Ok(grant) => grants.push((number, grant)),
                Err(denial) => self.denied.push((number, denial)),
            }
        }
        grants
    }

    /// Asks for one call, which must be able to go now, or as soon as the slow start lets it.
    pub fn send(&mut self, path: &str) -> Grant {
        self.ask(1, path, CallOptions::default());
        let mut due = self.due();
        if due.is_empty() {
            let wake = self.scheduler.next_wake().unwrap();
            assert!(wake <= self.now + Span::millis(250));
            self.now = wake;
            due = self.due();
        }
        due.pop().unwrap().1
    }

    pub fn answer(&mut self, grant: Grant, status: u16, headers: &[(&str, &str)]) {
        self.take(grant, &reading(status, headers));
    }

    pub fn take(&mut self, mut grant: Grant, reading: &Reading) {
        let others = self.ledger.answered(&mut grant, reading, self.now);
        self.scheduler.wake(&others);
        self.scheduler.wake(grant.scopes());
        self.ledger.finish(grant, None, self.now);
    }

    /// Lets `length` pass, answering each grant at once with a plain 200. Gives each call's number
    /// and its second, from the start of the test.
    pub fn serve(&mut self, length: Span) -> Vec<(usize, f64)> {
        let (end, mut served) = (self.now + length, Vec::new());
        loop {
            let due = self.due();
            if due.is_empty() && self.now == end {
                return served;
            } else if due.is_empty() {
                self.now = self.scheduler.next_wake().unwrap_or(end).min(end);
            }
            for (number, grant) in due {
                served.push((number, (self.now - START).as_secs_f64()));
                self.answer(grant, 200, &[]);
            }
        }
    }

    pub fn order(&mut self, length: Span) -> Vec<usize> {
        self.serve(length).into_iter().map(|(number, _)| number).collect()
    }

    /// Starts again from a saved `file`, with nothing in the queue.
    pub fn restart(&mut self, file: &[u8], after: Span) {
        let wall = WallClock::default().timestamp(self.now + after);
        (self.ledger, self.now) = Ledger::restore(file, self.rules.limit_set.clone(), wall).unwrap();
        self.scheduler = Scheduler::new(self.rules.queue);
    }

    pub fn status(&mut self) -> ScopeStatus {
        self.ledger.status(|_| true, 1, self.now).remove(0)
    }

    /// The wait that each call which could not start in time was told, in whole seconds.
    pub fn told(&self) -> Vec<(usize, u64)> {
        let late = |(number, denial): &(usize, Denial)| match denial {
            Denial::Late { earliest, .. } => {
                Some((*number, (*earliest - self.now).as_secs_f64().round() as u64))
            }
            _ => None,
        };
        self.denied.iter().filter_map(late).collect()
    }
}
