//! What a job is made of.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use paceline_core::model::AccountId;
pub use paceline_core::model::digest;
use paceline_core::retry;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::history::History;
use crate::state::State;
use crate::version::Version;

/// What its caller, its webhook and any list show of a job. Its path, headers and body may hold secrets, and are not here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Job {
    /// The order of arrival. It is never used twice.
    #[serde(skip)]
    pub seq: i64,
    /// Unique for its caller.
    pub id: String,
    /// Empty where no callers are configured.
    pub caller: String,
    /// `webhook:NAME` for the delivery of a result.
    pub provider: String,
    pub method: String,
    /// The `match` of the first configured route that it fits.
    pub route: Option<String>,
    pub state: State,
    pub attempts: u32,
    /// While it waits: the earliest time at which it can be sent, where one is known.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub not_before: Option<Timestamp>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
    /// The status of the provider's answer, where one is kept.
    pub status: Option<u16>,
    /// Why it is in this state, in words for people.
    pub reason: Option<String>,
    /// An earlier attempt may have had its effect.
    pub in_doubt: bool,
    /// The id of the later job that has cancelled it, by `Paceline-Replace`.
    pub replaced_by: Option<String>,
    /// It is in review, or has stopped or been cancelled and has neither lost credentials nor been replaced.
    pub can_retry: bool,
    /// Until it ends: what it will lose if it stops or is cancelled. Null if nothing.
    pub warning: Option<&'static str>,
    /// Give it with an action, which is then refused if the job has moved on.
    #[schema(value_type = String)]
    pub version: Version,
    /// The first 5 and the last 15 attempts since it was stored.
    pub history: History,
}

#[derive(Clone, Default)]
pub struct NewJob {
    pub id: String,
    pub caller: String,
    pub provider: String,
    pub method: String,
    pub route: Option<String>,
    pub flow: Flow,
    pub lane: Lane,
    /// Tells a repeat of the request from another request under the same id.
    pub fingerprint: [u8; 32],
    /// Jobs with one key go one at a time, in order of arrival.
    pub ordering: Option<[u8; 32]>,
    /// Stands for the account whose data it changes. Customers may well use the same ordering keys.
    pub owner: i64,
    /// It takes the place of the jobs with its ordering key and owner that were never sent.
    pub replaces: bool,
    pub not_before: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    /// The webhook that is told of its result.
    pub notify: Option<String>,
    pub progress: Progress,
    pub request: Request,
    /// The request without its caller's credentials, where it has any. Only this outlives the job's end.
    pub redacted: Option<Request>,
}

impl NewJob {
    /// What is kept to the last, and what is erased when the job ends. A body that both have is in the first.
    pub(crate) fn split_request(&self) -> (&Request, Option<Request>) {
        let Some(redacted) = &self.redacted else { return (&self.request, None) };
        let body = if redacted.body == self.request.body { Bytes::new() } else { self.request.body.clone() };
        (redacted, Some(Request { body, ..self.request.clone() }))
    }
}

/// A job's lane. The jobs ordered before it take it over, if theirs has a lower weight.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    pub name: String,
    pub weight: u32,
}

/// Jobs that wait for the same things. A flow is served in order, and holds back no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Flow {
    /// Stands for the provider and lane.
    pub lane: i64,
    pub account: i64,
    /// Stands for the routes, endpoint and tenant.
    pub route: i64,
}

/// The bits of a flow's `route` that stand for its kind.
const KIND: i64 = 63;

impl Flow {
    pub fn of(lane: &str, account: u64, route: u64) -> Self {
        let lane = u64::from(AccountId::of(lane)).cast_signed();
        Self { lane, account: account.cast_signed(), route: route.cast_signed() }
    }

    /// Where flows are too many, those of one kind are the first to share.
    pub fn of_kind(self, kind: u64) -> Self {
        Self { route: (self.route & !KIND) | (kind.cast_signed() & KIND), ..self }
    }

    pub(crate) fn shared_by_its_kind(self) -> Self {
        Self { route: self.route & KIND, ..self }
    }
}

/// The request as its caller sent it. It has no `Debug`, since any part may be a secret.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Request {
    /// The host for which it was accepted. It is never sent to another.
    pub upstream: String,
    /// The path and query, byte for byte.
    pub target: String,
    /// The path does not start with the provider's name.
    pub at_root: bool,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    /// Undoes [`NewJob::split_request`].
    fn join(self, whole: Self) -> Self {
        if whole.body.is_empty() { Self { body: self.body, ..whole } } else { whole }
    }

    pub(crate) fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        self.target.len() + headers + self.body.len()
    }
}

/// What a store still has of a job's request.
pub struct KeptRequest {
    /// It outlives the job's end.
    pub lasting: Request,
    /// With its caller's credentials, where it has any, until they are erased.
    pub whole: Option<Request>,
}

impl KeptRequest {
    pub(crate) fn new(lasting: Request, credentials: Option<Request>) -> Self {
        Self { whole: credentials.map(|it| lasting.clone().join(it)), lasting }
    }

    pub(crate) fn into_whole(self) -> Request {
        self.whole.unwrap_or(self.lasting)
    }
}

/// The attempts since the job was stored, or last retried by an operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub attempts: u32,
    pub doubt: Option<Doubt>,
    /// When it first failed, or was first held by an outage.
    pub trying_since: Option<Timestamp>,
    /// It is known that none of the attempts left, as when no connection could be made.
    pub never_left: bool,
}

/// The first attempt that may have had an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub since: Timestamp,
    pub account: AccountId,
}

impl Progress {
    pub fn from_call(call: retry::Progress, now: Timestamp) -> Self {
        let since = |age| now.checked_sub(age).unwrap_or(Timestamp::MIN);
        Self {
            attempts: call.attempts,
            doubt: call.doubt.map(|(age, account)| Doubt { since: since(age), account }),
            trying_since: call.trying_for.map(since),
            never_left: false,
        }
    }

    pub fn for_call(self, ready_since: Timestamp, now: Timestamp) -> retry::Progress {
        let age = |since| now.duration_since(since).try_into().unwrap_or_default();
        retry::Progress {
            attempts: self.attempts,
            doubt: self.doubt.map(|doubt| (age(doubt.since), doubt.account)),
            trying_for: self.trying_since.map(age),
            ready_for: age(ready_since),
        }
    }
}

/// How a job came to `done`, `stopped` or `review`.
#[derive(Clone)]
pub struct Ending {
    pub state: State,
    pub progress: Progress,
    pub reason: Option<String>,
    pub answer: Option<Answer>,
}

/// The provider's last answer.
#[derive(Clone, PartialEq, Eq)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// `None` where it was cut short, or too large to keep.
    pub body: Option<Bytes>,
}

/// `wait` after `time`, rounded up to the millisecond that a store keeps, since no wait may be shortened.
pub fn later(time: Timestamp, wait: Duration) -> Timestamp {
    let end = time.checked_add(wait.saturating_add(Duration::from_nanos(999_999))).unwrap_or(Timestamp::MAX);
    Timestamp::from_millisecond(end.as_millisecond()).unwrap_or(end)
}
