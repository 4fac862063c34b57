//! The ledger in a fleet. The leader's is the true one, and the other nodes hold copies of it, in
//! the saved format, from which any of them can go on.

use std::borrow::Cow;
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::Ledger;
use super::grant::{Grant, Stage};
use super::meter::Meter;
use super::saved::{FORMAT, Record, Unreadable, write};
use crate::limit::{Context, Portion, Share};
use crate::model::{AccountId, Claim, Cost, Scope, Span, Time};

/// A node that joins gets the whole ledger in one message, which has to arrive within a lease.
const MAX_SHARED_SCOPES: usize = 20_000;
/// How long calls in flight that we do not know of are taken to last, at least and at most.
const BLIND_FOR: (Span, Span) = (Span::SECOND, Span::secs(5));

/// What the leader has yet to tell the others.
#[derive(Debug, Default)]
pub(super) struct News {
    changed: HashSet<Scope, FixedState>,
    directory: bool,
    /// It must not wait for the next heartbeat.
    pressing: bool,
    /// Scopes whose calls wait for the others to have this round.
    reserved_ahead: VecDeque<(u64, Scope)>,
}

impl News {
    pub fn changed(&mut self, scope: Scope, pressing: bool) {
        self.changed.insert(scope);
        self.pressing |= pressing;
    }

    pub fn reserved_ahead(&mut self, scope: Scope, round: u64) {
        self.changed(scope, true);
        self.reserved_ahead.push_back((round, scope));
    }

    pub fn directory_changed(&mut self) {
        self.directory = true;
        self.pressing = true;
    }

    pub fn press(&mut self) {
        self.pressing = true;
    }
}

impl Meter {
    /// Small, and saying at least as much as the meter itself.
    fn copy(&self, cx: &Context<'_>) -> Self {
        let mut copy = self.clone();
        copy.all_counters().for_each(|counter| counter.close(cx));
        copy.shrink(cx.now);
        copy
    }
}

impl Ledger {
    pub(crate) fn enter_fleet(&mut self) {
        self.meters.max = MAX_SHARED_SCOPES;
    }

    /// Which member of a fleet last wrote to this ledger, perhaps in an earlier run.
    pub(crate) fn member(&self) -> Option<u64> {
        self.member
    }

    pub(crate) fn set_member(&mut self, member: u64) {
        self.directory_unsaved |= self.member.replace(member) != Some(member);
    }

    /// From now on, only `portion` of each limit is granted. With `blind_since`, other nodes may
    /// have had calls in flight at that time that this ledger does not know of.
    pub(crate) fn set_portion(&mut self, portion: Portion, blind_since: Option<Time>, now: Time) {
        let blind_for = self.env.latency.occupancy().times(2.0).clamp(BLIND_FOR.0, BLIND_FOR.1);
        let blind_until = blind_since.map_or(Time::ZERO, |since| since + blind_for);
        let ongoing = self.env.share.as_ref().filter(|old| old.is_partitioned()).map(|old| old.epoch);
        let epoch = ongoing.unwrap_or(self.member.unwrap_or(0) ^ now.0);
        let mut share = Share::new(portion, epoch, blind_until, now);
        match self.env.share.as_deref().filter(|old| !old.is_fallback()) {
            _ if share.is_fallback() => self.news = None,
            Some(old) => (share.next_round, share.agreed_round) = (old.next_round, old.agreed_round),
            None => {
                self.forget_reservations();
                self.news = Some(Box::default());
            }
        }
        if !share.is_partitioned() {
            self.end_partition(now);
        }
        self.env.share = Some(Box::new(share));
    }

    fn forget_reservations(&mut self) {
        for counter in self.meters.by_scope.values_mut().flat_map(Meter::all_counters) {
            counter.take_reservation();
        }
    }

    /// For a node that grants nothing for now.
    pub(crate) fn clear_portion(&mut self) {
        self.env.share = None;
        self.news = None;
    }

    fn end_partition(&mut self, now: Time) {
        let cx = self.env.at(now);
        for (scope, meter) in &mut self.meters.by_scope {
            if meter.end_partition(&cx) {
                self.unsaved.push(*scope);
                if let Some(news) = &mut self.news {
                    news.changed(*scope, false);
                }
            }
        }
    }

    pub(crate) fn has_pressing_news(&self) -> bool {
        self.news.as_ref().is_some_and(|news| news.pressing)
    }

    /// Begins the next round, and gives its number and the lines that bring a copy up to date.
    pub(crate) fn take_news(&mut self, now: Time) -> (u64, Vec<u8>) {
        let (Some(news), Some(share)) = (&mut self.news, &mut self.env.share) else {
            return (0, Vec::new());
        };
        let (round, directory) = (share.next_round, std::mem::take(&mut news.directory));
        let changed = std::mem::take(&mut news.changed);
        share.next_round += 1;
        let is_quiet = !std::mem::take(&mut news.pressing) && changed.is_empty();
        (round, if is_quiet { Vec::new() } else { self.copy_of(changed.iter(), directory, now) })
    }

    /// Every node has had this round. Returns the scopes in which calls can now go.
    pub(crate) fn agree(&mut self, round: u64) -> Vec<Scope> {
        let (Some(news), Some(share)) = (&mut self.news, &mut self.env.share) else { return Vec::new() };
        share.agreed_round = share.agreed_round.max(round);
        let agreed = news.reserved_ahead.partition_point(|(reserved_ahead, _)| *reserved_ahead <= round);
        news.reserved_ahead.drain(..agreed).map(|(_, scope)| scope).collect()
    }

    pub(crate) fn whole_copy(&self, now: Time) -> Vec<u8> {
        self.copy_of(self.meters.by_scope.keys(), true, now)
    }

    /// The copy of a leader that will spend no more, which is exact.
    pub(crate) fn last_copy(&mut self, now: Time) -> Vec<u8> {
        self.forget_reservations();
        let mut out = self.whole_copy(now);
        write(&mut out, &Record::Closed);
        out
    }

    fn copy_of<'a>(&self, scopes: impl Iterator<Item = &'a Scope>, directory: bool, now: Time) -> Vec<u8> {
        let (mut out, cx) = (Vec::new(), self.env.at(now));
        write(&mut out, &Record::Format(FORMAT));
        write(&mut out, &Record::Clock(cx.clock));
        write(&mut out, &Record::Halted(self.halted));
        write(&mut out, &Record::Latency(Cow::Borrowed(cx.latency)));
        if directory {
            write(&mut out, &Record::Directory(Cow::Borrowed(&self.directory)));
        }
        for (scope, meter) in scopes.filter_map(|scope| self.meters.by_scope.get_key_value(scope)) {
            write(&mut out, &Record::Meter(*scope, Cow::Owned(meter.copy(&cx))));
        }
        out
    }

    /// Brings a copy up to date.
    pub(crate) fn follow(&mut self, lines: &[u8], now: Time) -> Result<(), Unreadable> {
        let (halted, mut meters) = (self.halted, Vec::new());
        self.read(lines, |scope, meter| meters.push((scope, meter)))?;
        self.directory_unsaved |= halted != self.halted;
        let cx = self.env.at(now);
        for (scope, mut meter) in meters {
            meter.retune(cx.limit_set.groups.get(&scope.group), &cx);
            // A refusal that we have had may not have reached the leader yet.
            let old = self.meters.by_scope.remove(&scope);
            let (ours, writes) = old.map(|old| (old.pause, old.writes)).unwrap_or_default();
            meter.writes = writes;
            let until = meter.paused_until(now);
            meter.pause = ours.filter(|pause| pause.until > until).or(meter.pause);
            self.meters.by_scope.insert(scope, meter);
            self.unsaved.push(scope);
        }
        self.meters.sweep_if_due(&self.env.at(now));
        Ok(())
    }

    /// Goes on from a copy whose leader has fallen silent.
    pub(crate) fn take_over(&mut self, now: Time) {
        let cx = self.env.at(now);
        for meter in self.meters.by_scope.values_mut() {
            meter.take_over(&cx);
            meter.interrupt_pause();
        }
        self.meters.crashed = Some(now);
    }

    /// Goes on from `stored`, which was loaded. Returns what this ledger was, to be joined to it.
    pub(crate) fn replace_with(&mut self, mut stored: Self, closed: bool, now: Time) -> Self {
        stored.env.limit_set = Arc::clone(&self.env.limit_set);
        stored.resume(closed, now);
        stored.retune(Arc::clone(&self.env.limit_set), now);
        stored.pool = self.pool.clone();
        stored.member = self.member;
        stored.meters.max = self.meters.max;
        stored.directory_unsaved = true;
        stored.unsaved = stored.meters.by_scope.keys().copied().collect();
        std::mem::replace(self, stored)
    }

    /// Takes in the copy of a node that joins.
    pub(crate) fn join_copy(&mut self, lines: &[u8], now: Time) -> Result<(), Unreadable> {
        let mut other = Self::new(Arc::clone(&self.env.limit_set), self.env.clock);
        other.load(lines)?;
        self.join(other, now);
        Ok(())
    }

    /// Adds what `other` knows to be spent or paused, and this ledger does not.
    pub(crate) fn join(&mut self, other: Self, now: Time) {
        let cx = self.env.at(now);
        let (Some(share), Some(news)) = (cx.share, &mut self.news) else { return };
        for (scope, mut theirs) in other.meters.by_scope {
            theirs.retune(cx.limit_set.groups.get(&scope.group), &cx);
            theirs.interrupt_pause();
            if !theirs.can_be_dropped(&cx) {
                self.meters.get(scope, &cx).join(theirs, share, &cx);
                self.unsaved.push(scope);
                news.changed(scope, true);
            }
        }
        if self.directory.is_empty() && !other.directory.is_empty() {
            self.directory = other.directory;
            news.directory_changed();
        }
    }

    /// A grant for an attempt that another leader charged. It takes a slot, and can be reported on.
    pub(crate) fn adopt(
        &mut self,
        claim: &Claim,
        account: AccountId,
        cost: &Cost,
        sent: Time,
        heard: bool,
    ) -> Grant {
        let cx = self.env.at(sent);
        let scopes = self.scopes(claim, account);
        for scope in &scopes {
            let meter = self.meters.get(*scope, &cx);
            meter.in_flight += 1;
            if !heard {
                meter.unanswered.add(cost);
            }
        }
        let stage = if heard { Stage::Over } else { Stage::Sent };
        Grant { stage, ..Grant::new(claim, account, scopes, cost, &cx) }
    }

    /// Whether a call on these terms has to wait, as far as a copy can tell.
    pub(crate) fn is_paused(&self, claim: &Claim, account: AccountId, now: Time) -> bool {
        let pause = |scope: &Scope| self.meters.by_scope.get(scope)?.pause.as_ref();
        self.halted || self.scopes(claim, account).iter().filter_map(pause).any(|pause| now < pause.until)
    }
}
