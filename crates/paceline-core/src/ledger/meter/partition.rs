//! A meter during a partition, when some nodes of a fleet cannot reach the others.
//!
//! Each side must spend only its share. So with a share of a third, every call is charged three times to a
//! *shadow* of each counter, and the shadow decides when calls go. The real counter keeps the true count.
//!
//! Afterwards the sides add up what they spent. Each time of spending apart is an *epoch* with counts of its
//! own, so an epoch that both sides know of is never added twice.

use super::{Meter, Wait};
use crate::ledger::grant::{Grant, WaitReason};
use crate::limit::{Context, Counter, Kind, ReservationState, Share};
use crate::model::{Cost, Time, Unit};
use crate::snapshot;

/// Past this many, the oldest epoch is forgotten, and may then be counted twice.
const MAX_EPOCHS: usize = 256;

/// Dropped once all nodes reach each other again.
#[derive(Clone, Debug, Default)]
pub(crate) struct PartitionState {
    /// One for each counter, or none while this node may spend the whole limit.
    pub shadows: Vec<Counter>,
    /// For each epoch, how much of each counter was spent in it.
    epochs: Vec<(u64, Vec<Counter>)>,
    /// The fraction of a unit that each shadow has yet to be charged.
    owed: Vec<f64>,
}

impl PartitionState {
    pub fn lists(&mut self) -> impl Iterator<Item = &mut Vec<Counter>> {
        let shadows = Some(&mut self.shadows).filter(|shadows| !shadows.is_empty());
        shadows.into_iter().chain(self.epochs.iter_mut().map(|(_, counts)| counts))
    }

    fn counts_of(&mut self, epoch: u64, counters: &[Counter]) -> &mut [Counter] {
        let index = self.epochs.iter().rposition(|(known, _)| *known == epoch).unwrap_or_else(|| {
            self.epochs.drain(..self.epochs.len().saturating_sub(MAX_EPOCHS - 1));
            self.epochs.push((epoch, counters.iter().map(Counter::emptied).collect()));
            self.epochs.len() - 1
        });
        &mut self.epochs[index].1
    }

    pub fn snapshot(&self) -> snapshot::Partition {
        let all = |counters: &[Counter]| counters.iter().map(Counter::snapshot).collect();
        let epochs = self.epochs.iter().map(|(epoch, counts)| (*epoch, all(counts))).collect();
        snapshot::Partition { shadows: all(&self.shadows), epochs }
    }

    pub fn restore(saved: snapshot::Partition) -> Self {
        let all = |counters: Vec<_>| counters.into_iter().map(Counter::restore).collect();
        let epochs = saved.epochs.into_iter().map(|(epoch, counts)| (epoch, all(counts))).collect();
        Self { shadows: all(saved.shadows), epochs, owed: Vec::new() }
    }
}

impl Meter {
    fn start_partition(&mut self, share: &Share, cx: &Context<'_>) {
        if self.counters.is_empty() || !share.is_partitioned() {
            return;
        }
        let partition = self.partition.get_or_insert_default();
        if partition.shadows.is_empty() && !share.is_whole() {
            partition.shadows = self.counters.iter_mut().map(|counter| counter.divided(share, cx)).collect();
        }
        partition.owed.resize(self.counters.len(), 0.0);
    }

    /// The fleet's further checks on a call that [`Meter::wait`] lets go. Sets `reserved_ahead` if it made a
    /// reservation that the followers must acknowledge.
    pub fn wait_in_fleet(
        &mut self,
        (needed, charged): (&Cost, &Cost),
        reserve: f64,
        (share, cx): (&Share, &Context<'_>),
        reserved_ahead: &mut bool,
    ) -> Option<Wait> {
        let learned = self.learned(Kind::Cap).map(|cap| cap as u32);
        if let Some(cap) = self.concurrency.cap().into_iter().chain(learned).min() {
            if cx.now < share.blind_until {
                return Some(Wait::new(share.blind_until, WaitReason::Share, Unit::REQUESTS));
            } else if u64::from(self.in_flight) >= share.slots(cap) {
                return Some(Wait::new(Time::UNKNOWN, WaitReason::Share, Unit::REQUESTS));
            }
        }

        self.start_partition(share, cx);
        let mut uncovered = None;
        for (index, mut counter) in self.counters.iter_mut().enumerate() {
            let (unit, mut amount) = (counter.unit, charged.of(counter.unit));
            if amount == 0 || !counter.binds() {
                continue;
            }
            let shadow = self.partition.as_mut().and_then(|partition| partition.shadows.get_mut(index));
            if let Some(shadow) = shadow {
                amount = share.scaled(amount);
                let needed = share.scaled(needed.of(unit));
                let for_others = shadow.ready_in_share(needed, 0.0, share, cx);
                let until = shadow.ready_in_share(needed, reserve, share, cx);
                if until > cx.now {
                    let wait = Wait::new(until, WaitReason::Share, unit);
                    return Some(Wait { reserve: until > for_others, ..wait });
                }
                counter = shadow;
            }
            if !share.is_fallback() {
                let state = counter.reserve_ahead(amount, share);
                *reserved_ahead |= state == ReservationState::Wanted;
                uncovered = uncovered.or((state != ReservationState::Agreed).then_some(unit));
            }
        }
        uncovered.map(|unit| Wait::new(Time::UNKNOWN, WaitReason::Fleet, unit))
    }

    /// Call this before [`Meter::charge`], since a new shadow starts from the count before this call.
    pub fn charge_in_fleet(&mut self, cost: &Cost, share: &Share, cx: &Context<'_>) {
        self.start_partition(share, cx);
        self.counters.iter_mut().for_each(|counter| counter.draw_on_reservation(cost.of(counter.unit)));
        let Some(partition) = &mut self.partition else { return };
        for counter in partition.counts_of(share.epoch, &self.counters) {
            if cost.of(counter.unit) > 0 {
                counter.spend(cost.of(counter.unit), cx);
            }
        }
        for (shadow, owed) in partition.shadows.iter_mut().zip(&mut partition.owed) {
            let amount = cost.of(shadow.unit);
            if amount > 0 {
                let scaled = *owed + amount as f64 * share.scale;
                *owed = scaled.fract();
                shadow.charge_in_share(amount, scaled as u64, share, cx);
            }
        }
    }

    pub fn settle_in_partition(
        &mut self,
        applies: impl Fn(&Counter) -> bool,
        grant: &Grant,
        (charged, real): (&Cost, &Cost),
        heard: Time,
        cx: &Context<'_>,
    ) {
        let (Some(partition), Some(share)) = (&mut self.partition, cx.share) else { return };
        let counts = partition.epochs.iter_mut().filter(|(epoch, _)| *epoch == share.epoch);
        let counts = counts.flat_map(|(_, counts)| counts).map(|counter| (counter, 1.0));
        for (counter, scale) in counts.chain(partition.shadows.iter_mut().map(|shadow| (shadow, share.scale)))
        {
            let [charged, real] = [charged, real].map(|cost| (cost.of(counter.unit) as f64 * scale) as u64);
            if charged != real && applies(counter) {
                counter.settle(charged, real, (grant.sent, heard), grant.margin, cx);
            }
        }
    }

    /// Makes a copy safe to grant from, by assuming that its leader spent all that it had reserved.
    pub fn take_over(&mut self, cx: &Context<'_>) {
        self.forget_unsettled();
        let mut shadows = self.partition.iter_mut().flat_map(|partition| &mut partition.shadows);
        for counter in &mut self.counters {
            let mut reserved = counter.take_reservation();
            if let Some(shadow) = shadows.next() {
                reserved = reserved.max(shadow.take_reservation());
                shadow.assume_sent(reserved, cx);
                shadow.recover(cx.now, cx);
            }
            counter.assume_sent(reserved, cx);
            counter.recover(cx.now, cx);
        }
        self.quotas.iter_mut().for_each(|advertised| advertised.recover(cx.now));
    }

    /// Merges in another node's meter for the same scope and limits.
    pub fn join(&mut self, mut other: Self, share: &Share, cx: &Context<'_>) {
        self.start_partition(share, cx);
        other.start_partition(share, cx);
        let (mut ours, mut theirs) =
            (self.partition.take().unwrap_or_default(), other.partition.take().unwrap_or_default());
        catch_up(&mut self.counters, &mut ours, &mut theirs, cx);
        catch_up(&mut other.counters, &mut theirs, &mut ours, cx);
        cover(&mut self.counters, &mut other.counters, cx);
        cover_buckets(&mut self.counters, &mut theirs.shadows, cx);
        // Each side got its share of what its own shadows had free, so the fuller shadow is safe for both.
        cover(&mut ours.shadows, &mut theirs.shadows, cx);
        for (epoch, counts) in &mut theirs.epochs {
            cover(ours.counts_of(*epoch, &self.counters), counts, cx);
        }
        self.partition = Some(ours).filter(|_| share.is_partitioned() && !self.counters.is_empty());

        // The side that has not heard of a reset still has what it dropped.
        if other.reset_at > self.reset_at {
            let pause = self.pause.take();
            self.reset(other.reset_at);
            self.keep_longer_pause(pause);
        }
        self.keep_longer_pause(other.pause.filter(|pause| pause.until > cx.now));
        if other.reset_at < self.reset_at {
            return;
        }
        if self.quotas.is_empty() {
            self.quotas = other.quotas;
        }
        self.learner = self.learner.take().or(other.learner);
        self.concurrency.stated = self.concurrency.stated.or(other.concurrency.stated);
    }

    /// Returns whether anything changed.
    pub fn end_partition(&mut self, cx: &Context<'_>) -> bool {
        let Some(mut partition) = self.partition.take() else { return false };
        cover_buckets(&mut self.counters, &mut partition.shadows, cx);
        true
    }

    pub fn all_counters(&mut self) -> impl Iterator<Item = &mut Counter> {
        let apart = self.partition.iter_mut().flat_map(|partition| partition.lists().flatten());
        self.counters.iter_mut().chain(apart)
    }
}

/// Adds to `counters` what the epochs of `other` hold beyond those of `known`.
fn catch_up(
    counters: &mut [Counter],
    known: &mut PartitionState,
    other: &mut PartitionState,
    cx: &Context<'_>,
) {
    for (epoch, counts) in &mut other.epochs {
        let mut known = known.epochs.iter_mut().filter(|(id, _)| id == epoch).flat_map(|(_, counts)| counts);
        counters
            .iter_mut()
            .zip(counts)
            .for_each(|(counter, counts)| counter.catch_up(counts, known.next(), cx));
    }
}

fn cover(counters: &mut [Counter], others: &mut [Counter], cx: &Context<'_>) {
    counters.iter_mut().zip(others).for_each(|(counter, other)| counter.cover(other, cx));
}

/// Each side of a partition credits itself with a bucket's whole refill, so only the shadow shows how low the
/// bucket may really be.
fn cover_buckets(counters: &mut [Counter], shadows: &mut [Counter], cx: &Context<'_>) {
    let buckets = counters.iter_mut().zip(shadows).filter(|(counter, _)| counter.is_bucket());
    buckets.for_each(|(counter, shadow)| counter.cover(shadow, cx));
}
