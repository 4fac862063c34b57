//! The gateway's providers and pipeline with no listener, for a command that makes its own calls.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use paceline_engine::{BoxError, CallError, ErrorKind, Journal, Report, Stored, WhenLost};

use crate::config::{Config, DataFolder};
use crate::job_service::JobService;
use crate::net::Upload;
use crate::pipeline::{ListenerKind, Pipeline, Request};
use crate::registry::Registry;

/// Dropping it saves the counts.
pub struct Embedded {
    registry: Registry,
    pipeline: Pipeline,
    kind: ListenerKind,
}

impl Embedded {
    pub fn start(config: &Config, data: &DataFolder) -> Result<Self, String> {
        let mut config = config.clone();
        // A share would be kept for it long after an interrupted run.
        if let Some(redis) = &mut config.redis {
            redis.when_lost = Some(WhenLost::Hold);
        }
        // Rows are always paced, so their counts are kept and shared.
        config.providers.iter_mut().for_each(|provider| provider.rules.observes = false);
        let registry = Registry::build(&config, Some(data), None)?;
        let pipeline = Pipeline::new(Arc::new(JobService::none()), 0);
        Ok(Self { registry, pipeline, kind: ListenerKind::main(&config) })
    }

    /// Sends a stored call, in the `bulk` lane unless its headers or a route name another.
    pub async fn call(
        &self,
        request: http::Request<Bytes>,
        progress: paceline_core::retry::Progress,
        journal: Arc<dyn Journal>,
    ) -> Result<
        (Response<impl http_body::Body<Data = Bytes, Error = BoxError> + use<>>, Report),
        Box<CallError>,
    > {
        let (head, body) = request.into_parts();
        let mut request = Request::route(&self.registry, &self.kind, None, head)
            .map_err(|problem| CallError::before_queue(ErrorKind::InvalidOptions, problem.into_detail()))?;
        request.options.default_priority = Some("bulk".into());
        request.stored = Some(Stored {
            progress,
            keep_trying: self.registry.keep_trying,
            journal: Some(journal),
            ticket: None,
        });
        request.body = Upload::stored(body);
        self.pipeline.send(request).await
    }

    pub fn stop_waiting(&self) {
        self.registry.stop_waiting();
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.registry.close();
    }
}
