//! Why a call got no answer from the provider.

use bytes::Bytes;
use paceline_engine::{CallError, ErrorKind};

use crate::report::Report;

/// A call that ended without a response to pass on. Its text names the cause and the remedy.
#[derive(derive_more::Debug, derive_more::Display)]
#[debug("{_0:?}")]
#[display("{}", _0.message)]
pub struct Error(Box<CallError>, Box<Report>);

impl Error {
    pub(crate) fn new(error: Box<CallError>) -> Self {
        let report = Box::new(Report(error.report.clone()));
        Self(error, report)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The outcome, the attempts, the time waited, and when to come back.
    pub fn report(&self) -> &Report {
        &self.1
    }

    /// False only if no attempt can have reached the provider and been acted on.
    pub fn may_have_been_sent(&self) -> bool {
        self.0.may_have_been_sent
    }

    /// The provider's answer that asked for too long a wait, with up to 64 KiB of its body, decoded.
    pub fn response(&self) -> Option<&http::Response<Bytes>> {
        self.0.response.as_ref()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
