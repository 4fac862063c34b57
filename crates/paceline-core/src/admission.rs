//! The one admission point, the same for a process on its own and for a node of a fleet.

use std::sync::Arc;

use jiff::Timestamp;

use crate::books::Books;
use crate::config::Upstream;
use crate::cost::Cost;
use crate::fleet::{Loan, Node, NodeId};
use crate::id::AccountId;
use crate::ledger::{Claim, Clearance, Grant, LEAST_MARGIN, Ledger, MayWait};
use crate::rules::{Lane, Rules};
use crate::scheduler::{Denial, Scheduler, Ticket, Waiter, Why};
use crate::signal::Reading;
use crate::time::{Span, Time, WallClock};

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one for each provider, and most are on their own")]
pub enum Admission {
    Own(Books),
    Shared(Box<Node>),
}

/// Leave to send one attempt. It must come back to [`Admission::finish`], or its slot stays taken.
#[derive(Debug)]
#[must_use]
pub enum Pass {
    Own(Grant),
    Lent(Loan),
}

impl Pass {
    pub fn account(&self) -> AccountId {
        match self {
            Self::Own(grant) => grant.account,
            Self::Lent(loan) => loan.account,
        }
    }

    pub fn cost(&self) -> Cost {
        match self {
            Self::Own(grant) => grant.cost(),
            Self::Lent(loan) => loan.cost,
        }
    }

    pub fn sent(&self) -> Time {
        match self {
            Self::Own(grant) => grant.sent(),
            Self::Lent(loan) => loan.sent,
        }
    }

    pub fn is_probe(&self) -> bool {
        match self {
            Self::Own(grant) => grant.is_probe(),
            Self::Lent(loan) => loan.probe,
        }
    }

    /// Whether delayed attempts are in its way, so that it must be held and ask before it is written.
    pub fn is_early(&self) -> bool {
        match self {
            Self::Own(grant) => grant.is_early(),
            Self::Lent(loan) => loan.is_early,
        }
    }

    /// Whether it has lain unused for longer than the arrival margin covers, as on a stalled thread.
    pub fn is_stale(&self, now: Time) -> bool {
        now > self.sent() + LEAST_MARGIN
    }
}

impl Admission {
    pub fn own(mut ledger: Ledger, rules: &Rules) -> Self {
        ledger.set_pool(rules.accounts.iter().map(|(id, _)| *id));
        Self::Own(Books { ledger, scheduler: Scheduler::new(rules.queue) })
    }

    /// Without `share_for`, the node holds its calls while it is cut off.
    pub fn shared(ledger: Ledger, rules: &Rules, id: NodeId, share_for: Option<Span>) -> Self {
        Self::Shared(Box::new(Node::new(ledger, rules, id, share_for)))
    }

    pub fn node(&mut self) -> Option<&mut Node> {
        match self {
            Self::Own(_) => None,
            Self::Shared(node) => Some(node),
        }
    }

    /// In a fleet it may be a copy, and its times are [`Admission::ledger_time`]'s.
    pub fn ledger(&mut self) -> &mut Ledger {
        match self {
            Self::Own(books) => &mut books.ledger,
            Self::Shared(node) => node.ledger(),
        }
    }

    pub fn ledger_time(&self, now: Time) -> Time {
        match self {
            Self::Own(_) => now,
            Self::Shared(node) => node.ledger_time(now),
        }
    }

    pub fn timestamp(&mut self, now: Time) -> Timestamp {
        let now = self.ledger_time(now);
        self.ledger().clock().timestamp(now)
    }

    /// A fleet goes by the store's clock instead.
    pub fn set_system_clock(&mut self, clock: WallClock) {
        if let Self::Own(books) = self {
            books.ledger.set_clock(clock);
        }
    }

    pub fn next_seq(&mut self, now: Time) -> u64 {
        match self {
            Self::Own(books) => books.scheduler.next_seq(),
            Self::Shared(node) => node.next_place(now),
        }
    }

    /// A pass at once, where nobody waits and there is room. Otherwise [`Admission::submit`].
    pub fn bypass(&mut self, claim: &Claim, cost: &Cost, now: Time) -> Option<Pass> {
        let Self::Own(books) = self else { return None };
        books.scheduler.bypass(&mut books.ledger, claim, cost, now).map(Pass::Own)
    }

    /// How long even a call that need not wait may take to get its answer.
    pub fn answer_time(&self) -> Span {
        match self {
            Self::Own(_) => Span::ZERO,
            Self::Shared(_) => Node::ANSWER_TIME,
        }
    }

    pub fn submit(&mut self, claim: &Claim, waiter: Waiter, now: Time) -> Ticket {
        match self {
            Self::Own(books) => books.scheduler.submit(&mut books.ledger, claim, waiter, now),
            Self::Shared(node) => node.submit(claim, waiter, now),
        }
    }

    /// The next answer. Call it until it gives none, then again at [`Admission::next_wake`] or after a report.
    pub fn poll(&mut self, now: Time) -> Option<(usize, Result<Pass, Denial>)> {
        match self {
            Self::Own(books) => books
                .scheduler
                .poll(&mut books.ledger, now)
                .map(|(token, answer)| (token, answer.map(Pass::Own))),
            Self::Shared(node) => node.poll(now).map(|(token, answer)| (token, answer.map(Pass::Lent))),
        }
    }

    /// `None` where nothing can become due until the next call is submitted.
    pub fn next_wake(&self) -> Option<Time> {
        match self {
            Self::Own(books) if books.scheduler.is_empty() => None,
            Self::Own(books) => Some(books.scheduler.next_wake().unwrap_or(Time::UNKNOWN)),
            Self::Shared(node) => Some(node.next_wake()),
        }
    }

    /// Takes a call out of line, and says what it was waiting for. `None` if it has been answered.
    pub fn withdraw(&mut self, ticket: Ticket, now: Time) -> Option<Denial> {
        match self {
            Self::Own(books) => books.scheduler.withdraw(&mut books.ledger, ticket, now),
            Self::Shared(node) => node.withdraw(ticket, now),
        }
    }

    /// The attempt has to wait, as for a connection, before it can be written.
    pub fn hold(&mut self, pass: &mut Pass, now: Time) {
        match (self, pass) {
            (Self::Own(books), Pass::Own(grant)) => books.ledger.hold(grant, now),
            (Self::Shared(node), Pass::Lent(loan)) => node.hold(loan, now),
            _ => {}
        }
    }

    /// A held attempt is ready to be written.
    pub fn write(&mut self, pass: &mut Pass, may_wait: MayWait, now: Time) -> Clearance {
        match (self, pass) {
            (Self::Own(books), Pass::Own(grant)) => books.write(grant, may_wait, now),
            (Self::Shared(node), Pass::Lent(loan)) => node.write(loan, may_wait, now),
            _ => Clearance::CalledOff,
        }
    }

    pub fn unsent(&mut self, pass: &mut Pass, now: Time) {
        match (self, pass) {
            (Self::Own(books), Pass::Own(grant)) => books.unsent(grant, now),
            (Self::Shared(node), Pass::Lent(loan)) => node.unsent(loan, now),
            _ => {}
        }
    }

    pub fn answered(&mut self, pass: &mut Pass, reading: &Reading, now: Time) {
        match (self, pass) {
            (Self::Own(books), Pass::Own(grant)) => books.answered(grant, reading, now),
            (Self::Shared(node), Pass::Lent(loan)) => node.answered(loan, reading, now),
            _ => {}
        }
    }

    pub fn finish(&mut self, pass: Pass, real: Option<Cost>, now: Time) {
        match (self, pass) {
            (Self::Own(books), Pass::Own(grant)) => books.finish(grant, real, now),
            (Self::Shared(node), Pass::Lent(loan)) => node.finish(&loan, real, now),
            _ => {}
        }
    }

    /// Keeps the pool away from an account whose keys do not work.
    pub fn rest(&mut self, account: AccountId, until: Time, now: Time) {
        match self {
            Self::Own(books) => books.rest(account, until, now),
            Self::Shared(node) => node.rest(account, until, now),
        }
    }

    pub fn set_halted(&mut self, halted: bool, now: Time) {
        match self {
            Self::Own(books) => books.set_halted(halted),
            Self::Shared(node) => node.set_halted(halted, now),
        }
    }

    /// `renamed` has the old and the new account of each key that has changed its account.
    pub fn reconfigure(&mut self, rules: &Rules, renamed: &[(AccountId, AccountId)], now: Time) {
        self.ledger().set_pool(rules.accounts.iter().map(|(id, _)| *id));
        match self {
            Self::Own(books) => {
                books.scheduler.set_bounds(rules.queue);
                books.reload(Arc::clone(&rules.tariff), now);
                for &(old, new) in renamed {
                    books.ledger.rename_account(old, new, now);
                }
            }
            // Other nodes may still spend under the old names, so nothing moves.
            Self::Shared(node) => node.reconfigure(rules, now),
        }
        self.notice_fresh_accounts(rules, now);
    }

    /// Where customers have hosts of their own, an account outside the pool is no sign of a lost key.
    pub fn notice_fresh_accounts(&mut self, rules: &Rules, now: Time) {
        if !rules.upstream.as_ref().is_some_and(Upstream::has_label) {
            let now = self.ledger_time(now);
            self.ledger().notice_fresh_accounts(now);
        }
    }

    /// How many of this process's calls wait in `lane`.
    pub fn depth(&self, lane: Lane) -> usize {
        let in_lane = |(known, calls): (Lane, usize)| if known.id == lane.id { calls } else { 0 };
        match self {
            Self::Own(books) => books.scheduler.depths().map(in_lane).sum(),
            Self::Shared(node) => node.depths().map(in_lane).sum(),
        }
    }

    /// This process's attempts whose response has not ended.
    pub fn in_flight(&self) -> u64 {
        match self {
            Self::Own(books) => books.ledger.in_flight(),
            Self::Shared(node) => node.in_flight(),
        }
    }

    /// What calls wait for, with how many wait for each, the most first.
    pub fn bottlenecks(&self) -> Vec<(Why, usize)> {
        match self {
            Self::Own(books) => books.scheduler.bottlenecks(),
            Self::Shared(node) => node.bottlenecks(),
        }
    }
}
