//! Things that the ledger finds out, for whoever drives it to log.

use crate::model::{PerSecond, Rate, Scope, Seconds, Span};

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub scope: Scope,
    /// The scope in words.
    pub label: String,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Event {
    /// `asked` is longer than `length` where it was cut to `max_pause`.
    #[display("{}", pause_words(*length, *asked))]
    Paused { length: Span, asked: Option<Span> },
    #[display("{}; pacing at {}", rate_words(*configured), PerSecond(*per_second))]
    LearnedRate { per_second: f64, configured: Option<Rate> },
    #[display("trying a pace of {}", PerSecond(*_0))]
    RaisedRate(f64),
    #[display("found a concurrency cap; keeping to {_0} in flight")]
    LearnedConcurrency(u32),
    #[display("trying {_0} in flight")]
    RaisedConcurrency(u32),
    /// The share of calls.
    #[display("about {:.0}% of calls are refused whatever the rate, so the cuts are undone", 100.0 * _0)]
    Noise(f64),
    #[display("a learned limit no longer holds anything back, and is forgotten")]
    Lifted,
    #[display("the provider states a limit of {stated}, not the configured {configured}; the lower holds")]
    StatedLimitDiffers { stated: Rate, configured: Rate },
    /// Units a second.
    #[display("something else spends about {} of this quota; leaving room for it", PerSecond(*_0))]
    ExternalUsage(f64),
    /// After a change of configuration. `from` and `to` are labels.
    #[display("the count of {limit} has moved from {from} to {to}")]
    CountMoved { limit: Rate, from: String, to: String },
    #[display(
        "the count of {limit} for {from} is dropped, since that limit is no longer configured; \
         any limit that takes its place starts afresh"
    )]
    CountDropped { limit: Rate, from: String },
    #[display("the pause of {from} is dropped, since that route is no longer configured")]
    PauseDropped { from: String },
    #[display(
        "this key's counts start afresh, while a key that is gone had spent some; \
         if they are one key, give it an `account`, which keeps its counts wherever it is read from"
    )]
    FreshAccount,
}

fn pause_words(length: Span, asked: Option<Span>) -> String {
    let seconds = Seconds(length.into());
    let Some(asked) = asked.filter(|asked| *asked > length).map(|asked| Seconds(asked.into())) else {
        return format!("refused; pausing for {seconds}");
    };
    format!("the provider asked for a pause of {asked}; pausing for the ceiling of {seconds} (`max_pause`)")
}

fn rate_words(configured: Option<Rate>) -> String {
    let below = |rate| format!("the real rate limit is below the configured {rate}");
    configured.map_or_else(|| "found a rate limit".into(), below)
}
