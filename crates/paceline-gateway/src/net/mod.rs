//! Connections and bodies, on the callers' side and on the providers'. It knows nothing of the rest.
use bytes::Bytes;
use http_body::Frame;
use paceline_engine::BoxError;

mod hop_by_hop;
mod linger;
mod listener;
mod socket;
pub(crate) mod tls;
mod upload;
mod upstream;
mod wait;

pub(crate) use self::hop_by_hop::{is_hop_by_hop, strip_hop_by_hop};
pub(crate) use self::listener::{
    CallerBody, ConnectionLimit, ConnectionSettings, Connections, Cores, Handler, Listener, Refusal,
};
pub(crate) use self::upload::{Budget, Replay, Upload, UploadError};
pub(crate) use self::upstream::{Connectors, Destination, Download, Fence, Pool, UpstreamError, origin};

/// What a body gives when it is polled.
pub(crate) type PolledFrame = std::task::Poll<Option<Result<Frame<Bytes>, BoxError>>>;
