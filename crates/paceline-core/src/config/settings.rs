//! One provider's table, as written by a user or a preset. Nothing has a default yet.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::hosts::HostPattern;
use super::keys::{AccountFrom, Key, KeyHeader};
use super::links::LinkMembers;
use super::reuse::{Caching, FreeStatus};
use super::route::{self, RouteSettings};
use super::upstream::Upstream;
use super::values::{Address, Count, ErrorStatus, Header, LaneSettings, Percent, Period, Size, Timeout};
use crate::model::Limit;
use crate::signal::Dialect;
use crate::written::List;

/// Declares the table, and `over`, which lets each key that is set hide the same key of a preset.
macro_rules! layered {
    ($name:ident { $($(#[$meta:meta])* $key:ident: $kind:ty,)* }
     $(merged { $($(#[$part_meta:meta])* $part:ident: $part_kind:ty,)* })?) => {
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, expecting = "a table of settings")]
        pub struct $name {
            $($(#[$meta])* pub $key: Option<$kind>,)*
            $($($(#[$part_meta])* #[serde(default)] pub $part: $part_kind,)*)?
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
        /// The API's base URL. It may have one {label} in its host.
        upstream: Upstream,
        /// A built-in preset's name, such as github, or a .toml file. Any key here overrides it.
        #[schemars(with = "Option<String>")]
        preset: Spanned<String>,
        /// The hosts whose calls it takes under `run` and `proxy`. By default its upstream's alone. The calls go to
        /// `upstream` if that is written, and else to the host that they name.
        hosts: Vec<HostPattern>,
        /// Sends every call at once and once only, and reports what Paceline would have done.
        #[schemars(extend("default" = false))]
        observe: bool,
        /// Also serves this provider at the root of its own port.
        #[schemars(with = "Option<Address>")]
        listen: Spanned<Address>,
        /// A private CA to trust besides the platform's, in PEM form.
        ca_file: PathBuf,
        /// For each account. The provider's answers can only tighten them.
        limits: Vec<Limit>,
        /// A first guess, which gives way when the provider states that quota.
        initial_limits: Vec<Limit>,
        /// The most calls in flight for each account.
        concurrency: Count,
        /// The share of every limit and stated quota to leave unused.
        #[schemars(with = "Option<Percent>", extend("default" = "0%"))]
        headroom: Spanned<Percent>,
        /// How much later than usual a request may arrive. Measured if not given.
        arrival_margin: Period,
        /// Says that the provider honours idempotency keys. Writes without one get one.
        idempotency: Idempotency,
        /// With false, a call on an inference route is not repeated once it may have been billed.
        #[schemars(extend("default" = true))]
        repeat_inference: bool,
        /// The keys that the gateway holds. Each is an account, unless keys name the same one.
        keys: Vec<Key>,
        /// Whether a call that names no account may use any key. With false, keys that name an account serve it alone.
        #[schemars(extend("default" = true))]
        pool: bool,
        /// The header in which a key is sent. Of a list the first is, and the others are removed from the call.
        #[schemars(extend("default" = "Authorization: Bearer {key}"))]
        key_header: List<KeyHeader>,
        /// What tells accounts apart: credential for the key that a call brings, a header such as
        /// header:Xero-Tenant-Id, or path:1 for the first segment of the path.
        #[schemars(with = "Option<AccountFrom>")]
        account_from: Spanned<AccountFrom>,
        /// What the provider counts by, such as user, where more keys give no more calls.
        counted_by: String,
        /// The longest single wait of a held call. A longer one is deferred. Unless it is written, 60s, and in
        /// the queue as long as the timeout that the caller's SDK states.
        max_wait: Period,
        /// A longer pause is taken for a mistake, and ends after this with one probe.
        #[schemars(extend("default" = "24h"))]
        max_pause: Timeout,
        /// For calls without Paceline-Deadline: nothing is sent after this long.
        deadline: Timeout,
        /// The pause after a refusal that states no wait.
        penalty: Period,
        /// For TCP, any proxy and TLS together.
        #[schemars(extend("default" = "10s"))]
        connect_timeout: Timeout,
        /// Until the response's head.
        #[schemars(extend("default" = "10min"))]
        response_timeout: Timeout,
        /// Silence inside a body.
        #[schemars(extend("default" = "5min"))]
        idle_timeout: Timeout,
        /// The status of every review answer, for SDKs that repeat a POST on any 5xx.
        review_status: ErrorStatus,
        /// Also rewrites the provider's URLs in JSON bodies: in the members that are listed, or with true in all
        /// but those that hold people's text.
        #[schemars(extend("default" = false))]
        rewrite_bodies: LinkMembers,
        /// Identical reads that are waiting share one call. Off unless it is written.
        coalesce: bool,
        /// Keeps the answers to GET, and asks again by ETag: always with revalidate, or after a duration.
        /// Off unless it is written.
        cache: Caching,
        /// Answers that the provider does not count, such as 304. Their cost is refunded.
        free_statuses: Vec<FreeStatus>,
        /// The most calls that may wait.
        #[schemars(extend("default" = 100000))]
        max_queue: Count,
        /// The most that the bodies of waiting calls may hold.
        #[schemars(extend("default" = "256MiB"))]
        max_queue_bytes: Size,
        /// A larger request body streams through once, and is never repeated.
        #[schemars(extend("default" = "8MiB"))]
        max_replay_bytes: Size,
        /// How the API words its limits, beyond the forms that are always read.
        dialect: Dialect,
        /// Where a preset's facts come from.
        source: Vec<String>,
    }
    merged {
        /// How failed attempts are repeated, where that is safe.
        retry: RetrySettings,
        /// Adds lanes, or changes urgent, normal and bulk.
        #[schemars(with = "BTreeMap<String, LaneSettings>")]
        lanes: BTreeMap<Spanned<String>, LaneSettings>,
        /// Limits and settings for some paths, on top of the provider's.
        #[schemars(with = "Vec<RouteSettings>")]
        routes: Vec<Spanned<RouteSettings>>,
    }
}

layered! {
    RetrySettings {
        /// The first one counts. Unless it is written, a held call has 5, and jobs and rows go on until
        /// `jobs.keep_trying`.
        attempts: Count,
        /// The first wait where the provider states none. It doubles with each attempt. Unless it is written,
        /// 1s.
        base: Period,
        /// The longest that such a wait grows. Unless it is written, 30s, and more for a job or row that
        /// keeps failing.
        cap: Period,
        /// Adds up to this share of a wait, and at most 5 seconds.
        #[schemars(extend("default" = "10%"))]
        jitter: Percent,
        /// Those worth retrying. 429 stands for every throttle. Unless it is written: 408, 429, 500, 502,
        /// 503, 504 and 529, and for jobs and rows nearly every 5xx.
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
    fn over(self, below: Self) -> Self {
        route::join(self, below)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as { header = \"Idempotency-Key\", ttl = \"24h\" }")]
pub struct Idempotency {
    /// Such as Idempotency-Key.
    pub header: Header,
    /// How long it honours a key. Default 5min.
    pub ttl: Option<Timeout>,
}
