//! The result of a run. These names are the JSON that `--json` prints.

use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    pub provider: String,
    pub seed: u64,
    pub simulated_s: f64,
    /// `None` where `duration` ended the run first.
    pub finished_s: Option<f64>,
    pub total: Figures,
    /// From the highest weight down.
    pub lanes: Vec<Named>,
    pub work: Vec<Named>,
    pub limits: Vec<LimitUse>,
    pub waiting_for: Vec<Hold>,
    pub neighbour: Neighbour,
    pub setbacks: Vec<Setback>,
}

#[derive(Serialize)]
pub struct Named {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub counts: Counts,
    pub unfinished: u64,
    pub last_done_s: Option<f64>,
    pub wait_s: Option<Spread>,
    pub took_s: Option<Spread>,
}

#[derive(Clone, Copy, Default, Serialize, derive_more::AddAssign)]
pub struct Counts {
    pub calls: u64,
    pub done: u64,
    pub stopped: u64,
    pub review: u64,
    /// Deferred, and did not come back.
    pub given_up: u64,
    pub attempts: u64,
    pub refusals: u64,
    pub deferrals: u64,
}

#[derive(Serialize)]
pub struct Spread {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Serialize)]
pub struct LimitUse {
    pub limit: String,
    pub accounts: usize,
    pub used_percent: f64,
}

#[derive(Serialize)]
pub struct Hold {
    pub kind: &'static str,
    pub what: String,
    pub time_percent: f64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Neighbour {
    pub calls: u64,
    pub refusals: u64,
}

/// The first call of one kind of work to meet an outcome other than success.
#[derive(Serialize)]
pub struct Setback {
    pub work: String,
    pub outcome: &'static str,
    pub reason: String,
}
