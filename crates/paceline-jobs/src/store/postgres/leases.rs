//! The leases that this process holds, which are as many as the dispatcher's window has jobs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::store::Lease;

pub(super) struct Leases {
    pub length: Duration,
    held: Mutex<HashMap<Lease, Held>>,
}

struct Held {
    leased_job: Arc<LeasedJob>,
    /// From before the server was asked, so the lease lasts at least its length from here.
    renewed: Moment,
    steps: i64,
}

/// What must be known of a job to end it without reading it first.
pub(super) struct LeasedJob {
    pub caller: String,
    pub id: String,
    pub ordering: Option<Vec<u8>>,
    pub notifies: bool,
}

/// By two clocks, since the monotonic one stands still while a machine is suspended.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, SystemTime);

impl Moment {
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl Leases {
    pub fn new(length: Duration) -> Self {
        Self { length, held: Mutex::default() }
    }

    pub fn length_ms(&self) -> i64 {
        self.length.as_millis().try_into().unwrap_or(i64::MAX)
    }

    pub fn between_renewals(&self) -> Duration {
        self.length / 4
    }

    /// The last quarter is left for a request that is written at the last moment to arrive.
    pub fn sure_for(&self) -> Duration {
        self.length - self.between_renewals()
    }

    pub fn add(&self, lease: Lease, leased_job: LeasedJob, asked: Moment) {
        self.held.lock().insert(lease, Held { leased_job: Arc::new(leased_job), renewed: asked, steps: 0 });
    }

    pub fn is_sure(&self, lease: Lease) -> bool {
        self.held.lock().get(&lease).is_some_and(|held| held.renewed.elapsed() < self.sure_for())
    }

    /// The number of the lease's next step, and its job.
    pub fn next_step(&self, lease: Lease) -> Option<(i64, Arc<LeasedJob>)> {
        let mut all = self.held.lock();
        let held = all.get_mut(&lease)?;
        held.steps += 1;
        Some((held.steps, Arc::clone(&held.leased_job)))
    }

    pub fn renewed(&self, lease: Lease, asked: Moment) {
        if let Some(held) = self.held.lock().get_mut(&lease).filter(|held| held.renewed.0 < asked.0) {
            held.renewed = asked;
        }
    }

    pub fn remove(&self, lease: Lease) {
        self.held.lock().remove(&lease);
    }

    /// The jobs, and their fences.
    pub fn all(&self) -> (Vec<i64>, Vec<i64>) {
        self.held.lock().keys().map(|lease| (lease.job, lease.fence)).unzip()
    }
}
