//! Drives the core: one lock around the ledger and the scheduler, a clock, and the saved copy.

mod attempt;
mod clock;
#[cfg(feature = "redis")]
mod link;
mod queue;
mod setup;
mod status;

mod timer;

use std::path::{Path, PathBuf};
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
use crate::builder::BuildError;
use crate::observe::Observer;
use crate::saving::{LedgerFile, Saver};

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
    state: Arc<Mutex<State>>,
    saver: Option<Arc<Saver>>,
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
        let (mut ledger, mut now) =
            (Ledger::new(Arc::clone(&limit_set), WallClock::default()), Time::since_epoch(wall));
        let mut file = None;
        if let Some(path) = &start.state_file {
            let unusable =
                |cause: &dyn std::fmt::Display| BuildError(format!("cannot use {}: {cause}", path.display()));
            let (opened, saved) = LedgerFile::open(path).map_err(|error| unusable(&error))?;
            if let Some(saved) = saved {
                (ledger, now) = Ledger::restore(&saved, limit_set, wall).map_err(|error| unusable(&error))?;
                warn_of_loss(path, &saved, &ledger);
            }
            file = Some(opened);
        }
        let mut admission = admit(ledger, &setup.rules);
        admission.notice_fresh_accounts(&setup.rules, now);
        let state = Arc::new(Mutex::new(State {
            admission,
            budget: RetryBudget::default(),
            breakers: Breakers::default(),
            random: start.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            queue: Queue::default(),
            #[cfg(feature = "redis")]
            link: None,
            next_clock_check: now,
        }));
        Ok(Arc::new(Self {
            name: start.name,
            observer: start.observer,
            clock: Clock::new(now, start.wall.is_none()),
            setup: RwLock::new(Arc::new(setup)),
            saver: file.map(|file| Saver::new(file, Arc::clone(&state) as _)),
            state,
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

    /// Changes the state, and then does all that may follow from a change.
    pub fn with<T>(&self, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut state = self.state.lock();
        let now = self.clock.now();
        state.follow_system_clock(&self.clock, now);
        let result = change(&mut state, now);
        state.wake_waiters(&self.name, now);
        // Before the lock is let go, so that whoever got a grant sees that it has to wait for the save.
        self.request_save(state.admission.ledger());
        let notices = state.admission.ledger().take_notices();
        drop(state);
        for notice in notices {
            self.log(&notice);
        }
        result
    }

    fn request_save(&self, ledger: &mut Ledger) {
        match &self.saver {
            _ if !ledger.needs_saving() => {}
            Some(saver) => saver.request(),
            None => ledger.skip_saving(),
        }
    }

    pub fn is_saved(&self) -> bool {
        self.saver.as_ref().is_none_or(|saver| saver.is_saved())
    }

    /// Waits until a killed process would forget nothing that has happened so far.
    pub async fn saved(&self) {
        if let Some(saver) = self.saver.as_ref().filter(|saver| !saver.is_saved()) {
            Box::pin(saver.saved()).await;
        }
    }

    fn log(&self, notice: &Notice) {
        if let Some(observer) = &self.observer {
            observer.noticed(notice);
        }
        let Notice { scope, label, event } = notice;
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
            *self.setup.write() = Arc::new(setup);
        });
    }

    pub fn set_halted(&self, halted: bool) {
        self.with(|state, now| state.admission.set_halted(halted, now));
    }

    /// Leaves the fleet, and saves the exact counts. It blocks.
    pub fn close(&self) {
        #[cfg(feature = "redis")]
        if let Some(wait) =
            self.with(|state, now| Some(state.link.as_mut()?.leave(state.admission.node()?, now)))
        {
            wait();
        }
        if let Some(saver) = &self.saver {
            saver.close(self.with(|state, now| state.admission.ledger_time(now)));
        }
    }
}

impl State {
    fn follow_system_clock(&mut self, clock: &Clock, now: Time) {
        if now >= self.next_clock_check {
            self.next_clock_check = now + Span::SECOND;
            if let Some(wall) = clock.wall() {
                self.admission.set_system_clock(wall);
            }
        }
    }

    /// Hands out the grants that are due, and lets the task at Redis know if it has something to send.
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    fn wake_waiters(&mut self, provider: &str, now: Time) {
        self.queue.deliver(&mut self.admission, now);
        #[cfg(feature = "redis")]
        if let (Some(link), Some(node)) = (&mut self.link, self.admission.node()) {
            link.attend(node, provider);
        }
    }
}

impl AsMut<Ledger> for State {
    fn as_mut(&mut self) -> &mut Ledger {
        self.admission.ledger()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.close();
        if let Some(saver) = &self.saver {
            saver.release();
        }
        self.state.lock().queue.timers.wake_by(Time::ZERO);
    }
}

/// A file that was cut at the end of a line looks like one that a crash left, so both are told of.
fn warn_of_loss(path: &Path, saved: &[u8], ledger: &Ledger) {
    let file = path.display();
    if !saved.ends_with(b"\n") {
        tracing::warn!(
            "{file} is damaged: it is empty or cut short, so some counts may start afresh; restore it if you can"
        );
    } else if ledger.is_open() {
        tracing::warn!("{file} was not closed by a clean stop; going on from the last counts in it");
    }
}
