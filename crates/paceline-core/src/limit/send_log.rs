//! A running total of what was sent, which can be asked about any past span.

use std::collections::VecDeque;

use crate::model::{Span, Time};
use crate::snapshot;
use crate::snapshot::MAX_COUNT;

const THINNED_AT: usize = 32;
const COARSE: usize = 8;

#[derive(Clone, Debug, Default)]
pub(crate) struct SendLog {
    /// Moments of sending, each with the total before it.
    marks: VecDeque<(Time, u64)>,
    total: u64,
}

impl SendLog {
    /// Sends within `slice` of a mark share it.
    pub fn record(&mut self, now: Time, amount: u64, slice: Span) {
        if self.marks.back().is_none_or(|(time, _)| now > *time + slice) {
            self.marks.push_back((now, self.total));
        }
        self.total += amount;
    }

    /// Takes `amount` off the latest marks up to `time`.
    pub fn take_back(&mut self, time: Time, amount: u64) {
        let later = self.marks.partition_point(|(mark, _)| *mark <= time);
        let until_then = self.marks.get(later).map_or(self.total, |(_, before)| *before);
        let first = self.marks.front().map_or(until_then, |(_, before)| *before);
        let amount = amount.min(until_then.saturating_sub(first));
        self.total = self.total.saturating_sub(amount);
        self.marks.range_mut(later..).for_each(|(_, before)| *before = before.saturating_sub(amount));
        let left = until_then - amount;
        let emptied = self.marks.range_mut(..later).rev().take_while(|(_, before)| *before > left);
        emptied.for_each(|(_, before)| *before = left);
    }

    /// What was sent at marks from `time` on.
    pub fn since(&self, time: Time) -> u64 {
        let index = self.marks.partition_point(|(mark, _)| *mark < time);
        self.marks.get(index).map_or(0, |(_, before)| self.total.saturating_sub(*before))
    }

    /// What was sent at marks from `start` on and before `end`.
    pub fn between(&self, start: Time, end: Time) -> u64 {
        self.since(start).saturating_sub(self.since(end))
    }

    /// The latest mark that has more than `amount` sent from it on.
    pub fn last_with_over(&self, amount: u64) -> Option<Time> {
        let index = self.marks.partition_point(|(_, before)| self.total.saturating_sub(*before) > amount);
        Some(self.marks.get(index.checked_sub(1)?)?.0)
    }

    /// Each mark, with what was sent from it on.
    pub fn tails(&self) -> impl Iterator<Item = (Time, u64)> {
        self.marks.iter().map(|(time, before)| (*time, self.total.saturating_sub(*before)))
    }

    pub fn forget_before(&mut self, time: Time, max_marks: usize) {
        while self.marks.len() > max_marks || self.marks.front().is_some_and(|(mark, _)| *mark < time) {
            self.marks.pop_front();
        }
    }

    /// Once it is full, drops the quarter of its marks that say least, so that the recent past and
    /// the starts of bursts stay sharp.
    pub fn thin(&mut self, now: Time) {
        if self.marks.len() < THINNED_AT {
            return;
        }
        let marks = self.marks.make_contiguous();
        // Of each two neighbours, one may go. The first mark stays.
        let mut losses: [(f32, usize); THINNED_AT / 2 - 1] = std::array::from_fn(|pair| {
            let loss = |index: usize| {
                let (earlier, mark) = (marks[index - 1], marks[index]);
                let (gap, age) = ((mark.0 - earlier.0).0 as f32, (now - mark.0).0 as f32 + 1.0);
                let (between, since) = (mark.1.saturating_sub(earlier.1), self.total.saturating_sub(mark.1));
                (gap / age + between as f32 / (since + 1) as f32, index)
            };
            std::cmp::min_by(loss(2 * pair + 1), loss(2 * pair + 2), |a, b| a.0.total_cmp(&b.0))
        });
        losses.select_nth_unstable_by(THINNED_AT / 4, |a, b| a.0.total_cmp(&b.0));
        let mut dropped = losses[..THINNED_AT / 4].iter().fold(0_u64, |bits, (_, index)| bits | 1 << index);
        self.marks.retain(|_| {
            let keep = dropped & 1 == 0;
            dropped >>= 1;
            keep
        });
    }

    /// Merges neighbours until a few marks are left. Each send moves to the last of its group.
    pub fn coarsen(&mut self) {
        let marks = self.marks.make_contiguous();
        let groups = marks.chunks(marks.len().div_ceil(COARSE).max(1));
        self.marks = groups.map(|group| (group[group.len() - 1].0, group[0].1)).collect();
    }

    pub fn clear(&mut self) {
        self.marks = VecDeque::new();
    }

    pub fn snapshot(&self) -> snapshot::SendLog {
        snapshot::SendLog { marks: self.marks.clone().into(), total: self.total }
    }

    pub fn restore(saved: snapshot::SendLog) -> Self {
        Self { marks: saved.marks.into(), total: saved.total.min(MAX_COUNT) }
    }
}
