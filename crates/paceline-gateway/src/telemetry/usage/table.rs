//! Rows of usage, in bounded number. An hour's table is a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Of one hour, for one provider.
pub(super) const MAX_ROWS: usize = 20_000;
pub(super) const OTHER: &str = "other";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Key {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lane: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Figures {
    pub calls: u64,
    pub refusals: u64,
    pub deferrals: u64,
    pub saved: u64,
    pub waited_s: f64,
    /// By the name of the unit.
    pub costs: BTreeMap<String, u64>,
}

impl Figures {
    pub fn add(&mut self, more: &Self) {
        self.calls = self.calls.saturating_add(more.calls);
        self.refusals = self.refusals.saturating_add(more.refusals);
        self.deferrals = self.deferrals.saturating_add(more.deferrals);
        self.saved = self.saved.saturating_add(more.saved);
        self.waited_s += more.waited_s;
        for (unit, amount) in &more.costs {
            match self.costs.get_mut(unit) {
                Some(total) => *total = total.saturating_add(*amount),
                None => drop(self.costs.insert(unit.clone(), *amount)),
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    rows: BTreeMap<Key, Figures>,
    most: usize,
}

impl Table {
    pub fn new(most: usize) -> Self {
        Self { rows: BTreeMap::new(), most }
    }

    /// In a full table, a new row gives up its tenant and account, and a fifth past that its model too. The
    /// configuration bounds callers and lanes, so their sums stay exact.
    pub fn add(&mut self, mut key: Key, figures: &Figures) {
        let fold = |label: &mut Option<String>| *label = label.take().map(|_| OTHER.to_owned());
        if self.rows.len() >= self.most && !self.rows.contains_key(&key) {
            fold(&mut key.tenant);
            fold(&mut key.account);
        }
        if self.rows.len() >= self.most + self.most / 5 && !self.rows.contains_key(&key) {
            fold(&mut key.model);
        }
        self.rows.entry(key).or_default().add(figures);
    }

    pub fn add_all(&mut self, other: &Self) {
        other.rows().for_each(|(key, figures)| self.add(key.clone(), figures));
    }

    pub fn rows(&self) -> impl Iterator<Item = (&Key, &Figures)> {
        self.rows.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// As it was saved, so that no row is folded a second time.
    pub(super) fn restore(rows: Vec<(Key, Figures)>) -> Self {
        Self { rows: rows.into_iter().collect(), most: MAX_ROWS }
    }
}
