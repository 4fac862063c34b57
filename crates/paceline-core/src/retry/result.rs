//! How an attempt ended, in the words of metrics and of a job's history.

use serde::{Deserialize, Serialize};

use super::Ending;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AttemptResult {
    Accepted,
    Refused,
    ClientError,
    ServerError,
    Unknown,
    NotSent,
}

impl AttemptResult {
    pub fn of(ending: Ending<'_>) -> Self {
        match ending {
            Ending::NotSent => Self::NotSent,
            Ending::Unknown => Self::Unknown,
            Ending::Answered(reading) if reading.throttle.is_some() => Self::Refused,
            Ending::Answered(reading) => Self::of_status(reading.status),
        }
    }

    pub fn of_status(status: u16) -> Self {
        match status {
            ..400 => Self::Accepted,
            400..500 => Self::ClientError,
            500.. => Self::ServerError,
        }
    }
}
