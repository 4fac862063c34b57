//! What operators see of the real binary: metrics, findings, the dashboard and `paceline status`.

#![allow(clippy::unwrap_used)]

mod access_log;
mod browser;
mod console;
mod dashboard;
mod findings;
mod metrics;
mod reset;
#[path = "../../../paceline-jobs/tests/store/server.rs"]
mod server;
mod states;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod traces;

use std::time::Duration;

use paceline_stub::Reply;
use serde_json::Value;
use tokio::task::JoinHandle;

use self::browser::Browser;
use self::support::{Answer, Gateway, until};

const HOUR: Duration = Duration::from_secs(3600);

/// Markup, as the name of a quota. It would leave an element behind if it were ever parsed.
const MARKUP: &str = "<img id=planted src=x><b>bold</b>";

fn brief_refusal() -> Reply {
    Reply::status(429).header("retry-after", "0.01")
}

/// States a quota of 100 under this name, of which 40 are left.
fn with_quota(reply: Reply, name: &str) -> Reply {
    reply
        .header("ratelimit-policy", &format!("{name:?};q=100;w=3600"))
        .header("ratelimit", &format!("{name:?};r=40;t=1800"))
}

/// Sends calls that cannot go yet, and returns once all of them are in the queue.
async fn queue_up(gateway: &Gateway, lane: &str, calls: usize) -> Vec<JoinHandle<Answer>> {
    let waiting =
        (0..calls).map(|_| gateway.get("/api/items").header("paceline-priority", lane).spawn()).collect();
    until("the calls to queue", async || gateway.status("api").await["queue"][lane] == calls).await;
    waiting
}

/// Stores a write, and returns once the provider's hanging up has put it in review.
async fn job_in_review(gateway: &Gateway, id: &str) {
    let in_review =
        async || gateway.admin("GET", "/v1/jobs?state=review").await.json()["jobs"][0]["id"] == id;
    let job = gateway.post("/api/orders", "{}").header("paceline-mode", "job").header("paceline-job-id", id);
    assert_eq!(job.await.status, 202);
    until("the job's review", in_review).await;
}

/// The page, opened at the address that follows its `#`.
async fn dashboard(gateway: &Gateway, address: &str) -> Browser {
    let browser = Browser::open(&format!("http://{}/#{address}", gateway.admin)).await;
    browser.sees("#connection", "Live").await;
    browser
}

async fn findings(gateway: &Gateway) -> Vec<Value> {
    serde_json::from_value(gateway.status("api").await["findings"].take()).unwrap()
}
