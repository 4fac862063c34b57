//! The `redis` setting: limits shared by several gateways.

use std::path::PathBuf;

use serde::Deserialize;

use super::keys::Secret;
use super::store_url::StoreUrl;
use super::values::{Written, deserialize_as_written};

deserialize_as_written!(Redis);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redis {
    pub servers: Servers,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    /// Begins every key, so that fleets with separate budgets can use one server.
    pub prefix: String,
    pub when_lost: WhenLost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Servers {
    One(StoreUrl),
    Sentinel { sentinels: Vec<StoreUrl>, master: String },
    Cluster(Vec<StoreUrl>),
}

/// What a node does while it cannot reach the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenLost {
    /// It spends its agreed share of each limit.
    #[default]
    Share,
    Hold,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RedisTable {
    url: Option<StoreUrl>,
    sentinels: Option<Vec<StoreUrl>>,
    master: Option<String>,
    cluster: Option<Vec<StoreUrl>>,
    username: Option<String>,
    password: Option<Secret>,
    ca_file: Option<PathBuf>,
    prefix: Option<String>,
    #[serde(default)]
    when_lost: WhenLost,
}

impl Redis {
    /// One server, with the usual settings.
    pub fn at(url: StoreUrl) -> Self {
        Self::of(Servers::One(url), RedisTable::default())
    }

    fn of(servers: Servers, table: RedisTable) -> Self {
        let RedisTable { username, password, ca_file, prefix, when_lost, .. } = table;
        let prefix = prefix.unwrap_or_else(|| "paceline".into());
        Self { servers, username, password, ca_file, prefix, when_lost }
    }
}

impl Written for Redis {
    const EXPECTED: &'static str =
        "a URL such as \"redis://127.0.0.1:6379\", or a table with `url`, `sentinels` or `cluster`";
    type Table = RedisTable;

    fn from_text(text: &str) -> Result<Self, String> {
        StoreUrl::from_text(text).map(Self::at)
    }

    fn from_table(mut table: RedisTable) -> Result<Self, String> {
        let servers =
            match (table.url.take(), table.sentinels.take(), table.master.take(), table.cluster.take()) {
                (Some(url), None, None, None) => Servers::One(url),
                (None, Some(sentinels), Some(master), None) if !sentinels.is_empty() => {
                    Servers::Sentinel { sentinels, master }
                }
                (None, None, None, Some(nodes)) if !nodes.is_empty() => Servers::Cluster(nodes),
                _ => {
                    return Err(
                        "write one of: `url`; `sentinels` (URLs) with `master`; `cluster` (URLs)".into()
                    );
                }
            };
        if table.prefix.as_ref().is_some_and(|prefix| prefix.contains(['{', '}'])) {
            return Err("Redis Cluster gives braces a meaning; write a `prefix` without them".into());
        }
        Ok(Self::of(servers, table))
    }
}
