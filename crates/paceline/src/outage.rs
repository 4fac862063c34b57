//! A call's dealings with the circuit breaker: every attempt is evidence, and stored calls wait there.

use std::pin::pin;
use std::sync::Arc;

use paceline_core::Id;
use paceline_core::breaker::{Breakers, Down, Failure, Fault, Passage, Probe, Waiter};
use paceline_core::call;
use paceline_core::ledger::Claim;
use paceline_core::retry::Ending;
use paceline_core::time::{Span, Time};
use paceline_core::units::Seconds;
use tokio::time::timeout_at;

use crate::call::Call;
use crate::engine::{Attempt, Engine, Turned};
use crate::error::{Error, ErrorKind};

/// A stored call then goes back to its store for a moment, which notes why it waits.
const LONGEST_WAIT: Span = Span::MINUTE;

/// The right to be the next probe. Dropping it lets another call be chosen.
pub(crate) struct ProbeTurn {
    engine: Arc<Engine>,
    host: Id,
    probe: Probe,
}

impl Drop for ProbeTurn {
    fn drop(&mut self) {
        self.engine
            .with(|state, now| state.breakers.for_stored_work(self.host, now).end_probe(self.probe, now));
        self.engine.breaker_changed.notify_waiters();
    }
}

/// A call's place among those that wait for the outage to end.
struct Waiting {
    engine: Arc<Engine>,
    host: Id,
    waiter: Waiter,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.engine.with(|state, now| state.breakers.for_stored_work(self.host, now).leave(self.waiter));
    }
}

/// What an attempt's ending says of its host.
pub(crate) struct Evidence<'a> {
    host: Id,
    claim: &'a Claim,
    fault: Option<Fault>,
    is_first: bool,
    /// It failed here or at another host, and so says nothing.
    is_void: bool,
}

impl<'a> Evidence<'a> {
    /// It comes before the call's progress counts the attempt.
    pub fn of(host: Id, claim: &'a Claim, call: &call::Call, attempt: &Attempt, ending: Ending<'_>) -> Self {
        let fault = Fault::of(ending);
        let is_void = fault.is_some() && (attempt.failed_locally || attempt.was_redirected);
        Self { host, claim, fault, is_first: call.is_first_failure(ending), is_void }
    }

    pub fn tell(self, breakers: &mut Breakers, sent: Time, now: Time) -> Change {
        let breaker = match self.fault {
            _ if self.is_void => None,
            Some(_) => breakers.for_a_failure(self.host, now),
            None => breakers.find(self.host, now),
        };
        let mut change = Change::default();
        let Some(breaker) = breaker else { return change };
        if let Some(fault) = self.fault {
            let failure = Failure { fault, claim: self.claim, sent, is_first: self.is_first };
            change.went_down = breaker.failed(failure, now).then_some(fault);
        } else {
            let down = breaker.down();
            change.lets_calls_go = breaker.answered(sent, now);
            change.came_back_after = down.filter(|_| change.lets_calls_go).map(|down| now - down.since);
        }
        change.is_down = breaker.down().is_some();
        change
    }
}

/// What an attempt has changed.
#[derive(Default)]
pub(crate) struct Change {
    pub is_down: bool,
    went_down: Option<Fault>,
    came_back_after: Option<Span>,
    lets_calls_go: bool,
}

impl Call {
    /// For a stored call: returns when the provider is up, or this call is to find out whether it is.
    pub async fn wait_out_outage(&mut self) -> Result<(), Error> {
        self.probe = None;
        let (engine, host) = (Arc::clone(&self.engine), self.host);
        let Some((waiter, began)) = engine.with(|state, now| {
            let breaker = state.breakers.find(host, now).filter(|breaker| breaker.down().is_some())?;
            let (is_safe, has_been_tried) = (self.progress.is_safe_to_repeat(), self.progress.attempts() > 0);
            Some((breaker.join(&self.classified.claim, is_safe, has_been_tried), now))
        }) else {
            return Ok(());
        };
        let _waiting = Waiting { engine: Arc::clone(&engine), host, waiter };
        let leaves_at = self.progress.last_chance().unwrap_or(Time::UNKNOWN).min(began + LONGEST_WAIT);
        loop {
            let changed = pin!(engine.breaker_changed.notified());
            let (released, down, is_stopping, now) = engine.with(|state, now| {
                let is_stopping = state.is_stopping();
                let breaker = state.breakers.for_stored_work(host, now);
                (breaker.release(waiter, &self.setup.rules.retry, now), breaker.down(), is_stopping, now)
            });
            let (Err(next), Some(down)) = (released, down) else {
                self.probe = released
                    .ok()
                    .flatten()
                    .map(|probe| Box::new(ProbeTurn { engine: Arc::clone(&engine), host, probe }));
                return Ok(());
            };
            let gives_up_at =
                self.progress.held_by_outage(down.since, &self.setup.rules.retry, now).map_err(|end| {
                    let message = format!("{}; {}", describe(down), end.reason);
                    self.error(ErrorKind::Transport, message, self.report(end))
                })?;
            if is_stopping || now >= leaves_at {
                return Err(self.turned_away(Turned::Down(describe(down))));
            }
            let _ = timeout_at(engine.clock.instant(next.min(leaves_at).min(gives_up_at)), changed).await;
        }
    }

    /// For a stored call that has its turn. False if it has to wait for an outage to end.
    pub async fn pass_breaker(&mut self, attempt: &mut Attempt) -> bool {
        let probe = self.probe.as_ref().map(|turn| turn.probe);
        attempt.breaker = probe.is_none().then_some(self.host);
        loop {
            let changed = pin!(self.engine.breaker_changed.notified());
            match self
                .engine
                .with(|state, now| state.breakers.for_stored_work(self.host, now).pass(probe, now))
            {
                Passage::Now => return true,
                Passage::Down => return false,
                Passage::At(time) => {
                    attempt.hold();
                    let _ = timeout_at(self.engine.clock.instant(time), changed).await;
                }
            }
        }
    }

    /// What follows [`Evidence::tell`], once the lock is let go.
    pub fn announce(&mut self, change: &Change) {
        self.probe = None;
        if change.lets_calls_go {
            self.engine.breaker_changed.notify_waiters();
        }
        let provider = &self.engine.name;
        if let Some(fault) = change.went_down {
            tracing::warn!(provider, "the provider is down: {fault}");
        }
        if let Some(length) = change.came_back_after {
            tracing::warn!(provider, "the provider answers again, after {}", Seconds(length.into()));
        }
    }
}

fn describe(down: Down) -> String {
    format!("the provider is down: {}", down.fault)
}
