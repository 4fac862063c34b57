//! What has been spent, paused and learned for one provider.
//!
//! The ledger answers claims with grants, and takes a report on each grant. It keeps one meter for
//! each scope; a call goes when every meter that it is charged to has room, and is charged to all
//! of them in the same step.

mod advertised;
mod bucket;
mod cap_search;
mod carry_over;
mod claim;
mod copies;
mod counter;
mod directory;
mod external;
mod feedback;
mod gradual_refill;
mod history;
mod latency;
mod learner;
mod meter;
mod notice;
mod partition;
mod pause;
mod period;
mod rate_search;
mod report;
mod reserve;
mod reset;
mod saved;
mod share;
mod status;
mod window;
mod write_pace;

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::FixedState;

pub use self::claim::{Blocked, Claim, Endpoint, Grant, Obstacle, Scope, Scopes, WaitReason};
use self::copies::News;
use self::directory::Directory;
pub(crate) use self::latency::MIN_MARGIN;
use self::latency::{Latency, Margin};
use self::meter::Meter;
pub use self::notice::{Event, Notice};
pub(crate) use self::report::refusal_in;
use self::reset::ProviderClock;
pub use self::saved::{FORMAT, Unreadable};
use self::share::Share;
pub use self::share::{Portion, ShareIndex};
pub use self::status::{LimitStatus, QuotaStatus, ScopeStatus};
pub use self::write_pace::{Clearance, MayWait};
use crate::cost::{Cost, Unit};
use crate::id::{AccountId, Id};
use crate::rules::LimitSet;
use crate::time::{Span, Time, WallClock};

/// Past this many scopes that all still matter, calls that need a new one are refused.
const MAX_SCOPES: usize = 500_000;
/// Past this many untaken notices, new ones are dropped.
const MAX_NOTICES: usize = 64;
/// A meter unused for this long is shrunk, or forgotten if it holds nothing.
const IDLE: Span = Span::secs(600);

#[derive(Debug)]
pub struct Ledger {
    meters: Meters,
    common: Common,
    directory: Directory,
    provider_clock: ProviderClock,
    /// The accounts of the key pool, the one whose turn it is first.
    pool: Vec<AccountId>,
    /// Set by an operator.
    halted: bool,
    next_sweep: (Time, usize),
    notices: Vec<Notice>,
    /// Scopes whose saved copy says too little.
    unsaved: Vec<Scope>,
    /// So does the saved copy of the directory, or of another part that is not a meter.
    directory_unsaved: bool,
    max_scopes: usize,
    member: Option<u64>,
    /// Only for the leader of a fleet.
    news: Option<Box<News>>,
}

/// What all meters go by.
#[derive(Debug)]
struct Common {
    limit_set: Arc<LimitSet>,
    clock: WallClock,
    latency: Latency,
    /// What `latency` implies, worked out once for each answer.
    margin: Margin,
    /// Only in a fleet.
    share: Option<Box<Share>>,
}

/// [`Common`] at one moment.
#[derive(Clone, Copy)]
struct Context<'a> {
    now: Time,
    limit_set: &'a LimitSet,
    clock: WallClock,
    margin: Margin,
    latency: &'a Latency,
    share: Option<&'a Share>,
}

impl Context<'_> {
    /// Our `amount`, with what nodes that we do not hear may spend meanwhile.
    fn scaled(&self, amount: u64) -> u64 {
        self.share.map_or(amount, |share| share.scaled(amount))
    }

    fn scale(&self) -> f64 {
        self.share.map_or(1.0, |share| share.scale)
    }
}

impl Common {
    fn at(&self, now: Time) -> Context<'_> {
        let Self { limit_set, clock, latency, margin, share } = self;
        Context { now, limit_set, clock: *clock, margin: *margin, latency, share: share.as_deref() }
    }

    fn revise_margin(&mut self) {
        self.margin = self.latency.margin(self.limit_set.arrival_margin);
    }
}

#[derive(Debug, Default)]
struct Meters {
    by_scope: HashMap<Scope, Meter, FixedState>,
    /// When this run began, if the one before it crashed. Its fast limits left no record.
    crashed: Option<Time>,
}

impl Meters {
    fn get(&mut self, scope: Scope, cx: &Context<'_>) -> &mut Meter {
        self.by_scope.entry(scope).or_insert_with(|| Self::make(scope, self.crashed, cx))
    }

    #[cold]
    fn make(scope: Scope, crashed: Option<Time>, cx: &Context<'_>) -> Meter {
        let mut meter = Meter::new(cx.limit_set.groups.get(&scope.group), cx);
        if let Some(restart) = crashed {
            meter.counters.iter_mut().for_each(|counter| counter.recover(restart, cx));
        }
        meter
    }
}

impl Ledger {
    pub fn new(limit_set: Arc<LimitSet>, clock: WallClock) -> Self {
        Self {
            meters: Meters::default(),
            common: Common {
                margin: Latency::default().margin(limit_set.arrival_margin),
                limit_set,
                clock,
                latency: Latency::default(),
                share: None,
            },
            directory: Directory::default(),
            provider_clock: ProviderClock::default(),
            pool: Vec::new(),
            halted: false,
            next_sweep: (Time::ZERO, 0),
            notices: Vec::new(),
            unsaved: Vec::new(),
            directory_unsaved: false,
            max_scopes: MAX_SCOPES,
            member: None,
            news: None,
        }
    }

    /// Applies a changed configuration, and moves counts that it files under another name.
    pub fn reload(&mut self, limit_set: Arc<LimitSet>, now: Time) {
        let old = std::mem::replace(&mut self.common.limit_set, Arc::clone(&limit_set));
        self.carry_over(Some(&old), now);
        self.retune(limit_set, now);
    }

    /// Applies changed limits, keeping every count, pause and lesson of the groups that stay.
    pub fn retune(&mut self, limit_set: Arc<LimitSet>, now: Time) {
        self.common.limit_set = limit_set;
        self.common.revise_margin();
        let cx = self.common.at(now);
        for (scope, meter) in &mut self.meters.by_scope {
            meter.retune(cx.limit_set.groups.get(&scope.group), &cx);
        }
    }

    pub fn set_pool(&mut self, accounts: impl IntoIterator<Item = AccountId>) {
        self.pool = accounts.into_iter().collect();
    }

    pub(crate) fn limit_set(&self) -> &Arc<LimitSet> {
        &self.common.limit_set
    }

    pub fn clock(&self) -> WallClock {
        self.common.clock
    }

    pub fn set_clock(&mut self, clock: WallClock) {
        self.common.clock = clock;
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
        self.meters.get(Self::account_scope(account), &self.common.at(now)).rested_until = until;
    }

    pub(crate) fn account_scope(account: AccountId) -> Scope {
        Scope { account, group: LimitSet::ACCOUNT, part: Id::NONE }
    }

    /// The scopes that `claim` is charged to when `account` takes it. A named bucket comes last.
    pub fn scopes(&self, claim: &Claim, account: AccountId) -> Scopes {
        let mut scopes = Scopes::new();
        claim.scope_keys.iter().for_each(|key| scopes.push(Scope::of(*key, account)));
        let quotas = scopes[claim.quotas];
        self.add_buckets(&mut scopes, claim.endpoint, account, quotas);
        scopes
    }

    /// Until its bucket is known, a call keeps the pause of every bucket that it may be in.
    fn add_buckets(&self, scopes: &mut Scopes, endpoint: Endpoint, account: AccountId, quotas: Scope) {
        if self.directory.is_empty() {
            return;
        }
        let known = self.directory.bucket_of(endpoint);
        let unsorted = Self::unsorted_scope(account, quotas);
        if known.is_none() && self.meters.by_scope.get(&unsorted).is_some_and(Meter::is_paused) {
            scopes.push(unsorted);
        }
        if let Some(group) = known.or_else(|| self.directory.likely_bucket_of(endpoint)) {
            scopes.push(Scope { account, group, part: quotas.part });
        }
    }

    /// A route whose quotas are its own shares no bucket with other routes.
    fn unsorted_scope(account: AccountId, quotas: Scope) -> Scope {
        Scope { account, group: Directory::UNSORTED, part: quotas.group.with(quotas.part) }
    }

    /// The account on which the call can go now, or what it must wait for.
    pub fn check(&mut self, claim: &Claim, cost: &Cost, now: Time) -> Result<AccountId, Blocked> {
        self.sweep_if_due(now);
        if claim.account != AccountId::POOL {
            return self.check_account(claim, claim.account, cost, now).map(|()| claim.account);
        }
        let mut blocked: Option<Blocked> = None;
        for account in self.usable_accounts(now) {
            let Err(next) = self.check_account(claim, account, cost, now) else { return Ok(account) };
            // Wait at the narrowest obstacle, where the call holds up the fewest others.
            let breadth = |obstacle: Obstacle| {
                let Obstacle { scope, unit, reserve } = obstacle;
                (
                    scope.account == AccountId::EVERYONE,
                    scope.group == LimitSet::ACCOUNT,
                    unit == Unit::REQUESTS,
                    !reserve,
                )
            };
            blocked = Some(blocked.map_or(next, |first| {
                let narrowest = if breadth(next.obstacle) < breadth(first.obstacle) { next } else { first };
                Blocked {
                    until: first.until.min(next.until),
                    certain: first.certain && next.certain,
                    ..narrowest
                }
            }));
        }
        // With no pool, as after a reload that removed the keys, the default account serves.
        let Some(mut blocked) = blocked else {
            return self.check_account(claim, AccountId::DEFAULT, cost, now).map(|()| AccountId::DEFAULT);
        };
        blocked.obstacle.scope = blocked.obstacle.scope.pooled();
        Err(blocked)
    }

    /// The pool, less its resting accounts. If all rest, all are tried, and callers see why they fail.
    fn usable_accounts(&self, now: Time) -> smallvec::SmallVec<[AccountId; 8]> {
        let rests = |account: &AccountId| {
            self.meters
                .by_scope
                .get(&Self::account_scope(*account))
                .is_some_and(|meter| now < meter.rested_until)
        };
        let all_rest = self.pool.iter().all(rests);
        self.pool.iter().copied().filter(|account| all_rest || !rests(account)).collect()
    }

    fn check_account(
        &mut self,
        claim: &Claim,
        account: AccountId,
        cost: &Cost,
        now: Time,
    ) -> Result<(), Blocked> {
        let whole = |scope, reason| Blocked {
            obstacle: Obstacle { scope, unit: Unit::REQUESTS, reserve: false },
            until: Time::UNKNOWN,
            certain: false,
            reason,
        };
        if self.halted {
            return Err(whole(Self::account_scope(account), WaitReason::Pause));
        }
        if self.common.share.as_ref().is_some_and(|share| share.is_nothing()) {
            return Err(whole(Self::account_scope(account), WaitReason::Share));
        }
        let mut longest = None;
        let mut events = Vec::new();
        for &scope in &self.scopes(claim, account) {
            if !self.has_room_for(scope) {
                return Err(whole(scope, WaitReason::Full));
            }
            let cx = self.common.at(now);
            let meter = self.meters.get(scope, &cx);
            meter.resume_if_unrefused(&cx, &mut events);
            let mut wait = meter.wait(cost, claim.lane.reserve(), &cx);
            if let (None, Some(share)) = (wait, cx.share) {
                let mut reserved_ahead = false;
                wait = meter.wait_in_fleet(cost, claim.lane.reserve(), (share, &cx), &mut reserved_ahead);
                if let (true, Some(news)) = (reserved_ahead, &mut self.news) {
                    news.reserved_ahead(scope, share.next_round);
                }
            }
            if let Some(wait) = wait.filter(|wait| longest.is_none_or(|(_, longest)| wait.outlasts(&longest)))
            {
                longest = Some((scope, wait));
            }
            self.tell(scope, &mut events);
        }
        longest.map_or(Ok(()), |(scope, wait)| {
            let obstacle = Obstacle { scope, unit: wait.unit, reserve: wait.reserve };
            Err(Blocked { obstacle, until: wait.until, certain: wait.certain, reason: wait.reason })
        })
    }

    fn has_room_for(&self, scope: Scope) -> bool {
        self.meters.by_scope.len() < self.max_scopes || self.meters.by_scope.contains_key(&scope)
    }

    /// Charges a call that [`Ledger::check`] has just allowed. It counts as sent from this moment.
    pub fn grant(&mut self, claim: &Claim, account: AccountId, cost: &Cost, now: Time) -> Grant {
        let scopes = self.scopes(claim, account);
        let cx = self.common.at(now);
        let (mut probe, mut is_early) = (false, false);
        for scope in &scopes {
            let meter = self.meters.get(*scope, &cx);
            if let Some(share) = &cx.share {
                meter.charge_in_fleet(cost, share, &cx);
            }
            probe |= meter.charge(cost, &cx);
            is_early |= meter.note_granted(cost, &cx);
            // What it may spend was reserved, so the others can hear of it at leisure.
            if let Some(news) = &mut self.news {
                news.changed(*scope, false);
            }
            if std::mem::take(&mut meter.unsaved) {
                self.unsaved.push(*scope);
            }
        }
        if let Some(position) =
            self.pool.iter().position(|member| *member == account && claim.account == AccountId::POOL)
        {
            self.pool[position..].rotate_left(1);
        }
        Grant { probe, is_early, ..Grant::new(claim, account, scopes, cost, &cx) }
    }

    /// The earliest that a call could go, where `ahead` says what goes before it in a scope.
    pub fn earliest(
        &mut self,
        claim: &Claim,
        cost: &Cost,
        ahead: impl Fn(Scope, Unit) -> u64,
        now: Time,
    ) -> Option<(Time, Scope, WaitReason)> {
        let pooled = claim.account == AccountId::POOL;
        let accounts = if pooled { self.usable_accounts(now) } else { smallvec::smallvec![claim.account] };
        let on_account = |account: &AccountId| {
            let scopes = self.scopes(claim, *account);
            let cx = self.common.at(now);
            let in_scope = |scope: Scope| {
                let sharers = if scope.account == AccountId::EVERYONE { 1 } else { accounts.len() as u64 };
                let seen_as = if pooled { scope.pooled() } else { scope };
                let meter = self.meters.by_scope.get_mut(&scope)?;
                let (time, reason) = meter.earliest(cost, &|unit| ahead(seen_as, unit) / sharers, &cx);
                Some((time, scope, reason))
            };
            scopes.into_iter().filter_map(in_scope).max_by_key(|(time, ..)| *time)
        };
        accounts.iter().map(on_account).min_by_key(|latest| latest.map(|(time, ..)| time))?
    }

    /// Once a minute, and sooner if the number of scopes has doubled.
    fn sweep_if_due(&mut self, now: Time) {
        if now >= self.next_sweep.0 || self.meters.by_scope.len() >= self.next_sweep.1 {
            self.sweep(now);
        }
    }

    fn sweep(&mut self, now: Time) {
        let cx = self.common.at(now);
        let crowded = self.meters.by_scope.len() >= MAX_SCOPES / 50;
        let idle = if crowded { Span::SECOND } else { IDLE };
        self.meters.by_scope.retain(|_, meter| {
            let is_idle = meter.in_flight == 0 && now > meter.last_used + idle;
            if is_idle && now > meter.last_used + IDLE {
                meter.shrink(now);
            }
            !(is_idle && meter.can_be_dropped(&cx))
        });
        let kept = self.meters.by_scope.len();
        self.meters.by_scope.shrink_to(2 * kept);
        self.meters.crashed = self.meters.crashed.filter(|restart| now < *restart + Span::MINUTE);
        self.next_sweep = (now + Span::MINUTE, (2 * kept).max(1024));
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
