//! Why an exchange over HTTP/1 ended early. In each case the request may have been sent.

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("its response is not valid HTTP: {0}")]
    Malformed(&'static str),
    #[error("the connection closed before the response was complete")]
    Closed,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the request's body failed: {0}")]
    Upload(Box<dyn std::error::Error + Send + Sync>),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
