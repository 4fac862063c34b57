//! An operator's reset: pauses and lessons go, and counts stay.

use super::Ledger;
use super::directory::Directory;
use super::lessons::lessons;
use super::price::Ratios;
use super::reach::Statements;
use crate::model::{AccountId, Scope, Time};

/// What a reset finds to undo.
#[derive(Clone, Copy, Debug, Default)]
pub struct Undone {
    /// A stated quota that is spent counts as one.
    pub pauses: usize,
    pub lessons: usize,
}

impl Ledger {
    pub fn to_undo(&self, account: Option<AccountId>, now: Time) -> Undone {
        let mut undone = Undone::default();
        for (scope, meter) in self.meters.by_scope.iter().filter(|(scope, _)| covers(account, scope)) {
            let is_found = account.is_none() && self.directory.found().contains(&scope.group);
            let is_held = meter.paused_until(now) > now || meter.quotas.iter().any(|it| it.is_empty(now));
            undone.pauses += usize::from(is_held && scope.group != Directory::UNSORTED);
            undone.lessons += lessons(meter, is_found, now).len();
        }
        undone
    }

    /// For one account, or with `None` for all.
    pub fn reset(&mut self, account: Option<AccountId>, now: Time) {
        for scope in
            self.meters.by_scope.keys().filter(|scope| covers(account, scope)).copied().collect::<Vec<_>>()
        {
            self.update(scope, now, |meter, _, _| meter.reset(now));
        }
        if account.is_none() {
            self.forget_found_buckets(now);
            self.statements = Statements::default();
            self.ratios = Ratios::default();
        }
    }
}

fn covers(account: Option<AccountId>, scope: &Scope) -> bool {
    account.is_none_or(|account| scope.account == account)
}
