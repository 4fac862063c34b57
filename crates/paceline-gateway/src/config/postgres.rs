//! The `postgres` setting: jobs shared by several gateways.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use paceline_core::config::{Count, Period, Secret, StoreUrl, Written};
use paceline_core::deserialize_as_written;
use serde::Deserialize;

deserialize_as_written!(Postgres);

const LEASES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Postgres {
    pub url: StoreUrl,
    pub password: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    /// The first encrypts, and any of them decrypts.
    pub encryption_keys: Vec<Secret>,
    /// How long a silent gateway keeps its jobs.
    pub lease: Duration,
    pub connections: usize,
}

impl Postgres {
    pub fn at(url: StoreUrl) -> Self {
        let lease = Duration::from_secs(30);
        Self { url, password: None, ca_file: None, encryption_keys: Vec::new(), lease, connections: 8 }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PostgresTable {
    url: StoreUrl,
    password: Option<Secret>,
    ca_file: Option<PathBuf>,
    #[serde(default)]
    encryption_keys: Vec<Secret>,
    lease: Option<Period>,
    connections: Option<Count>,
}

impl Written for Postgres {
    const EXPECTED: &'static str = "a URL such as \"postgres://paceline@db/paceline\", or a table with `url`";
    type Table = PostgresTable;

    fn from_text(text: &str) -> Result<Self, String> {
        StoreUrl::from_text(text).map(Self::at)
    }

    fn from_table(table: PostgresTable) -> Result<Self, String> {
        let PostgresTable { url, password, ca_file, encryption_keys, lease, connections } = table;
        let usual = Self::at(url);
        let lease = lease.map_or(usual.lease, |period| period.0);
        if !LEASES.contains(&lease) {
            return Err("write a `lease` from \"1s\" to \"1h\"".into());
        }
        let connections = connections.map_or(usual.connections, |count| count.0 as usize);
        Ok(Self { password, ca_file, encryption_keys, lease, connections, ..usual })
    }
}
