//! What a copy of the ledger lacks. The file has one such list, and the followers of a fleet another.

use std::collections::HashSet;

use foldhash::fast::FixedState;

use super::directory::{Directory, Learned};
use crate::model::{Endpoint, Scope};
use crate::snapshot::Record;

/// Past this many changed endpoints, the whole directory is written instead.
const MAX_ENDPOINTS: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Changes {
    pub scopes: HashSet<Scope, FixedState>,
    endpoints: Vec<Endpoint>,
    whole_directory: bool,
    /// The copy must be brought up to date at once.
    pub is_urgent: bool,
}

impl Changes {
    pub fn add(&mut self, scope: Scope, is_urgent: bool) {
        self.scopes.insert(scope);
        self.is_urgent |= is_urgent;
    }

    pub fn add_learned(&mut self, learned: Learned) {
        match learned {
            Learned::Endpoint(endpoint) if self.endpoints.len() < MAX_ENDPOINTS => {
                self.endpoints.push(endpoint)
            }
            _ => self.whole_directory = true,
        }
        self.is_urgent = true;
    }

    pub fn directory_record(&self, directory: &Directory) -> Option<Record> {
        let endpoints = (!self.whole_directory).then_some(&self.endpoints[..]);
        let has_changed = endpoints.is_none_or(|changed| !changed.is_empty());
        has_changed.then(|| Record::Directory(directory.snapshot(endpoints)))
    }
}
