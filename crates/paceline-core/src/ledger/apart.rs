//! A meter in a fleet whose nodes may not all hear one another.

use serde::{Deserialize, Serialize};

use super::Context;
use super::claim::{Grant, Hindrance};
use super::counter::{Counter, Cover};
use super::meter::{Meter, Wait};
use super::share::Share;
use crate::cost::{Cost, Unit};
use crate::time::Time;

/// Past this the oldest is dropped, and may then be counted twice.
const MOST_TALLIES: usize = 256;

/// Counts that are kept beside a meter's own until the fleet is whole again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Apart {
    /// None, or one for each counter. A call counts here for the nodes that are not heard as well.
    /// So each node runs out when it has spent its part of what was left, and the true counts stay true.
    twins: Vec<Counter>,
    /// What the meter's counts hold of each stretch that some node spent apart. By these, two ledgers
    /// that meet find what the other lacks, however often they have met or forked before.
    tallies: Vec<(u64, Vec<Counter>)>,
    /// The fractions of a unit that the twins have yet to be charged.
    #[serde(skip)]
    owed: Vec<f64>,
}

impl Apart {
    pub fn lists(&mut self) -> impl Iterator<Item = &mut Vec<Counter>> {
        let twins = Some(&mut self.twins).filter(|twins| !twins.is_empty());
        twins.into_iter().chain(self.tallies.iter_mut().map(|(_, tally)| tally))
    }

    pub fn twins(&self) -> &[Counter] {
        &self.twins
    }

    fn tally(&mut self, stretch: u64, counters: &[Counter]) -> &mut [Counter] {
        let index = self.tallies.iter().rposition(|(known, _)| *known == stretch).unwrap_or_else(|| {
            self.tallies.drain(..self.tallies.len().saturating_sub(MOST_TALLIES - 1));
            self.tallies.push((stretch, counters.iter().map(Counter::emptied).collect()));
            self.tallies.len() - 1
        });
        &mut self.tallies[index].1
    }
}

impl Meter {
    fn set_apart(&mut self, share: &Share, cx: &Context<'_>) {
        if self.counters.is_empty() || !share.is_apart() {
            return;
        }
        let apart = self.apart.get_or_insert_default();
        if apart.twins.is_empty() && !share.is_whole() {
            apart.twins = self.counters.iter_mut().map(|counter| counter.divided(share, cx)).collect();
        }
        apart.owed.resize(self.counters.len(), 0.0);
    }

    /// What a call that [`Meter::wait`] lets go must wait for, for the sake of the other nodes.
    /// Sets `promised` if they have to be told something first.
    pub fn wait_in_fleet(
        &mut self,
        cost: &Cost,
        reserve: f64,
        (share, cx): (&Share, &Context<'_>),
        promised: &mut bool,
    ) -> Option<Wait> {
        let wait = |until, hindrance, unit| Wait { until, hindrance, unit, reserve: false, certain: false };
        let learned = self.learner.as_ref().and_then(|learner| learner.cap.as_ref()).map(|search| search.cap);
        if let Some(cap) = [self.concurrency, self.stated_concurrency, learned].into_iter().flatten().min() {
            if cx.now < share.blind_until {
                return Some(wait(share.blind_until, Hindrance::Share, Unit::REQUESTS));
            } else if u64::from(self.in_flight) >= share.slots(cap) {
                return Some(wait(Time::UNKNOWN, Hindrance::Share, Unit::REQUESTS));
            }
        }

        self.set_apart(share, cx);
        let mut uncovered = None;
        for (index, counter) in self.counters.iter_mut().enumerate() {
            let (unit, mut amount) = (counter.unit, cost.of(counter.unit));
            if amount == 0 || !counter.binds() {
                continue;
            }
            let twin = self.apart.as_mut().and_then(|apart| apart.twins.get_mut(index));
            let in_force = twin.map_or(Ok(counter), |twin| {
                amount = share.scaled(amount);
                let mut ready_at = |reserve| twin.ready_in_share(amount, reserve, share, cx);
                match (ready_at(0.0), ready_at(reserve)) {
                    (_, until) if until <= cx.now => Ok(twin),
                    (others, until) => {
                        Err(Wait { reserve: until > others, ..wait(until, Hindrance::Share, unit) })
                    }
                }
            });
            match in_force {
                Err(wait) => return Some(wait),
                Ok(_) if share.is_alone() => {}
                Ok(counter) => {
                    let cover = counter.ask_cover(amount, share);
                    *promised |= cover == Cover::Wanted;
                    uncovered = uncovered.or((cover != Cover::Agreed).then_some(unit));
                }
            }
        }
        uncovered.map(|unit| wait(Time::UNKNOWN, Hindrance::Fleet, unit))
    }

    /// Comes before [`Meter::charge`], since twins begin from the counts as they stand.
    pub fn charge_in_fleet(&mut self, cost: &Cost, share: &Share, cx: &Context<'_>) {
        self.set_apart(share, cx);
        self.counters.iter_mut().for_each(|counter| counter.draw_on_promise(cost.of(counter.unit)));
        let Some(apart) = &mut self.apart else { return };
        for counter in apart.tally(share.stretch, &self.counters) {
            (cost.of(counter.unit) > 0).then(|| counter.charge(cost.of(counter.unit), cx));
        }
        for (twin, owed) in apart.twins.iter_mut().zip(&mut apart.owed) {
            let amount = cost.of(twin.unit);
            if amount > 0 {
                let scaled = *owed + amount as f64 * share.scale;
                *owed = scaled.fract();
                twin.charge_in_share(amount, scaled as u64, share, cx);
            }
        }
    }

    pub fn settle_apart(&mut self, grant: &Grant, real: &Cost, heard: Time, cx: &Context<'_>) {
        let (Some(apart), Some(share)) = (&mut self.apart, cx.share) else { return };
        let tally = apart.tallies.iter_mut().filter(|(stretch, _)| *stretch == share.stretch);
        let tally = tally.flat_map(|(_, tally)| tally).map(|counter| (counter, 1.0));
        for (counter, scale) in tally.chain(apart.twins.iter_mut().map(|twin| (twin, share.scale))) {
            let [charged, real] =
                [&grant.cost, real].map(|cost| (cost.of(counter.unit) as f64 * scale) as u64);
            if charged != real {
                counter.settle(charged, real, (grant.sent, heard), grant.margin, cx);
            }
        }
    }

    /// Goes on from a copy, by assuming that its keeper spent all that it might have.
    pub fn take_over(&mut self, cx: &Context<'_>) {
        let mut twins = self.apart.iter_mut().flat_map(|apart| &mut apart.twins);
        for counter in &mut self.counters {
            let twin = twins.next();
            let promised = counter.take_promise();
            let promised = twin.map_or(promised, |twin| {
                let promised = promised.max(twin.take_promise());
                twin.assume_sent(promised, cx);
                twin.recover(cx.now, cx);
                promised
            });
            counter.assume_sent(promised, cx);
            counter.recover(cx.now, cx);
        }
        self.gauges.iter_mut().for_each(|gauge| gauge.recover(cx.now));
    }

    /// Takes in what another node knows of this scope, under the same limits.
    pub fn join(&mut self, mut other: Self, share: &Share, cx: &Context<'_>) {
        self.set_apart(share, cx);
        other.set_apart(share, cx);
        let (mut ours, mut theirs) =
            (self.apart.take().unwrap_or_default(), other.apart.take().unwrap_or_default());
        catch_up(&mut self.counters, &mut ours, &mut theirs, cx);
        catch_up(&mut other.counters, &mut theirs, &mut ours, cx);
        cover(&mut self.counters, &mut other.counters, cx);
        cover_buckets(&mut self.counters, &mut theirs.twins, cx);
        // Each side was left a part of what its own twins had free, so the fuller is safe for both.
        cover(&mut ours.twins, &mut theirs.twins, cx);
        for (stretch, tally) in &mut theirs.tallies {
            cover(ours.tally(*stretch, &self.counters), tally, cx);
        }
        self.apart = Some(ours).filter(|_| share.is_apart() && !self.counters.is_empty());

        let paused_until =
            |meter: &Self| meter.pause.as_ref().map_or(cx.now, |pause| pause.until.max(cx.now));
        if paused_until(&other) > paused_until(self) {
            self.pause = other.pause;
        }
        if self.gauges.is_empty() {
            self.gauges = other.gauges;
        }
        self.learner = self.learner.take().or(other.learner);
        self.stated_concurrency = self.stated_concurrency.or(other.stated_concurrency);
    }

    /// The fleet is whole again. Returns whether anything changes.
    pub fn reunite(&mut self, cx: &Context<'_>) -> bool {
        self.apart.take().map(|mut apart| cover_buckets(&mut self.counters, &mut apart.twins, cx)).is_some()
    }

    pub fn all_counters(&mut self) -> impl Iterator<Item = &mut Counter> {
        self.counters.iter_mut().chain(self.apart.iter_mut().flat_map(|apart| apart.lists().flatten()))
    }
}

/// Adds to `counters`, which hold what `known` lists, what else `other` lists.
fn catch_up(counters: &mut [Counter], known: &mut Apart, other: &mut Apart, cx: &Context<'_>) {
    for (stretch, tally) in &mut other.tallies {
        let mut known = known.tallies.iter_mut().filter(|(id, _)| id == stretch).flat_map(|(_, tally)| tally);
        counters.iter_mut().zip(tally).for_each(|(counter, tally)| counter.catch_up(tally, known.next(), cx));
    }
}

fn cover(counters: &mut [Counter], others: &mut [Counter], cx: &Context<'_>) {
    counters.iter_mut().zip(others).for_each(|(counter, other)| counter.cover(other, cx));
}

/// Nodes that are apart each see a bucket refill for them alone, so only their twins show how low it may be.
fn cover_buckets(counters: &mut [Counter], twins: &mut [Counter], cx: &Context<'_>) {
    let buckets = counters.iter_mut().zip(twins).filter(|(counter, _)| counter.is_bucket());
    buckets.for_each(|(counter, twin)| counter.cover(twin, cx));
}
