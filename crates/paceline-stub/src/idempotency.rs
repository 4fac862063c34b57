//! Idempotency keys, as in draft-ietf-httpapi-idempotency-key-header.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use crate::{Arrival, Reply};

const MAX_KEYS: usize = 100_000;
const MAX_RESULT_BYTES: usize = 64 << 20;

/// Hashes, so that a long key or payload takes no more room than a short one.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    name: u64,
    payload: u64,
}

impl Key {
    pub(crate) fn of(arrival: &Arrival, header: &str) -> Option<Self> {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Some(Self {
            name: hasher.hash_one(arrival.headers.get(header)?),
            payload: hasher.hash_one((&arrival.method, &arrival.target, &arrival.body)),
        })
    }
}

#[derive(Default)]
pub(crate) struct Keys {
    uses: HashMap<u64, Use>,
    oldest_first: VecDeque<u64>,
    result_bytes: usize,
}

struct Use {
    payload: u64,
    /// A time and not a flag, because a provider finishes its work even when the caller has left.
    ready: Duration,
    /// `None` once the call is ready means that it did no work, and the key is free.
    result: Option<Reply>,
}

impl Keys {
    /// Returns the answer to a repeat. Otherwise the key is now the caller's, which must `complete` it.
    pub(crate) fn claim(&mut self, key: Key, now: Duration) -> Option<Reply> {
        if let Some(answer) = self.uses.get(&key.name).and_then(|first| first.answer_repeat(key, now)) {
            return Some(answer);
        }
        let running = Use { payload: key.payload, ready: Duration::MAX, result: None };
        if self.uses.insert(key.name, running).is_none() {
            self.oldest_first.push_back(key.name);
        }
        None
    }

    pub(crate) fn complete(&mut self, key: Key, result: Reply, ready: Duration) {
        if let Some(first) = self.uses.get_mut(&key.name) {
            self.result_bytes -= first.size();
            first.ready = ready;
            first.result = (!result.asks_to_come_back()).then(|| result.after(Duration::ZERO));
            self.result_bytes += first.size();
        }
        while (self.uses.len() > MAX_KEYS || self.result_bytes > MAX_RESULT_BYTES)
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.result_bytes -= self.uses.remove(&oldest).map_or(0, |first| first.size());
        }
    }
}

impl Use {
    fn answer_repeat(&self, key: Key, now: Duration) -> Option<Reply> {
        let running = now < self.ready;
        if key.payload != self.payload && (running || self.result.is_some()) {
            Some(Reply::message(422, "This idempotency key belongs to another request. Use a new key."))
        } else if running {
            Some(Reply::message(409, "A request with this idempotency key is in progress. Repeat it later."))
        } else {
            self.result.clone().map(|result| result.header("idempotent-replayed", "true"))
        }
    }

    fn size(&self) -> usize {
        self.result.as_ref().map_or(0, Reply::body_size)
    }
}
