//! The `postgres` setting: jobs shared by several gateways.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use paceline_core::config::{Count, Period, Secret, StoreUrl};
use paceline_core::written;
use paceline_core::written::{Form, Written};
use schemars::JsonSchema;
use serde::Deserialize;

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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PostgresTable {
    /// The database, as postgres://USER@HOST/DATABASE.
    url: StoreUrl,
    /// In place of any in the URL.
    password: Option<Secret>,
    /// The only authorities to trust, in PEM form.
    ca_file: Option<PathBuf>,
    /// Each is 32 or more random bytes in base64. The first encrypts, and any decrypts.
    #[serde(default)]
    encryption_keys: Vec<Secret>,
    /// How long a silent gateway keeps its jobs. Default 30s.
    lease: Option<Period>,
    /// The most that a gateway opens for jobs. Default 8.
    connections: Option<Count>,
}

written!(Postgres);

impl Written for Postgres {
    const EXPECTED: &str = "a URL such as \"postgres://paceline@db/paceline\", or a table with `url`";
    const SHORT_FORM: Form = Form::Text;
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
