//! The gateway's providers with no listener, for a command that makes its own calls.

use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use http::request::Parts;
use paceline::host::WhenLost;
use paceline::{Limiter, Options, Transport};

use super::{Exchange, ListenerKind, Prepared, Upload};
use crate::config::Config;
use crate::problem::Problem;
use crate::registry::{DataFolder, Registry};

/// The limiters, keys and connections of a configuration. Dropping it saves the counts.
pub struct Embedded {
    registry: Registry,
    kind: ListenerKind,
}

/// Where a request goes, and how.
pub struct Route<'a> {
    prepared: Prepared<'a>,
    keep_trying: Duration,
}

/// All that [`Limiter::send`] needs for one call.
pub struct Outbound<'a, T> {
    pub limiter: &'a Limiter,
    pub head: Parts,
    pub options: Options,
    pub keep_trying: Duration,
    pub transport: T,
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

    /// Reads `uri` and the `Paceline-*` headers as the gateway reads a caller's.
    pub fn route<'a>(&'a self, uri: &'a Uri, head: &mut Parts) -> Result<Route<'a>, String> {
        let prepared =
            Prepared::new(&self.registry, &self.kind, None, uri, head).map_err(Problem::into_detail)?;
        Ok(Route { prepared, keep_trying: self.registry.keep_trying })
    }

    /// Turns away every call that waits for a turn, or would have to.
    pub fn stop_waiting(&self) {
        self.registry.providers.iter().for_each(|provider| provider.limiter.stop_waiting());
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.registry.providers.iter().for_each(|provider| provider.limiter.close());
    }
}

impl Route<'_> {
    /// `head` is the one that was routed.
    pub fn outbound(&self, head: Parts, body: Bytes) -> Outbound<'_, impl Transport + Send> {
        let Prepared { target, options, .. } = &self.prepared;
        let transport = Exchange { target, upload: Upload::stored(body) };
        Outbound {
            limiter: &target.provider.limiter,
            head,
            options: options.clone(),
            keep_trying: self.keep_trying,
            transport,
        }
    }
}
