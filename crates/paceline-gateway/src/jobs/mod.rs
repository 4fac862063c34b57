//! Durable jobs at the gateway. `intake` stores a call, `sender` is the service through which
//! [`paceline_jobs`] sends it, and `results` answers its caller.

mod duplicate;
mod intake;
pub(crate) mod results;
mod sender;
mod webhook;
mod wishes;

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use paceline_core::config::{Config, JobSettings};
use paceline_core::signal::{self, Dialect};
use paceline_jobs::store::Sqlite;
use paceline_jobs::{Bounds, Jobs, StoreError};

pub(crate) use self::intake::Intake;
pub(crate) use self::sender::JobSender;
pub(crate) use self::webhook::Webhook;
use crate::problem::{Code, Problem};
use crate::site::DataFolder;

/// The gateway's jobs, or why it has none.
pub(crate) struct JobDesk(Result<Jobs, StoreError>);

impl JobDesk {
    /// A folder that the user chose must work. Without the default one, held calls are still served.
    pub async fn open(config: &Config, data: &DataFolder) -> Result<Self, String> {
        match Sqlite::open(&data.path.join("jobs")) {
            Ok(store) => Ok(Self(Ok(Jobs::new(store, bounds(config.jobs))))),
            Err(error) if data.chosen => Err(error.to_string()),
            Err(error) => {
                tracing::warn!("running without jobs: {error}");
                Ok(Self(Err(error)))
            }
        }
    }

    pub fn get(&self) -> Result<&Jobs, Problem> {
        self.0.as_ref().map_err(|error| error.clone().into())
    }

    pub fn start(&self, sender: JobSender) {
        if let Ok(jobs) = &self.0 {
            jobs.start(sender);
        }
    }

    pub fn reload(&self, config: &Config) {
        if let Ok(jobs) = &self.0 {
            jobs.reconfigure(bounds(config.jobs));
        }
    }

    /// Ends when the attempts in flight are on record.
    pub async fn stop(&self) {
        if let Ok(jobs) = &self.0 {
            jobs.stop().await;
        }
    }
}

fn bounds(settings: JobSettings) -> Bounds {
    Bounds { retention: settings.retention.0, bytes: settings.max_bytes.0 as u64 }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Full(detail) => Self::new(Code::StoreFull, detail),
            StoreError::Failed(detail) => Self::new(Code::StoreUnavailable, detail),
        }
    }
}

/// The wait that an answer's headers ask for.
fn stated_wait(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let reading = signal::read(status.as_u16(), headers, b"", &Dialect::default(), Timestamp::now);
    reading.wait.map(|wait| wait.duration)
}
