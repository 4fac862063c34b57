//! The answers that are kept, in memory, for all providers together.

use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{AGE, ETAG, IF_NONE_MATCH, LINK, SET_COOKIE};
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Response, StatusCode, request, response};
use http_body_util::Full;
use paceline_core::model::{AccountId, Time};
use paceline_core::reuse::{Key, Writes, links_may_have_changed};
use paceline_engine::decode_whole;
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
/// A page that unpacks to more is not looked into, and is taken for full.
const MAX_PAGE_BYTES: usize = 8 << 20;

pub(in crate::pipeline) struct Cache {
    state: Mutex<State>,
    began: Instant,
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
    sent: Time,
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
            began: Instant::now(),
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

    fn now(&self) -> Time {
        Time::ZERO + self.began.elapsed().into()
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// An answer that may be given without asking.
    pub(super) fn fresh(&self, key: Key, target: &Target, max_age: Duration) -> Option<Response<Answer>> {
        let state = self.state.lock();
        let kept = Arc::clone(state.answers.get(&key)?);
        let (age, host) = (Duration::from(self.now() - kept.origin.sent), target.authority.as_str());
        if age >= max_age || state.writes.have_touched(host, target.path(), kept.origin.sent) {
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

    pub(super) fn note_write(&self, target: &Target, is_settled: bool) {
        self.state.lock().writes.note(target.authority.as_str(), target.path(), is_settled, self.now());
    }

    pub(super) fn lookup(self: &Arc<Self>, key: Key, key_header: HeaderName, is_timed: bool) -> Lookup {
        Lookup { cache: Arc::clone(self), key, key_header, is_timed, sends_etag: true }
    }
}

/// How the attempts of one read find its kept answer.
#[derive(Clone)]
pub(in crate::pipeline) struct Lookup {
    pub(super) cache: Arc<Cache>,
    key: Key,
    key_header: HeaderName,
    pub(super) is_timed: bool,
    /// False for a read that goes again, after a 304 that was of no use.
    pub(super) sends_etag: bool,
}

impl Lookup {
    /// For an attempt that is about to be sent with `head`.
    pub fn ask(&self, head: &request::Parts, account: AccountId) -> Asked {
        let credential = head.headers.get(&self.key_header).map_or(&[][..], HeaderValue::as_bytes);
        let request = self.key.and([&u64::from(account).to_le_bytes(), credential]);
        // An answer that is given without asking must be found before any key of a pool is chosen.
        let place = if self.is_timed { self.key } else { request };
        let kept = self
            .cache
            .state
            .lock()
            .answers
            .get(&place)
            .filter(|kept| kept.origin.request == request)
            .cloned();
        let origin = Origin { request, sent: self.cache.now() };
        Asked { lookup: self.clone(), place, origin, kept, is_in_vain: false }
    }
}

/// What an attempt knew when it was sent. It comes back in the extensions of its answer.
#[derive(Clone)]
pub(in crate::pipeline) struct Asked {
    pub(super) lookup: Lookup,
    place: Key,
    origin: Origin,
    pub(super) kept: Option<Arc<Kept>>,
    /// Its answer is a 304 that may hide a page, so the read has to be sent again.
    pub is_in_vain: bool,
}

impl Asked {
    /// The ETag that the attempt is sent with.
    fn etag(&self) -> Option<&HeaderValue> {
        self.kept
            .as_ref()
            .filter(|kept| self.lookup.sends_etag && kept.links != Links::InDoubt)?
            .headers
            .get(ETAG)
    }

    /// The head to send in place of `head`, if there is an answer to confirm.
    pub fn conditional(&self, head: &request::Parts) -> Option<request::Parts> {
        let etag = self.etag()?;
        let mut head = head.clone();
        head.headers.insert(IF_NONE_MATCH, etag.clone());
        Some(head)
    }

    /// The kept answer, if this status says that it has not changed.
    pub(super) fn confirmed_by(&self, status: StatusCode) -> Option<&Kept> {
        self.kept.as_deref().filter(|_| self.etag().is_some() && status == StatusCode::NOT_MODIFIED)
    }

    /// Takes in the head of the attempt's answer.
    pub fn hear<B>(&mut self, query: &str, answer: &Response<B>) {
        self.is_in_vain = self.confirmed_by(answer.status()).is_some_and(|kept| {
            let text = || decode_whole(&kept.headers, &kept.body, MAX_PAGE_BYTES);
            kept.links != Links::Fixed
                && !answer.headers().contains_key(LINK)
                && links_may_have_changed(query, &kept.headers, text)
        });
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
        let answers = &mut self.lookup.cache.state.lock().answers;
        if answers.peek(&self.place).is_some_and(|known| known.origin.sent > self.origin.sent) {
            return;
        }
        match kept {
            Some(kept) => answers.insert(self.place, Arc::new(kept)),
            None => drop(answers.remove(&self.place)),
        }
    }
}
