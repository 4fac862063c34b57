//! The part of each limit that a node of a fleet may spend.

use serde::{Deserialize, Serialize};

use crate::model::{Span, Time};

/// A share smaller than one part in this many counts as none.
const MAX_SCALE: f64 = 10_000.0;

/// One of `of` equal parts of every limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShareIndex {
    pub index: u16,
    pub of: std::num::NonZeroU16,
}

impl ShareIndex {
    fn shares(self) -> u64 {
        self.of.get().into()
    }

    fn has_turn(self, turn: u64) -> bool {
        turn % self.shares() == u64::from(self.index)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Portion {
    /// For a node that has lost the others.
    Only(ShareIndex),
    /// For the leader: everything but the shares of the nodes that it does not hear.
    AllBut(Vec<ShareIndex>),
}

impl Portion {
    pub fn fraction(&self) -> f64 {
        let fraction = match self {
            Self::Only(share) => 1.0 / share.shares() as f64,
            Self::AllBut(shares) => 1.0 - shares.iter().map(|share| 1.0 / share.shares() as f64).sum::<f64>(),
        };
        if fraction * MAX_SCALE < 1.0 { 0.0 } else { fraction }
    }
}

#[derive(Debug)]
pub(crate) struct Share {
    pub portion: Portion,
    /// How many times each call counts: 3 with a share of a third.
    pub scale: f64,
    pub since: Time,
    /// Identifies this partition among those of all nodes.
    pub epoch: u64,
    /// Until then, a cap on calls in flight may be filled by calls of other nodes that we do not know of.
    pub blind_until: Time,
    /// The leader numbers its updates in rounds: the next, and the last that all followers acknowledged.
    pub next_round: u64,
    pub agreed_round: u64,
}

impl Share {
    pub fn new(portion: Portion, epoch: u64, blind_until: Time, now: Time) -> Self {
        // Rounded, so that a third counts exactly three times.
        let scale = ((1.0 / portion.fraction()).min(MAX_SCALE) * 1e6).round() / 1e6;
        Self { portion, scale, since: now, epoch, blind_until, next_round: 1, agreed_round: 0 }
    }

    pub fn is_whole(&self) -> bool {
        self.scale == 1.0
    }

    pub fn is_nothing(&self) -> bool {
        self.scale >= MAX_SCALE
    }

    pub fn is_fallback(&self) -> bool {
        matches!(self.portion, Portion::Only(_))
    }

    /// Some nodes cannot be reached, and may be spending their shares.
    pub fn is_partitioned(&self) -> bool {
        self.is_fallback() || !self.is_whole()
    }

    pub fn scaled(&self, amount: u64) -> u64 {
        (amount as f64 * self.scale).ceil() as u64
    }

    /// Into how many parts a limit is divided.
    pub fn shares(&self) -> u64 {
        match &self.portion {
            Portion::Only(share) => share.shares(),
            Portion::AllBut(shares) => shares.iter().map(|share| share.shares()).max().unwrap_or(1),
        }
    }

    /// Our part of a cap on calls in flight. What does not divide evenly stays with the leader.
    pub fn slots(&self, cap: u32) -> u64 {
        let cap = u64::from(cap);
        match &self.portion {
            Portion::Only(share) => cap / share.shares(),
            Portion::AllBut(shares) => {
                cap.saturating_sub(shares.iter().map(|share| cap / share.shares()).sum())
            }
        }
    }

    /// The start of our first turn from `time` on, where the shares take turns of the length `turn`.
    pub fn next_turn(&self, turn: Span, time: Time) -> Time {
        let is_ours = |number: &u64| match &self.portion {
            Portion::Only(share) => share.has_turn(*number),
            Portion::AllBut(shares) => !shares.iter().any(|share| share.has_turn(*number)),
        };
        let first = time.0.div_ceil(turn.0.max(1));
        let last = first.saturating_add(self.shares());
        Time((first..last).find(is_ours).unwrap_or(last).saturating_mul(turn.0))
    }
}
