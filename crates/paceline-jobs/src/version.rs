//! Names a job as somebody saw it, so that an action can be refused once the job has moved on.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::state::State;

/// Whatever an operator's decision rests on changes the state or the attempts. A job that only goes back in line keeps
/// its version, so it can still be cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub seq: i64,
    pub state: State,
    pub attempts: u32,
}

impl Version {
    /// The error says how the job has changed since it was seen as `self`.
    pub fn check(self, now: Self) -> Result<(), String> {
        let change = match now.attempts.saturating_sub(self.attempts) {
            _ if self == now => return Ok(()),
            _ if self.seq != now.seq => "another job now has its id".to_owned(),
            0 => format!("it is now `{}`", now.state),
            _ => format!("it has been sent meanwhile, and is now `{}`", now.state),
        };
        Err(format!("it has changed since you saw it: {change}; look at it again"))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.seq, self.state, self.attempts)
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(seq, state, attempts): (&str, &str, &str)| {
            Some(Self {
                seq: seq.parse().ok()?,
                state: state.parse().ok()?,
                attempts: attempts.parse().ok()?,
            })
        };
        text.split('-').collect_tuple().and_then(parse).ok_or("give a job's `version` as the job shows it")
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
