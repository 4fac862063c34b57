//! The answers that are kept, in memory, for all providers together.

use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{AGE, ETAG, IF_NONE_MATCH, SET_COOKIE};
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Response, request, response};
use http_body_util::Full;
use paceline_core::model::AccountId;
use paceline_core::reuse::{Key, Writes};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::{self, DefaultLifecycle};
use tokio::time::Instant;

use crate::net::Budget;
use crate::pipeline::answer::Answer;
use crate::pipeline::target::Target;

/// For copies that are being made, or that slow callers have yet to read.
const BYTES_IN_TRANSIT: usize = 128 << 20;
/// About what an answer, and each of its headers, takes beside its text.
const BYTES_OF_AN_ENTRY: usize = 512;
const BYTES_OF_A_HEADER: usize = 192;

pub(in crate::pipeline) struct Cache {
    state: Mutex<State>,
    /// It is part of every key, so that no read under way stores an answer from before a reload.
    generation: AtomicU64,
    /// For the bodies of kept and of shared answers.
    pub(super) budget: Arc<Budget>,
}

struct State {
    answers: unsync::Cache<Key, Arc<Kept>, BySize, RandomState>,
    writes: Writes,
}

/// A whole 200.
pub(super) struct Kept {
    pub headers: HeaderMap,
    pub body: Bytes,
    pub extensions: Extensions,
    pub origin: Origin,
    pub links: Links,
}

/// What a 304 with no `Link` has been found to say of a kept answer. Finding out means reading its body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Links {
    Unchecked,
    /// They cannot change while the ETag stays, or there are none.
    Fixed,
    /// They may have changed, so a 304 is of no use.
    InDoubt,
}

/// The attempt that fetched an answer, or last confirmed it.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// The read, with the key that the gateway added.
    request: Key,
    sent: Instant,
    writes_before: u64,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Arc<Kept>> for BySize {
    fn weight(&self, _: &Key, kept: &Arc<Kept>) -> u64 {
        let headers =
            kept.headers.iter().map(|(name, value)| BYTES_OF_A_HEADER + name.as_str().len() + value.len());
        (BYTES_OF_AN_ENTRY + headers.sum::<usize>() + kept.body.len()) as u64
    }
}

impl Cache {
    pub fn new(bytes: usize) -> Self {
        let answers =
            unsync::Cache::with(bytes as u64, BySize, RandomState::new(), DefaultLifecycle::default());
        Self {
            state: Mutex::new(State { answers, writes: Writes::default() }),
            generation: AtomicU64::new(0),
            budget: Arc::new(Budget::new(bytes.saturating_add(BYTES_IN_TRANSIT))),
        }
    }

    pub fn reset(&self, bytes: usize) {
        self.generation.fetch_add(1, Ordering::SeqCst);
        self.budget.resize(bytes.saturating_add(BYTES_IN_TRANSIT));
        let answers = &mut self.state.lock().answers;
        answers.clear();
        answers.set_capacity(bytes as u64);
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// An answer that may be given without asking.
    pub(super) fn fresh(&self, key: Key, target: &Target, max_age: Duration) -> Option<Response<Answer>> {
        let state = self.state.lock();
        let kept = Arc::clone(state.answers.get(&key)?);
        let age = kept.origin.sent.elapsed();
        let (host, writes_before) = (target.authority.as_str(), kept.origin.writes_before);
        if age >= max_age || state.writes.have_touched(host, target.path(), writes_before) {
            return None;
        }
        drop(state);
        let mut response = Response::new(Answer::Own(Full::new(kept.body.clone())));
        (*response.headers_mut(), *response.extensions_mut()) =
            (kept.headers.clone(), kept.extensions.clone());
        let age_on_arrival =
            kept.headers.get(AGE).and_then(|age| age.to_str().ok()?.parse().ok()).unwrap_or(0);
        response.headers_mut().insert(AGE, age.as_secs().saturating_add(age_on_arrival).into());
        Some(response)
    }

    pub(super) fn note_write(&self, target: &Target) {
        self.state.lock().writes.note(target.authority.as_str(), target.path());
    }

    pub(super) fn lookup(self: &Arc<Self>, key: Key, key_header: HeaderName, is_timed: bool) -> Lookup {
        Lookup { cache: Arc::clone(self), key, key_header, is_timed, sends_etag: true }
    }
}

/// How the attempts of one read find its kept answer.
#[derive(Clone)]
pub(in crate::pipeline) struct Lookup {
    cache: Arc<Cache>,
    key: Key,
    key_header: HeaderName,
    is_timed: bool,
    pub(super) sends_etag: bool,
}

impl Lookup {
    /// For an attempt that is about to be sent with `head`.
    pub fn ask(&self, head: &request::Parts, account: AccountId) -> Asked {
        let credential = head.headers.get(&self.key_header).map_or(&[][..], HeaderValue::as_bytes);
        let request = self.key.and([&u64::from(account).to_le_bytes(), credential]);
        // An answer that is given without asking must be found before any key of a pool is chosen.
        let place = if self.is_timed { self.key } else { request };
        let state = self.cache.state.lock();
        let kept = state.answers.get(&place).filter(|kept| kept.origin.request == request).cloned();
        let origin = Origin { request, sent: Instant::now(), writes_before: state.writes.count() };
        let is_conditional = self.sends_etag
            && kept
                .as_ref()
                .is_some_and(|kept| kept.links != Links::InDoubt && kept.headers.contains_key(ETAG));
        Asked { cache: Arc::clone(&self.cache), place, origin, kept, is_conditional, is_timed: self.is_timed }
    }
}

/// What an attempt knew when it was sent. It comes back in the extensions of its answer.
#[derive(Clone)]
pub(in crate::pipeline) struct Asked {
    pub(super) cache: Arc<Cache>,
    place: Key,
    origin: Origin,
    pub(super) kept: Option<Arc<Kept>>,
    pub(super) is_conditional: bool,
    pub(super) is_timed: bool,
}

impl Asked {
    /// The head to send in place of `head`, if there is an answer to confirm.
    pub fn conditional(&self, head: &request::Parts) -> Option<request::Parts> {
        let etag = self.kept.as_ref().filter(|_| self.is_conditional)?.headers.get(ETAG)?;
        let mut head = head.clone();
        head.headers.insert(IF_NONE_MATCH, etag.clone());
        Some(head)
    }

    /// An entry for this attempt's answer, with no body yet.
    pub(super) fn entry(&self, answer: &response::Parts) -> Kept {
        // A cookie is for its own caller. A value that is not copied keeps a connection's whole buffer alive.
        let headers = answer.headers.iter().filter(|(name, _)| *name != SET_COOKIE);
        let copied =
            headers.filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?)));
        let (headers, extensions) = (copied.collect(), answer.extensions.clone());
        Kept { headers, body: Bytes::new(), extensions, origin: self.origin, links: Links::Unchecked }
    }

    /// With `None`, the answer that was kept is out of date, and there is no other to keep. Answers come out of
    /// order, so one to a later attempt stays.
    pub(super) fn keep(&self, kept: Option<Kept>) {
        let answers = &mut self.cache.state.lock().answers;
        if answers.peek(&self.place).is_some_and(|known| known.origin.sent > self.origin.sent) {
            return;
        }
        match kept {
            Some(kept) => answers.insert(self.place, Arc::new(kept)),
            None => drop(answers.remove(&self.place)),
        }
    }
}
