//! A meter in a fleet whose nodes may not all hear one another.

use serde::{Deserialize, Serialize};

use super::{Meter, Wait};
use crate::ledger::grant::{Grant, WaitReason};
use crate::limit::{Context, Counter, ReservationState, Share};
use crate::model::{Cost, Time, Unit};

/// Past this the oldest is dropped, and may then be counted twice.
const MAX_EPOCHS: usize = 256;

/// Counts that are kept beside a meter's own until the fleet is whole again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PartitionState {
    /// None, or one for each counter. A call counts here for the nodes that are not heard as well.
    /// So each node runs out when it has spent its part of what was left, and the true counts stay true.
    #[serde(rename = "twins")]
    pub shadow_counters: Vec<Counter>,
    /// What the meter's counts hold of each stretch that some node spent apart. By these, two ledgers
    /// that meet find what the other lacks, however often they have met or forked before.
    #[serde(rename = "tallies")]
    epoch_counts: Vec<(u64, Vec<Counter>)>,
    /// The fractions of a unit that the shadow counters have yet to be charged.
    #[serde(skip)]
    owed: Vec<f64>,
}

impl PartitionState {
    pub fn lists(&mut self) -> impl Iterator<Item = &mut Vec<Counter>> {
        let shadow_counters =
            Some(&mut self.shadow_counters).filter(|shadow_counters| !shadow_counters.is_empty());
        shadow_counters.into_iter().chain(self.epoch_counts.iter_mut().map(|(_, epoch_count)| epoch_count))
    }

    fn epoch_count(&mut self, partition_epoch: u64, counters: &[Counter]) -> &mut [Counter] {
        let index =
            self.epoch_counts.iter().rposition(|(known, _)| *known == partition_epoch).unwrap_or_else(|| {
                self.epoch_counts.drain(..self.epoch_counts.len().saturating_sub(MAX_EPOCHS - 1));
                self.epoch_counts.push((partition_epoch, counters.iter().map(Counter::emptied).collect()));
                self.epoch_counts.len() - 1
            });
        &mut self.epoch_counts[index].1
    }
}

impl Meter {
    fn start_partition(&mut self, share: &Share, cx: &Context<'_>) {
        if self.counters.is_empty() || !share.is_partitioned() {
            return;
        }
        let partition = self.partition.get_or_insert_default();
        if partition.shadow_counters.is_empty() && !share.is_whole() {
            partition.shadow_counters =
                self.counters.iter_mut().map(|counter| counter.divided(share, cx)).collect();
        }
        partition.owed.resize(self.counters.len(), 0.0);
    }

    /// What a call that [`Meter::wait`] lets go must wait for, for the sake of the other nodes.
    /// Sets `reserved_ahead` if they have to be told something first.
    pub fn wait_in_fleet(
        &mut self,
        cost: &Cost,
        reserve: f64,
        (share, cx): (&Share, &Context<'_>),
        reserved_ahead: &mut bool,
    ) -> Option<Wait> {
        let learned = self.learner.as_ref().and_then(|learner| learner.cap.as_ref()).map(|search| search.cap);
        if let Some(cap) = self.concurrency.cap().into_iter().chain(learned).min() {
            if cx.now < share.blind_until {
                return Some(Wait::new(share.blind_until, WaitReason::Share, Unit::REQUESTS));
            } else if u64::from(self.in_flight) >= share.slots(cap) {
                return Some(Wait::new(Time::UNKNOWN, WaitReason::Share, Unit::REQUESTS));
            }
        }

        self.start_partition(share, cx);
        let mut uncovered = None;
        for (index, counter) in self.counters.iter_mut().enumerate() {
            let (unit, mut amount) = (counter.unit, cost.of(counter.unit));
            if amount == 0 || !counter.binds() {
                continue;
            }
            let shadow =
                self.partition.as_mut().and_then(|partition| partition.shadow_counters.get_mut(index));
            let in_force = shadow.map_or(Ok(counter), |shadow| {
                amount = share.scaled(amount);
                let mut ready_at = |reserve| shadow.ready_in_share(amount, reserve, share, cx);
                match (ready_at(0.0), ready_at(reserve)) {
                    (_, until) if until <= cx.now => Ok(shadow),
                    (others, until) => {
                        Err(Wait { reserve: until > others, ..Wait::new(until, WaitReason::Share, unit) })
                    }
                }
            });
            match in_force {
                Err(wait) => return Some(wait),
                Ok(_) if share.is_fallback() => {}
                Ok(counter) => {
                    let cover = counter.reserve_ahead(amount, share);
                    *reserved_ahead |= cover == ReservationState::Wanted;
                    uncovered = uncovered.or((cover != ReservationState::Agreed).then_some(unit));
                }
            }
        }
        uncovered.map(|unit| Wait::new(Time::UNKNOWN, WaitReason::Fleet, unit))
    }

    /// Comes before [`Meter::charge`], since shadow counters begin from the counts as they stand.
    pub fn charge_in_fleet(&mut self, cost: &Cost, share: &Share, cx: &Context<'_>) {
        self.start_partition(share, cx);
        self.counters.iter_mut().for_each(|counter| counter.draw_on_reservation(cost.of(counter.unit)));
        let Some(partition) = &mut self.partition else { return };
        for counter in partition.epoch_count(share.partition_epoch, &self.counters) {
            if cost.of(counter.unit) > 0 {
                counter.spend(cost.of(counter.unit), cx);
            }
        }
        for (shadow, owed) in partition.shadow_counters.iter_mut().zip(&mut partition.owed) {
            let amount = cost.of(shadow.unit);
            if amount > 0 {
                let scaled = *owed + amount as f64 * share.scale;
                *owed = scaled.fract();
                shadow.charge_in_share(amount, scaled as u64, share, cx);
            }
        }
    }

    pub fn settle_in_partition(&mut self, grant: &Grant, real: &Cost, heard: Time, cx: &Context<'_>) {
        let (Some(partition), Some(share)) = (&mut self.partition, cx.share) else { return };
        let epoch_count = partition
            .epoch_counts
            .iter_mut()
            .filter(|(partition_epoch, _)| *partition_epoch == share.partition_epoch);
        let epoch_count = epoch_count.flat_map(|(_, epoch_count)| epoch_count).map(|counter| (counter, 1.0));
        for (counter, scale) in
            epoch_count.chain(partition.shadow_counters.iter_mut().map(|shadow| (shadow, share.scale)))
        {
            let [charged, real] =
                [&grant.cost, real].map(|cost| (cost.of(counter.unit) as f64 * scale) as u64);
            if charged != real {
                counter.settle(charged, real, (grant.sent, heard), grant.margin, cx);
            }
        }
    }

    /// Goes on from a copy, by assuming that its leader spent all that it might have.
    pub fn take_over(&mut self, cx: &Context<'_>) {
        let mut shadow_counters =
            self.partition.iter_mut().flat_map(|partition| &mut partition.shadow_counters);
        for counter in &mut self.counters {
            let shadow = shadow_counters.next();
            let reserved_ahead = counter.take_reservation();
            let reserved_ahead = shadow.map_or(reserved_ahead, |shadow| {
                let reserved_ahead = reserved_ahead.max(shadow.take_reservation());
                shadow.assume_sent(reserved_ahead, cx);
                shadow.recover(cx.now, cx);
                reserved_ahead
            });
            counter.assume_sent(reserved_ahead, cx);
            counter.recover(cx.now, cx);
        }
        self.quotas.iter_mut().for_each(|advertised| advertised.recover(cx.now));
    }

    /// Takes in what another node knows of this scope, under the same limits.
    pub fn join(&mut self, mut other: Self, share: &Share, cx: &Context<'_>) {
        self.start_partition(share, cx);
        other.start_partition(share, cx);
        let (mut ours, mut theirs) =
            (self.partition.take().unwrap_or_default(), other.partition.take().unwrap_or_default());
        catch_up(&mut self.counters, &mut ours, &mut theirs, cx);
        catch_up(&mut other.counters, &mut theirs, &mut ours, cx);
        cover(&mut self.counters, &mut other.counters, cx);
        cover_buckets(&mut self.counters, &mut theirs.shadow_counters, cx);
        // Each side was left a part of what its own shadow counters had free, so the fuller is safe for both.
        cover(&mut ours.shadow_counters, &mut theirs.shadow_counters, cx);
        for (partition_epoch, epoch_count) in &mut theirs.epoch_counts {
            cover(ours.epoch_count(*partition_epoch, &self.counters), epoch_count, cx);
        }
        self.partition = Some(ours).filter(|_| share.is_partitioned() && !self.counters.is_empty());

        if other.paused_until(cx.now) > self.paused_until(cx.now) {
            self.pause = other.pause;
        }
        if self.quotas.is_empty() {
            self.quotas = other.quotas;
        }
        self.learner = self.learner.take().or(other.learner);
        self.concurrency.stated = self.concurrency.stated.or(other.concurrency.stated);
    }

    /// The fleet is whole again. Returns whether anything changes.
    pub fn end_partition(&mut self, cx: &Context<'_>) -> bool {
        self.partition
            .take()
            .map(|mut partition| cover_buckets(&mut self.counters, &mut partition.shadow_counters, cx))
            .is_some()
    }

    pub fn all_counters(&mut self) -> impl Iterator<Item = &mut Counter> {
        self.counters
            .iter_mut()
            .chain(self.partition.iter_mut().flat_map(|partition| partition.lists().flatten()))
    }
}

/// Adds to `counters`, which hold what `known` lists, what else `other` lists.
fn catch_up(
    counters: &mut [Counter],
    known: &mut PartitionState,
    other: &mut PartitionState,
    cx: &Context<'_>,
) {
    for (partition_epoch, epoch_count) in &mut other.epoch_counts {
        let mut known = known
            .epoch_counts
            .iter_mut()
            .filter(|(id, _)| id == partition_epoch)
            .flat_map(|(_, epoch_count)| epoch_count);
        counters
            .iter_mut()
            .zip(epoch_count)
            .for_each(|(counter, epoch_count)| counter.catch_up(epoch_count, known.next(), cx));
    }
}

fn cover(counters: &mut [Counter], others: &mut [Counter], cx: &Context<'_>) {
    counters.iter_mut().zip(others).for_each(|(counter, other)| counter.cover(other, cx));
}

/// Nodes that are apart each see a bucket refill for them alone, so only their shadow counters show how low it may be.
fn cover_buckets(counters: &mut [Counter], shadow_counters: &mut [Counter], cx: &Context<'_>) {
    let buckets = counters.iter_mut().zip(shadow_counters).filter(|(counter, _)| counter.is_bucket());
    buckets.for_each(|(counter, shadow)| counter.cover(shadow, cx));
}
