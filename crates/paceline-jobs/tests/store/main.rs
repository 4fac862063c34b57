//! The store's contract, run on each store, and what is particular to each.

#![allow(clippy::unwrap_used)]

mod contract;
mod operating;
mod postgres;
mod postgres_access;
mod replacing;
mod server;
mod sqlite;

use std::time::Duration;

use jiff::Timestamp;
use paceline_jobs::store::{Action, Claimed, Inserted, Lease, Room, Step, Target};
use paceline_jobs::{
    Answer, Ending, Flow, History, Job, Lane, NewJob, Progress, Request, State, Store, digest,
};

const FLOW: Flow = Flow { lane: 1, account: 2, route: 3 };

/// A place where a store is kept.
trait Home {
    /// Opens the store as a new process would, after every earlier one has gone and its leases have lapsed.
    async fn open(&self) -> Bench;
}

/// A store, with shorthand for the calls that must succeed.
struct Bench(Box<dyn Store>);

impl Bench {
    async fn add(&self, job: NewJob) -> Job {
        match self.0.insert(job, u64::MAX, at(0)).await.unwrap() {
            Inserted::New(job, _) => job,
            other => panic!("{other:?}"),
        }
    }

    async fn claim(&self, seconds: u64) -> Vec<Claimed> {
        self.0.claim(FLOW, Room { jobs: 100, bytes: usize::MAX }, at(seconds)).await.unwrap().jobs
    }

    /// Requires that the job with this id, and no other, can be claimed.
    async fn claim_only(&self, id: &str) -> Claimed {
        let mut claimed = self.claim(0).await;
        assert_eq!(ids(&claimed), [id]);
        claimed.remove(0)
    }

    /// Whether the lease was good.
    async fn record(&self, lease: Lease, step: Step) -> bool {
        self.0.record(lease, step, &History::default(), at(0)).await.unwrap().is_some()
    }

    async fn job(&self, id: &str) -> Option<Job> {
        self.0.find(id, None).await.unwrap().pop()
    }

    async fn change(&self, id: &str, action: Action) -> Result<Job, String> {
        let seq = self.job(id).await.unwrap().seq;
        self.0.change(vec![Target::AsItIs(seq)], action, at(0)).await.unwrap().jobs.remove(0)
    }
}

fn at(seconds: u64) -> Timestamp {
    "2027-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + Duration::from_secs(seconds)
}

fn ids(claimed: &[Claimed]) -> Vec<&str> {
    claimed.iter().map(|claimed| claimed.job.id.as_str()).collect()
}

fn job(id: &str) -> NewJob {
    let fields: [(_, &[u8]); 3] = [("x-a", b"1: \xff"), ("x-a", b""), ("idempotency-key", b"k")];
    let headers = fields.map(|(name, value)| (name.parse().unwrap(), value.try_into().unwrap()));
    NewJob {
        id: id.into(),
        caller: "n8n".into(),
        provider: "shop".into(),
        method: "POST".into(),
        route: Some("POST /orders".into()),
        flow: FLOW,
        fingerprint: digest(&[id.as_bytes()]),
        ordering: None,
        owner: 0,
        replaces: false,
        not_before: None,
        deadline: None,
        notify: None,
        lane: Lane { name: "normal".into(), weight: 10 },
        redacted: None,
        progress: Progress::default(),
        request: Request {
            upstream: "api.shop.example".into(),
            target: "/shop/a%2Fb?b=1&a=+".into(),
            at_root: false,
            headers: headers.into_iter().collect(),
            body: b"\0\xff\n".as_slice().into(),
        },
    }
}

fn ordered(id: &str) -> NewJob {
    NewJob { ordering: Some([9; 32]), ..job(id) }
}

fn replacing(id: &str) -> NewJob {
    NewJob { replaces: true, ..ordered(id) }
}

fn urgent(id: &str) -> NewJob {
    NewJob {
        flow: Flow { lane: 7, ..FLOW },
        lane: Lane { name: "urgent".into(), weight: 100 },
        ..ordered(id)
    }
}

fn with_credentials(id: &str) -> NewJob {
    let mut new = NewJob { redacted: Some(job(id).request), ..job(id) };
    new.request.target.push_str("&key=1");
    new.request.headers.insert("authorization", "Bearer 1".parse().unwrap());
    new
}

fn answer() -> Answer {
    Answer { status: http::StatusCode::CREATED, headers: job("").request.headers, body: Some("made".into()) }
}

fn end(state: State) -> Step {
    Step::End(Ending {
        state,
        progress: Progress { attempts: 1, ..Progress::default() },
        reason: None,
        answer: Some(answer()),
    })
}

/// An attempt that may have had its effect.
fn doubted() -> Progress {
    Progress {
        attempts: 1,
        doubt: Some(paceline_jobs::Doubt { since: at(7), account: u64::MAX.into() }),
        ..Progress::default()
    }
}
