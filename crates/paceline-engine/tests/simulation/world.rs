//! Callers, the real limiter, a network and a provider, under tokio's paused time.
//!
//! The provider is the stub's model, which shares no logic with the limiter. After every run, `judge`
//! checks promises 1 to 3 against what crossed the wire.

#![allow(dead_code, reason = "the tests and the sweep each use a part")]

#[path = "world/judge.rs"]
mod judge;
#[path = "world/wire.rs"]
pub mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use http::Method;
use paceline_core::config::Settings;
use paceline_core::ledger::{Event, Notice, ScopeStatus};
use paceline_core::model::{Lane, Span};
use paceline_core::retry::Outcome;
use paceline_core::rules::CallOptions;
use paceline_engine::{Attempted, Engine, Observer, Report, Setup, Start};
use paceline_stub::{Enforcer, Limit};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::wire::{Stage, Tokens, Wire};

/// 2026-09-24 07:28:00 UTC.
const START: Duration = Duration::from_secs(1_790_234_880);

pub struct World {
    engine: Arc<Engine>,
    stage: Arc<Mutex<Stage>>,
    events: Arc<Events>,
    runtime: Runtime,
}

impl World {
    /// Unless the settings say otherwise, its callers wait for as long as it takes.
    pub fn new(settings: &str, limits: impl IntoIterator<Item = Limit>, seed: u64) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let entered = runtime.enter();
        let patience = if settings.contains("max_wait") { "" } else { "max_wait = '365d'" };
        let settings = format!("{patience}\n{settings}");
        let rules = Settings::parse(&settings).unwrap().into_rules(&settings, &|_| Err("no files".into()));
        let stage = Arc::new(Mutex::new(Stage::new(Enforcer::new(limits), seed)));
        let setup = Setup::new(rules.unwrap(), Some(Arc::new(Tokens(Arc::clone(&stage)))), None).unwrap();
        let events = Arc::new(Events::default());
        let start = Start {
            wall: Some(UNIX_EPOCH + START),
            seed: Some(seed),
            observer: Some(Arc::clone(&events) as _),
            ..Start::default()
        };
        let engine = Engine::start(setup, start).unwrap();
        drop(entered);
        Self { engine, stage, events, runtime }
    }

    /// The provider, the network and the log.
    pub fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock()
    }

    /// Adds workers that read without rest.
    pub fn workers(&self, count: usize) {
        self.workers_with(count, Method::GET, Span::ZERO);
    }

    /// Each worker calls again about `rest` after it is answered.
    pub fn workers_with(&self, count: usize, method: Method, rest: Span) {
        for _ in 0..count {
            self.runtime.spawn(work(self.engine.clone(), Arc::clone(&self.stage), method.clone(), rest));
        }
    }

    /// Has `workers` make `calls` reads between them, and says how long that took.
    pub fn batch(&self, workers: usize, calls: u64) -> Span {
        let (left, mut tasks) = (Arc::new(AtomicU64::new(calls)), JoinSet::new());
        let _entered = self.runtime.enter();
        let began = self.stage().now();
        for _ in 0..workers {
            let (engine, stage, left) = (self.engine.clone(), Arc::clone(&self.stage), Arc::clone(&left));
            tasks.spawn(async move {
                while left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
                    let call = stage.lock().begin_call(&Method::GET);
                    send(&engine, &stage, call).await;
                }
            });
        }
        self.runtime.block_on(tasks.join_all());
        self.run(Span::ZERO);
        self.stage().now() - began
    }

    /// Makes one call that the provider always refuses.
    pub fn poison(&self) {
        let (engine, stage) = (self.engine.clone(), Arc::clone(&self.stage));
        let call = self.stage().begin_call(&Method::GET);
        self.stage().calls[call].is_always_refused = true;
        self.runtime.spawn(async move { send(&engine, &stage, call).await });
    }

    pub fn failures(&self) -> usize {
        self.stage().calls.iter().filter(|call| call.outcome.is_some_and(|it| it != Outcome::Success)).count()
    }

    /// Adds another user of the key, who calls about every `gap` without asking.
    pub fn stranger(&self, gap: Span) {
        let stage = Arc::clone(&self.stage);
        self.runtime.spawn(async move {
            loop {
                let wait = gap.times(0.7 + 0.6 * stage.lock().random.f64());
                sleep(wait.into()).await;
                stage.lock().serve_stranger();
            }
        });
    }

    pub fn run(&self, length: Span) {
        self.runtime.block_on(async {
            sleep(length.into()).await;
            judge::check(&self.stage(), &self.engine.setup().rules);
        });
    }

    pub fn learned(&self) -> ScopeStatus {
        self.runtime.block_on(async { self.engine.status().scopes.remove(0) })
    }

    pub fn has_noticed(&self, wanted: impl Fn(&Event) -> bool) -> bool {
        self.events.0.lock().iter().any(wanted)
    }

    pub fn refusals(&self) -> usize {
        self.stage().arrivals.iter().filter(|arrival| !arrival.accepted).count()
    }

    /// Over the last `span`: calls accepted as a share of `per_second`, and the share of arrivals refused.
    pub fn lately(&self, span: Span, per_second: f64) -> (f64, f64) {
        let (_entered, stage) = (self.runtime.enter(), self.stage());
        let since = stage.now() - span;
        let recent = &stage.arrivals[stage.arrivals.partition_point(|arrival| arrival.at < since)..];
        let accepted = recent.iter().filter(|arrival| arrival.accepted).count() as f64;
        (
            accepted / (per_second * span.as_secs_f64()),
            1.0 - accepted / (recent.len() as f64).max(accepted).max(1.0),
        )
    }
}

async fn send(engine: &Arc<Engine>, stage: &Mutex<Stage>, call: usize) -> Report {
    let method = stage.lock().calls[call].method.clone();
    let (head, ()) = http::Request::builder().method(method).uri("/items").body(()).unwrap().into_parts();
    let sent = engine.send(head, &CallOptions::default(), &mut Wire { stage, call }).await;
    let report = sent.map_or_else(|error| error.report.clone(), |(_, report)| report);
    stage.lock().calls[call].outcome = Some(report.outcome);
    report
}

async fn work(engine: Arc<Engine>, stage: Arc<Mutex<Stage>>, method: Method, rest: Span) {
    loop {
        let call = stage.lock().begin_call(&method);
        let report = send(&engine, &stage, call).await;
        let pause = rest.times(2.0 * stage.lock().random.f64());
        // A call that ends without having left would otherwise be made again for ever in one instant.
        let pause = Duration::from(pause).max(report.retry_after.unwrap_or_default());
        if report.outcome != Outcome::Success || !pause.is_zero() {
            sleep(pause.max(Duration::from_millis(1))).await;
        }
    }
}

#[derive(Default)]
struct Events(Mutex<Vec<Event>>);

impl Observer for Events {
    fn waited(&self, _: Lane, _: Duration, _: bool) {}

    fn attempted(&self, _: &Attempted<'_>) {}

    fn noticed(&self, notice: &Notice) {
        self.0.lock().push(notice.event.clone());
    }
}
