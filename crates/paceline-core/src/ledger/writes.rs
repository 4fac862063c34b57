//! When a held attempt may be written. See `meter/write_pace.rs` for why it has to ask.

use super::Ledger;
use super::meter::{Clearance, MayWait, Meter};
use crate::limit::{Context, MIN_MARGIN};
use crate::model::{Cost, Scope, Span, Time};

impl Ledger {
    /// Whether the pace lets a held attempt be written.
    pub(crate) fn clear_to_write(
        &mut self,
        scopes: &[Scope],
        cost: &Cost,
        has_turn: &mut bool,
        may_wait: MayWait,
        now: Time,
    ) -> Clearance {
        let meters = scopes.iter().filter_map(|scope| self.meters.by_scope.get(scope));
        let turn = meters.map(|meter| meter.writes.next_turn(*has_turn)).max().unwrap_or(now);
        // An attempt that cannot wait is not sent back for what the arrival margin covers.
        if turn <= now || (may_wait == MayWait::Never && turn <= now + MIN_MARGIN) {
            return Clearance::Now;
        }
        let waits = turn - now <= may_wait.span();
        self.for_each_meter(scopes, now, |meter, cx| {
            if !waits {
                meter.writes.grants_from = meter.writes.grants_from.max(meter.writes.next_turn(*has_turn));
            } else if let gap @ Span(1..) = meter.spacing(cost, cx).0 {
                meter.writes.after_turns = meter.writes.after_turns.max(turn + gap);
            }
        });
        *has_turn = waits;
        if waits { Clearance::At(turn) } else { Clearance::CalledOff }
    }

    /// For a node that was lent a grant: see [`Meter::note_granted`].
    pub(crate) fn note_granted(&mut self, scopes: &[Scope], cost: &Cost, now: Time) -> bool {
        let mut is_early = false;
        self.for_each_meter(scopes, now, |meter, cx| is_early |= meter.note_granted(cost, cx));
        is_early
    }

    pub(crate) fn note_held(&mut self, scopes: &[Scope], granted: Time) {
        self.for_each_meter(scopes, granted, |meter, _| meter.note_held(granted));
    }

    pub(crate) fn note_written(&mut self, scopes: &[Scope], cost: &Cost, now: Time) {
        self.for_each_meter(scopes, now, |meter, cx| meter.note_written(cost, cx));
    }

    fn for_each_meter(
        &mut self,
        scopes: &[Scope],
        now: Time,
        mut change: impl FnMut(&mut Meter, &Context<'_>),
    ) {
        let cx = self.env.at(now);
        for scope in scopes {
            if let Some(meter) = self.meters.by_scope.get_mut(scope) {
                change(meter, &cx);
            }
        }
    }
}
