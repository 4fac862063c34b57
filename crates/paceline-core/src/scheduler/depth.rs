//! How many calls wait in each lane, and which to shed when the queue is full.

use super::{Bounds, Ticket};
use crate::model::Lane;

#[derive(Debug, Default)]
pub(crate) struct QueueDepth {
    /// From the lowest weight up.
    lanes: Vec<LaneDepth>,
    pub calls: usize,
    pub bytes: usize,
}

#[derive(Debug)]
struct LaneDepth {
    lane: Lane,
    calls: usize,
    bytes: usize,
    /// Its calls from oldest to newest, some of which may have left. Listed only while shedding.
    tickets: Vec<Ticket>,
}

impl QueueDepth {
    fn lane_mut(&mut self, lane: Lane) -> &mut LaneDepth {
        let index = self.lanes.iter().position(|known| known.lane == lane).unwrap_or_else(|| {
            let index = self.lanes.partition_point(|known| known.lane.weight < lane.weight);
            self.lanes.insert(index, LaneDepth { lane, calls: 0, bytes: 0, tickets: Vec::new() });
            index
        });
        &mut self.lanes[index]
    }

    pub fn join(&mut self, lane: Lane, ticket: Ticket, bytes: usize) {
        self.calls += 1;
        self.bytes += bytes;
        let depth = self.lane_mut(lane);
        depth.calls += 1;
        depth.bytes += bytes;
        if depth.tickets.len() > 2 * depth.calls {
            depth.tickets = Vec::new();
        } else if !depth.tickets.is_empty() {
            depth.tickets.push(ticket);
        }
    }

    pub fn leave(&mut self, lane: Lane, bytes: usize) {
        self.calls -= 1;
        self.bytes -= bytes;
        let depth = self.lane_mut(lane);
        depth.calls -= 1;
        depth.bytes -= bytes;
        if depth.calls == 0 {
            depth.tickets = Vec::new();
        }
    }

    /// Whether the queue is over its bounds even without the lanes lighter than `lane`.
    pub fn is_full_for(&self, lane: Lane, bounds: Bounds) -> bool {
        let kept = || self.lanes.iter().filter(|known| known.lane.weight >= lane.weight);
        kept().map(|known| known.calls).sum::<usize>() > bounds.calls
            || kept().map(|known| known.bytes).sum::<usize>() > bounds.bytes
    }

    /// The newest call of the lowest lane, while the queue is over its bounds. It may have left already.
    pub fn next_to_shed(&mut self, bounds: Bounds, list: impl Fn(Lane) -> Vec<Ticket>) -> Option<Ticket> {
        let (too_many, too_large) = (self.calls > bounds.calls, self.bytes > bounds.bytes);
        let helps = |known: &&mut LaneDepth| (too_many && known.calls > 0) || (too_large && known.bytes > 0);
        let lowest = self.lanes.iter_mut().find(helps)?;
        if lowest.tickets.is_empty() {
            lowest.tickets = list(lowest.lane);
            lowest.tickets.sort_unstable_by_key(|ticket| ticket.seq);
        }
        lowest.tickets.pop()
    }

    pub fn of(&self, lane: Lane) -> usize {
        self.lanes.iter().filter(|known| known.lane.id == lane.id).map(|known| known.calls).sum()
    }
}
