//! Where the calls of all nodes meet the ledger: at the leader, or at a node that is alone.

use std::collections::{HashMap, HashSet, VecDeque};

use foldhash::fast::FixedState;
use slab::Slab;

use super::NodeId;
use super::message::{Command, Reply};
use crate::ledger::{Clearance, Grant, Ledger, MayWait};
use crate::local::LocalAdmission;
use crate::model::Time;
use crate::scheduler::{Answer, Bounds, Denial, Scheduler, Ticket, Waiter};

#[derive(Debug)]
pub(super) struct GrantServer {
    pub local: LocalAdmission,
    /// By the scheduler's token.
    entries: Slab<Entry>,
    by_call: HashMap<(NodeId, u64), usize, FixedState>,
    /// The places in line that are taken, since two nodes may name the same one.
    seqs: HashSet<u64, FixedState>,
    replies: VecDeque<(NodeId, Reply)>,
}

#[derive(Debug)]
struct Entry {
    call: (NodeId, u64),
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Waiting(Ticket),
    Granted(Grant),
    /// It was charged in another ledger, so nothing can be given back.
    Adopted(Grant),
}

impl GrantServer {
    pub fn new(ledger: Ledger) -> Self {
        // Each node keeps its own calls within its own bounds.
        let scheduler = Scheduler::new(Bounds { calls: usize::MAX, bytes: usize::MAX });
        let (entries, by_call, seqs, replies) = Default::default();
        Self { local: LocalAdmission { ledger, scheduler }, entries, by_call, seqs, replies }
    }

    pub fn take(&mut self, from: NodeId, command: Command, now: Time) {
        match command {
            Command::Ask { call, claim, cost, mut seq, expiry } if claim.is_sound() => {
                self.withdraw((from, call), now);
                while !self.seqs.insert(seq) {
                    seq = seq.wrapping_add(1);
                }
                let waiter = Waiter { token: self.entries.vacant_key(), seq, cost, expiry, bytes: 0 };
                let ticket = self.local.scheduler.submit(&mut self.local.ledger, &claim, waiter, now);
                self.enter((from, call), Stage::Waiting(ticket));
                while let Some(answer) = self.local.scheduler.take_answer() {
                    self.reply(answer, now);
                }
            }
            Command::Adopt { call, claim, cost, account, sent, heard } if claim.is_sound() => {
                self.withdraw((from, call), now);
                let grant = self.local.ledger.adopt(&claim, account, &cost, sent.min(now), heard);
                self.enter((from, call), Stage::Adopted(grant));
            }
            Command::Withdraw(call) => drop(self.withdraw((from, call), now)),
            Command::Hold(call) => {
                self.on_charged((from, call), |local, grant| local.ledger.hold(grant, now))
            }
            Command::Written(call) => self.on_charged((from, call), |local, grant| {
                local.ledger.written(grant, now);
                local.scheduler.wake(grant.scopes());
            }),
            Command::Unsent(call) => self.on_charged((from, call), |local, grant| local.unsent(grant, now)),
            Command::Answered(call, reading) => {
                let stage = self.by_call.get(&(from, call)).map(|token| &mut self.entries[*token].stage);
                if let Some(Stage::Granted(grant) | Stage::Adopted(grant)) = stage {
                    self.local.answered(grant, &reading, now);
                }
            }
            Command::Finish(call, real) => {
                self.close((from, call), now, |local, grant| local.finish(grant, real, now))
            }
            Command::Rest(account, until) => self.local.rest(account, until, now),
            Command::Halt(halted) => self.local.set_halted(halted),
            Command::Reset(account) => self.local.reset(account, now),
            Command::Ask { .. } | Command::Adopt { .. } | Command::ApplyLimits(_) => {}
        }
    }

    fn enter(&mut self, call: (NodeId, u64), stage: Stage) {
        self.by_call.insert(call, self.entries.insert(Entry { call, stage }));
    }

    fn on_charged(&mut self, call: (NodeId, u64), report: impl FnOnce(&mut LocalAdmission, &mut Grant)) {
        if let Some(Stage::Granted(grant)) =
            self.by_call.get(&call).map(|token| &mut self.entries[*token].stage)
        {
            report(&mut self.local, grant);
        }
    }

    /// For this node's own calls, which can ask before they write.
    pub fn write(&mut self, call: (NodeId, u64), may_wait: MayWait, now: Time) -> Clearance {
        let mut clearance = Clearance::CalledOff;
        self.on_charged(call, |local, grant| clearance = local.write(grant, may_wait, now));
        clearance
    }

    /// Says what the call was waiting for, if it still was.
    pub fn withdraw(&mut self, call: (NodeId, u64), now: Time) -> Option<Denial> {
        self.on_charged(call, |local, grant| local.unsent(grant, now));
        let mut denial = None;
        if let Some(&Stage::Waiting(ticket)) =
            self.by_call.get(&call).map(|token| &self.entries[*token].stage)
        {
            denial = self.local.scheduler.withdraw(&mut self.local.ledger, ticket, now);
        }
        self.close(call, now, |local, grant| local.finish(grant, None, now));
        denial
    }

    fn close(&mut self, call: (NodeId, u64), now: Time, finish: impl FnOnce(&mut LocalAdmission, Grant)) {
        match self.by_call.remove(&call).map(|token| self.entries.remove(token).stage) {
            Some(Stage::Granted(grant) | Stage::Adopted(grant)) => finish(&mut self.local, grant),
            Some(Stage::Waiting(ticket)) => {
                self.seqs.remove(&ticket.number());
                self.local.scheduler.withdraw(&mut self.local.ledger, ticket, now);
            }
            None => {}
        }
    }

    /// For nodes that can no longer be told or heard: their calls leave the line, and all that they
    /// were granted counts as sent. With `free_slots`, their calls in flight are forgotten too.
    pub fn dismiss(&mut self, whom: impl Fn(NodeId) -> bool, free_slots: bool, now: Time) {
        self.replies.retain(|(to, _)| !whom(*to));
        let theirs = self.entries.iter().filter(|(_, entry)| whom(entry.call.0));
        let theirs: Vec<_> =
            theirs.map(|(_, entry)| (entry.call, matches!(entry.stage, Stage::Waiting(_)))).collect();
        for (call, is_waiting) in theirs {
            self.on_charged(call, |local, grant| local.ledger.written(grant, now));
            if is_waiting || free_slots {
                self.close(call, now, |local, grant| local.finish(grant, None, now));
            }
        }
    }

    /// Grants what is due.
    pub fn serve(&mut self, now: Time) {
        while let Some(answer) = self.local.scheduler.poll(&mut self.local.ledger, now) {
            self.reply(answer, now);
        }
    }

    pub fn next_reply(&mut self) -> Option<(NodeId, Reply)> {
        self.replies.pop_front()
    }

    fn reply(&mut self, (token, answer): Answer, now: Time) {
        let entry = &mut self.entries[token];
        let (node, call) = entry.call;
        if let Stage::Waiting(ticket) = entry.stage {
            self.seqs.remove(&ticket.number());
        }
        let reply = match answer {
            Ok(grant) => {
                let reply = Reply::Granted { call, account: grant.account, probe: grant.is_probe, at: now };
                entry.stage = Stage::Granted(grant);
                reply
            }
            Err(denial) => {
                self.by_call.remove(&self.entries.remove(token).call);
                Reply::Denied(call, denial)
            }
        };
        self.replies.push_back((node, reply));
    }
}
