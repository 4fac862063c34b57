//! A counter in a fleet: reservations, shadows for a partition, and merging.

use super::{Count, Counter, FAST_PACE};
use crate::limit::Context;
use crate::limit::latency::Pace;
use crate::limit::share::Share;
use crate::model::{Span, Time, Unit};

/// Timers cannot keep to shorter turns than this.
const SHORTEST_TURN: Span = Span::millis(2);
/// Nodes that cannot agree on an arrival margin keep at least this one.
const MIN_SLACK: Span = Span::millis(40);

/// How much the leader may spend beyond what the followers' copies show. It spends none of it until they have
/// acknowledged it, and a node that loses the leader counts all of it as spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reservation {
    pub amount: u64,
    /// The round in which the followers were first sent it.
    pub round: u64,
}

/// Whether the followers have acknowledged a reservation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReservationState {
    Agreed,
    Awaited,
    /// It has just been made, and has to be sent.
    Wanted,
}

impl Counter {
    pub fn reserve_ahead(&mut self, amount: u64, share: &Share) -> ReservationState {
        // A fast limit needs none: its pace already bounds what a stale copy can miss.
        if self.unit == Unit::REQUESTS && self.is_fast() && self.rate.time_for(1) <= FAST_PACE {
            ReservationState::Agreed
        } else if self.reservation.amount < amount {
            self.reservation =
                Reservation { amount: amount.max(self.capacity() / 100), round: share.next_round };
            ReservationState::Wanted
        } else if self.reservation.round > share.agreed_round {
            ReservationState::Awaited
        } else {
            ReservationState::Agreed
        }
    }

    pub fn draw_on_reservation(&mut self, amount: u64) {
        self.reservation.amount = self.reservation.amount.saturating_sub(amount);
    }

    pub fn take_reservation(&mut self) -> u64 {
        std::mem::take(&mut self.reservation).amount
    }

    /// Counts `amount` that another node may have sent just now.
    pub fn assume_sent(&mut self, amount: u64, cx: &Context<'_>) {
        if amount > 0 {
            self.add(amount.min(self.capacity()), cx.now, cx);
            let next = cx.now + self.rate.time_for(1);
            self.pace = self.pace.map(|pace| Pace { next: pace.next.max(next) });
        }
    }

    /// The same limit with nothing spent.
    pub fn emptied(&self) -> Self {
        let count = match &self.count {
            Count::Window(_) => Count::Window(Default::default()),
            Count::Bucket { burst, .. } => Count::Bucket { burst: *burst, bucket: Default::default() },
            Count::Calendar { schedule, .. } => {
                Count::Calendar { schedule: schedule.clone(), period: Default::default() }
            }
        };
        let pace = self.pace.map(|_| Pace::default());
        Self { count, pace, held: 0, prepaid: 0, reservation: Reservation::default(), ..*self }
    }

    /// A shadow counter on which calls count `share.scale` times, paced in this node's turns.
    pub fn divided(&mut self, share: &Share, cx: &Context<'_>) -> Self {
        let mut shadow = self.clone();
        self.take_reservation();
        shadow.close(cx);
        if let Some(turn) = shadow.turn(share, cx) {
            // The leader may have sent a call just before we lost it.
            let from = if share.is_fallback() { share.since + turn } else { share.since };
            let next = shadow.pace.map_or(from, |pace| pace.next.max(from));
            shadow.pace = Some(Pace { next: share.next_turn(turn, next) });
        }
        shadow
    }

    fn is_too_small_for(&self, share: &Share) -> bool {
        self.capacity() < share.shares()
    }

    fn slack(&self, cx: &Context<'_>) -> Span {
        Span(self.window().0 / 20).max(MIN_SLACK) + cx.limit_set.arrival_margin.unwrap_or_default()
    }

    /// In a partition the nodes send in turns, so that together they keep an even pace. This is the length of
    /// one turn.
    fn turn(&self, share: &Share, cx: &Context<'_>) -> Option<Span> {
        let turn = Span((self.window() + self.slack(cx)).0 / self.capacity().max(1));
        let is_even = if self.is_bucket() { self.is_too_small_for(share) } else { self.pace.is_some() };
        (is_even && self.unit == Unit::REQUESTS && turn >= SHORTEST_TURN).then_some(turn)
    }

    /// For a shadow counter: when a call that counts as `scaled` may go.
    pub fn ready_in_share(&mut self, scaled: u64, reserve: f64, share: &Share, cx: &Context<'_>) -> Time {
        if !self.is_too_small_for(share) {
            return if scaled > self.capacity() { Time::UNKNOWN } else { self.free_at(scaled, reserve, cx) };
        }
        match self.turn(share, cx) {
            // The limit is smaller than the number of nodes, so the call leaves at the start of our turn.
            Some(turn) => {
                let lateness = Span(turn.0 / 2).min(Span(self.slack(cx).0 / 3));
                share.next_turn(turn, self.pace.map_or(Time::ZERO, |pace| pace.next).max(cx.now - lateness))
            }
            None if share.is_fallback() => Time::UNKNOWN,
            None => cx.now,
        }
    }

    /// For a shadow counter: spends `scaled` for a call of `amount`.
    pub fn charge_in_share(&mut self, amount: u64, scaled: u64, share: &Share, cx: &Context<'_>) {
        self.spend(scaled, cx);
        self.draw_on_reservation(scaled);
        if let Some(turn) = self.turn(share, cx) {
            let rest = turn.times(0.5 + (amount - 1) as f64 * share.scale);
            self.pace = Some(Pace { next: share.next_turn(turn, cx.now + rest) });
        }
    }

    /// Adds what `counts` has counted beyond `known`, an earlier state of it.
    pub fn catch_up(&mut self, counts: &mut Self, known: Option<&mut Self>, cx: &Context<'_>) {
        let amount = counts.taken(cx).saturating_sub(known.map_or(0, |known| known.taken(cx)));
        match (&mut self.count, &counts.count) {
            (Count::Window(window), Count::Window(more)) => {
                window.absorb_last(self.rate.period, more, amount)
            }
            _ if amount > 0 => self.add(amount.min(self.capacity()), cx.now, cx),
            _ => {}
        }
    }

    /// Adds all that `other` has counted, and keeps its pace.
    pub fn absorb(&mut self, other: &mut Self, cx: &Context<'_>) {
        self.catch_up(other, None, cx);
        self.keep_pace_of(other);
    }

    /// Raises this count to at least that of `other`.
    pub fn cover(&mut self, other: &mut Self, cx: &Context<'_>) {
        let more = other.taken(cx).saturating_sub(self.taken(cx));
        match (&mut self.count, &other.count) {
            (Count::Window(window), Count::Window(other)) => window.cover(self.rate.period, other),
            (Count::Bucket { bucket, .. }, Count::Bucket { bucket: other, .. }) => {
                bucket.full_at = bucket.full_at.max(other.full_at);
            }
            _ => self.add(more, cx.now, cx),
        }
        self.keep_pace_of(other);
    }

    fn keep_pace_of(&mut self, other: &Self) {
        if let (Some(pace), Some(other)) = (&mut self.pace, other.pace) {
            pace.next = pace.next.max(other.next);
        }
    }
}
