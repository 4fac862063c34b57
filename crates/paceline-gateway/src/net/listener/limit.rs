//! How many connections are served at once.
//!
//! If callers took every descriptor, none of their calls could reach a provider, and none would end to
//! free one. So they get a part of the limit, and further ones are told to come back.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

/// For listeners, ledgers, the job store and the runtime.
const OWN_FILES: usize = 32;
/// Where the limit cannot be read.
const DEFAULT_LIMIT: u64 = 1024;
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

pub(crate) struct ConnectionLimit {
    pub count: usize,
    served: Arc<Semaphore>,
    refused: Arc<Semaphore>,
    warned: Mutex<Option<Instant>>,
}

pub(super) enum ConnectionPermit {
    Served(OwnedSemaphorePermit),
    Refused(OwnedSemaphorePermit),
}

impl ConnectionLimit {
    /// Those of the callers' ports, and those of the admin port, which callers must not crowd out.
    pub fn for_callers_and_admin() -> (Arc<Self>, Arc<Self>) {
        // Each held call keeps a connection, and shells start programs with as few as 256 descriptors.
        let limit = rlimit::increase_nofile_limit(u64::MAX).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot raise the limit on open files, which bounds the calls that can wait");
            rlimit::Resource::NOFILE.get_soft().unwrap_or(DEFAULT_LIMIT)
        });
        let limit = usize::try_from(limit).unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS);
        let few = (limit / 32).clamp(4, 256);
        // The last quarter is for connections to providers, which a waiting call does not need.
        let callers = limit.saturating_sub(OWN_FILES + 3 * few) / 4 * 3;
        (Self::new(callers.max(1), few), Self::new(few, few))
    }

    fn new(count: usize, refusals: usize) -> Arc<Self> {
        let (served, refused) = (Arc::new(Semaphore::new(count)), Arc::new(Semaphore::new(refusals)));
        Arc::new(Self { count, served, refused, warned: Mutex::new(None) })
    }

    /// While even the refusals are all under way, further connections wait in the system's backlog.
    pub(super) async fn take(&self) -> ConnectionPermit {
        let permit = tokio::select! {
            biased;
            Ok(permit) = Arc::clone(&self.served).acquire_owned() => return ConnectionPermit::Served(permit),
            Ok(permit) = Arc::clone(&self.refused).acquire_owned() => ConnectionPermit::Refused(permit),
        };
        self.warn(format_args!("turning connections away, since {} are open", self.count));
        permit
    }

    pub(super) fn warn(&self, trouble: impl Display) {
        let mut warned = self.warned.lock();
        if warned.is_none_or(|then| then.elapsed() >= BETWEEN_WARNINGS) {
            *warned = Some(Instant::now());
            tracing::warn!("{trouble}; raise the hard limit on open files (`ulimit -Hn`, or LimitNOFILE)");
        }
    }
}
