//! When to sample and when to save. With no calls and nobody looking, no timer runs.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::{Recorder, Telemetry};

/// A crash loses this much of the roll-ups at most.
const SAVE_AFTER: Duration = Duration::from_secs(300);
/// And this much of usage.
const SAVE_USAGE_AFTER: Duration = Duration::from_secs(5);
/// A sample visits every scope under the engine's lock, so many scopes are sampled less often.
const SCOPES_A_SECOND: usize = 10_000;

/// What a sample tells the schedule.
pub(super) struct Sampled {
    /// Calls wait, so the next sample has something to show even if no call moves.
    pub queued: bool,
    pub unsaved: bool,
    pub scopes: usize,
}

/// Ends when the provider has left the configuration.
pub(super) async fn run(telemetry: Weak<Telemetry>, recorder: Arc<Recorder>) -> Option<()> {
    let (mut interval, mut save_due) = (Duration::from_secs(1), None);
    loop {
        match save_due {
            Some(due) if timeout_at(due, recorder.wake.notified()).await.is_err() => {
                save(telemetry.upgrade()?).await;
                save_due = None;
                continue;
            }
            Some(_) => {}
            None => recorder.wake.notified().await,
        }
        telemetry.upgrade()?.age_keys();
        let (mut began, mut queued) = (Instant::now(), false);
        while recorder.take_active() || queued {
            sleep(interval).await;
            let now = Instant::now();
            let sampled = telemetry.upgrade()?.sample(now - began);
            (began, queued) = (now, sampled.queued);
            interval = Duration::from_secs((1 + sampled.scopes / SCOPES_A_SECOND).min(30) as u64);
            save_due = save_due.or(sampled.unsaved.then_some(now + SAVE_AFTER));
            if save_due.take_if(|due| *due <= now).is_some() {
                save(telemetry.upgrade()?).await;
            }
        }
    }
}

/// Ends when the provider has left the configuration.
pub(super) async fn save_usage(telemetry: Weak<Telemetry>, recorder: Arc<Recorder>) -> Option<()> {
    loop {
        recorder.tally.has_rows.notified().await;
        telemetry.upgrade()?;
        sleep(SAVE_USAGE_AFTER).await;
        let telemetry = telemetry.upgrade()?;
        tokio::task::spawn_blocking(move || telemetry.save_usage()).await.ok()?;
    }
}

async fn save(telemetry: Arc<Telemetry>) {
    // It fails only when the runtime is ending, and the drain has saved by then.
    let _ = tokio::task::spawn_blocking(move || telemetry.save()).await;
}

/// For accounts that were counted before this start. In a fleet, those come with the others' ledger.
pub(super) async fn recall_names(telemetry: Weak<Telemetry>) -> Option<()> {
    while telemetry.upgrade()?.engine.fleet().is_some_and(|fleet| !fleet.joined) {
        sleep(Duration::from_secs(1)).await;
    }
    let telemetry = telemetry.upgrade().filter(|it| it.engine.has_accounts_without_names())?;
    tokio::task::spawn_blocking(move || telemetry.recall_names()).await.ok()
}
