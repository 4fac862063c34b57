//! One provider's table, as written by a user or a preset. Nothing has a default yet.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use super::duplicate_check::DuplicateCheck;
use super::keys::{AccountFrom, Key, KeyHeader};
use super::pattern::Pattern;
use super::upstream::Upstream;
use super::values::{Address, Count, ErrorStatus, Header, LaneSettings, Percent, Period, Size, Timeout};
use crate::model::{Limit, StatedCost};
use crate::signal::Dialect;

/// Declares the table, and `over`, which lets each key that is set hide the same key of a preset.
macro_rules! layered {
    ($(#[$meta:meta])* $name:ident { $($key:ident: $kind:ty,)* } $(merged { $($part:ident: $part_kind:ty,)* })?) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a table of settings")]
        pub struct $name {
            $(pub $key: Option<$kind>,)*
            $($(#[serde(default)] pub $part: $part_kind,)*)?
        }

        impl Layer for $name {
            fn over(self, below: Self) -> Self {
                Self {
                    $($key: self.$key.or(below.$key),)*
                    $($($part: self.$part.over(below.$part),)*)?
                }
            }
        }
    };
}

pub(crate) trait Layer {
    fn over(self, below: Self) -> Self;
}

layered! {
    Settings {
        upstream: Upstream,
        preset: Spanned<String>,
        listen: Spanned<Address>,
        ca_file: PathBuf,
        limits: Vec<Limit>,
        initial_limits: Vec<Limit>,
        concurrency: Count,
        headroom: Spanned<Percent>,
        arrival_margin: Period,
        idempotency: Idempotency,
        keys: Vec<Key>,
        key_header: KeyHeader,
        account_from: Spanned<AccountFrom>,
        counted_by: String,
        max_wait: Period,
        max_pause: Timeout,
        deadline: Timeout,
        penalty: Period,
        connect_timeout: Timeout,
        response_timeout: Timeout,
        idle_timeout: Timeout,
        review_status: ErrorStatus,
        rewrite_bodies: bool,
        max_queue: Count,
        max_queue_bytes: Size,
        max_replay_bytes: Size,
        dialect: Dialect,
        source: Vec<String>,
    }
    merged {
        retry: RetrySettings,
        lanes: BTreeMap<Spanned<String>, LaneSettings>,
        routes: Vec<Spanned<RouteSettings>>,
    }
}

layered! {
    RetrySettings {
        attempts: Count,
        base: Period,
        cap: Period,
        jitter: Percent,
        statuses: Vec<ErrorStatus>,
    }
}

impl Layer for BTreeMap<Spanned<String>, LaneSettings> {
    fn over(self, mut below: Self) -> Self {
        below.extend(self);
        below
    }
}

impl Layer for Vec<Spanned<RouteSettings>> {
    /// The user's routes come first, and replace a preset's route with the same `match`.
    fn over(mut self, mut below: Self) -> Self {
        below.retain(|theirs| self.iter().all(|ours| ours.get_ref().pattern != theirs.get_ref().pattern));
        self.append(&mut below);
        self
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { header = \"Idempotency-Key\", ttl = \"24h\" }")]
pub struct Idempotency {
    pub header: Header,
    pub ttl: Option<Timeout>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a route, under [[providers.NAME.routes]]")]
pub struct RouteSettings {
    #[serde(rename = "match")]
    pub pattern: Pattern,
    #[serde(default)]
    pub limits: Vec<Limit>,
    #[serde(default)]
    pub initial_limits: Vec<Limit>,
    pub concurrency: Option<Count>,
    pub cost: Option<StatedCost>,
    pub estimate: Option<Estimate>,
    pub priority: Option<Spanned<String>>,
    pub idempotent: Option<bool>,
    pub graphql: Option<bool>,
    pub per: Option<Spanned<String>>,
    pub separate: Option<bool>,
    pub duplicate_check: Option<DuplicateCheck>,
}

/// A cost that is guessed before a call and settled from its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Estimate {
    Tokens,
    Points,
}
