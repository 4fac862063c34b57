//! The lines of a record. This is the stored format.

use paceline_core::model::AccountId;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
/// The last line of a run in which every row has ended.
pub const FINISHED: &[u8] = b"{\"finished\":true}\n";

/// The first line.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub version: u32,
    /// Makes this run's idempotency keys unlike any other's.
    #[serde(default)]
    pub salt: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Among the file's rows, from 0.
    pub index: usize,
    pub request: u64,
    pub state: State,
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    /// It was in doubt when `--retry-review` sent it again, so only a success takes it out of review.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_in_review: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Waiting,
    Sending,
    Success,
    Stop,
    Review,
}

/// The first attempt that may have had an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    pub since_ms: i64,
    pub account: AccountId,
    /// It carried the row's idempotency key.
    pub keyed: bool,
}

impl Entry {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Success | State::Stop | State::Review)
    }

    pub fn may_have_had_effect(&self) -> bool {
        self.doubt.is_some() || self.was_in_review || !matches!(self.state, State::Waiting | State::Stop)
    }
}

pub fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("a record's lines are plain data");
    line.push(b'\n');
    line
}
