//! Things that the ledger finds out, for whoever drives it to log.

use std::fmt;

use crate::model::{PerSecond, Rate, Scope, Seconds, Span};

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub scope: Scope,
    /// The scope in words.
    pub label: String,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// `asked` is longer than `length` where it was cut to `max_pause`.
    Paused {
        length: Span,
        asked: Option<Span>,
    },
    LearnedRate {
        per_second: f64,
        configured: Option<Rate>,
    },
    RaisedRate(f64),
    LearnedConcurrency(u32),
    RaisedConcurrency(u32),
    Lifted,
    StatedLimitDiffers {
        stated: Rate,
        configured: Rate,
    },
    /// Units a second.
    ExternalUsage(f64),
    /// After a change of configuration. `from` and `to` are labels.
    CountMoved {
        limit: Rate,
        from: String,
        to: String,
    },
    CountDropped {
        limit: Rate,
        from: String,
    },
    PauseDropped {
        from: String,
    },
    FreshAccount,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Paused { length, asked: Some(asked) } if asked > length => write!(
                f,
                "the provider asked for a pause of {}; pausing for the ceiling of {} (`max_pause`)",
                Seconds(asked.into()),
                Seconds(length.into())
            ),
            Self::Paused { length, .. } => write!(f, "refused; pausing for {}", Seconds(length.into())),
            Self::LearnedRate { per_second, configured: Some(configured) } => write!(
                f,
                "the real rate limit is below the configured {configured}; pacing at {}",
                PerSecond(per_second)
            ),
            Self::LearnedRate { per_second, .. } => {
                write!(f, "found a rate limit; pacing at {}", PerSecond(per_second))
            }
            Self::RaisedRate(per_second) => write!(f, "trying a pace of {}", PerSecond(per_second)),
            Self::LearnedConcurrency(cap) => write!(f, "found a concurrency cap; keeping to {cap} in flight"),
            Self::RaisedConcurrency(cap) => write!(f, "trying {cap} in flight"),
            Self::Lifted => f.write_str("a learned limit no longer holds anything back, and is forgotten"),
            Self::StatedLimitDiffers { stated, configured } => {
                write!(
                    f,
                    "the provider states a limit of {stated}, not the configured {configured}; the lower holds"
                )
            }
            Self::CountMoved { limit, ref from, ref to } => {
                write!(f, "the count of {limit} has moved from {from} to {to}")
            }
            Self::CountDropped { limit, ref from } => write!(
                f,
                "the count of {limit} for {from} is dropped, since that limit is no longer configured; \
                 any limit that takes its place starts afresh"
            ),
            Self::PauseDropped { ref from } => {
                write!(f, "the pause of {from} is dropped, since that route is no longer configured")
            }
            Self::FreshAccount => f.write_str(
                "this key's counts start afresh, while a key that is gone had spent some; \
                 if they are one key, give it an `account`, which keeps its counts wherever it is read from",
            ),
            Self::ExternalUsage(rate) => {
                let rate = PerSecond(rate);
                write!(f, "something else spends about {rate} of this quota; leaving room for it")
            }
        }
    }
}
