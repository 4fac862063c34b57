//! A run in slices of time, for the plot. Slices widen as the run goes on, so memory stays flat.

use std::time::Duration;

const MAX_SLICES: usize = 400;

#[derive(Clone)]
pub struct Timeline {
    pub width: Duration,
    pub slices: Vec<Slice>,
    /// The provider's limit in calls a second, where it has one on all requests.
    pub ceiling: Option<f64>,
    empty: Slice,
}

#[derive(Clone)]
pub struct Slice {
    pub lanes: Vec<LaneSlice>,
    pub refused: u64,
    /// The neighbour's accepted calls.
    pub others: u64,
}

#[derive(Clone, Copy, Default)]
pub struct LaneSlice {
    pub accepted: u64,
    pub most_waiting: u32,
    /// Among the calls that were done in this slice.
    pub longest_wait: Option<Duration>,
}

impl Timeline {
    pub fn new(lanes: usize) -> Self {
        let empty = Slice { lanes: vec![LaneSlice::default(); lanes], refused: 0, others: 0 };
        Self { width: Duration::from_secs(1), slices: Vec::new(), ceiling: None, empty }
    }

    pub fn at(&mut self, now: Duration) -> &mut Slice {
        while now.as_secs() / self.width.as_secs() >= MAX_SLICES as u64 {
            self.slices =
                self.slices.chunks(2).map(|pair| pair.iter().fold(self.empty.clone(), Slice::with)).collect();
            self.width *= 2;
        }
        let index = (now.as_secs() / self.width.as_secs()) as usize;
        if index >= self.slices.len() {
            self.slices.resize(index + 1, self.empty.clone());
        }
        &mut self.slices[index]
    }
}

impl Slice {
    fn with(mut self, other: &Self) -> Self {
        for (ours, theirs) in self.lanes.iter_mut().zip(&other.lanes) {
            ours.accepted += theirs.accepted;
            ours.most_waiting = ours.most_waiting.max(theirs.most_waiting);
            ours.longest_wait = ours.longest_wait.max(theirs.longest_wait);
        }
        Self { refused: self.refused + other.refused, others: self.others + other.others, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_every_count_in_few_slices() {
        let mut timeline = Timeline::new(1);
        for hour in 0..8760 {
            timeline.at(Duration::from_secs(hour * 3600)).lanes[0].accepted += 1;
        }
        assert!(timeline.slices.len() <= MAX_SLICES);
        assert_eq!(timeline.slices.iter().map(|slice| slice.lanes[0].accepted).sum::<u64>(), 8760);
    }
}
