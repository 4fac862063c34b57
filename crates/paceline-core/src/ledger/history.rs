//! A running total of what was sent, which can be asked about any past span.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::time::{Span, Time};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct History {
    /// Moments of sending, each with the total before it.
    marks: VecDeque<(Time, u64)>,
    total: u64,
}

impl History {
    /// Sends within `slice` of a mark share it.
    pub fn record(&mut self, now: Time, amount: u64, slice: Span) {
        if self.marks.back().is_none_or(|(time, _)| now > *time + slice) {
            self.marks.push_back((now, self.total));
        }
        self.total += amount;
    }

    /// What was sent at marks from `time` on.
    pub fn since(&self, time: Time) -> u64 {
        let index = self.marks.partition_point(|(mark, _)| *mark < time);
        self.marks.get(index).map_or(0, |(_, before)| self.total - before)
    }

    /// The latest mark that has more than `amount` sent from it on.
    pub fn last_with_over(&self, amount: u64) -> Option<Time> {
        let index = self.marks.partition_point(|(_, before)| self.total - before > amount);
        Some(self.marks.get(index.checked_sub(1)?)?.0)
    }

    /// Each mark, with what was sent from it on.
    pub fn tails(&self) -> impl Iterator<Item = (Time, u64)> {
        self.marks.iter().map(|(time, before)| (*time, self.total - before))
    }

    pub fn forget_before(&mut self, time: Time, most_marks: usize) {
        while self.marks.len() > most_marks || self.marks.front().is_some_and(|(mark, _)| *mark < time) {
            self.marks.pop_front();
        }
    }

    /// Drops the mark that says least, so that the recent past and the starts of bursts stay sharp.
    pub fn thin(&mut self, now: Time, most_marks: usize) {
        while self.marks.len() > most_marks {
            let loss = |index: usize| {
                let (earlier, mark) = (self.marks[index - 1], self.marks[index]);
                let (gap, age) = ((mark.0 - earlier.0).0 as f32, (now - mark.0).0 as f32 + 1.0);
                gap / age + (mark.1 - earlier.1) as f32 / (self.total - mark.1 + 1) as f32
            };
            let least =
                (1..self.marks.len()).map(|index| (loss(index), index)).min_by(|a, b| a.0.total_cmp(&b.0));
            self.marks.remove(least.map_or(0, |(_, index)| index));
        }
    }

    pub fn clear(&mut self) {
        self.marks = VecDeque::new();
    }
}
