//! An ordered map that keeps its first entry inline.
//!
//! Most gates have one tenant with one flow. With many accounts waiting, following a pointer for
//! each of those would miss the cache on every grant.

use std::collections::BTreeMap;

#[derive(Debug)]
pub(super) struct Few<K, V> {
    /// The least. `None` only if there are no others.
    first: Option<(K, V)>,
    rest: BTreeMap<K, V>,
}

impl<K: Ord + Copy, V> Few<K, V> {
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn first(&self) -> Option<(K, &V)> {
        self.first.as_ref().map(|(key, value)| (*key, value))
    }

    pub fn get(&self, key: K) -> Option<&V> {
        match &self.first {
            Some((first, value)) if *first == key => Some(value),
            _ => self.rest.get(&key),
        }
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        match &mut self.first {
            Some((first, value)) if *first == key => Some(value),
            _ => self.rest.get_mut(&key),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.first.iter().map(|(_, value)| value).chain(self.rest.values())
    }

    /// `key` must not be in it.
    pub fn insert(&mut self, key: K, value: V) {
        let is_least = self.first.as_ref().is_none_or(|(first, _)| key < *first);
        if let Some((key, value)) =
            if is_least { self.first.replace((key, value)) } else { Some((key, value)) }
        {
            self.rest.insert(key, value);
        }
    }

    pub fn remove(&mut self, key: K) {
        match &self.first {
            Some((first, _)) if *first == key => self.first = self.rest.pop_first(),
            _ => drop(self.rest.remove(&key)),
        }
    }
}

impl<K, V> Default for Few<K, V> {
    fn default() -> Self {
        Self { first: None, rest: BTreeMap::new() }
    }
}
