//! Stored calls: jobs and the rows of `send`. Each attempt is put on record before it leaves, so that a
//! crash cannot hide a write.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use paceline_core::model::AccountId;
use paceline_core::retry::{Ending, Progress, Reason, Safety};

use super::Call;
use crate::attempt::Attempt;
use crate::engine::Rejection;
use crate::error::{ErrorKind, Result};
use crate::transport::Failure;

/// Where a stored call's progress is kept.
#[async_trait::async_trait]
pub trait Journal: Send + Sync {
    /// Returns once `progress`, which counts the attempt that is about to leave, is on the disk.
    async fn write_ahead(&self, progress: Progress) -> Result<(), String>;

    /// The attempt with this number has ended.
    fn ended(&self, _attempt: u32, _ending: Ending<'_>) {}

    /// The attempt did not leave after all. If this fails, a crash only leaves too much in doubt.
    async fn take_back(&self, progress: Progress);

    /// Sees to it that the write has the idempotency key of its earlier attempts. The error says that one in
    /// doubt had none, as when `idempotency` was configured only afterwards.
    fn restore_key(&self, name: &HeaderName, headers: &mut HeaderMap) -> Result<(), String>;

    /// False if another process may have taken the call over, so that nothing more may be written.
    fn is_held(&self) -> bool {
        true
    }
}

/// Makes a call go on from earlier attempts. Where it would wait to retry, it is deferred instead.
#[derive(Clone)]
pub struct Stored {
    pub progress: Progress,
    pub keep_trying: Duration,
    /// `None` where the caller keeps the progress itself.
    pub journal: Option<Arc<dyn Journal>>,
    /// From [`Engine::ticket`](crate::Engine::ticket). Without one, it joins the queue at the back.
    pub ticket: Option<u64>,
}

impl Call {
    /// Fails if the call cannot be sent again.
    pub fn resume(&mut self, Stored { progress, keep_trying, journal, ticket }: Stored) -> Result<()> {
        let (policy, now) = (&self.setup.rules.retry, self.engine.clock.now());
        let end = self.progress.resume(progress, keep_trying, policy, now);
        (self.journal, self.seq) = (journal, ticket);
        self.may_have_been_sent = progress.doubt.is_some();
        // A row that was handed to a gateway does not always know its account.
        if let Some((_, account)) = progress.doubt.filter(|(_, account)| *account != AccountId::DEFAULT) {
            self.stay_on(account);
        }
        end.map_or(Ok(()), |end| {
            Err(self.error(ErrorKind::Transport, end.reason.to_string(), self.report(end)))
        })
    }

    pub(super) fn restore_key(&self, headers: &mut HeaderMap) -> Result<()> {
        let (Some(journal), Safety::Keyed(_), Some(idempotency)) =
            (&self.journal, self.classified.safety, &self.setup.rules.idempotency)
        else {
            return Ok(());
        };
        journal.restore_key(&idempotency.header, headers).map_err(|cause| {
            self.error(ErrorKind::Transport, cause, self.report(self.progress.end(Reason::UnsafeToRepeat)))
        })
    }

    /// The attempt is held meanwhile: limits count on arrival, so the disk's time is not time in flight.
    pub(super) async fn write_ahead(&self, mut attempt: Attempt) -> Result<Attempt> {
        let Some(journal) = &self.journal else { return Ok(attempt) };
        attempt.hold();
        let progress = self.saved_progress().with_attempt(self.classified.safety, attempt.account);
        if let Err(cause) = journal.write_ahead(progress).await {
            attempt.give_back();
            return Err(self.reject(Rejection::Journal(cause)));
        }
        Ok(attempt)
    }

    /// For an attempt that was called off, or stopped by the loss of its lease. It counts for nothing.
    pub(super) async fn take_back(&self, attempt: Attempt, failure: &Failure) -> Result<()> {
        let was_called_off = attempt.called_off;
        attempt.give_back();
        if let Some(journal) = &self.journal {
            journal.take_back(self.saved_progress()).await;
        }
        if was_called_off { Ok(()) } else { Err(self.reject(Rejection::Journal(failure.to_string()))) }
    }
}
