//! A meter's calls in flight, and what they turn out to have cost.

use super::Meter;
use crate::ledger::grant::{Grant, Stage};
use crate::limit::{Constraint, Context, Counter};
use crate::model::{Cost, Free, Time, Unit};

impl Meter {
    pub fn add_in_flight(&mut self, cost: &Cost, is_answered: bool) {
        self.in_flight += 1;
        if !is_answered {
            self.unanswered.add(&cost.on_arrival());
        }
        if cost.guess.is_some() {
            self.unsettled.add(cost);
            self.unsettled_at_leader = Vec::new();
        }
    }

    pub fn remove_in_flight(&mut self, cost: &Cost) {
        self.in_flight = self.in_flight.saturating_sub(1);
        if cost.guess.is_some() {
            self.unsettled.remove(cost);
        }
    }

    /// How much of what is counted in `unit` is only a guess for calls in flight.
    pub fn unsettled(&self, unit: Unit) -> u64 {
        let copied = self.unsettled_at_leader.iter().find(|(counted, _)| *counted == unit);
        if unit.is_tokens() { copied.map_or(self.unsettled.of(unit), |(_, amount)| *amount) } else { 0 }
    }

    /// For a copy whose calls in flight will not be heard of, so that their guesses stand.
    pub fn forget_unsettled(&mut self) {
        self.unsettled_at_leader = Vec::new();
    }

    /// Gives back what a call was `charged`, whose answer has just shown that it is `free`.
    pub fn refund_free(&mut self, grant: &Grant, charged: &Cost, free: Free, cx: &Context<'_>) {
        for quota in &mut self.quotas {
            quota.refund(charged.on_arrival().of(quota.unit), grant.sent, cx);
        }
        self.settle_where(|counter| counter.refunds(free), grant, (charged, &Cost::NOTHING), cx.now, cx);
    }

    /// Replaces what the call was `charged` by its `real` cost.
    pub fn settle(&mut self, grant: &Grant, costs: (&Cost, &Cost), heard: Time, cx: &Context<'_>) {
        self.settle_where(|_| true, grant, costs, heard, cx);
    }

    fn settle_where(
        &mut self,
        applies: impl Fn(&Counter) -> bool,
        grant: &Grant,
        (charged, real): (&Cost, &Cost),
        heard: Time,
        cx: &Context<'_>,
    ) {
        self.settle_in_partition(&applies, grant, (charged, real), heard, cx);
        if self.counters.iter().all(&applies) {
            let unused = self.spacing(charged, cx).0 - self.spacing(real, cx).0;
            self.writes.rewind(unused);
        }
        for counter in self.counters.iter_mut().filter(|counter| applies(counter)) {
            let (charged, real) = (charged.of(counter.unit), real.of(counter.unit));
            if charged == real {
                continue;
            }
            if grant.stage == Stage::Sent {
                counter.confirm(charged, grant.sent, grant.margin, heard);
            }
            self.unsaved |= counter.settle(charged, real, (grant.sent, heard), grant.margin, cx);
        }
    }
}
