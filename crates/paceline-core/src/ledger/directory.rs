//! Which endpoint is in which bucket: one that the provider names, as GitHub and Discord do, or one that was found.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Endpoint, Id};
use crate::snapshot;

/// Past either bound the entries are dropped, and learned again from the next answers.
const MAX_ENDPOINTS: usize = 10_000;
const MAX_BUCKETS: usize = 1000;
/// Past this many, no more are told apart.
const MAX_FOUND: usize = 256;

/// An endpoint's family settles its bucket where it can. Otherwise a majority vote (Boyer-Moore) guesses it.
#[derive(Clone, Debug, Default)]
pub(super) struct Directory(snapshot::Directory);

/// What the directory has learned.
#[derive(Clone, Copy)]
pub(super) enum Learned {
    Endpoint(Endpoint),
    /// It was full, and has started afresh.
    Everything,
}

impl Directory {
    /// The group in which calls of no known bucket wait while a bucket that they may be in is paused.
    pub const UNSORTED: Id = Id::of("unsorted");

    pub fn bucket_of(&self, endpoint: Endpoint) -> Option<Id> {
        self.0.families.get(&endpoint.family)?.or_else(|| self.0.endpoints.get(&endpoint.exact).copied())
    }

    /// A guess, for an endpoint whose bucket is not known.
    pub fn likely_bucket_of(&self, endpoint: Endpoint) -> Option<Id> {
        self.0.majorities.get(&endpoint.family).filter(|(_, lead)| *lead > 1).map(|(bucket, _)| *bucket)
    }

    /// Returns the bucket's group, and what has changed.
    pub fn learn(&mut self, endpoint: Endpoint, name: &str) -> (Id, Option<Learned>) {
        let bucket = Id::of("bucket").and(name);
        if self.bucket_of(endpoint) == Some(bucket) {
            return (bucket, None);
        }
        (bucket, Some(self.enter(endpoint, bucket, name)))
    }

    /// Files an endpoint in a bucket that was found. Its neighbours may be elsewhere. `None` if there is no room.
    pub fn file(&mut self, endpoint: Endpoint, bucket: Id) -> Option<Learned> {
        if self.0.found.len() >= MAX_FOUND && !self.0.found.contains(&bucket) {
            return None;
        }
        self.0.families.insert(endpoint.family, None);
        let learned = self.enter(endpoint, bucket, &format!("#{:08x}", bucket.low_bits()));
        self.0.found.insert(bucket);
        Some(learned)
    }

    pub fn found(&self) -> &BTreeSet<Id> {
        &self.0.found
    }

    /// Returns the buckets that had been found.
    pub fn forget_found(&mut self) -> BTreeSet<Id> {
        let found = std::mem::take(&mut self.0.found);
        if !found.is_empty() {
            self.0.endpoints.retain(|_, bucket| !found.contains(bucket));
            self.0.majorities.retain(|_, (bucket, _)| !found.contains(bucket));
            self.0.names.retain(|bucket, _| !found.contains(bucket));
        }
        found
    }

    fn enter(&mut self, endpoint: Endpoint, bucket: Id, name: &str) -> Learned {
        let mut learned = Learned::Endpoint(endpoint);
        if self.0.families.len() + self.0.endpoints.len() >= MAX_ENDPOINTS
            || self.0.names.len() >= MAX_BUCKETS
        {
            *self = Self::default();
            learned = Learned::Everything;
        }
        self.0.names.entry(bucket).or_insert_with(|| name.to_owned());
        let family = self.0.families.entry(endpoint.family).or_insert(Some(bucket));
        if *family != Some(bucket) {
            if let Some(first) = family.take() {
                self.0.majorities.insert(endpoint.family, (first, 2));
            }
            let (leader, lead) = self.0.majorities.entry(endpoint.family).or_insert((bucket, 0));
            if *lead == 0 {
                *leader = bucket;
            }
            *lead = if *leader == bucket { lead.saturating_add(1) } else { *lead - 1 };
        }
        self.0.endpoints.insert(endpoint.exact, bucket);
        learned
    }

    pub fn is_empty(&self) -> bool {
        self.0.names.is_empty()
    }

    pub fn name(&self, bucket: Id) -> Option<&str> {
        self.0.names.get(&bucket).map(String::as_str)
    }

    /// The entries for these endpoints, or with `None` all.
    pub fn snapshot(&self, endpoints: Option<&[Endpoint]>) -> snapshot::Directory {
        let Some(endpoints) = endpoints else { return self.0.clone() };
        let mut part = snapshot::Directory { is_partial: true, ..Default::default() };
        for endpoint in endpoints {
            copy(&self.0.families, &mut part.families, endpoint.family);
            copy(&self.0.majorities, &mut part.majorities, endpoint.family);
            copy(&self.0.endpoints, &mut part.endpoints, endpoint.exact);
            let name = self.0.endpoints.get(&endpoint.exact).copied().unwrap_or_default();
            copy(&self.0.names, &mut part.names, name);
            part.found.extend(self.0.found.get(&name));
        }
        part
    }

    pub fn restore(&mut self, saved: snapshot::Directory) {
        if !saved.is_partial {
            *self = Self::default();
        }
        self.0.families.extend(saved.families);
        self.0.majorities.extend(saved.majorities);
        self.0.endpoints.extend(saved.endpoints);
        self.0.names.extend(saved.names);
        self.0.found.extend(saved.found);
    }
}

fn copy<T: Clone>(from: &BTreeMap<Id, T>, to: &mut BTreeMap<Id, T>, key: Id) {
    to.extend(from.get(&key).map(|value| (key, value.clone())));
}
