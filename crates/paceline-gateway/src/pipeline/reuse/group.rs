//! Identical reads that have not been sent.
//!
//! Members with the same claim meet the same limits, so one call waits for them all. Where their lanes, tenants or
//! budgets differ, one waits for each, and none is held up by another's. The first call to get its turn closes the
//! group, and is sent for everyone. So no answer is older than any of its members.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use paceline_core::model::{Claim, Lane};
use paceline_core::reuse::Key;
use parking_lot::Mutex;
use tokio::sync::{Mutex as Turns, OwnedMutexGuard, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::outcome::Outcome;

/// Where a read has many readers, a group waits for the answer to the one before it, until that has been under way for
/// this long. Reads gather meanwhile, and the answer brings the newest ETag.
const GATHER: Duration = Duration::from_secs(1);
/// How many groups in a row wait so, after one has shown that there are more than two readers. Two would only take turns.
const GATHERINGS: u8 = 3;

/// The newest group of each read. There are no more of them than callers on the line.
#[derive(Default)]
pub(super) struct Groups(Mutex<HashMap<Key, Weak<Group>>>);

pub(super) struct Group {
    key: Key,
    groups: Arc<Groups>,
    before: Option<(Departure, CancellationToken)>,
    /// Those that are left of [`GATHERINGS`], with its own.
    gatherings: u8,
    lines: Mutex<HashMap<Claim, Weak<Turns<()>>>>,
    departure: OnceLock<Departure>,
    closed: CancellationToken,
    /// Cancelled when it is dropped.
    ended: CancellationToken,
    pub is_sending: watch::Sender<bool>,
    /// Its receivers are the members.
    outcome: watch::Sender<Option<Arc<Outcome>>>,
}

#[derive(Clone, Copy)]
struct Departure {
    at: Instant,
    lane: Lane,
}

pub(super) struct Member {
    pub group: Arc<Group>,
    outcome: watch::Receiver<Option<Arc<Outcome>>>,
}

impl Groups {
    pub fn join(self: &Arc<Self>, key: Key) -> Member {
        // Declared before the lock, since dropping the last handle on a group takes it.
        let newest;
        let mut groups = self.0.lock();
        newest = groups.get(&key).and_then(Weak::upgrade);
        let (mut before, mut gatherings) = (None, 0);
        if let Some(group) = &newest {
            // In this order, a group that is seen to be open counts the member when it closes.
            let outcome = group.outcome.subscribe();
            let Some(departure) = group.departure.get() else {
                return Member { group: Arc::clone(group), outcome };
            };
            before = Some((*departure, group.ended.clone()));
            drop(outcome);
            gatherings = if group.has_company() { GATHERINGS } else { group.gatherings.saturating_sub(1) };
        }
        let (sender, outcome) = watch::channel(None);
        let (lines, departure, closed, ended, is_sending) = Default::default();
        let group = Group {
            key,
            groups: Arc::clone(self),
            before,
            gatherings,
            lines,
            departure,
            closed,
            ended,
            is_sending,
            outcome: sender,
        };
        let group = Arc::new(group);
        groups.insert(key, Arc::downgrade(&group));
        Member { group, outcome }
    }
}

impl Member {
    pub async fn outcome(&mut self) -> Arc<Outcome> {
        let outcome = self.outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Arc::new(Outcome::Unshared))
    }
}

impl Group {
    /// Waits until no other call waits for this claim. `None` if the group has closed by then.
    pub async fn enter(self: &Arc<Self>, claim: &Claim) -> Option<Entry> {
        let turn = self.closed.run_until_cancelled(self.line(claim).lock_owned()).await?;
        Some(Entry {
            group: Arc::clone(self),
            lane: claim.lane,
            has_won: AtomicBool::new(false),
            _turn: turn,
        })
    }

    fn line(&self, claim: &Claim) -> Arc<Turns<()>> {
        let mut lines = self.lines.lock();
        lines.get(claim).and_then(Weak::upgrade).unwrap_or_else(|| {
            if lines.len().is_power_of_two() {
                lines.retain(|_, line| line.strong_count() > 0);
            }
            let line = Arc::default();
            lines.insert(claim.clone(), Arc::downgrade(&line));
            line
        })
    }

    /// Whether more than one read is under way, in it and in the group before.
    fn has_company(&self) -> bool {
        self.members() > 1 || self.before.as_ref().is_some_and(|(_, ended)| !ended.is_cancelled())
    }

    pub fn members(&self) -> usize {
        self.outcome.receiver_count()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.ended.cancel();
        let mut groups = self.groups.0.lock();
        if groups.get(&self.key).is_some_and(|newest| newest.strong_count() == 0) {
            groups.remove(&self.key);
        }
    }
}

/// One of the calls that wait for a group.
pub(in crate::pipeline) struct Entry {
    pub(super) group: Arc<Group>,
    lane: Lane,
    has_won: AtomicBool,
    _turn: OwnedMutexGuard<()>,
}

impl Entry {
    /// Ask before each attempt. False if another call is sent for the group.
    pub fn wins(&self) -> bool {
        if self.group.departure.set(Departure { at: Instant::now(), lane: self.lane }).is_ok() {
            self.has_won.store(true, Ordering::Relaxed);
            self.group.closed.cancel();
        }
        self.has_won()
    }

    pub(super) fn has_won(&self) -> bool {
        self.has_won.load(Ordering::Relaxed)
    }

    /// See [`GATHER`]. A call that outranks the one before, or that has little `time_to_wait`, goes on at once.
    pub(super) async fn gather(&self, time_to_wait: Duration) {
        if let Some((before, ended)) = &self.group.before
            && self.group.gatherings > 0
            && !self.lane.outranks(before.lane)
            && time_to_wait > 2 * GATHER
        {
            let _ = timeout_at(before.at + GATHER, ended.cancelled()).await;
        }
    }

    /// Returns once another call has won, or every member has left.
    pub(super) async fn is_not_needed(&self) {
        let has_lost = async {
            self.group.closed.cancelled().await;
            !self.has_won()
        };
        tokio::select! {
            () = self.group.outcome.closed() => {}
            true = has_lost => {}
        }
    }

    pub(super) fn publish(&self, outcome: Outcome) {
        self.group.outcome.send_replace(Some(Arc::new(outcome)));
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if self.has_won() && self.group.outcome.borrow().is_none() {
            self.publish(Outcome::Unshared);
        }
    }
}
