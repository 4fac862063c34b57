//! The part of each limit that a node of a fleet may spend.

use serde::{Deserialize, Serialize};

use crate::time::{Span, Time};

/// A node that would have to count each call more often than this has no share to speak of.
const MOST_SCALE: f64 = 10_000.0;

/// One of `of` equal parts of every limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub index: u16,
    pub of: std::num::NonZeroU16,
}

impl Seat {
    fn seats(self) -> u64 {
        self.of.get().into()
    }

    fn has_turn(self, turn: u64) -> bool {
        turn % self.seats() == u64::from(self.index)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Portion {
    /// For a node that has lost the others.
    Only(Seat),
    /// For the keeper: everything but the seats of the nodes that it does not hear.
    AllBut(Vec<Seat>),
}

impl Portion {
    pub fn fraction(&self) -> f64 {
        let fraction = match self {
            Self::Only(seat) => 1.0 / seat.seats() as f64,
            Self::AllBut(seats) => 1.0 - seats.iter().map(|seat| 1.0 / seat.seats() as f64).sum::<f64>(),
        };
        if fraction * MOST_SCALE < 1.0 { 0.0 } else { fraction }
    }
}

#[derive(Debug)]
pub(super) struct Share {
    pub portion: Portion,
    /// How many times each call counts: once for us, and the rest for what others may be sending.
    pub scale: f64,
    pub since: Time,
    /// Names this stretch of spending apart, among those of all nodes.
    pub stretch: u64,
    /// Until then, calls in flight that we do not know of may fill a cap.
    pub blind_until: Time,
    /// The round of the next copy that the others will get, and the last one that they all have.
    pub next_round: u64,
    pub agreed_round: u64,
}

impl Share {
    pub fn new(portion: Portion, stretch: u64, blind_until: Time, now: Time) -> Self {
        // Rounded, so that a third counts exactly three times.
        let scale = ((1.0 / portion.fraction()).min(MOST_SCALE) * 1e6).round() / 1e6;
        Self { portion, scale, since: now, stretch, blind_until, next_round: 1, agreed_round: 0 }
    }

    pub fn is_whole(&self) -> bool {
        self.scale == 1.0
    }

    pub fn is_nothing(&self) -> bool {
        self.scale >= MOST_SCALE
    }

    pub fn is_alone(&self) -> bool {
        matches!(self.portion, Portion::Only(_))
    }

    /// Others may be spending without our knowing, and we without theirs.
    pub fn is_apart(&self) -> bool {
        self.is_alone() || !self.is_whole()
    }

    pub fn scaled(&self, amount: u64) -> u64 {
        (amount as f64 * self.scale).ceil() as u64
    }

    /// Into how many parts a limit is divided.
    pub fn seats(&self) -> u64 {
        match &self.portion {
            Portion::Only(seat) => seat.seats(),
            Portion::AllBut(seats) => seats.iter().map(|seat| seat.seats()).max().unwrap_or(1),
        }
    }

    /// Our part of a cap on calls in flight. What does not divide evenly stays with the keeper.
    pub fn slots(&self, cap: u32) -> u64 {
        let cap = u64::from(cap);
        match &self.portion {
            Portion::Only(seat) => cap / seat.seats(),
            Portion::AllBut(seats) => cap.saturating_sub(seats.iter().map(|seat| cap / seat.seats()).sum()),
        }
    }

    /// The start of our first turn from `time` on, where the seats take turns of the length `turn`.
    pub fn next_turn(&self, turn: Span, time: Time) -> Time {
        let is_ours = |number: &u64| match &self.portion {
            Portion::Only(seat) => seat.has_turn(*number),
            Portion::AllBut(seats) => !seats.iter().any(|seat| seat.has_turn(*number)),
        };
        let first = time.0.div_ceil(turn.0.max(1));
        let last = first.saturating_add(self.seats());
        Time((first..last).find(is_ours).unwrap_or(last).saturating_mul(turn.0))
    }
}
