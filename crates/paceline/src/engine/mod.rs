//! Drives the core: one lock around the ledger and the scheduler, a clock, and the saved copy.

mod attempt;
mod clock;
#[cfg(feature = "redis")]
mod link;
mod queue;
mod setup;
mod status;
mod store;
mod timer;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use paceline_core::admission::Admission;
use paceline_core::breaker::Breakers;
use paceline_core::ledger::{Event, Ledger, Notice};
use paceline_core::model::{Span, Time, WallClock};
use paceline_core::retry::RetryBudget;
use paceline_core::rules::Rules;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub use self::attempt::{Attempt, Proceed};
use self::clock::{Clock, timestamp};
#[cfg(feature = "redis")]
pub use self::link::{Redis, Topology, WhenLost, check_redis};
use self::queue::Queue;
pub(crate) use self::queue::{Rejection, Turn};
pub use self::setup::Setup;
pub use self::status::{Bottleneck, Status};
use self::store::Store;
use crate::builder::BuildError;
use crate::observe::Observer;

const FIRST_GUESS_OF_POINTS: u64 = 50;

#[derive(Clone, Default)]
pub(crate) struct Start {
    pub name: String,
    pub state_file: Option<PathBuf>,
    pub wall: Option<SystemTime>,
    pub seed: Option<u64>,
    pub observer: Option<Arc<dyn Observer>>,
    #[cfg(feature = "redis")]
    pub redis: Option<crate::engine::Redis>,
}

pub(crate) struct Engine {
    pub name: String,
    pub clock: Clock,
    pub observer: Option<Arc<dyn Observer>>,
    setup: RwLock<Arc<Setup>>,
    state: Mutex<State>,
    /// What calls that are settled in points have cost of late.
    recent_points: AtomicU64,
    /// Wakes the stored calls that wait at a breaker.
    pub breaker_changed: Notify,
}

pub(crate) struct State {
    pub admission: Admission,
    pub budget: RetryBudget,
    pub breakers: Breakers,
    pub random: fastrand::Rng,
    queue: Queue,
    store: Option<Store>,
    #[cfg(feature = "redis")]
    link: Option<link::Link>,
    next_clock_check: Time,
}

impl Engine {
    pub fn start(setup: Setup, start: Start) -> Result<Arc<Self>, BuildError> {
        #[cfg(feature = "redis")]
        if let Some(settings) = &start.redis {
            let (link, task) = link::Link::prepare(settings, &start).map_err(BuildError)?;
            let admit = |ledger, rules: &_| Admission::fleet(ledger, rules, task.node, task.share_for);
            let engine = Self::open(setup, start, admit)?;
            engine.state.lock().link = Some(link);
            // Other nodes' calls wait here too, so the timer cannot be left to a caller's runtime.
            let _background = crate::background::runtime().enter();
            engine.start_timer(true);
            tokio::spawn(task.run(Arc::downgrade(&engine), engine.name.clone()));
            return Ok(engine);
        }
        let engine = Self::open(setup, start, Admission::local)?;
        // Logs what has become of the saved counts.
        engine.with(|_, _| ());
        Ok(engine)
    }

    fn open(
        setup: Setup,
        start: Start,
        admit: impl FnOnce(Ledger, &Rules) -> Admission,
    ) -> Result<Arc<Self>, BuildError> {
        let wall = timestamp(start.wall.unwrap_or_else(SystemTime::now));
        let limit_set = Arc::clone(&setup.rules.limit_set);
        let mut ledger = Ledger::new(Arc::clone(&limit_set), WallClock::default());
        let (mut now, mut store) = (Time::since_epoch(wall), None);
        if let Some(path) = &start.state_file {
            let unusable =
                |cause: &dyn std::fmt::Display| BuildError(format!("cannot use {}: {cause}", path.display()));
            let (mut opened, saved) = Store::open(path).map_err(|error| unusable(&error))?;
            if let Some(saved) = saved {
                (ledger, now) = Ledger::restore(&saved, limit_set, wall).map_err(|error| unusable(&error))?;
            }
            opened.replace(&ledger.save_all()).map_err(|error| unusable(&error))?;
            store = Some(opened);
        }
        let mut admission = admit(ledger, &setup.rules);
        admission.notice_fresh_accounts(&setup.rules, now);
        let state = State {
            admission,
            budget: RetryBudget::default(),
            breakers: Breakers::default(),
            random: start.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            queue: Queue::default(),
            store,
            #[cfg(feature = "redis")]
            link: None,
            next_clock_check: now,
        };
        Ok(Arc::new(Self {
            name: start.name,
            observer: start.observer,
            clock: Clock::new(now, start.wall.is_none()),
            setup: RwLock::new(Arc::new(setup)),
            state: Mutex::new(state),
            recent_points: AtomicU64::new(FIRST_GUESS_OF_POINTS),
            breaker_changed: Notify::new(),
        }))
    }

    pub fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.read())
    }

    /// False once a reload has replaced it.
    pub fn is_current(&self, setup: &Arc<Setup>) -> bool {
        Arc::ptr_eq(&self.setup.read(), setup)
    }

    pub fn timestamp(&self) -> jiff::Timestamp {
        self.with(|state, now| state.admission.timestamp(now))
    }

    pub fn recent_points(&self) -> u64 {
        self.recent_points.load(Ordering::Relaxed)
    }

    /// The guess rises at once and falls slowly, since guessing too low is what gets a call refused.
    pub fn note_points(&self, points: u64) {
        let usual = self.recent_points();
        self.recent_points.store(points.max(usual - usual.div_ceil(8)).max(1), Ordering::Relaxed);
    }

    /// The only way to the state. Afterwards, waiters that can go are granted and what must be
    /// saved is saved, both before the lock is let go, so no grant is used ahead of its record.
    pub fn with<T>(&self, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut guard = self.state.lock();
        let (state, now) = (&mut *guard, self.clock.now());
        if now >= state.next_clock_check {
            state.next_clock_check = now + Span::SECOND;
            if let Some(wall) = &self.clock.wall() {
                state.admission.set_system_clock(*wall);
            }
        }
        let result = change(state, now);
        state.queue.deliver(&mut state.admission, now);
        #[cfg(feature = "redis")]
        if let (Some(link), Some(node)) = (&mut state.link, state.admission.node()) {
            link.attend(node, &self.name);
        }
        let ledger = state.admission.ledger();
        if ledger.needs_saving() {
            match &mut state.store {
                Some(store) => store.save(ledger),
                None => ledger.skip_saving(),
            }
        }
        let notices = ledger.take_notices();
        if !notices.is_empty() {
            let labels: Vec<_> = notices.iter().map(|notice| ledger.label(notice.scope)).collect();
            drop(guard);
            notices.iter().zip(labels).for_each(|(notice, label)| self.log(notice, &label));
        }
        result
    }

    fn log(&self, notice: &Notice, label: &str) {
        if let Some(observer) = &self.observer {
            observer.noticed(notice, label);
        }
        let Notice { scope, event } = notice;
        let (provider, account) = (&self.name, self.account_name(scope.account));
        match event {
            Event::CountMoved { .. } => tracing::info!(provider, "{event}"),
            Event::CountDropped { .. } | Event::PauseDropped { .. } => tracing::warn!(provider, "{event}"),
            Event::RaisedRate(_) | Event::RaisedConcurrency(_) | Event::Lifted | Event::ExternalUsage(_) => {
                tracing::info!(provider, account, scope = label, "{event}");
            }
            _ => tracing::warn!(provider, account, scope = label, "{event}"),
        }
    }

    pub fn account_name(&self, account: paceline_core::model::AccountId) -> String {
        let setup = self.setup();
        let named = setup.rules.accounts.iter().find(|(id, _)| *id == account);
        named.map_or_else(|| account.to_string(), |(_, name)| name.clone())
    }

    pub fn reconfigure(&self, setup: Setup) {
        let old = self.setup();
        for warning in setup.rules.fresh_counts(&old.rules, self.fleet().is_some()) {
            tracing::warn!(provider = self.name, "{warning}");
        }
        let renamed = setup.keys.renamed_accounts(&old.keys);
        self.with(|state, now| {
            state.admission.reconfigure(&setup.rules, &renamed, now);
            for (account, _) in &setup.rules.accounts {
                state.admission.rest(*account, setup.keys.rested_until(*account), now);
            }
            state.save_all();
            *self.setup.write() = Arc::new(setup);
        });
    }

    pub fn set_halted(&self, halted: bool) {
        self.with(|state, now| {
            state.admission.set_halted(halted, now);
            state.save_all();
        });
    }

    pub fn close(&self) {
        #[cfg(feature = "redis")]
        self.with(|state, now| Some(state.link.as_mut()?.leave(state.admission.node()?, now)))
            .into_iter()
            .for_each(|wait| wait());
        let State { admission, store, .. } = &mut *self.state.lock();
        let now = admission.ledger_time(self.clock.now());
        // The store stays, so a call that still slips through makes the file say "crashed" again.
        if let Some(Err(error)) =
            store.as_mut().map(|store| store.replace(&admission.ledger().save_closed(now)))
        {
            tracing::error!(provider = self.name, %error, "cannot save counts");
        }
    }
}

impl State {
    fn save_all(&mut self) {
        if let Some(store) = &mut self.store {
            store.save_whole(self.admission.ledger());
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.close();
        self.state.get_mut().queue.timers.wake_by(Time::ZERO);
    }
}
