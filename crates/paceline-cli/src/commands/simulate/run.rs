//! Runs a scenario on tokio's paused clock: callers, the real limiter, a wire and the provider.
//!
//! One thread, seeded randomness and a fixed date make every run of a seed the same.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use http::Response;
use http::request::Parts;
use http_body_util::{BodyExt, Full};
use paceline_core::model::{AccountId, Cost};
use paceline_core::retry::Outcome;
use paceline_engine::{Attempt, Engine, Failure, Setup, Transport};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::notation::{Delay, Gap, RequestLine};
use super::provider::{Arrival, Fate, Provider};
use super::record::Record;
use super::report::Report;
use super::scenario::Scenario;
use super::timeline::Timeline;
use super::work::{Arrivals, MAX_OPEN_CALLS, Work};

/// Bounds a run's real time. Calls that come back, and the neighbour's, count too.
const MAX_CALLS: u64 = 100_000_000;
/// Every step takes this long at least, so that no loop can hold the clock still.
const TICK: Duration = Duration::from_millis(1);
/// A worker whose call was turned away rests before it takes the next.
const REST: Duration = Duration::from_millis(100);
const MISREAD: &str = "the provider's refusal was taken for a success; configure its `preset` or `dialect`";

struct World {
    engine: Arc<Engine>,
    work: Vec<Work>,
    began: Instant,
    made: AtomicU64,
    state: Mutex<State>,
}

struct State {
    provider: Provider,
    record: Record,
}

/// Makes the calls of one kind of work. The run is over when the last clone is dropped.
#[derive(Clone)]
struct Caller {
    world: Arc<World>,
    kind: usize,
    overrun: mpsc::Sender<String>,
}

pub fn simulate(scenario: Scenario, seed: u64) -> Result<(Report, Timeline), crate::Failure> {
    // With no I/O driver, nothing here could reach a socket or start a command.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.map_err(|error| format!("cannot start the virtual clock: {error}"))?;
    runtime.block_on(run(scenario, seed)).map_err(crate::Failure::Usage)
}

async fn run(scenario: Scenario, seed: u64) -> Result<(Report, Timeline), String> {
    let Scenario { name, mut rules, start, duration, behaviour, limits, work } = scenario;
    // The accounts stay, so a pool is scheduled as usual, but no key is read.
    rules.keys.clear();
    let first_account = rules.accounts.first().map_or(AccountId::DEFAULT, |(account, _)| *account);
    let record = Record::new(&work, &rules.lanes);
    let mut random = Rng::with_seed(seed);
    let (wall, engine_seed) = (Some(start), Some(random.u64(..)));
    let begin = paceline_engine::Start { name: name.clone(), wall, seed: engine_seed, ..Default::default() };
    let engine = Setup::new(rules, None, None).and_then(|setup| Engine::start(setup, begin))?;
    let neighbour = behaviour.neighbour;
    let state =
        Mutex::new(State { provider: Provider::new(behaviour, limits, start, random.fork()), record });
    let world = Arc::new(World { engine, work, began: Instant::now(), made: AtomicU64::new(0), state });

    let (overrun, mut ended) = mpsc::channel(1);
    tokio::spawn(Arc::clone(&world).watch(random.fork()));
    for kind in 0..world.work.len() {
        let caller = Caller { world: Arc::clone(&world), kind, overrun: overrun.clone() };
        tokio::spawn(caller.begin(random.fork()));
    }
    if let Some(gap) = neighbour {
        tokio::spawn(Arc::clone(&world).neighbour(gap, first_account, overrun.downgrade()));
    }
    drop(overrun);
    let finished = match timeout(duration, ended.recv()).await {
        Ok(Some(bound)) => return Err(bound),
        result => result.is_ok(),
    };

    let (elapsed, state) = (world.began.elapsed(), world.state.lock());
    let report = state.record.report(name, seed, elapsed, finished, state.provider.usage(elapsed));
    let mut timeline = state.record.timeline.clone();
    timeline.ceiling = state.provider.ceiling();
    Ok((report, timeline))
}

impl World {
    fn count_call(&self) -> Result<(), String> {
        match self.made.fetch_add(1, Ordering::Relaxed) {
            ..MAX_CALLS => Ok(()),
            _ => Err(format!(
                "the scenario makes over {MAX_CALLS} calls; shorten `duration`, or lower the load"
            )),
        }
    }

    /// Asks the limiter what calls wait for, at uneven times so as not to beat with a rhythm of the work.
    async fn watch(self: Arc<Self>, mut random: Rng) {
        loop {
            let step = self.state.lock().record.timeline.width.mul_f64((0.5 + random.f64()) / 8.0);
            let before = Instant::now();
            sleep(step).await;
            let holding = || self.engine.status().waiting_for;
            self.state.lock().record.sample(self.began.elapsed(), before.elapsed(), holding);
        }
    }

    /// Another program on the same key. It asks nobody, and does not keep the run going.
    async fn neighbour(self: Arc<Self>, gap: Gap, account: AccountId, overrun: mpsc::WeakSender<String>) {
        let head = RequestLine::default().0;
        let arrival = Arrival { kind: self.work.len(), head: &head, account, cost: &Cost::ONE_REQUEST };
        for index in 1_u32.. {
            sleep_until(self.began + Duration::from_secs_f64(gap.seconds * f64::from(index))).await;
            if let Err(bound) = self.count_call() {
                if let Some(overrun) = overrun.upgrade() {
                    drop(overrun.try_send(bound));
                }
                return;
            }
            let (now, state) = (self.began.elapsed(), &mut *self.state.lock());
            state.record.neighbour(state.provider.answer(&arrival, now).fate, now);
        }
    }
}

impl Caller {
    fn work(&self) -> &Work {
        &self.world.work[self.kind]
    }

    async fn begin(self, mut random: Rng) {
        let at = self.work().at;
        match self.work().arrivals {
            Arrivals::Batch { calls, spread, every } => {
                let starts = std::iter::successors(Some(at), |start| Some(*start + every?));
                let batch = |start| (0..calls).map(move |index| start + spread / calls * index);
                self.release(starts.flat_map(batch)).await;
            }
            Arrivals::Stream { gap, random: is_random, calls } => {
                let mut gaps = 0.0;
                let times = (0..calls).map(|index| {
                    // Exponential gaps make a Poisson stream.
                    gaps = if is_random { gaps - (1.0 - random.f64()).ln() } else { index as f64 };
                    at + Duration::from_secs_f64(gaps * gap.seconds)
                });
                self.release(times).await;
            }
            Arrivals::Workers { workers, think, calls } => {
                sleep_until(self.world.began + at).await;
                let left = Arc::new(AtomicU64::new(calls));
                for _ in 0..workers {
                    tokio::spawn(self.clone().keep_calling(Arc::clone(&left), think, random.fork()));
                }
            }
        }
    }

    /// Makes a call at each of `times`, without waiting for the earlier ones.
    async fn release(&self, times: impl Iterator<Item = Duration>) {
        for time in times.take_while(|time| *time < self.work().until) {
            if time > self.world.began.elapsed() {
                sleep_until(self.world.began + time).await;
            }
            self.open().await;
            let caller = self.clone();
            // The future is large, and spawning would copy it several times.
            tokio::spawn(Box::pin(async move { caller.call().await }));
        }
    }

    async fn keep_calling(self, left: Arc<AtomicU64>, think: Delay, mut random: Rng) {
        let take_one = || left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        while self.world.began.elapsed() < self.work().until && take_one().is_ok() {
            self.open().await;
            let rest = if self.call().await == Outcome::Defer { REST } else { Duration::ZERO };
            let pause = think.draw(&mut random).max(rest);
            if !pause.is_zero() && left.load(Ordering::Relaxed) > 0 {
                sleep(pause).await;
            }
        }
    }

    async fn open(&self) {
        if self.world.state.lock().record.opened(self.kind) > MAX_OPEN_CALLS {
            let (name, seconds) = (&self.work().name, self.world.began.elapsed().as_secs());
            let remedy = "give a large batch `workers`, give calls a `deadline`, or lower the load";
            let bound = format!("over {MAX_OPEN_CALLS} calls are open after {seconds} s, at {name:?}");
            self.end_run(format!("{bound}; {remedy}")).await;
        }
    }

    async fn end_run(&self, bound: String) {
        // A full channel already holds a reason.
        let _ = self.overrun.try_send(bound);
        std::future::pending().await
    }

    async fn call(&self) -> Outcome {
        let (world, work, began) = (&*self.world, self.work(), Instant::now());
        let mut wire = Wire { world, kind: self.kind, spent: Duration::ZERO, was_refused: false };
        loop {
            if let Err(bound) = world.count_call() {
                self.end_run(bound).await;
            }
            let (report, error) = match world.engine.send(work.head.clone(), &work.options, &mut wire).await {
                Ok((response, report)) => {
                    // Reading it settles the cost. A body that is held in memory cannot fail.
                    let _ = response.into_body().frame().await;
                    (report, None)
                }
                Err(error) => (error.report.clone(), Some(error)),
            };
            let misread = report.outcome == Outcome::Success && wire.was_refused;
            let outcome = if misread { Outcome::Stop } else { report.outcome };
            if outcome != Outcome::Success {
                let why = || match &error {
                    Some(error) => Some(error.message.clone()),
                    None if misread => Some(MISREAD.into()),
                    None => report.reason(),
                };
                world.state.lock().record.setback(self.kind, outcome, why);
            }
            if outcome != Outcome::Defer || !work.comes_back {
                let now = Instant::now();
                let (took, at) = (now - began, now - world.began);
                world.state.lock().record.closed(self.kind, outcome, took, wire.spent, at);
                return outcome;
            }
            let for_what = error.as_ref().and_then(|error| error.waiting_for.clone());
            let for_what = for_what.as_deref().unwrap_or("the time at which to try again");
            world.state.lock().record.went_away(for_what);
            sleep(report.retry_after.unwrap_or(REST).max(TICK)).await;
            world.state.lock().record.came_back(for_what);
        }
    }
}

/// Carries one call's attempts to the provider and back.
struct Wire<'a> {
    world: &'a World,
    kind: usize,
    spent: Duration,
    /// Of the latest attempt.
    was_refused: bool,
}

/// An attempt on the wire. The limiter may give up on it, so it is its drop that ends it.
struct Trip<'a, 'b>(&'a mut Wire<'b>, Instant);

impl Drop for Trip<'_, '_> {
    fn drop(&mut self) {
        self.0.spent += self.1.elapsed();
        self.0.world.state.lock().record.returned(self.0.kind);
    }
}

impl Transport for Wire<'_> {
    type Body = Full<Bytes>;

    async fn send(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<Response<Self::Body>, Failure> {
        let (world, kind, sent) = (self.world, self.kind, Instant::now());
        let trip = Trip(self, sent);
        let way_there = {
            let state = &mut *world.state.lock();
            state.record.sent(kind, sent - world.began);
            state.provider.network_delay()
        };
        sleep_until(sent + way_there).await;
        let arrived = Instant::now();
        let answer = {
            let (now, state) = (arrived - world.began, &mut *world.state.lock());
            let account = paceline_engine::transport::account(attempt);
            let arrival = Arrival { kind, head, account, cost: &world.work[kind].cost };
            let answer = state.provider.answer(&arrival, now);
            state.record.arrived(kind, answer.fate, now);
            answer
        };
        trip.0.was_refused = answer.fate == Fate::Refused;
        sleep_until((arrived + answer.after).max(sent + TICK)).await;
        let response = answer.response.ok_or_else(|| Failure::unknown("the provider hung up"))?;
        Ok(response.map(Full::new))
    }

    fn body(&self) -> Option<&[u8]> {
        None
    }

    fn can_repeat(&self) -> bool {
        true
    }
}
