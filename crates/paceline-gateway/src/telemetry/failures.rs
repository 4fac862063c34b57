//! The attempts that have failed or been refused in a row. A success only reads a flag.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use derive_more::Display;
use paceline_core::breaker::Fault;
use paceline_core::model::AccountId;
use paceline_core::retry::Ending;
use paceline_core::signal::{Cause, Reach};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

pub(super) const FAILURES_IN_A_ROW: u32 = 3;
/// What the last calls met says nothing of the present after this long.
pub(super) const REMEMBERED_FOR: Duration = Duration::from_secs(900);
/// Past this many, further accounts that are turned away go unnamed.
const MAX_ACCOUNTS: usize = 256;

/// An ending that no call could have avoided. A 404 or a 422 is about its own call, and is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub(super) enum Failure {
    Fault(Fault),
    #[display("it answers {_0}, so check the key and its rights")]
    Denied(u16),
    #[display("it answers {_0}, and the account is out of credit")]
    NoCredit(u16),
}

impl Failure {
    pub fn of(ending: Ending<'_>) -> Option<Self> {
        let Ending::Answered(reading) = ending else { return Fault::of(ending).map(Self::Fault) };
        match (reading.throttle, reading.status) {
            (Some(it), status) if it.cause == Cause::Incurable && it.reach != Reach::Call => {
                Some(Self::NoCredit(status))
            }
            (Some(_), _) => None,
            (None, status @ (401..=403 | 407)) => Some(Self::Denied(status)),
            // Also 501 and 505, which the breaker passes over.
            (None, status @ 500..) => Some(Self::Fault(Fault::Status(status))),
            (None, _) => None,
        }
    }
}

/// An account whose last calls were all turned away, for its key or its credit.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct FailingAccount {
    pub account: String,
    /// The attempts that have failed in a row.
    pub failures: u32,
    pub cause: String,
}

#[derive(Default)]
pub(super) struct FailureWatch {
    /// Nothing is to be undone by a success while this is false.
    has_streak: AtomicBool,
    watch: Mutex<Watch>,
}

#[derive(Default)]
struct Watch {
    failures: u32,
    refusals: u32,
    /// These begin as successes, so only an answer that ends whole ends their streak.
    cut_short: u32,
    last_failure: Option<(Failure, Instant)>,
    last_refusal: Option<Instant>,
    accounts: HashMap<AccountId, (u32, Failure, Instant)>,
}

/// Since the provider last served a call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Streaks {
    pub failures: u32,
    pub refusals: u32,
    pub last_failure: Option<Failure>,
    pub failure_age: Duration,
    pub refusal_age: Duration,
}

impl FailureWatch {
    fn change(&self, change: impl FnOnce(&mut Watch)) {
        let watch = &mut *self.watch.lock();
        change(watch);
        let is_clear =
            [watch.failures, watch.refusals, watch.cut_short] == [0; 3] && watch.accounts.is_empty();
        self.has_streak.store(!is_clear, Relaxed);
    }

    pub fn served(&self, account: AccountId) {
        if self.has_streak.load(Relaxed) {
            self.change(|watch| {
                watch.failures = 0;
                watch.refusals = 0;
                watch.accounts.remove(&account);
            });
        }
    }

    pub fn ended_whole(&self) {
        if self.has_streak.load(Relaxed) {
            self.change(|watch| watch.cut_short = 0);
        }
    }

    pub fn failed(&self, account: AccountId, failure: Failure) {
        let now = Instant::now();
        self.change(|watch| {
            let streak = if failure == Failure::Fault(Fault::CutShort) {
                &mut watch.cut_short
            } else {
                &mut watch.failures
            };
            *streak = streak.saturating_add(1);
            watch.last_failure = Some((failure, now));
            let has_room = watch.accounts.len() < MAX_ACCOUNTS || watch.accounts.contains_key(&account);
            if has_room && matches!(failure, Failure::Denied(_) | Failure::NoCredit(_)) {
                let before = watch.accounts.get(&account).map_or(0, |(failures, ..)| *failures);
                watch.accounts.insert(account, (before.saturating_add(1), failure, now));
            }
        });
    }

    pub fn refused(&self) {
        self.change(|watch| {
            // It has answered, so whatever failed before is over.
            watch.failures = 0;
            watch.refusals = watch.refusals.saturating_add(1);
            watch.last_refusal = Some(Instant::now());
        });
    }

    pub fn streaks(&self) -> Streaks {
        let watch = self.watch.lock();
        let (last_failure, failed_at) = watch.last_failure.unzip();
        let [failure_age, refusal_age] =
            [failed_at, watch.last_refusal].map(|time| time.map_or(Duration::MAX, |time| time.elapsed()));
        Streaks {
            failures: watch.failures.max(watch.cut_short),
            refusals: watch.refusals,
            last_failure,
            failure_age,
            refusal_age,
        }
    }

    /// Those with the most failures first.
    pub fn accounts(&self, name: impl Fn(AccountId) -> String) -> Vec<FailingAccount> {
        let mut all = Vec::new();
        self.change(|watch| {
            watch.accounts.retain(|_, (.., time)| time.elapsed() < REMEMBERED_FOR);
            all.extend(
                watch
                    .accounts
                    .iter()
                    .map(|(account, (failures, failure, _))| (*account, *failures, *failure)),
            );
        });
        all.retain(|(_, failures, _)| *failures >= FAILURES_IN_A_ROW);
        all.sort_by_key(|(account, failures, _)| (std::cmp::Reverse(*failures), *account));
        let show = |(account, failures, failure): (_, _, Failure)| FailingAccount {
            account: name(account),
            failures,
            cause: failure.to_string(),
        };
        all.into_iter().map(show).collect()
    }
}
