//! A grant in use.

use std::sync::Arc;

use paceline_core::AccountId;
use paceline_core::admission::Pass;
use paceline_core::call::Call;
use paceline_core::cost::Cost;
use paceline_core::retry::Ending;
use paceline_core::time::Time;

use super::{Engine, State};

/// Leave to send one attempt now. It holds a concurrency slot until the response has ended.
pub struct Attempt {
    engine: Arc<Engine>,
    /// `None` once its slot is free.
    grant: Option<Pass>,
    pub(crate) account: AccountId,
    pub(crate) is_probe: bool,
    is_safe_to_repeat: bool,
    last_chance: Option<Time>,
    pub(crate) held: bool,
    /// [`Attempt::proceed`] said no, so the call goes back in line with no attempt spent.
    pub(crate) called_off: bool,
    /// No body follows, so its report also frees its slot.
    pub(crate) ends_with_report: bool,
    /// What the provider reported that the call cost.
    pub(crate) real_cost: Option<Cost>,
}

impl Attempt {
    pub(crate) fn new(engine: Arc<Engine>, grant: Pass, call: &Call) -> Self {
        let (account, is_probe) = (grant.account(), grant.is_probe());
        Self {
            engine,
            grant: Some(grant),
            account,
            is_probe,
            is_safe_to_repeat: call.is_safe_to_repeat(),
            last_chance: call.last_chance(),
            held: false,
            called_off: false,
            ends_with_report: false,
            real_cost: None,
        }
    }

    /// Says that the request cannot be written yet, as when a connection must be opened first.
    /// Limits count on arrival, so its cost starts to age only at [`Attempt::proceed`].
    pub fn hold(&mut self) {
        if let (Some(grant), false) = (&mut self.grant, self.held) {
            self.engine.with(|state, now| state.admission.hold(grant, now));
            self.held = true;
        }
    }

    /// Says that a held request is about to be written. If this returns false, a pause has begun or
    /// the deadline has passed meanwhile: write nothing, and fail with [`Failure::not_sent`](crate::Failure::not_sent).
    #[must_use]
    pub fn proceed(&mut self) -> bool {
        if let (Some(grant), true) = (&mut self.grant, self.held) {
            self.called_off = !self.engine.with(|state, now| {
                self.last_chance.is_none_or(|last| now <= last) && state.admission.write(grant, now)
            });
            self.held = self.called_off;
        }
        !self.called_off
    }

    #[doc(hidden)]
    pub fn account(&self) -> AccountId {
        self.account
    }

    /// Whether the request could be sent again if this attempt got no answer.
    #[doc(hidden)]
    pub fn is_safe_to_repeat(&self) -> bool {
        self.is_safe_to_repeat
    }

    #[doc(hidden)]
    pub fn is_called_off(&self) -> bool {
        self.called_off
    }

    pub(crate) fn cost(&self) -> Cost {
        self.grant.as_ref().map_or(Cost::ONE_REQUEST, Pass::cost)
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Tells the ledger how the attempt ended. Returns when it was sent.
    pub(crate) fn report(&mut self, state: &mut State, ending: Ending<'_>, now: Time) -> Time {
        let Some(grant) = &mut self.grant else { return now };
        match ending {
            Ending::NotSent => state.admission.unsent(grant, now),
            Ending::Answered(reading) => state.admission.answered(grant, reading, now),
            Ending::Unknown => {}
        }
        let sent = grant.sent();
        if let Some(grant) = self.grant.take_if(|_| self.ends_with_report) {
            state.admission.finish(grant, self.real_cost, now);
        }
        sent
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(grant) = self.grant.take() {
            self.engine.with(|state, now| state.admission.finish(grant, self.real_cost, now));
        }
    }
}

impl std::fmt::Debug for Attempt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attempt").field("limiter", &self.engine.name).finish_non_exhaustive()
    }
}
