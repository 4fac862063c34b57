//! The tasks that wake the scheduler at the times that it asks for, while calls wait.
//!
//! Each runtime in which a call waits has its own, since any of them may stop being driven.

use std::sync::{Arc, Weak};

use paceline_core::model::Time;
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::Engine;

#[derive(Debug, Default)]
pub(super) struct Timers(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    runtime: runtime::Id,
    /// It runs on Paceline's own thread for as long as the engine lives, so no other is needed.
    serves_all: bool,
    /// When it will next wake.
    planned: Time,
    replan: Arc<Notify>,
}

impl Timers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn serve_this_runtime(&self) -> bool {
        let here = Handle::current().id();
        self.0.iter().any(|timer| timer.serves_all || timer.runtime == here)
    }

    pub fn wake_by(&mut self, time: Time) {
        for timer in self.0.iter_mut().filter(|timer| time < timer.planned) {
            timer.planned = time;
            timer.replan.notify_one();
        }
    }

    /// With no time to wake at, the timer is removed.
    fn plan(&mut self, replan: &Arc<Notify>, time: Option<Time>) {
        let Some(index) = self.0.iter().position(|timer| Arc::ptr_eq(&timer.replan, replan)) else { return };
        match time {
            Some(time) => self.0[index].planned = time,
            None => drop(self.0.swap_remove(index)),
        }
    }
}

impl Engine {
    /// Starts a timer in the current runtime, unless one serves it.
    pub(super) fn start_timer(self: &Arc<Self>, serves_all: bool) {
        let replan = Arc::new(Notify::new());
        {
            let timers = &mut self.state.lock().queue.timers;
            if timers.serve_this_runtime() {
                return;
            }
            let runtime = Handle::current().id();
            timers.0.push(Entry { runtime, serves_all, planned: Time::ZERO, replan: Arc::clone(&replan) });
        }
        tokio::spawn(Timer { engine: Arc::downgrade(self), replan }.run());
    }
}

struct Timer {
    engine: Weak<Engine>,
    replan: Arc<Notify>,
}

impl Timer {
    async fn run(self) {
        while let Some(engine) = self.engine.upgrade() {
            // Time has passed, which is all that `with` needs to grant what is due.
            engine.with(|_, _| ());
            let planned = {
                let state = &mut *engine.state.lock();
                let planned = state.admission.next_wake();
                state.queue.timers.plan(&self.replan, planned);
                planned
            };
            let alarm = planned.map(|time| (time != Time::UNKNOWN).then(|| engine.clock.instant(time)));
            drop(engine);
            match alarm {
                None => return,
                Some(None) => self.replan.notified().await,
                Some(Some(instant)) => drop(timeout_at(instant, self.replan.notified()).await),
            }
        }
    }
}

impl Drop for Timer {
    /// For a task whose runtime shuts down under it.
    fn drop(&mut self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.state.lock().queue.timers.plan(&self.replan, None);
        }
    }
}
