//! Nodes, a model of their store, and a provider, in virtual time that moves by the millisecond.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, UNIX_EPOCH};

use paceline_core::admission::{Admission, AnyGrant};
use paceline_core::fleet::{
    FleetStatus, LEASE, LeaseAction, Mode, NodeId, Save, StoreRequest, StoreResponse,
};
use paceline_core::ledger::Ledger;
use paceline_core::model::{Span, Time, WallClock};
use paceline_core::rules::{CallOptions, Classified, Rules};
use paceline_core::scheduler::Waiter;
use paceline_core::signal::{self, Reading};
use paceline_stub::{Dialect, Enforcer, Limit};

use crate::setup::{START, classify, rules};

pub const SHARE_FOR: Span = Span::secs(600);
const TICK: Span = Span::millis(1);
/// How long a node waits for a store that does not answer.
const TIMEOUT: Span = Span::millis(1500);

pub struct Fleet {
    pub now: Time,
    pub nodes: Vec<Process>,
    pub store: Store,
    pub dialect: Dialect,
    pub service: Span,
    pub log: Vec<Arrival>,
    pub provider: Enforcer,
    /// When the provider ends each call that it works on.
    working: Vec<Time>,
    random: fastrand::Rng,
}

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub at: Time,
    pub node: usize,
    pub caller: usize,
    pub accepted: bool,
    pub waited: Span,
}

#[derive(Default)]
pub struct Store {
    pub reach: Reach,
    pub requests: usize,
    /// One byte is changed in one of this many messages.
    pub garbles: Option<usize>,
    pub ledger: Option<Vec<u8>>,
    pub roster: Option<Vec<u8>>,
    lease: Option<(NodeId, Time)>,
    inboxes: BTreeMap<NodeId, Vec<Vec<u8>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reach {
    #[default]
    Fine,
    /// Requests fail at once.
    Refused,
    /// Requests time out.
    Silent,
}

pub struct Process {
    pub admission: Admission,
    pub reach: Reach,
    pub frozen: bool,
    rules: Rules,
    /// How far its clock is ahead, in seconds.
    skew: i64,
    /// Each kind of call, with the rest between an answer and the next.
    callers: Vec<(Classified, Span)>,
    workers: Vec<Worker>,
    /// The fate of the request under way, and when it is known.
    posted: Option<(Time, Option<StoreResponse>)>,
    messages: VecDeque<(Time, Vec<u8>)>,
}

struct Worker {
    caller: usize,
    asked: Time,
    /// When its next step is due.
    due: Time,
    pass: Option<AnyGrant>,
    reading: Option<Reading>,
}

impl Store {
    /// As the script in Redis.
    fn take(&mut self, from: NodeId, request: StoreRequest, now: Time) -> StoreResponse {
        self.requests += 1;
        self.lease.take_if(|(_, until)| now >= *until);
        let won = request.lease_action == LeaseAction::Acquire
            && self.lease.is_none_or(|(leader, _)| leader == from);
        let keeps = matches!(request.lease_action, LeaseAction::Renew | LeaseAction::Release)
            && self.lease.is_some_and(|it| it.0 == from);
        if won || keeps {
            self.lease = Some((from, now + LEASE));
        }
        if keeps {
            match request.ledger {
                Save::Nothing => {}
                Save::Append(lines) => self.ledger.get_or_insert_default().extend(lines),
                Save::Replace(lines) => self.ledger = Some(lines),
            }
            self.roster = request.roster.or(self.roster.take());
        }
        let leader = self.lease.map(|(leader, _)| leader);
        self.lease.take_if(|_| keeps && request.lease_action == LeaseAction::Release);
        for (to, message) in
            request.messages.into_iter().filter(|_| keeps || request.lease_action == LeaseAction::Watch)
        {
            self.inboxes.entry(to).or_default().push(message);
        }
        StoreResponse {
            time: WallClock::default().timestamp(now),
            leader,
            is_blank: self.roster.is_none(),
            ledger: self.ledger.clone().filter(|_| won),
            roster: self.roster.clone().filter(|_| won),
        }
    }

    pub fn restart_empty(&mut self) {
        *self = Self::default();
    }
}

impl Process {
    pub fn clock(&self, now: Time) -> Time {
        Time(now.0.saturating_add_signed(self.skew * 1_000_000_000))
    }

    pub fn status(&mut self) -> FleetStatus {
        self.admission.node().unwrap().status()
    }

    /// Its workers stop calling.
    pub fn idle(&mut self) {
        self.callers.iter_mut().for_each(|(_, rest)| *rest = Span::LONGEST);
    }
}

impl Fleet {
    pub fn new(limits: impl IntoIterator<Item = Limit>, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            now: START + Span::millis(random.u64(..60_000)),
            nodes: Vec::new(),
            store: Store::default(),
            dialect: Dialect::Silent,
            service: Span::ZERO,
            log: Vec::new(),
            provider: Enforcer::new(limits),
            working: Vec::new(),
            random,
        }
    }

    /// `count` nodes that have met and have their shares.
    pub fn of(count: usize, settings: &str, limits: impl IntoIterator<Item = Limit>, seed: u64) -> Self {
        let mut fleet = Self::new(limits, seed);
        for _ in 0..count {
            fleet.start(settings, Some(SHARE_FOR), 0, None);
        }
        fleet.run(Span::secs(2));
        fleet
    }

    pub fn start(
        &mut self,
        settings: &str,
        share_for: Option<Span>,
        skew: i64,
        saved: Option<&[u8]>,
    ) -> usize {
        let (rules, id) = (rules(settings), NodeId(self.random.u64(..)));
        let wall = WallClock::default().timestamp(self.now);
        let ledger = match saved {
            Some(saved) => Ledger::restore(saved, rules.limit_set.clone(), wall).unwrap().0,
            None => Ledger::new(rules.limit_set.clone(), WallClock::default()),
        };
        let admission = Admission::fleet(ledger, &rules, id, share_for);
        let (reach, frozen, callers, workers, posted, messages) = Default::default();
        self.nodes.push(Process {
            admission,
            reach,
            frozen,
            rules,
            skew,
            callers,
            workers,
            posted,
            messages,
        });
        self.nodes.len() - 1
    }

    pub fn leave(&mut self, index: usize) {
        let process = &mut self.nodes[index];
        let now = process.clock(self.now);
        let node = process.admission.node().unwrap();
        self.store.take(node.id(), node.leave(now).unwrap(), self.now);
        process.frozen = true;
    }

    pub fn leader(&mut self) -> usize {
        self.nodes.iter_mut().position(|node| !node.frozen && node.status().leader).unwrap()
    }

    /// Returns their number in the log.
    pub fn workers_with(&mut self, node: usize, count: usize, options: CallOptions, rest: Span) -> usize {
        let node = &mut self.nodes[node];
        let (caller, now) = (node.callers.len(), self.now);
        node.callers.push((classify(&node.rules, "/items", options), rest));
        node.workers.extend((0..count).map(|_| Worker {
            caller,
            asked: now,
            due: now,
            pass: None,
            reading: None,
        }));
        caller
    }

    pub fn workers(&mut self, node: usize, count: usize) {
        self.workers_with(node, count, CallOptions::default(), Span::ZERO);
    }

    pub fn workers_on_each(&mut self, count: usize) {
        (0..self.nodes.len()).for_each(|node| self.workers(node, count));
    }

    /// A frozen node decides nothing, whatever it believes.
    fn assert_shares_add_up(&mut self) {
        let awake = self.nodes.iter_mut().filter(|node| !node.frozen).map(Process::status);
        let shares: Vec<_> =
            awake.filter(|it| it.leader || it.mode == Mode::Fallback).map(|it| it.share).collect();
        assert!(shares.iter().sum::<f64>() < 1.0 + 1e-9, "{shares:?} at {:?}", self.now);
    }

    pub fn run(&mut self, length: Span) {
        for _ in 0..length.0 / TICK.0 {
            self.now += TICK;
            self.working.extract_if(.., |ends| *ends <= self.now).for_each(|_| self.provider.finish());
            for node in 0..self.nodes.len() {
                if !self.nodes[node].frozen {
                    self.talk_to_store(node);
                    self.work(node);
                }
            }
            if self.now.0.is_multiple_of(10 * TICK.0) && self.store.garbles.is_none() {
                self.assert_shares_add_up();
            }
        }
    }

    fn talk_to_store(&mut self, index: usize) {
        let process = &mut self.nodes[index];
        let reach = if process.reach == Reach::Fine { self.store.reach } else { process.reach };
        let (now, back) = (process.clock(self.now), self.now + Span::millis(self.random.u64(1..3)));
        let node = process.admission.node().unwrap();
        match process.posted.take_if(|(due, _)| *due <= self.now) {
            Some((_, Some(response))) => {
                assert!(node.receive(response, now).is_ok() || self.store.garbles.is_some())
            }
            Some((_, None)) => node.lose_contact(now),
            None => {}
        }
        while let Some((_, mut message)) = process.messages.pop_front_if(|(due, _)| *due <= self.now) {
            if let Some(among) = self.store.garbles {
                let place = self.random.usize(..message.len().min(80));
                message[place] ^= if self.random.usize(..among) == 0 { self.random.u8(..) } else { 0 };
            }
            assert!(node.read(&message, now).is_ok() || self.store.garbles.is_some());
        }
        if let Some(request) =
            (process.posted.is_none() && node.next_request() <= now).then(|| node.request(now)).flatten()
        {
            process.posted = Some(match reach {
                Reach::Fine => (back, Some(self.store.take(node.id(), request, self.now))),
                Reach::Refused => (back, None),
                Reach::Silent => (self.now + TIMEOUT, None),
            });
        }
        if reach == Reach::Fine {
            let inbox = self.store.inboxes.remove(&node.id()).into_iter().flatten();
            process.messages.extend(inbox.map(|message| (back, message)));
        }
    }

    fn work(&mut self, index: usize) {
        let now = self.nodes[index].clock(self.now);
        let Process { admission, callers, workers, rules, .. } = &mut self.nodes[index];
        let mut one_way = || self.now + Span::millis(self.random.u64(5..15));
        for (token, worker) in workers.iter_mut().enumerate().filter(|(_, worker)| worker.due <= self.now) {
            let (call, rest) = &callers[worker.caller];
            match (worker.pass.take(), worker.reading.take()) {
                (None, _) => {
                    let (seq, expiry) = (admission.next_seq(now), Time::UNKNOWN);
                    admission.submit(
                        &call.claim,
                        Waiter { token, seq, cost: call.cost, expiry, bytes: 0 },
                        now,
                    );
                    (worker.asked, worker.due) = (self.now, Time::UNKNOWN);
                }
                (Some(mut pass), Some(reading)) => {
                    admission.answered(&mut pass, &reading, now);
                    admission.finish(pass, None, now);
                    worker.due = self.now + *rest;
                }
                (Some(_), None) => unreachable!("a call is sent as soon as it is granted"),
            }
        }
        while let Some((token, answer)) = admission.poll(now) {
            if answer.is_err() && self.store.garbles.is_some() {
                workers[token].due = self.now;
                continue;
            }
            // It arrives at once, so that the provider sees calls in order; the way back varies.
            let (worker, since_start) = (&mut workers[token], Duration::from(self.now - START));
            let verdict = self.provider.arrive(since_start, 1);
            let (accepted, waited) = (verdict.accepted(), self.now - worker.asked);
            self.log.push(Arrival { at: self.now, node: index, caller: worker.caller, accepted, waited });
            let headers = verdict.headers(self.dialect, UNIX_EPOCH + Duration::from_nanos(self.now.0));
            let (status, service) = if accepted { (200, self.service) } else { (429, Span::ZERO) };
            self.working.extend(accepted.then_some(self.now + service));
            let today = admission.timestamp(now);
            let reading = signal::read(status, &headers, b"", &rules.dialect, || today);
            (worker.pass, worker.reading, worker.due) =
                (Some(answer.unwrap()), Some(reading), one_way() + service);
        }
        admission.ledger().skip_saving();
        admission.ledger().take_notices();
    }

    pub fn refusals(&self) -> usize {
        self.log.iter().filter(|arrival| !arrival.accepted).count()
    }

    /// The calls that are accepted while `length` passes, by node.
    pub fn accepted_in(&mut self, length: Span) -> Vec<usize> {
        let before = self.log.len();
        self.run(length);
        let accepted = |node| self.log[before..].iter().filter(|it| it.accepted && it.node == node).count();
        (0..self.nodes.len()).map(accepted).collect()
    }

    pub fn total_in(&mut self, length: Span) -> usize {
        self.accepted_in(length).iter().sum()
    }
}
