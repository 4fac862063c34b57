//! The last refusals, each put into words.

use std::collections::VecDeque;

use paceline_core::model::{AccountId, Seconds};
use paceline_core::retry::{Decision, Ending, Outcome};
use paceline_core::signal::{Cause, Reading};
use paceline_engine::Attempted;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

const MAX_KEPT: usize = 20;

/// An attempt that the provider refused for using too much.
#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Refusal {
    ago_s: f64,
    status: u16,
    account: String,
    /// Where tokens are configured.
    caller: Option<String>,
    lane: String,
    /// What the provider said, and what Paceline did.
    explanation: String,
}

/// The newest first. Each one's age and account are filled in when it is read.
#[derive(Default)]
pub(super) struct Refusals(Mutex<VecDeque<(Instant, AccountId, Refusal)>>);

impl Refusals {
    pub fn add(&self, attempt: &Attempted<'_>, lane: &str) {
        let Ending::Answered(reading) = attempt.ending else { return };
        let refusal = Refusal {
            ago_s: 0.0,
            status: reading.status,
            account: String::new(),
            caller: attempt.caller.map(str::to_owned),
            lane: lane.to_owned(),
            explanation: format!("{} {}", what_was_said(reading), what_followed(attempt.decision)),
        };
        let mut kept = self.0.lock();
        kept.truncate(MAX_KEPT - 1);
        kept.push_front((Instant::now(), attempt.account, refusal));
    }

    pub fn list(&self, name: impl Fn(AccountId) -> String) -> Vec<Refusal> {
        let kept = self.0.lock().clone();
        let complete = |(at, account, refusal): (Instant, _, _)| Refusal {
            ago_s: at.elapsed().as_millis() as f64 / 1e3,
            account: name(account),
            ..refusal
        };
        kept.into_iter().map(complete).collect()
    }
}

fn what_was_said(reading: &Reading) -> String {
    let spent = reading.quotas.iter().find(|quota| quota.remaining.is_some_and(|left| left < 1.0));
    match (reading.throttle.map(|throttle| throttle.cause), spent) {
        (Some(Cause::Concurrency), _) => "Too many calls were in flight.".into(),
        (Some(Cause::Incurable), _) => {
            "The account is out of credit, or the call is over its whole allowance.".into()
        }
        (_, Some(quota)) => format!("The quota {:?} was spent.", quota.name),
        _ if reading.quotas.is_empty() => "Too many calls; the provider named no limit.".into(),
        _ => "Too many calls, though the stated quotas were not spent.".into(),
    }
}

fn what_followed(decision: Option<&Decision>) -> String {
    let Some(Decision { outcome, wait, reason, .. }) = decision else {
        return "Tried with another key.".into();
    };
    match outcome {
        Outcome::Retry => format!("Retried after {} ({reason}).", Seconds(*wait)),
        Outcome::Defer => format!("Deferred for {} ({reason}).", Seconds(*wait)),
        Outcome::Review => format!("Left for review: {reason}."),
        _ => format!("Stopped: {reason}."),
    }
}
