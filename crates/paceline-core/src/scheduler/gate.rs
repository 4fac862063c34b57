//! The flows that wait for one obstacle, in fair order: lanes by weight, then tenants in turn,
//! then calls by arrival.
//!
//! Fairness is kept here and not for the whole provider, since calls compete only where they meet.

use smallvec::SmallVec;

use super::few::Few;
use crate::ledger::Obstacle;
use crate::model::{Id, Lane, Time, Totals, Unit};

/// With more tenants than this, an estimate counts each other tenant as one call.
const TENANTS_COUNTED: usize = 32;

/// A flow, as the gate sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub flow: usize,
    pub lane: Lane,
    pub tenant: Id,
    /// Of the flow's first call.
    pub seq: u64,
    pub amount: u64,
}

#[derive(Debug)]
pub(super) struct Gate {
    pub obstacle: Obstacle,
    /// When to try its first flow again.
    pub due: Time,
    /// No report can open it before this.
    pub closed_until: Time,
    /// The time of its live entry among the timers.
    pub timer: Time,
    /// It is in the list of gates to try now.
    pub open: bool,
    /// No waiter here expires before this.
    pub first_expiry: Time,
    lanes: SmallVec<[LaneQueue; 1]>,
    /// The tag of the call that was served last.
    virtual_time: f64,
}

#[derive(Debug)]
struct LaneQueue {
    lane: Lane,
    tag: f64,
    /// Tenants by when their turn comes. The second number keeps those with equal turns in order.
    turns: Few<(u64, u64), Id>,
    tenants: Few<Id, Tenant>,
    turn: u64,
    arrivals: u64,
    totals: Totals,
}

#[derive(Debug, Default)]
struct Tenant {
    turn: (u64, u64),
    /// Each flow's first call, by its place in line: the flow, and the call's amount.
    heads: Few<u64, (usize, u64)>,
    totals: Totals,
}

impl Gate {
    pub fn new(obstacle: Obstacle) -> Self {
        Self {
            obstacle,
            due: Time::UNKNOWN,
            closed_until: Time::ZERO,
            timer: Time::UNKNOWN,
            open: false,
            first_expiry: Time::UNKNOWN,
            lanes: SmallVec::new(),
            virtual_time: 0.0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.iter().all(|queue| queue.turns.is_empty())
    }

    /// The flow whose turn it is.
    pub fn head(&self) -> Option<Entry> {
        let heads = self.lanes.iter().filter_map(LaneQueue::head);
        heads.reduce(|best, next| if self.precedes(&next, &best) { next } else { best })
    }

    /// Whether `entry` would be served before `other`, which waits here.
    pub fn precedes(&self, entry: &Entry, other: &Entry) -> bool {
        if entry.lane == other.lane {
            return entry.tenant == other.tenant && entry.seq < other.seq;
        }
        let (ours, theirs) = (self.tag(entry), self.tag(other));
        ours < theirs || (ours == theirs && entry.lane.weight > other.lane.weight)
    }

    /// When the call would finish if each lane were served in step with its weight. A lane that
    /// has been idle is at once due, and has saved up nothing.
    fn tag(&self, entry: &Entry) -> f64 {
        let previous = self.queue(entry.lane).map_or(0.0, |queue| queue.tag);
        (previous + entry.amount.max(1) as f64 / f64::from(entry.lane.weight)).max(self.virtual_time)
    }

    fn queue(&self, lane: Lane) -> Option<&LaneQueue> {
        self.lanes.iter().find(|queue| queue.lane == lane)
    }

    fn queue_mut(&mut self, lane: Lane) -> &mut LaneQueue {
        let index = self.lanes.iter().position(|queue| queue.lane == lane).unwrap_or_else(|| {
            self.lanes.push(LaneQueue::new(lane));
            self.lanes.len() - 1
        });
        &mut self.lanes[index]
    }

    /// Records that a call has spent here, whether or not it waited here.
    pub fn serve(&mut self, entry: &Entry) {
        self.virtual_time = self.tag(entry);
        let tag = self.virtual_time;
        let queue = self.queue_mut(entry.lane);
        queue.tag = tag;
        queue.send_to_back(entry.tenant, entry.amount);
    }

    /// `totals` is what all the flow's calls cost.
    pub fn insert(&mut self, entry: Entry, totals: &Totals) {
        let queue = self.queue_mut(entry.lane);
        queue.totals.add_all(totals);
        if queue.tenants.get(entry.tenant).is_none() {
            queue.arrivals += 1;
            let turn = (queue.turn + entry.amount.max(1), queue.arrivals);
            queue.turns.insert(turn, entry.tenant);
            queue.tenants.insert(entry.tenant, Tenant { turn, ..Tenant::default() });
        }
        if let Some(tenant) = queue.tenants.get_mut(entry.tenant) {
            tenant.totals.add_all(totals);
            tenant.heads.insert(entry.seq, (entry.flow, entry.amount));
        }
    }

    /// Replaces a flow's entry and totals after a call joined or left it. `None` removes the flow.
    pub fn update(&mut self, (old, old_totals): (Entry, &Totals), new: Option<(Entry, &Totals)>) {
        let queue = self.queue_mut(old.lane);
        let Some(tenant) = queue.tenants.get_mut(old.tenant) else { return };
        for totals in [&mut queue.totals, &mut tenant.totals] {
            if let Some((_, added)) = &new {
                totals.add_all(added);
            }
            totals.remove_all(old_totals);
        }
        if new.is_none_or(|(new, _)| new.seq != old.seq) {
            tenant.heads.remove(old.seq);
            if let Some((new, _)) = &new {
                tenant.heads.insert(new.seq, (new.flow, new.amount));
            }
        }
        if tenant.heads.is_empty() {
            queue.turns.remove(tenant.turn);
            queue.tenants.remove(old.tenant);
        }
    }

    pub fn flows(&self) -> impl Iterator<Item = usize> {
        let tenants = self.lanes.iter().flat_map(|queue| queue.tenants.values());
        tenants.flat_map(|tenant| tenant.heads.values()).map(|(flow, _)| *flow)
    }

    /// How much of `unit` goes before the newest call of a tenant, which costs `own`, if nothing else arrives.
    pub fn ahead(&self, lane: Lane, tenant: Id, unit: Unit, own: u64) -> u64 {
        let Some(queue) = self.queue(lane) else { return 0 };
        let mine = queue.tenants.get(tenant).map_or(0, |tenant| tenant.totals.of(unit));
        let in_lane = match queue.tenants.len() {
            count if count > TENANTS_COUNTED => mine + count as u64 - 1,
            _ => queue.tenants.values().map(|tenant| tenant.totals.of(unit).min(mine)).sum(),
        };
        let share =
            |other: &LaneQueue| in_lane.saturating_mul(other.lane.weight.into()) / u64::from(lane.weight);
        let others = self.lanes.iter().filter(|other| other.lane != lane);
        in_lane.saturating_sub(own) + others.map(|other| other.totals.of(unit).min(share(other))).sum::<u64>()
    }
}

impl LaneQueue {
    fn new(lane: Lane) -> Self {
        let (turns, tenants, totals) = Default::default();
        Self { lane, tag: 0.0, turns, tenants, turn: 0, arrivals: 0, totals }
    }

    fn head(&self) -> Option<Entry> {
        let (_, &tenant) = self.turns.first()?;
        let (seq, &(flow, amount)) = self.tenants.get(tenant)?.heads.first()?;
        Some(Entry { flow, lane: self.lane, tenant, seq, amount })
    }

    fn send_to_back(&mut self, id: Id, amount: u64) {
        let alone = self.tenants.len() == 1;
        let Some(tenant) = self.tenants.get_mut(id) else { return };
        self.turn = self.turn.max(tenant.turn.0);
        if !alone {
            self.turns.remove(tenant.turn);
            self.arrivals += 1;
            tenant.turn = (self.turn + amount.max(1), self.arrivals);
            self.turns.insert(tenant.turn, id);
        }
    }
}
