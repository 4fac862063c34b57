//! One process in a fleet. Its calls take the same steps in every role: only the desk that hears
//! of them is here or elsewhere.

mod roles;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::roles::{Role, Seeking};
pub use self::status::{FleetStatus, Mode};
use super::NodeId;
use super::calls::{Call, Calls, Loan, Stage};
use super::desk::Desk;
use super::letter::{Note, Reply, Terms};
use super::roster::Roster;
use super::timeline::Timeline;
use crate::cost::Cost;
use crate::id::AccountId;
use crate::ledger::{Claim, Clearance, Ledger, MayWait, Scopes, refusal_in};
use crate::rules::Rules;
use crate::scheduler::{Denial, Ticket, Waiter};
use crate::signal::Reading;
use crate::time::{Span, Time};

/// How late a silence may be noticed. The leases differ by much more.
const REVIEW_EVERY: Span = Span::millis(25);

/// Its times are those of this process, which [`Timeline`] turns into the ledger's.
#[derive(Debug)]
pub struct Node {
    id: NodeId,
    terms: Terms,
    role: Role,
    calls: Calls,
    desk: Desk,
    timeline: Timeline,
    /// As last heard. The keeper has its own.
    roster: Roster,
    seeking: Seeking,
    next_review: Time,
    last_place: u64,
    /// What whoever decides next has to be told.
    rests: BTreeMap<AccountId, Time>,
    untold_halt: Option<bool>,
}

impl Node {
    pub(crate) const ANSWER_TIME: Span = Span::millis(250);

    pub(crate) fn new(mut ledger: Ledger, rules: &Rules, id: NodeId, share_for: Option<Span>) -> Self {
        ledger.enter_fleet();
        ledger.set_pool(rules.accounts.iter().map(|(id, _)| *id));
        let tariff = (*rules.tariff).clone();
        Self {
            id,
            roster: Roster::new(tariff.clone()),
            terms: Terms { tariff, share_for, succeeds: ledger.member().map(NodeId) },
            role: Role::Adrift,
            calls: Calls::new(rules),
            desk: Desk::new(ledger),
            timeline: Timeline::default(),
            seeking: Seeking::default(),
            next_review: Time::ZERO,
            last_place: 0,
            rests: BTreeMap::new(),
            untold_halt: None,
        }
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    pub(crate) fn ledger(&mut self) -> &mut Ledger {
        &mut self.desk.books.ledger
    }

    pub(crate) fn ledger_time(&self, now: Time) -> Time {
        self.timeline.shared(now)
    }

    /// Calls of all nodes stand in line by when they came.
    pub(crate) fn next_place(&mut self, now: Time) -> u64 {
        self.last_place = self.timeline.shared(now).0.max(self.last_place + 1);
        self.last_place
    }

    fn tell(&mut self, note: Note, now: Time) {
        match &mut self.role {
            Role::Following(follower) => follower.notes.push(note),
            Role::Keeping(_) | Role::Alone => self.desk.take(self.id, note, self.timeline.shared(now)),
            Role::Adrift | Role::Gone => {}
        }
    }

    /// Hands out the desk's replies.
    fn distribute(&mut self, now: Time) {
        while let Some((to, reply)) = self.desk.next_reply() {
            match &mut self.role {
                Role::Keeping(keeper) if to != self.id => keeper.forward(to, reply),
                _ => self.hear(reply, now),
            }
        }
    }

    fn hear(&mut self, reply: Reply, now: Time) {
        if let Some(again) = self.calls.hear(reply, &self.timeline, now) {
            self.tell(again, now);
        }
    }

    pub(crate) fn submit(&mut self, claim: &Claim, waiter: Waiter, now: Time) -> Ticket {
        self.review_if_due(now);
        let (ticket, ask) = self.calls.add(claim, waiter, &self.timeline);
        self.tell(ask, now);
        self.distribute(now);
        while let Some(call) = self.calls.shed() {
            self.tell(Note::Withdraw(call), now);
        }
        ticket
    }

    pub(crate) fn poll(&mut self, now: Time) -> Option<(usize, Result<Loan, Denial>)> {
        if self.calls.answers.is_empty() {
            self.review_if_due(now);
            self.desk.serve(self.timeline.shared(now));
            self.distribute(now);
        }
        let (token, mut answer) = self.calls.answers.pop_front()?;
        if let Ok(loan) = &mut answer {
            let (scopes, sent) = (self.scopes(loan), self.timeline.shared(loan.sent));
            loan.is_early = self.ledger().note_granted(&scopes, &loan.cost, sent);
        }
        Some((token, answer))
    }

    /// A follower keeps the pace of its own writes in its copy of the ledger.
    fn scopes(&mut self, loan: &Loan) -> Scopes {
        let call = self.calls.get(loan.call);
        call.map_or_else(Scopes::new, |call| self.desk.books.ledger.scopes(&call.claim, loan.account))
    }

    pub(crate) fn next_wake(&self) -> Time {
        let scheduler = &self.desk.books.scheduler;
        if scheduler.is_empty() && self.calls.census.calls == 0 {
            return Time::UNKNOWN;
        }
        scheduler.next_wake().map_or(Time::UNKNOWN, |time| self.timeline.local(time)).min(self.next_review)
    }

    fn review_if_due(&mut self, now: Time) {
        if now >= self.next_review {
            self.next_review = now + REVIEW_EVERY;
            self.review(now);
        }
    }

    pub(crate) fn withdraw(&mut self, ticket: Ticket, now: Time) -> Option<Denial> {
        let (call, shared_now) = (ticket.number(), self.timeline.shared(now));
        let Call { claim, stage } = self.calls.is_waiting(call).then(|| self.calls.remove(call))??;
        let Stage::Waiting(Waiter { cost, .. }) = stage else { return None };
        let by_desk = self.desk.withdraw((self.id, call), shared_now);
        self.tell(Note::Withdraw(call), now);
        let by_copy = || {
            let (earliest, scope, hindrance) =
                self.desk.books.ledger.earliest(&claim, &cost, |_, _| 0, shared_now)?;
            (earliest > shared_now).then_some(Denial::Late { earliest, why: (scope, hindrance) })
        };
        Some(match by_desk.or_else(by_copy) {
            Some(Denial::Late { earliest, why }) => {
                Denial::Late { earliest: self.timeline.local(earliest), why }
            }
            _ => Denial::Late { earliest: now, why: self.hindrance(&claim) },
        })
    }

    pub(crate) fn hold(&mut self, loan: &Loan, now: Time) {
        let (scopes, granted) = (self.scopes(loan), self.timeline.shared(loan.sent));
        self.ledger().note_held(&scopes, granted);
        self.tell(Note::Hold(loan.call), now);
    }

    pub(crate) fn write(&mut self, loan: &mut Loan, may_wait: MayWait, now: Time) -> Clearance {
        self.review_if_due(now);
        let shared_now = self.timeline.shared(now);
        let Some(Call { claim, stage: Stage::Out { sent, orphaned: false, .. } }) = self.calls.get(loan.call)
        else {
            return Clearance::CalledOff;
        };
        let copy = &mut self.desk.books.ledger;
        let clearance = match &mut self.role {
            Role::Following(_) if copy.is_paused(claim, loan.account, shared_now) => Clearance::CalledOff,
            Role::Following(follower) => {
                let scopes = copy.scopes(claim, loan.account);
                let clearance =
                    copy.clear_to_write(&scopes, &loan.cost, &mut loan.has_turn, may_wait, shared_now);
                if clearance == Clearance::Now {
                    copy.note_written(&scopes, &loan.cost, shared_now);
                    follower.notes.push(Note::Written(loan.call));
                }
                clearance
            }
            _ => self.desk.write((self.id, loan.call), may_wait, shared_now),
        };
        match clearance {
            Clearance::Now => (*sent, loan.sent) = (now, now),
            Clearance::At(turn) => return Clearance::At(now + (turn - shared_now)),
            Clearance::CalledOff => {}
        }
        clearance
    }

    pub(crate) fn unsent(&mut self, loan: &Loan, now: Time) {
        self.tell(Note::Unsent(loan.call), now);
    }

    pub(crate) fn answered(&mut self, loan: &Loan, reading: &Reading, now: Time) {
        let Some(Call { claim, stage: Stage::Out { heard, .. } }) = self.calls.get(loan.call) else { return };
        *heard = !reading.is_head_only();
        // The report may never reach the keeper, and the wait that was asked for holds all the same.
        if !matches!(self.role, Role::Keeping(_) | Role::Alone) && refusal_in(reading).is_some() {
            let (ledger, now) = (&mut self.desk.books.ledger, self.timeline.shared(now));
            let mut grant =
                ledger.adopt(claim, loan.account, &loan.cost, self.timeline.shared(loan.sent), false);
            ledger.answered(&mut grant, reading, now);
            ledger.finish(grant, None, now);
        }
        self.tell(Note::Answered(loan.call, reading.clone()), now);
    }

    pub(crate) fn finish(&mut self, loan: &Loan, real: Option<Cost>, now: Time) {
        self.calls.remove(loan.call);
        self.tell(Note::Finish(loan.call, real), now);
    }

    pub(crate) fn rest(&mut self, account: AccountId, until: Time, now: Time) {
        self.rests.insert(account, until);
        self.rests.retain(|_, until| *until > now);
        self.tell(Note::Rest(account, self.timeline.shared(until)), now);
    }

    pub(crate) fn set_halted(&mut self, halted: bool, now: Time) {
        self.desk.books.set_halted(halted);
        self.untold_halt = (!matches!(self.role, Role::Keeping(_))).then_some(halted);
        self.tell(Note::Halt(halted), now);
    }

    pub(crate) fn reconfigure(&mut self, rules: &Rules, now: Time) {
        self.calls.reconfigure(rules);
        self.terms.tariff = (*rules.tariff).clone();
        let (tariff, now) = (self.terms.tariff.clone(), self.timeline.shared(now));
        match &mut self.role {
            Role::Keeping(keeper) => keeper.set_tariff(self.id, tariff, &mut self.desk, now),
            Role::Following(follower) => follower.notes.push(Note::Retune(Box::new(tariff))),
            _ => self.retune_copy(now),
        }
        self.desk.books.scheduler.wake_all();
    }

    fn retune_copy(&mut self, shared_now: Time) {
        // The fleet's limits keep their order, by which the keeper names them.
        let fleet = (!self.roster.members.is_empty()).then_some(&self.roster.tariff);
        let mut tariff = crate::rules::Tariff { groups: BTreeMap::new(), ..self.terms.tariff.clone() };
        fleet.into_iter().chain([&self.terms.tariff]).for_each(|other| tariff.tighten(other));
        if tariff != **self.desk.books.ledger.tariff() {
            self.desk.books.retune(Arc::new(tariff), shared_now);
        }
    }
}
