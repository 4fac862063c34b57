//! A call's dealings with the circuit breaker: every attempt is evidence, and stored calls wait there.

use std::pin::pin;
use std::sync::Arc;

use paceline_core::breaker::{Breakers, Change, Failure, Fault, Passage, Probe, Target, Waiter};
use paceline_core::model::{Claim, Id, Seconds, Span, Time};
use paceline_core::retry::{Attempts, Ending};
use tokio::time::timeout_at;

use crate::attempt::Attempt;
use crate::call::Call;
use crate::engine::{Engine, Rejection};
use crate::error::{ErrorKind, Result};

/// A stored call then goes back to its store for a moment, which notes why it waits.
const LONGEST_WAIT: Span = Span::MINUTE;
const SILENT: &str = "the provider has not yet answered the calls before it";

/// The right to be the next probe. Dropping it lets another call be chosen.
pub(crate) struct ProbeTurn {
    engine: Arc<Engine>,
    breaker: Id,
    probe: Probe,
}

impl Drop for ProbeTurn {
    fn drop(&mut self) {
        self.engine
            .with(|state, now| state.breakers.for_stored_work(self.breaker, now).end_probe(self.probe, now));
        self.engine.breaker_changed.notify_waiters();
    }
}

/// A call's place among those that wait for the outage to end.
struct Waiting {
    engine: Arc<Engine>,
    breaker: Id,
    waiter: Waiter,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.engine.with(|state, now| state.breakers.for_stored_work(self.breaker, now).leave(self.waiter));
    }
}

/// What an attempt's ending says of its host.
pub(crate) struct Evidence<'a> {
    host: Id,
    target: Target<'a>,
    fault: Option<Fault>,
    is_first: bool,
    /// It failed here or at another host, and so says nothing.
    is_void: bool,
}

impl<'a> Evidence<'a> {
    /// It comes before the call's progress counts the attempt.
    pub fn of(host: Id, claim: &'a Claim, call: &Attempts, attempt: &Attempt, ending: Ending<'_>) -> Self {
        let fault = Fault::of(ending);
        let is_void = fault.is_some() && (attempt.failed_locally || attempt.was_redirected);
        let target = Target { claim, is_safe: call.is_safe_to_repeat() };
        Self { host, target, fault, is_first: call.is_first_failure(ending), is_void }
    }

    pub fn tell(self, breakers: &mut Breakers, sent: Time, now: Time) -> Change {
        let Self { host, target, is_first, .. } = self;
        match self.fault {
            _ if self.is_void => Change::default(),
            Some(fault) => breakers.failed(host, Failure { fault, target, sent, is_first }, now),
            None => breakers.answered(host, target, sent, now),
        }
    }
}

impl Call {
    /// For a stored call: returns when the provider is up, or this call is to find out whether it is.
    pub(super) async fn wait_out_outage(&mut self) -> Result<()> {
        self.probe = None;
        let Some((waiting, began)) = self.start_waiting() else { return Ok(()) };
        let Waiting { engine, breaker, waiter } = &waiting;
        self.tell_witness("the end of an outage");
        let leaves_at = self.progress.last_chance().unwrap_or(Time::UNKNOWN).min(began + LONGEST_WAIT);
        loop {
            let changed = pin!(engine.breaker_changed.notified());
            let (released, down, is_stopping, now) = engine.with(|state, now| {
                let is_stopping = state.queue.stopping;
                let breaker = state.breakers.for_stored_work(*breaker, now);
                (breaker.release(*waiter, &self.setup.rules.retry, now), breaker.down(), is_stopping, now)
            });
            let mut next = match released {
                Ok(probe) => {
                    let turn = |probe| ProbeTurn { engine: Arc::clone(engine), breaker: *breaker, probe };
                    self.probe = probe.map(turn).map(Box::new);
                    return Ok(());
                }
                Err(next) => next.min(leaves_at),
            };
            if let Some(down) = down {
                let gives_up_at = self.progress.held_by_outage(down.since, &self.setup.rules.retry, now);
                next = next.min(gives_up_at.map_err(|end| {
                    self.error(ErrorKind::Transport, format!("{down}; {}", end.reason), self.report(end))
                })?);
            }
            if is_stopping || now >= leaves_at {
                return Err(self.reject(Rejection::Down(down.map_or(SILENT.into(), |it| it.to_string()))));
            }
            let _ = timeout_at(engine.clock.instant(next), changed).await;
        }
    }

    fn target(&self) -> Target<'_> {
        Target { claim: &self.classified.claim, is_safe: self.progress.is_safe_to_repeat() }
    }

    /// `None` if nothing holds the call.
    fn start_waiting(&self) -> Option<(Waiting, Time)> {
        let target = self.target();
        let (breaker, waiter, now) = self.engine.with(|state, now| {
            let id = state.breakers.id_for(self.host, target);
            let breaker = state.breakers.find(id)?;
            let is_held =
                breaker.down().is_some() || (!target.is_safe && breaker.silent_until(now).is_some());
            is_held.then(|| (id, breaker.join(target, self.progress.attempts() > 0), now))
        })?;
        Some((Waiting { engine: Arc::clone(&self.engine), breaker, waiter }, now))
    }

    /// For a stored call that has its turn. False if it has to give that back and wait.
    pub(super) async fn pass_breaker(&mut self, attempt: &mut Attempt) -> bool {
        loop {
            let changed = pin!(self.engine.breaker_changed.notified());
            let passage = self.engine.with(|state, now| {
                let id = state.breakers.id_for(self.host, self.target());
                let probe = self.probe.as_ref().filter(|turn| turn.breaker == id).map(|turn| turn.probe);
                attempt.breaker = probe.is_none().then_some(id);
                state.breakers.for_stored_work(id, now).pass(probe, self.progress.is_safe_to_repeat(), now)
            });
            match passage {
                Passage::Now => return true,
                Passage::Back => return false,
                Passage::At(time) => {
                    attempt.hold();
                    let _ = timeout_at(self.engine.clock.instant(time), changed).await;
                }
            }
        }
    }

    /// What follows [`Evidence::tell`], once the lock is let go.
    pub(super) fn announce(&mut self, change: &Change) {
        self.probe = None;
        if change.wakes {
            self.engine.breaker_changed.notify_waiters();
        }
        let provider = &self.engine.name;
        if let Some(down) = change.began {
            tracing::warn!(provider, "{down}");
        }
        if let Some(down) = change.ended {
            let length = Seconds((self.engine.clock.now() - down.since).into());
            tracing::warn!(provider, "{} answers again, after {length}", down.subject());
        }
    }
}
