//! What has been spent, paused and learned for one provider.
//!
//! The ledger answers claims with grants, and takes a report on each grant. It keeps one meter for
//! each scope; a call goes when every meter that it is charged to has room, and is charged to all
//! of them in the same step.

mod admit;
mod carry_over;
mod copies;
mod directory;
mod grant;
mod meter;
mod meters;
mod report;
mod saved;
mod status;
mod writes;

use std::sync::Arc;

use self::copies::News;
use self::directory::Directory;
pub use self::grant::{Blocked, Grant, Obstacle, WaitReason};
pub use self::meter::{Clearance, MayWait};
use self::meters::Meters;
pub(crate) use self::report::refusal_in;
pub use self::saved::{FORMAT, Unreadable};
pub use self::status::{LimitStatus, QuotaStatus, ScopeStatus};
use crate::limit::{Environment, ProviderClock};
pub use crate::limit::{Event, Notice};
use crate::model::{AccountId, LimitSet, Scope, Time, WallClock};

/// Past this many untaken notices, new ones are dropped.
const MAX_NOTICES: usize = 64;

#[derive(Debug)]
pub struct Ledger {
    meters: Meters,
    env: Environment,
    directory: Directory,
    provider_clock: ProviderClock,
    /// The accounts of the key pool, the one whose turn it is first.
    pool: Vec<AccountId>,
    /// Set by an operator.
    halted: bool,

    notices: Vec<Notice>,
    /// Scopes whose saved copy says too little.
    unsaved: Vec<Scope>,
    /// So does the saved copy of the directory, or of another part that is not a meter.
    directory_unsaved: bool,

    member: Option<u64>,
    /// Only for the leader of a fleet.
    news: Option<Box<News>>,
}

impl Ledger {
    pub fn new(limit_set: Arc<LimitSet>, clock: WallClock) -> Self {
        Self {
            meters: Meters::new(),
            env: Environment::new(limit_set, clock),
            directory: Directory::default(),
            provider_clock: ProviderClock::default(),
            pool: Vec::new(),
            halted: false,

            notices: Vec::new(),
            unsaved: Vec::new(),
            directory_unsaved: false,

            member: None,
            news: None,
        }
    }

    /// Applies a changed configuration, and moves counts that it files under another name.
    pub fn reload(&mut self, limit_set: Arc<LimitSet>, now: Time) {
        let old = std::mem::replace(&mut self.env.limit_set, Arc::clone(&limit_set));
        self.carry_over(Some(&old), now);
        self.retune(limit_set, now);
    }

    /// Applies changed limits, keeping every count, pause and lesson of the groups that stay.
    pub fn retune(&mut self, limit_set: Arc<LimitSet>, now: Time) {
        self.env.limit_set = limit_set;
        self.env.revise_margin();
        let cx = self.env.at(now);
        for (scope, meter) in &mut self.meters.by_scope {
            meter.retune(cx.limit_set.groups.get(&scope.group), &cx);
        }
    }

    pub fn set_pool(&mut self, accounts: impl IntoIterator<Item = AccountId>) {
        self.pool = accounts.into_iter().collect();
    }

    pub(crate) fn limit_set(&self) -> &Arc<LimitSet> {
        &self.env.limit_set
    }

    pub fn clock(&self) -> WallClock {
        self.env.clock
    }

    pub fn set_clock(&mut self, clock: WallClock) {
        self.env.clock = clock;
    }

    /// Holds every call, or lets them go again.
    pub fn set_halted(&mut self, halted: bool) {
        self.halted = halted;
        if let Some(news) = &mut self.news {
            news.press();
        }
    }

    pub fn is_halted(&self) -> bool {
        self.halted
    }

    /// Keeps the pool away from an account whose keys do not work, while it has others.
    pub fn rest(&mut self, account: AccountId, until: Time, now: Time) {
        self.meters.get(Scope::of_account(account), &self.env.at(now)).rested_until = until;
    }

    fn tell(&mut self, scope: Scope, events: &mut Vec<Event>) {
        if !events.is_empty() {
            let room = MAX_NOTICES.saturating_sub(self.notices.len());
            self.notices.extend(events.drain(..).take(room).map(|event| Notice { scope, event }));
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }
}
