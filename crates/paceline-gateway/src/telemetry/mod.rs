//! What operators see of one provider: live figures, refusals and findings.
//!
//! Calls tell a [`Recorder`]. While they do, the `sampler` reads it and the engine each second, into a
//! short `series` for plots and a long history, from which the `findings` are decided.

mod archive;
pub mod findings;
mod keys;
mod limits_found;
pub(crate) mod metrics;
mod pace;
mod recorder;
mod refusals;
mod repeats;
pub(crate) mod run_report;
mod sampler;
mod series;
#[cfg(test)]
mod tests;
pub(crate) mod usage;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime};

use paceline_engine::{Engine, Status};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use self::findings::{Evidence, Finding, History};
pub(crate) use self::recorder::Recorder;
use self::refusals::Refusal;
use self::sampler::Sampled;
use self::series::{Counts, Sample, Series, Traffic};
use self::usage::Usage;

/// Where a provider's figures are kept.
pub(crate) struct Files {
    pub rollups: PathBuf,
    /// A folder.
    pub usage: PathBuf,
}

pub(crate) struct Telemetry {
    pub recorder: Arc<Recorder>,
    pub engine: Arc<Engine>,
    /// For the roll-ups.
    file: Option<PathBuf>,
    usage: Usage,
    memory: Mutex<Memory>,
    began: Instant,
    sampler: Once,
}

#[derive(Default)]
struct Memory {
    history: History,
    unsaved: bool,
    series: Series,
    /// As they stood at the last sample.
    counts: Counts,
    queued: u64,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ProviderStatus {
    #[serde(flatten)]
    pub engine: Status,
    traffic: Traffic,
    /// The calls that have cost nothing since the gateway started: `shared`, `cached`, `free` and `replaced`.
    saved: BTreeMap<&'static str, u64>,
    /// The most pressing first.
    pub findings: Vec<Finding>,
    /// The last 20, the newest first.
    refusals: Vec<Refusal>,
    /// The last five minutes, the oldest first, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    samples: Option<Vec<Sample>>,
}

/// The provider's jobs that need a person.
#[derive(Clone, Copy, Default)]
pub(crate) struct JobsLeft {
    pub in_review: u64,
    pub stopped: u64,
}

impl Telemetry {
    /// `recorder` is the engine's observer.
    pub fn new(recorder: Arc<Recorder>, engine: Arc<Engine>, files: Option<Files>) -> Arc<Self> {
        let (file, usage) = files.map(|files| (files.rollups, files.usage)).unzip();
        let history = file.as_deref().map(archive::load).unwrap_or_default();
        let memory = Mutex::new(Memory { history, ..Memory::default() });
        Arc::new(Self {
            recorder,
            engine,
            file,
            usage: Usage::new(usage),
            memory,
            began: Instant::now(),
            sampler: Once::new(),
        })
    }

    /// For each configuration that takes effect.
    pub fn activate(self: &Arc<Self>) {
        let rules = &self.engine.setup().rules;
        self.recorder.counters.name_lanes(&rules.lanes);
        let costs = rules.routes.iter().filter_map(|route| route.cost.as_ref());
        costs.flat_map(|cost| &cost.unit_names).for_each(|name| self.recorder.tally.name_unit(name));
        // `paceline check` builds a registry outside any runtime, and needs no samples.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.sampler.call_once(|| {
                runtime.spawn(sampler::run(Arc::downgrade(self), Arc::clone(&self.recorder)));
                runtime.spawn(sampler::save_usage(Arc::downgrade(self), Arc::clone(&self.recorder)));
            });
        }
    }

    pub fn status(&self, jobs: JobsLeft, with_samples: bool) -> ProviderStatus {
        if with_samples {
            self.recorder.mark_active();
        }
        self.age_keys();
        let name = |account| self.engine.account_name(account);
        let (engine, keys) = (self.engine.status(), &self.recorder.keys.records(name));
        let Memory { history, series, .. } = &*self.memory.lock();
        ProviderStatus {
            traffic: series.traffic(pace::in_force(&engine)),
            saved: self.recorder.counters.savings().collect(),
            findings: findings::find(Evidence {
                now: unix_time(),
                history,
                scopes: &engine.scopes,
                keys,
                refused_route: self.recorder.refusals.refused_route().as_ref(),
                down: engine.down.as_ref(),
                observed: engine.observed.as_ref(),
                repeated: &self.recorder.repeats.recent(),
                jobs_in_review: jobs.in_review,
                jobs_stopped: jobs.stopped,
            }),
            refusals: self.recorder.refusals.list(name),
            samples: with_samples.then(|| series.samples()),
            engine,
        }
    }

    /// Takes in what the sampler has not seen yet, and saves. It blocks.
    pub fn close(&self) {
        self.sample(Duration::ZERO);
        self.save();
        self.save_usage();
    }

    /// With every call that has ended by now.
    pub fn usage(&self) -> &Usage {
        self.usage.add(self.recorder.tally.take(&self.engine));
        &self.usage
    }

    fn save_usage(&self) {
        self.usage().save(jiff::Timestamp::now());
    }

    fn sample(&self, span: Duration) -> Sampled {
        self.age_keys();
        self.recorder.repeats.begin_sample();
        let status = self.engine.status();
        let queued = status.queue.values().sum::<usize>() as u64;
        let memory = &mut *self.memory.lock();
        let total = Counts::read(&self.recorder.counters);
        let counts = total.since(&memory.counts);
        memory.counts = total;
        memory.unsaved |= memory.history.record(findings::Sample {
            at: unix_time(),
            span_s: span.as_secs_f64(),
            // A call belongs to the moment that it joined the queue, not to that of its turn.
            calls: (counts.turns() + queued).saturating_sub(std::mem::replace(&mut memory.queued, queued)),
            waited_s: counts.waited_s(),
            refused: counts.refused,
            waiting_for: status.waiting_for.first().map(|it| (it.kind, it.what.as_str())),
            scopes: &status.scopes,
        });
        memory.series.push(span, counts, pace::in_force(&status), status.queue);
        let unsaved = memory.unsaved && self.file.is_some();
        Sampled { queued: queued > 0, unsaved, scopes: status.scope_count }
    }

    fn age_keys(&self) {
        self.recorder.keys.age(self.began.elapsed().as_secs());
    }

    fn save(&self) {
        let mut memory = self.memory.lock();
        if let (Some(file), true) = (&self.file, std::mem::take(&mut memory.unsaved)) {
            let text = memory.history.save();
            drop(memory);
            archive::save(file, &text);
        }
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.save();
        self.save_usage();
        self.recorder.wake.notify_one();
        self.recorder.tally.has_rows.notify_one();
    }
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
