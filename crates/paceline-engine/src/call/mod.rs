//! One call, from its classification through its attempts: wait for a turn, then conclude.

mod body;
mod credentials;
mod deployment;
mod journal;
mod late;
mod outage;
mod permit;
mod send;
mod tally;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use paceline_core::model::{AccountId, Claim, Id, Seconds, Span, Time, Unit};
use paceline_core::retry::{AttemptFacts, Attempts, Decision, Ending, Outcome, Progress, Reason, Safety};
use paceline_core::rules::{CallOptions, Classified, ClassifyError, Patience, Request, is_far_off};
use paceline_core::signal::Reading;

pub use self::body::Body;
use self::credentials::Credentials;
pub use self::journal::{Journal, Stored};
use self::outage::{Evidence, ProbeTurn};
pub use self::permit::{Permit, Retry};
use crate::attempt::Attempt;
use crate::engine::{Attempted, Engine, Rejection, Setup, Turn, Witness};
use crate::error::{CallError, ErrorKind, Report, Result};

/// A call that has been classified. [`Call::send`] or [`Call::permit`] takes it on from there.
pub struct Call {
    pub engine: Arc<Engine>,
    /// The rules that it was classified by.
    pub setup: Arc<Setup>,
    pub classified: Classified,
    pub witness: Option<Arc<dyn Witness>>,
    /// The memory that it holds while it waits.
    bytes: usize,
    progress: Attempts,
    journal: Option<Arc<dyn Journal>>,
    credentials: Credentials,
    /// Whose breaker it concerns.
    host: Id,
    probe: Option<Box<ProbeTurn>>,
    caller: Option<Arc<str>>,
    tenant: Option<Arc<str>>,
    /// Its place in the queue, which it keeps between attempts.
    seq: Option<u64>,
    waited: Span,
    /// The part of that which is in its caller's usage already.
    waited_before: Span,
    /// What it has waited before it came to the queue, which its first turn has less of.
    waited_outside: Span,
    /// In the queue, for its last turn.
    last_wait: Span,
    /// When its next attempt is due, and whether it must sleep until then or a pause will hold it.
    due: Option<(Time, bool)>,
    may_have_been_sent: bool,
    /// See [`Report::absorbed`].
    absorbed: u32,
}

impl Call {
    pub fn classify(engine: &Arc<Engine>, request: Request<'_>, options: &CallOptions) -> Result<Self> {
        let setup = engine.setup();
        let request = Request { path: setup.rules.below_base(request.path), ..request };
        let classified = setup.rules.classify(request, options).map_err(|error| {
            let kind = match error {
                ClassifyError::ImpossibleCost { .. } => ErrorKind::ImpossibleCost,
                _ => ErrorKind::InvalidOptions,
            };
            CallError::before_queue(kind, error.to_string())
        })?;
        tracing::trace!(provider = engine.name, "classified a call");
        let deadline = classified.patience.deadline.map(|time| engine.clock.now() + time.into());
        let progress = Attempts::new(classified.safety, deadline);
        let host = options.customer.as_deref().map_or(Id::NONE, Id::of);
        let names = (options.caller.clone(), options.tenant.as_deref().map(Arc::from));
        let mut call = Self::new(engine, setup, classified, progress, host, names);
        call.guess_points();
        Ok(call)
    }

    #[inline]
    fn new(
        engine: &Arc<Engine>,
        setup: Arc<Setup>,
        classified: Classified,
        progress: Attempts,
        host: Id,
        (caller, tenant): (Option<Arc<str>>, Option<Arc<str>>),
    ) -> Self {
        Self {
            engine: Arc::clone(engine),
            progress,
            setup,
            classified,
            witness: None,
            bytes: 0,
            journal: None,
            credentials: Credentials::default(),
            host,
            probe: None,
            caller,
            tenant,
            seq: None,
            last_wait: Span::ZERO,
            waited: Span::ZERO,
            waited_before: Span::ZERO,
            waited_outside: Span::ZERO,
            due: None,
            may_have_been_sent: false,
            absorbed: 0,
        }
    }

    /// Another like it, with the same deadline, for a call that has not begun.
    pub fn twin(&self) -> Self {
        let (setup, names) = (Arc::clone(&self.setup), (self.caller.clone(), self.tenant.clone()));
        let twin =
            Self::new(&self.engine, setup, self.classified.clone(), self.progress.clone(), self.host, names);
        Self { witness: self.witness.clone(), ..twin }
    }

    /// For a call that has not begun: it has waited this long in all, for another to answer it.
    pub fn set_waited(&mut self, waited: Duration) {
        (self.waited, self.waited_outside) = (waited.into(), waited.into());
    }

    /// How much longer it may wait for a turn.
    pub fn time_to_wait(&self) -> Duration {
        let by_deadline = self.progress.last_chance().map(|last| (last - self.engine.clock.now()).into());
        self.patience().in_queue.min(by_deadline.unwrap_or(Duration::MAX))
    }

    /// Takes up the latest guess of its points.
    fn guess_points(&mut self) {
        if let Classified { query: Some(query), cost, .. } = &mut self.classified {
            // The cost has that unit already, so there is room for it.
            let _ = cost.set(Unit::POINTS, self.engine.query_costs.lock().guess(*query));
        }
    }

    /// Whether its grant is no good: a reload has changed its limits, or answers have shown that it costs more.
    fn has_outgrown(&mut self, attempt: &mut Attempt, request: Request<'_>, options: &CallOptions) -> bool {
        let has_changed = self.reclassify(request, options);
        self.guess_points();
        attempt.query = self.classified.query;
        has_changed
            || attempt.query.is_some()
                && attempt.cost().of(Unit::POINTS) < self.classified.cost.of(Unit::POINTS)
    }

    /// Takes up the rules of a reload. Returns whether the call now counts under other limits, so that
    /// a grant for the old ones is no good.
    fn reclassify(&mut self, request: Request<'_>, options: &CallOptions) -> bool {
        if self.engine.is_current(&self.setup) {
            return false;
        }
        self.setup = self.engine.setup();
        let request = Request { path: self.setup.rules.below_base(request.path), ..request };
        let Ok(mut new) = self.setup.rules.classify(request, options) else {
            return false;
        };
        // What may be repeated, and where, was settled by the attempts so far.
        new.safety = self.classified.safety;
        if self.progress.in_doubt() {
            new.claim.account = self.classified.claim.account;
        }
        let has_changed = new.claim != self.classified.claim;
        self.classified = new;
        has_changed
    }

    /// A provider remembers an idempotency key for one account only, and only there can a write be looked for.
    fn stay_on(&mut self, account: AccountId) {
        if matches!(self.classified.safety, Safety::Keyed(_) | Safety::Unsafe)
            && self.classified.claim.account == AccountId::POOL
        {
            self.classified.claim.account = account;
        }
    }

    fn patience(&self) -> Patience {
        self.classified.patience.after(self.waited.into(), self.waited_outside.into())
    }

    fn saved_progress(&self) -> Progress {
        self.progress.progress(self.classified.claim.account, || self.engine.clock.now())
    }

    /// Stored work has asked to be paced and repeated, so it is even then.
    fn is_observed(&self) -> bool {
        self.engine.observes && !self.progress.is_stored()
    }

    /// The first attempt of a call that need not wait, without the cost of a future.
    fn admit_at_once(&mut self) -> Option<Attempt> {
        let Classified { claim, cost, .. } = &self.classified;
        let grant = if self.is_observed() {
            self.engine.overdraw(claim, cost)?
        } else if self.seq.is_none() && self.due.is_none() {
            self.engine.bypass(claim, cost, &mut self.seq)?
        } else {
            return None;
        };
        if let Some(observer) = &self.engine.observer {
            observer.waited(claim.lane, Default::default(), true);
        }
        Some(Attempt::new(Arc::clone(&self.engine), grant, &self.progress))
    }

    /// Waits out any backoff, and then for a turn, unless the call has been `granted` one.
    async fn admit(&mut self, mut granted: Option<Attempt>) -> Result<Attempt> {
        loop {
            let mut attempt = match granted.take() {
                Some(attempt) => attempt,
                None => self.wait_for_grant().await?,
            };
            // A grant is not used before a restart would know of it.
            self.engine.saved().await;
            if !attempt.is_stale() {
                return Ok(attempt);
            }
            attempt.hold();
            if attempt.ready().await {
                return Ok(attempt);
            }
        }
    }

    async fn wait_for_grant(&mut self) -> Result<Attempt> {
        let (due, must_sleep) = self.due.take().unwrap_or((Time::ZERO, false));
        let clock = &self.engine.clock;
        if must_sleep {
            self.tell_witness("the time of its retry");
            let began = clock.now();
            tokio::time::sleep_until(clock.instant(due)).await;
            self.waited = self.waited + (clock.now() - began);
        }
        let last_chance = self.progress.last_chance();
        if (self.seq.is_some() || self.progress.attempts() > 0)
            && last_chance.is_some_and(|last| clock.now() > last)
        {
            let late = Rejection::Late { wait: Span::ZERO, for_what: "its turn".into(), max_wait: None };
            return Err(self.reject(late));
        }
        let patience = self.patience();
        let mut turn = Turn {
            claim: &self.classified.claim,
            cost: self.classified.cost,
            seq: &mut self.seq,
            bytes: self.bytes,
            patience,
            witness: self.witness.as_deref(),
            wait_from: due,
            last_chance,
        };
        let (answer, waited) = self.engine.admit(&mut turn).await;
        (self.waited, self.last_wait) = (self.waited + waited, waited);
        if let Some(observer) = &self.engine.observer {
            observer.waited(self.classified.claim.lane, waited.into(), answer.is_ok());
        }
        let grant = answer.map_err(|rejection| self.reject(rejection))?;
        Ok(Attempt::new(Arc::clone(&self.engine), grant, &self.progress))
    }

    /// Tells the ledger how an attempt ended, and decides what follows.
    fn conclude(&mut self, attempt: &mut Attempt, ending: Ending<'_>, repeatable: bool) -> Decision {
        let rules = &self.setup.rules;
        let throttle = ending.reading().filter(|reading| reading.throttle.is_some());
        let wait_is_known =
            throttle.is_some_and(|reading| reading.wait.is_some() || rules.retry.penalty.is_some());
        // The pause holds the call for as long as the provider asked, and the pace then spreads
        // the backlog, so it can keep its place in line. A refused probe lets another go first.
        // A call that is refused again may have to wait longer than the pause.
        let pauses = throttle.is_some_and(Reading::pauses);
        let keeps_place = pauses && wait_is_known && !attempt.is_probe && self.progress.refusals() == 0;
        let other_account = self.classified.claim.account == AccountId::POOL
            && pauses
            && (wait_is_known || (self.progress.attempts() as usize + 1) < rules.accounts.len());
        let was_redirected = attempt.was_redirected;
        let is_bare = throttle.is_some() && !wait_is_known;
        let tested_a_guess = is_bare && self.was_held_by_a_guess(attempt);
        let moves = self.note_deployment(attempt, ending);
        let evidence = Evidence::of(self.host, &self.classified.claim, &self.progress, attempt, ending);
        let is_heard = ending.reading().is_some_and(|it| it.status < 400 || it.throttle.is_some());
        self.waited_outside = Span::ZERO;
        let (is_observed, max_wait) = (self.is_observed(), self.patience().max_wait);
        let (mut decision, change, took, now) = self.engine.with(|state, now| {
            if let (Some(model), true) = (&self.classified.model, is_heard) {
                state.admission.ledger().name_model(model);
            }
            let sent = attempt.report(state, ending, now);
            // The provider is not down while another deployment serves.
            let change =
                if moves { Default::default() } else { evidence.tell(&mut state.breakers, sent, now) };
            let random = if keeps_place { 0.0 } else { state.random.f64() };
            let is_down = change.is_down;
            let facts = AttemptFacts {
                sent,
                ending,
                was_redirected,
                repeatable,
                other_account,
                moves,
                is_inference: self.classified.is_inference,
                is_unknown_host: rules.is_unknown_host,
                max_wait,
                tested_a_guess,
                is_down,
                random,
            };
            let mut decision = self.progress.conclude(&rules.retry, &mut state.budget, facts, now);
            if is_observed {
                let would_retry = matches!(decision.outcome, Outcome::Retry | Outcome::Defer);
                state.observation.note_attempt(attempt.account, sent, ending.reading(), would_retry);
                if decision.outcome != Outcome::Success {
                    decision = self.progress.end(Reason::Observed);
                }
            }
            (decision, change, now - sent, now)
        });
        let whole = self.classified.patience.max_wait;
        if let (Reason::OverMaxWait { wait, .. }, true) = (&decision.reason, max_wait < whole) {
            decision.reason = Reason::OverMaxWaitInAll { wait: *wait, max_wait: whole };
        }
        self.absorbed += u32::from(throttle.is_some() && decision.outcome == Outcome::Retry);
        self.announce(&change);

        if is_bare && attempt.is_probe || throttle.is_some() && !is_bare && self.progress.refusals() > 2 {
            // The front of the line takes the refusals that find a limit, more than one call has attempts.
            self.seq = None;
        }
        self.may_have_been_sent |=
            was_redirected || (!matches!(ending, Ending::NotSent) && throttle.is_none());
        self.due = Some((now + decision.wait.into(), !keeps_place && !decision.wait.is_zero()));
        if decision.in_doubt {
            self.stay_on(attempt.account);
        }
        if let Some(used) = &mut attempt.used {
            used.is_deferred = decision.outcome == Outcome::Defer && !self.progress.is_stored();
        }
        self.observe(attempt, ending, took, Some(&decision));
        self.log(ending, &decision, attempt.failed_locally && self.progress.is_stored());
        decision
    }

    /// Ends an attempt that failed for its key alone, so that another key can be tried at once.
    fn skip(&mut self, attempt: &mut Attempt, ending: Ending<'_>) {
        let evidence = Evidence::of(self.host, &self.classified.claim, &self.progress, attempt, ending);
        let (change, took) = self.engine.with(|state, now| {
            let sent = attempt.report(state, ending, now);
            (evidence.tell(&mut state.breakers, sent, now), now - sent)
        });
        self.announce(&change);
        self.progress.count_attempt();
        self.credentials.skipped += 1;
        self.observe(attempt, ending, took, None);
    }

    /// Whether it was a pause of our own choosing, or a learned pace, that set the time of this attempt.
    fn was_held_by_a_guess(&self, attempt: &Attempt) -> bool {
        let has_no_limits = || self.setup.rules.groups().all(|group| group.limits.is_empty());
        self.last_wait > Span::SECOND && (attempt.is_probe || self.progress.refusals() > 0 && has_no_limits())
    }

    fn observe(&self, attempt: &Attempt, ending: Ending<'_>, took: Span, decision: Option<&Decision>) {
        if let Some(journal) = &self.journal {
            journal.ended(self.progress.attempts(), ending);
        }
        if let Some(observer) = &self.engine.observer {
            let Claim { lane, endpoint, .. } = self.classified.claim;
            let (account, caller, route) =
                (attempt.account, self.caller.as_deref(), attempt.route.as_deref());
            observer.attempted(&Attempted {
                account,
                caller,
                lane,
                endpoint,
                route,
                ending,
                is_local: attempt.failed_locally,
                took: took.into(),
                decision,
            });
        }
    }

    /// Paths and queries are never logged: they may hold secrets.
    fn log(&self, ending: Ending<'_>, decision: &Decision, is_local: bool) {
        let (provider, attempt, reason) = (&self.engine.name, self.progress.attempts(), &decision.reason);
        let status = ending.reading().map(|reading| reading.status);
        let wait_s = decision.wait.as_millis() as f64 / 1e3;
        match decision.outcome {
            Outcome::Success => tracing::debug!(provider, attempt, status, "success"),
            Outcome::Retry => {
                tracing::info!(provider, attempt, status, wait_s, "retrying, by {reason}")
            }
            Outcome::Defer => tracing::info!(provider, attempt, status, wait_s, "deferred: {reason}"),
            Outcome::Review => tracing::warn!(provider, attempt, status, "needs review: {reason}"),
            // Its caller knows better what comes of it.
            Outcome::Stop if is_local => tracing::debug!(provider, attempt, "not sent: {reason}"),
            Outcome::Stop if matches!(reason, Reason::NotRetryable(..500) | Reason::Observed) => {
                tracing::debug!(provider, attempt, status, "stopped: {reason}");
            }
            _ => tracing::warn!(provider, attempt, status, "stopped: {reason}"),
        }
    }

    fn read(&self, status: http::StatusCode, headers: &http::HeaderMap, body: &[u8]) -> Reading {
        let (dialect, now) = (&self.setup.rules.dialect, || self.engine.timestamp());
        let mut reading = paceline_core::signal::read(status.as_u16(), headers, body, dialect, now);
        reading.is_repeat = self.progress.refusals() > 0;
        reading.free = self.setup.rules.free(reading.status, self.classified.has_key);
        reading
    }

    fn report(&self, decision: Decision) -> Report {
        let waits = matches!(decision.outcome, Outcome::Retry | Outcome::Defer);
        self.report_of(decision.outcome, waits.then_some(decision.wait), Some(decision.reason))
    }

    fn report_of(&self, outcome: Outcome, retry_after: Option<Duration>, reason: Option<Reason>) -> Report {
        let is_far_off = outcome == Outcome::Defer
            && retry_after.is_some_and(|wait| is_far_off(wait, self.classified.patience.max_wait));
        Report {
            outcome,
            progress: self.saved_progress(),
            absorbed: self.absorbed,
            is_stored: self.progress.is_stored(),
            waited: self.waited.into(),
            retry_after,
            reason,
            is_far_off,
            is_left_to_caller: self.is_observed() || self.setup.rules.is_unknown_host,
        }
    }

    fn error(&self, kind: ErrorKind, message: String, report: Report) -> Box<CallError> {
        let may_have_been_sent = self.may_have_been_sent;
        Box::new(CallError { may_have_been_sent, ..CallError::new(kind, message, report) })
    }

    /// The error for a call that gets no turn.
    pub fn reject(&self, rejection: Rejection) -> Box<CallError> {
        let rules = &self.setup.rules;
        let (kind, wait, mut message) = match &rejection {
            &Rejection::Late { wait, ref for_what, max_wait } => {
                let patience = self.classified.patience;
                let bound = match max_wait.map(Duration::from) {
                    Some(most) if most <= patience.max_wait => {
                        format!("the maximum of {} (`max_wait`)", Seconds(patience.max_wait))
                    }
                    _ if patience.in_queue > patience.max_wait => {
                        "its deadline, or its SDK's timeout".to_owned()
                    }
                    _ => "its deadline".to_owned(),
                };
                let more = Seconds(wait.into());
                let message = match wait {
                    Span::ZERO => format!("the call waited for {for_what} until {bound} was reached"),
                    _ => format!("the call would wait {more} more for {for_what}, which is past {bound}"),
                };
                (ErrorKind::WaitTooLong, wait, message)
            }
            Rejection::QueueFull => {
                let (calls, bytes) = (rules.queue.calls, rules.queue.bytes);
                let bounds = format!("{calls} calls (`max_queue`) or {bytes} bytes (`max_queue_bytes`)");
                let message = format!("the queue is full at {bounds}; send less at once");
                (ErrorKind::QueueFull, Span::ZERO, message)
            }
            Rejection::LedgerFull(bound) => {
                (ErrorKind::QueueFull, Span::MINUTE, format!("{bound} is reached"))
            }
            Rejection::Journal(cause) => (ErrorKind::Transport, Span::secs(2), cause.clone()),
            Rejection::Down(outage) => (ErrorKind::WaitTooLong, Span::millis(100), outage.clone()),
            Rejection::Stopping => {
                (ErrorKind::WaitTooLong, Span::ZERO, "Paceline is stopping; send the call again".into())
            }
        };
        self.tally_rejection();
        let outcome = self.progress.postponed();
        if outcome == Outcome::Review {
            message.push_str("; an earlier attempt may have had its effect, so check at the provider");
        }
        tracing::debug!(provider = self.engine.name, %outcome, "{message}");
        let retry_after =
            (outcome == Outcome::Defer).then(|| if wait == Span::ZERO { Span::SECOND } else { wait }.into());
        let mut error = self.error(kind, message, self.report_of(outcome, retry_after, None));
        if let Rejection::Late { for_what, max_wait, .. } = rejection {
            let bound = max_wait.map_or(self.classified.patience.in_queue, Duration::from);
            error.report.is_far_off &= is_far_off(wait.into(), bound);
            self.tell_witness(&for_what);
            error.waiting_for = Some(for_what);
        }
        error
    }
}
