//! Pauses and spent allowances, among all of a provider's accounts.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde::Serialize;

use super::Ledger;
use super::directory::Directory;
use super::grant::WaitReason;
use super::meter::Meter;
use crate::limit::Context;
use crate::model::{AccountId, LimitSet, Scope, Span, Time};

const MAX_LISTED: usize = 20;
/// A refusal's wait and its quota's reset are rounded apart.
const ROUNDING: Span = Span::secs(2);

/// What keeps calls back for a known time.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Holds {
    /// The accounts that something is counted for.
    pub accounts: usize,
    /// Those with a pause after a refusal, of all their calls or of some.
    pub paused_accounts: usize,
    /// Those that have spent a limit or a quota over more than a minute.
    pub spent_accounts: usize,
    /// Those with either.
    pub held_accounts: usize,
    /// How many holds there are.
    pub count: usize,
    /// Up to 20: those that reach furthest, and then the longest.
    pub list: Vec<Hold>,
    /// Until the first account is free of its holds.
    #[serde(skip)]
    pub first_free_s: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Hold {
    pub account: String,
    #[serde(skip)]
    pub account_id: AccountId,
    pub kind: HoldKind,
    /// The calls that are paused, or the allowance that is spent, in words.
    pub what: String,
    pub ends_in_s: f64,
    #[serde(skip)]
    pub reach: HoldReach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum HoldKind {
    Paused,
    Spent,
}

/// The furthest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HoldReach {
    /// All calls of all accounts.
    Provider,
    /// All calls of one caller.
    Caller,
    /// All calls of one account.
    Account,
    Route,
}

impl HoldReach {
    fn of(scope: Scope) -> Self {
        match (scope.account, scope.group) {
            _ if scope.is_budget() => Self::Caller,
            (AccountId::EVERYONE, LimitSet::ACCOUNT) => Self::Provider,
            (_, LimitSet::ACCOUNT) => Self::Account,
            _ => Self::Route,
        }
    }
}

impl Meter {
    /// What holds all its calls for longest, and until when.
    pub(super) fn longest_hold(&mut self, cx: &Context<'_>) -> Option<(WaitReason, Time)> {
        let limits = self.counters.iter_mut().enumerate();
        let limits = limits.filter_map(|(index, it)| Some((WaitReason::Limit(index), it.spent_until(cx)?)));
        let quotas = self.quotas.iter().enumerate();
        let quotas = quotas.filter_map(|(index, it)| Some((WaitReason::Quota(index), it.spent_until(cx)?)));
        let spent = limits.chain(quotas).max_by_key(|(_, until)| *until);
        match (spent, self.paused_until(cx.now)) {
            (Some((reason, until)), pause) if until + ROUNDING >= pause => Some((reason, until.max(pause))),
            (_, pause) => (pause > cx.now).then_some((WaitReason::Pause, pause)),
        }
    }
}

impl Ledger {
    pub fn holds(&mut self, now: Time) -> Holds {
        let cx = self.env.at(now);
        let (mut all, mut accounts) = (Vec::new(), 0);
        // The calls of no known bucket are only held beside a bucket that is.
        for (scope, meter) in
            self.meters.by_scope.iter_mut().filter(|(it, _)| it.group != Directory::UNSORTED)
        {
            accounts += usize::from(HoldReach::of(*scope) == HoldReach::Account);
            all.extend(meter.longest_hold(&cx).map(|(reason, until)| (*scope, reason, until)));
        }
        all.sort_unstable_by_key(|(scope, _, until)| (HoldReach::of(*scope), Reverse(*until), scope.account));

        let (mut paused, mut spent, mut held) = (HashSet::new(), HashSet::new(), HashSet::new());
        let mut first_free = Time::UNKNOWN;
        for (scope, reason, until) in all.iter().filter(|(scope, ..)| scope.account != AccountId::EVERYONE) {
            if *reason == WaitReason::Pause { &mut paused } else { &mut spent }.insert(scope.account);
            if held.insert(scope.account) {
                first_free = first_free.min(*until);
            }
        }
        Holds {
            accounts,
            paused_accounts: paused.len(),
            spent_accounts: spent.len(),
            held_accounts: held.len(),
            count: all.len(),
            first_free_s: (!held.is_empty()).then(|| (first_free - now).as_secs_f64()),
            list: all
                .into_iter()
                .take(MAX_LISTED)
                .map(|(scope, reason, until)| self.hold_of(scope, reason, until - now))
                .collect(),
        }
    }

    fn hold_of(&self, scope: Scope, reason: WaitReason, left: Span) -> Hold {
        let (kind, what) = match reason {
            WaitReason::Pause => (HoldKind::Paused, self.label(scope)),
            _ => (HoldKind::Spent, self.describe(scope, reason)),
        };
        let (account, reach) = (scope.account.to_string(), HoldReach::of(scope));
        Hold { account, account_id: scope.account, kind, what, ends_in_s: left.as_secs_f64(), reach }
    }
}
