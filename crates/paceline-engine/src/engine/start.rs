//! Makes an engine, from what an earlier run saved.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use paceline_core::admission::Admission;
use paceline_core::breaker::{Breakers, Deployments};
use paceline_core::ledger::Ledger;
use paceline_core::model::{Time, WallClock};
use paceline_core::observation::Observation;
use paceline_core::retry::RetryBudget;
use paceline_core::rules::Rules;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::Engine;
use super::clock::{Clock, timestamp};
use super::observe::Observer;
use super::queue::Queue;
use super::setup::Setup;
use super::state::State;
use crate::saving::{LedgerFile, Saver};

/// What an engine keeps for its whole life.
#[derive(Clone, Default)]
pub struct Start {
    pub name: String,
    pub state_file: Option<PathBuf>,
    /// If another process has the state file, start from what it holds, and save nothing.
    pub may_overlap: bool,
    pub wall: Option<SystemTime>,
    pub seed: Option<u64>,
    pub observer: Option<Arc<dyn Observer>>,
    #[cfg(feature = "redis")]
    pub redis: Option<super::link::Redis>,
}

impl Engine {
    pub fn start(setup: Setup, mut start: Start) -> Result<Arc<Self>, String> {
        // Calls that ignore the limits must not use up what others, or a later run, count on.
        let observes = setup.rules.observes;
        start.state_file.take_if(|_| observes);
        #[cfg(feature = "redis")]
        if let Some(settings) = start.redis.as_ref().filter(|_| !observes) {
            let (link, task) = super::link::Link::prepare(settings, &start.name, start.state_file.is_some())?;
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
    ) -> Result<Arc<Self>, String> {
        let wall = timestamp(start.wall.unwrap_or_else(SystemTime::now));
        let limit_set = Arc::clone(&setup.rules.limit_set);
        let (mut ledger, mut now) =
            (Ledger::new(Arc::clone(&limit_set), WallClock::default()), Time::since_epoch(wall));
        let (mut file, mut found_file_taken) = (None, false);
        if let Some(path) = &start.state_file {
            let unusable = |cause: &dyn std::fmt::Display| format!("cannot use {}: {cause}", path.display());
            let saved;
            (file, saved) = match LedgerFile::open(path) {
                Ok((opened, saved)) => (Some(opened), saved),
                Err(error) if start.may_overlap && error.kind() == ErrorKind::WouldBlock => {
                    (None, LedgerFile::read_beside_owner(path))
                }
                Err(error) => return Err(unusable(&error)),
            };
            found_file_taken = file.is_none();
            if let Some(saved) = saved {
                (ledger, now) = Ledger::restore(&saved, limit_set, wall).map_err(|error| unusable(&error))?;
                if !found_file_taken {
                    warn_of_loss(path, &saved, &ledger);
                }
            }
        }
        let mut admission = admit(ledger, &setup.rules);
        admission.notice_fresh_accounts(&setup.rules, now);
        let state = Arc::new(Mutex::new(State {
            admission,
            budget: RetryBudget::default(),
            breakers: Breakers::default(),
            deployments: Deployments::default(),
            observation: Observation::default(),
            random: start.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            queue: Queue::default(),
            #[cfg(feature = "redis")]
            link: None,
            next_clock_check: now,
        }));
        Ok(Arc::new(Self {
            name: start.name,
            observes: setup.rules.observes,
            found_file_taken,
            observer: start.observer,
            clock: Clock::new(now, start.wall.is_none()),
            setup: RwLock::new(Arc::new(setup)),
            saver: file.map(|file| Saver::new(file, Arc::clone(&state) as _)),
            state,
            names: RwLock::default(),
            query_costs: Mutex::default(),
            breaker_changed: Notify::new(),
        }))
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
