//! The gateway's providers with no listener, for a command that makes its own calls.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use paceline_core::retry::Progress;
use paceline_engine::{BoxError, CallError, ErrorKind, Journal, Report, Stored, WhenLost};

use super::{Exchange, ListenerKind, Prepared, Upload};
use crate::config::Config;
use crate::registry::{DataFolder, Registry};

/// The limiters, keys and connections of a configuration. Dropping it saves the counts.
pub struct Embedded {
    registry: Registry,
    kind: ListenerKind,
}

impl Embedded {
    pub fn start(config: &Config, data: &DataFolder) -> Result<Self, String> {
        let only = config.providers.first().filter(|_| config.at_root);
        let kind = only.map_or(ListenerKind::All, |only| ListenerKind::Provider(only.name.clone()));
        let mut config = config.clone();
        // A permit would be kept for it long after an interrupted run.
        if let Some(redis) = &mut config.redis {
            redis.when_lost = Some(WhenLost::Hold);
        }
        Ok(Self { registry: Registry::prepare(&config, Some(data), None)?.commit(), kind })
    }

    /// Reads the URL and the `Paceline-*` headers as the gateway reads a caller's.
    pub async fn call(
        &self,
        request: Request<Bytes>,
        progress: Progress,
        journal: Arc<dyn Journal>,
    ) -> Result<
        (Response<impl http_body::Body<Data = Bytes, Error = BoxError> + use<>>, Report),
        Box<CallError>,
    > {
        let (mut head, body) = request.into_parts();
        let uri = std::mem::take(&mut head.uri);
        let mut prepared = Prepared::new(&self.registry, &self.kind, None, &uri, &mut head)
            .map_err(|problem| CallError::before_queue(ErrorKind::InvalidOptions, problem.into_detail()))?;
        prepared.options.default_priority = Some("bulk".into());
        prepared.stored =
            Some(Stored { progress, keep_trying: self.registry.keep_trying, journal: Some(journal) });
        prepared
            .send(
                head,
                &mut Exchange { target: &prepared.target, upload: Upload::stored(body), journal: None },
            )
            .await
    }

    /// Turns away every call that waits for a turn, or would have to.
    pub fn stop_waiting(&self) {
        self.registry.providers.iter().for_each(|provider| provider.engine.stop_waiting());
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.registry.providers.iter().for_each(|provider| provider.engine.close());
    }
}
