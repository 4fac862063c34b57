//! The `postgres` setting: jobs shared by several gateways.

use serde::Deserialize;

use super::store_url::StoreUrl;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Postgres {
    pub url: StoreUrl,
}

impl Postgres {
    pub fn at(url: StoreUrl) -> Self {
        Self { url }
    }
}
