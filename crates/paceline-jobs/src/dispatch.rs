//! Takes jobs from the store as the window has room, and records what becomes of each.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use paceline_core::retry::AttemptResult;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::handle::Jobs;
use crate::history::History;
use crate::job::{Ending, Flow, Job, Progress, Request, later};
use crate::state::State;
use crate::store::{Claimed, Claims, Lease, Notification, Result, Room, Step, StoreError};
use crate::tickets::Ticket;

/// The wait before a store that has failed is asked again.
const AFTER_A_FAILURE: Duration = Duration::from_secs(2);
/// Jobs are due by the calendar, which can move while a timer runs.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// Ended jobs are removed in batches, at most this often.
const BETWEEN_PURGES: Duration = Duration::from_secs(60);

/// A job to carry as far as it can go without waiting long.
pub struct Run {
    pub job: Job,
    pub request: Request,
    pub progress: Progress,
    pub deadline: Option<Timestamp>,
    /// The lane of a job ordered after it, where that is higher than its own.
    pub inherited_lane: Option<String>,
    /// For an ordered job, which another may replace.
    pub ticket: Option<Arc<Ticket>>,
    pub checkpoint: Checkpoint,
}

pub enum Verdict {
    End(Ending),
    /// This job goes on at `until`.
    Wait {
        progress: Progress,
        until: Timestamp,
        reason: String,
    },
    /// It got no turn, and expects none before `until`. Neither would the jobs behind it.
    NoTurn {
        progress: Progress,
        until: Timestamp,
        reason: String,
    },
}

impl Run {
    pub fn no_turn(&self, wait: Duration, reason: String) -> Verdict {
        Verdict::NoTurn { progress: self.progress, until: later(self.checkpoint.now(), wait), reason }
    }
}

impl Verdict {
    /// The job will not be sent again.
    pub fn give_up(progress: Progress, reason: String) -> Self {
        let state = if progress.doubt.is_some() { State::Review } else { State::Stopped };
        Self::End(Ending { state, progress, reason: Some(reason), answer: None })
    }
}

/// Puts each attempt on record before it is written, so that a crash cannot hide one.
#[derive(Clone)]
pub struct Checkpoint(Arc<Held>);

struct Held {
    jobs: Jobs,
    flow: Flow,
    lease: Lease,
    began: AtomicBool,
    /// The store has turned down a step, since the job was cancelled or taken over.
    is_lost: AtomicBool,
    history: Mutex<History>,
    /// Those made before an operator's last retry.
    earlier_attempts: u32,
}

impl Held {
    async fn record(&self, step: Step) -> Result<Option<Vec<Flow>>> {
        let history = {
            let history = &mut *self.history.lock();
            history.keep_first(self.earlier_attempts + step.outcome().1.attempts);
            history.clone()
        };
        self.jobs.0.store.record(self.lease, step, &history, self.jobs.now()).await
    }
}

impl Checkpoint {
    /// See [`Jobs::now`].
    pub fn now(&self) -> Timestamp {
        self.0.jobs.now()
    }

    /// False if another gateway may have the job by now, so that nothing more may be written for it.
    pub fn is_held(&self) -> bool {
        self.0.jobs.0.store.holds(self.0.lease)
    }

    /// Records `progress`, which counts an attempt that is about to leave. After an error it must not leave.
    pub async fn sending(&self, progress: Progress) -> Result<()> {
        let Held { jobs, flow, began, .. } = &*self.0;
        if !began.swap(true, Ordering::Relaxed) {
            jobs.with_window(|window| window.began(*flow));
        }
        self.0.history.lock().begin(self.0.earlier_attempts + progress.attempts, self.now());
        self.record(Step::Sending(progress)).await
    }

    /// Notes how the attempt with this number has ended. It is stored with the job's next step.
    pub fn ended(&self, attempt: u32, result: AttemptResult, status: Option<u16>) {
        self.0.history.lock().end(self.0.earlier_attempts + attempt, result, status, self.now());
    }

    /// Takes back an attempt that was not written after all.
    pub async fn unsent(&self, progress: Progress) -> Result<()> {
        self.record(Step::Unsent(progress)).await
    }

    async fn record(&self, step: Step) -> Result<()> {
        let recorded = self.0.record(step).await?;
        self.0.is_lost.fetch_or(recorded.is_none(), Ordering::Relaxed);
        recorded.map(drop).ok_or_else(|| StoreError::Failed("the job was cancelled or taken over".into()))
    }
}

/// What sends jobs.
#[async_trait::async_trait]
pub trait Sender: Send + Sync + 'static {
    async fn send(&self, run: Run) -> Verdict;
}

impl Jobs {
    /// Sends jobs through `sender`, and removes old ones, until [`Jobs::stop`].
    pub fn start(&self, sender: Arc<dyn Sender>) {
        let jobs = self.clone();
        let work =
            async move { tokio::join!(jobs.dispatch(sender), jobs.follow_notifications(), jobs.purge()) };
        self.0.tasks.spawn(self.0.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Takes no more jobs, gives back those that have not had their turn, and waits for the rest.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        self.0.store.close().await;
    }

    /// Learns of the jobs that were stored before this process began, and of what others do.
    async fn follow_notifications(&self) {
        let mut notifications = vec![Notification::Missed];
        loop {
            for item in notifications {
                match item {
                    Notification::Due(flow, due) => self.expect_jobs([(flow, due)]),
                    Notification::Settled(job) => self.waker(job).notify_waiters(),
                    Notification::Recalled(job) => {
                        self.recall(job);
                        self.waker(job).notify_waiters();
                    }
                    Notification::Missed => {
                        let flows = persist(&self.0.stopping, || self.0.store.flows()).await;
                        self.expect_jobs(flows.unwrap_or_default());
                        self.0.wakers.iter().for_each(Notify::notify_waiters);
                    }
                }
            }
            notifications = self.0.store.notifications().await;
        }
    }

    fn expect_jobs(&self, flows: impl IntoIterator<Item = (Flow, Timestamp)>) {
        let now = self.now();
        self.with_window(|window| flows.into_iter().for_each(|(flow, due)| window.wake(flow, due.max(now))));
    }

    async fn dispatch(&self, sender: Arc<dyn Sender>) {
        loop {
            let now = self.now();
            let next = self.0.window.lock().next_claim(now);
            match next {
                Ok((flow, room)) => drop(self.0.tasks.spawn(self.clone().claim(flow, room, sender.clone()))),
                Err(None) => self.0.replan.notified().await,
                Err(Some(time)) => {
                    let wait = time.duration_since(now).unsigned_abs().min(LONGEST_SLEEP);
                    drop(timeout(wait, self.0.replan.notified()).await);
                }
            }
        }
    }

    async fn claim(self, flow: Flow, room: Room, sender: Arc<dyn Sender>) {
        let claims = self.0.store.claim(flow, room, self.now()).await.unwrap_or_else(|error| {
            tracing::error!("jobs are held up: {error}");
            Claims { jobs: Vec::new(), next: Some(later(self.now(), AFTER_A_FAILURE)) }
        });
        let bytes = claims.jobs.iter().map(|claimed| claimed.request.size()).sum();
        // Behind the flows that have waited longer.
        let next = claims.next.map(|next| next.max(self.now()));
        self.with_window(|window| window.claimed(flow, claims.jobs.len(), bytes, next));
        for claimed in claims.jobs {
            self.0.tasks.spawn(self.clone().carry(flow, claimed, sender.clone()));
            // Lets it join the engine's queue before the next, so that a flow keeps its order.
            tokio::task::yield_now().await;
        }
    }

    async fn carry(self, flow: Flow, claimed: Claimed, sender: Arc<dyn Sender>) {
        let Claimed { lease, job, progress, deadline, inherited_lane, place, request } = claimed;
        let (id, bytes, (began, is_lost)) = (job.id.clone(), request.size(), Default::default());
        let (history, earlier_attempts) =
            (Mutex::new(job.history.clone()), job.attempts.saturating_sub(progress.attempts));
        let held =
            Arc::new(Held { jobs: self.clone(), flow, lease, began, is_lost, history, earlier_attempts });
        let checkpoint = Checkpoint(Arc::clone(&held));
        let ticket = place.map(|place| self.0.tickets.lock().of(place));
        let run = Run { job, request, progress, deadline, inherited_lane, ticket, checkpoint };
        let epoch = self.0.window.lock().epoch;
        let verdict = self.send(run, sender, &held).await;
        let is_recalled = verdict.is_none();
        if let Some(place) = place.filter(|_| !is_recalled) {
            self.0.tickets.lock().used(place);
        }

        let now = self.now();
        let wait = |progress, not_before, binds, reason| Step::Wait { progress, not_before, binds, reason };
        let (step, due) = match verdict {
            Some(Verdict::End(ending)) => (Step::End(ending), None),
            Some(Verdict::Wait { progress, until, reason }) => {
                (wait(progress, Some(until), true, Some(reason)), Some(until))
            }
            Some(Verdict::NoTurn { progress, until, reason }) => {
                self.with_window(|window| window.stall(flow, epoch, until, now));
                (wait(progress, Some(until), false, Some(reason)), Some(now))
            }
            None => (wait(progress, None, false, None), Some(now)),
        };
        // What an attempt did is known only here, so it is worth holding up a stop for.
        let began = held.began.load(Ordering::Relaxed);
        let give_up = if began { CancellationToken::new() } else { self.0.stopping.clone() };
        let gained = persist(&give_up, || held.record(step.clone())).await;
        if let (Some(None), Step::End(Ending { answer: Some(answer), .. })) = (&gained, &step) {
            let status = answer.status.as_u16();
            tracing::warn!(job = id, status, "a job's lease had ended before its answer could be recorded");
        }
        self.wake(gained.flatten().unwrap_or_default());
        self.with_window(|window| {
            if let Some(due) = due {
                window.wake(flow, due);
            }
            if is_recalled {
                window.recalled(flow);
            }
            window.left(flow, began, bytes);
        });
        self.waker(lease.job).notify_waiters();
    }

    /// `None` if the job was recalled before its turn came, or found just then that it had been cancelled.
    async fn send(&self, run: Run, sender: Arc<dyn Sender>, held: &Held) -> Option<Verdict> {
        let recall: CancellationToken = self.0.stopping.child_token();
        self.0.recalls.lock().insert(held.lease, recall.clone());
        let ticket = run.ticket.clone();
        let mut sending = pin!(async {
            let _in_use = match &ticket {
                Some(ticket) => Some(ticket.in_use.lock().await),
                None => None,
            };
            sender.send(run).await
        });
        let verdict = match recall.run_until_cancelled(&mut sending).await {
            None if held.began.load(Ordering::Relaxed) => Some(sending.await),
            verdict => verdict,
        };
        self.0.recalls.lock().remove(&held.lease);
        // That says nothing of the jobs behind it, which a verdict of no turn would hold up.
        verdict.filter(|it| !(matches!(it, Verdict::NoTurn { .. }) && held.is_lost.load(Ordering::Relaxed)))
    }

    async fn purge(&self) {
        loop {
            let retention = self.0.bounds.lock().retention;
            let horizon = self.now().checked_sub(retention).unwrap_or(Timestamp::MIN);
            let oldest = persist(&self.0.stopping, || self.0.store.purge(horizon)).await.flatten();
            if let Some(wait) = until_next_purge(oldest, horizon, retention) {
                drop(timeout(wait, self.0.rebound.notified()).await);
            }
        }
    }
}

/// `None` while the oldest ended job is still before the horizon.
fn until_next_purge(oldest: Option<Timestamp>, horizon: Timestamp, retention: Duration) -> Option<Duration> {
    let wait = match oldest {
        Some(oldest) if oldest.as_millisecond() < horizon.as_millisecond() => return None,
        // After the clock is set back, a job that ends now is due before the oldest.
        Some(oldest) => oldest.duration_since(horizon).unsigned_abs().min(retention),
        None => retention,
    };
    Some(wait.max(retention.clamp(Duration::from_secs(1), BETWEEN_PURGES)))
}

/// Asks until the store answers, as when a full disk has been cleared or a server is back.
async fn persist<T, F: Future<Output = Result<T>>>(
    give_up: &CancellationToken,
    ask: impl Fn() -> F,
) -> Option<T> {
    let mut is_logged = false;
    loop {
        match ask().await {
            Ok(answer) => return Some(answer),
            Err(_) if std::mem::replace(&mut is_logged, true) => {}
            Err(error) => tracing::error!("jobs are held up: {error}"),
        }
        give_up.run_until_cancelled(sleep(AFTER_A_FAILURE)).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_purge_is_due_with_the_oldest_job_and_within_the_retention() {
        let horizon = Timestamp::UNIX_EPOCH;
        let wait = |oldest| until_next_purge(oldest, horizon, 2 * HOUR);
        assert_eq!(wait(Some(horizon - HOUR)), None);
        assert_eq!(wait(Some(horizon)), Some(BETWEEN_PURGES));
        assert_eq!(wait(Some(horizon + HOUR)), Some(HOUR));
        assert_eq!(wait(Some(horizon + 100 * HOUR)), Some(2 * HOUR), "the clock was set back");
        assert_eq!(wait(None), Some(2 * HOUR));
    }
}
