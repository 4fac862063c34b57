//! The ways into the pipeline: the reverse proxy, the forward proxy, the gateway's own API with its permits, the
//! job runner, and the rows of `paceline send`.

pub(crate) mod api;
mod embedded;
pub(crate) mod forward;
mod held;
mod job_runner;
mod proxy;
mod receipt;

use std::sync::Arc;

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

pub use self::embedded::Embedded;
pub(crate) use self::proxy::Proxy;
use crate::job_service::JobService;
use crate::net::Budget;
use crate::pipeline::Pipeline;
use crate::registry::Registry;

/// What all ports of a gateway share.
pub(crate) struct Shared {
    registry: RwLock<Arc<Registry>>,
    budget: Arc<Budget>,
    pipeline: Pipeline,
    permits: api::Permits,
    pub jobs: Arc<JobService>,
    pub stopping: CancellationToken,
}

impl Shared {
    pub fn new(registry: Registry, jobs: JobService) -> Self {
        let (budget, jobs) = (Arc::new(Budget::new(registry.body_budget())), Arc::new(jobs));
        let pipeline = Pipeline::new(Arc::clone(&jobs), registry.cache_bytes);
        let registry = RwLock::new(Arc::new(registry));
        let (permits, stopping) = Default::default();
        Self { registry, budget, pipeline, permits, jobs, stopping }
    }

    pub fn registry(&self) -> Arc<Registry> {
        Arc::clone(&self.registry.read())
    }

    pub fn set_registry(&self, registry: Registry) {
        self.budget.resize(registry.body_budget());
        self.pipeline.reset_cache(registry.cache_bytes);
        *self.registry.write() = Arc::new(registry);
    }
}
