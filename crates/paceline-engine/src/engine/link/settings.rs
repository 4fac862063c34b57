//! The `redis` setting: limits shared by several gateways.

use std::path::PathBuf;
use std::time::Duration;

use paceline_core::config::{Secret, StoreUrl, Timeout};
use paceline_core::written;
use paceline_core::written::{Form, Written};
use schemars::JsonSchema;
use serde::Deserialize;

const DEFAULT_SHARE_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redis {
    pub servers: Topology,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    /// Begins every key, so that fleets with separate budgets can use one server.
    pub prefix: String,
    pub when_lost: Option<WhenLost>,
    /// How long a node that is cut off may spend its share, and so how long the others leave it.
    pub share_for: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    One(StoreUrl),
    Sentinel { sentinels: Vec<StoreUrl>, master: String },
    Cluster(Vec<StoreUrl>),
}

/// What a node does while it cannot reach Redis: it spends its agreed share of each limit, or holds its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WhenLost {
    Share,
    Hold,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedisTable {
    /// One server.
    url: Option<StoreUrl>,
    /// The sentinels that know master.
    sentinels: Option<Vec<StoreUrl>>,
    /// The name under which the sentinels know the server.
    master: Option<String>,
    /// Some nodes of a cluster.
    cluster: Option<Vec<StoreUrl>>,
    /// The user to log in as.
    username: Option<String>,
    /// That user's password.
    password: Option<Secret>,
    /// A private CA to trust in place of the platform's, in PEM form.
    ca_file: Option<PathBuf>,
    /// Begins every key, so that separate fleets can use one server. Default paceline.
    prefix: Option<String>,
    /// Cut off from Redis, a gateway spends its share, or holds its calls. Default share.
    when_lost: Option<WhenLost>,
    /// How long a gateway that is cut off spends its share, and the others leave it. Default 10min.
    share_for: Option<Timeout>,
}

impl std::str::FromStr for Redis {
    type Err = String;

    /// Reads a URL, or the setting's table in braces. No error repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        if !text.trim_start().starts_with('{') {
            return Self::from_text(text);
        }
        let value = toml::de::ValueDeserializer::parse(text.trim());
        value.and_then(Self::deserialize).map_err(|error| error.message().to_owned())
    }
}

impl Redis {
    /// One server, with the usual settings.
    pub fn at(url: StoreUrl) -> Self {
        Self::of(Topology::One(url), RedisTable::default())
    }

    fn of(servers: Topology, table: RedisTable) -> Self {
        let RedisTable { username, password, ca_file, prefix, when_lost, share_for, .. } = table;
        let prefix = prefix.unwrap_or_else(|| "paceline".into());
        let share_for = share_for.map_or(DEFAULT_SHARE_FOR, |length| length.0);
        Self { servers, username, password, ca_file, prefix, when_lost, share_for }
    }
}

written!(Redis);

impl Written for Redis {
    const EXPECTED: &str =
        "a URL such as \"redis://127.0.0.1:6379\", or a table with `url`, `sentinels` or `cluster`";
    const SHORT_FORM: Form = Form::Text;
    type Table = RedisTable;

    fn from_text(text: &str) -> Result<Self, String> {
        StoreUrl::from_text(text).map(Self::at)
    }

    fn from_table(mut table: RedisTable) -> Result<Self, String> {
        let named = (table.url.take(), table.sentinels.take(), table.master.take(), table.cluster.take());
        let servers = match named {
            (Some(url), None, None, None) => Topology::One(url),
            (None, Some(sentinels), Some(master), None) if !sentinels.is_empty() => {
                Topology::Sentinel { sentinels, master }
            }
            (None, None, None, Some(nodes)) if !nodes.is_empty() => Topology::Cluster(nodes),
            _ => return Err("write one of: `url`; `sentinels` (URLs) with `master`; `cluster` (URLs)".into()),
        };
        if table.prefix.as_ref().is_some_and(|prefix| prefix.contains(['{', '}'])) {
            return Err("Redis Cluster gives braces a meaning; write a `prefix` without them".into());
        }
        Ok(Self::of(servers, table))
    }
}
