//! Which bucket the provider names for which endpoint, as GitHub and Discord do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Endpoint, Id};

/// Past either bound the entries are dropped, and learned again from the next answers.
const MAX_ENDPOINTS: usize = 10_000;
const MAX_BUCKETS: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Directory {
    /// By first segment. `None` where its endpoints are in different buckets.
    families: BTreeMap<Id, Option<Id>>,
    /// Asked only where the family does not settle it.
    endpoints: BTreeMap<Id, Id>,
    names: BTreeMap<Id, String>,
    /// For a family with several buckets: the one that most new endpoints were in, and its lead
    /// (the Boyer-Moore vote).
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    majorities: BTreeMap<Id, (Id, u8)>,
}

impl Directory {
    /// The group in which calls of no known bucket wait while a bucket that they may be in is paused.
    pub const UNSORTED: Id = Id::of("unsorted");

    pub fn bucket_of(&self, endpoint: Endpoint) -> Option<Id> {
        self.families.get(&endpoint.family)?.or_else(|| self.endpoints.get(&endpoint.exact).copied())
    }

    /// A guess, for an endpoint whose bucket is not known.
    pub fn likely_bucket_of(&self, endpoint: Endpoint) -> Option<Id> {
        self.majorities.get(&endpoint.family).filter(|(_, lead)| *lead > 1).map(|(bucket, _)| *bucket)
    }

    /// Returns the bucket's group, and whether that is news.
    pub fn learn(&mut self, endpoint: Endpoint, name: &str) -> (Id, bool) {
        let bucket = Id::of("bucket").and(name);
        if self.bucket_of(endpoint) == Some(bucket) {
            return (bucket, false);
        }
        if self.families.len() + self.endpoints.len() >= MAX_ENDPOINTS || self.names.len() >= MAX_BUCKETS {
            *self = Self::default();
        }
        self.names.entry(bucket).or_insert_with(|| name.to_owned());
        let family = self.families.entry(endpoint.family).or_insert(Some(bucket));
        if *family != Some(bucket) {
            if let Some(first) = family.take() {
                self.majorities.insert(endpoint.family, (first, 2));
            }
            let (leader, lead) = self.majorities.entry(endpoint.family).or_insert((bucket, 0));
            if *lead == 0 {
                *leader = bucket;
            }
            *lead = if *leader == bucket { lead.saturating_add(1) } else { *lead - 1 };
        }
        self.endpoints.insert(endpoint.exact, bucket);
        (bucket, true)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn name(&self, bucket: Id) -> Option<&str> {
        self.names.get(&bucket).map(String::as_str)
    }
}
