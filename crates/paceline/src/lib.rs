//! Spend an API's rate limit almost to the last call, without being refused.

#![warn(missing_docs)]

mod body;
mod builder;
mod call;
mod decode;
mod engine;
mod error;
mod keys;
mod limiter;
mod observe;
mod options;
mod report;
mod send;

pub use body::Body;
pub use builder::{BuildError, Builder};
pub use engine::Attempt;
pub use error::{BoxError, Error, ErrorKind, Failure};
pub use limiter::Limiter;
pub use options::Options;
pub use report::{Outcome, Report};
pub use send::Transport;

/// What Paceline's own gateway needs to run a limiter from its configuration. Not a stable API.
#[doc(hidden)]
pub mod host {
    pub use crate::engine::{Bottleneck, Setup, Status};
    pub use crate::keys::{Issued, Issuer, KeyStatus, read_secret};
    pub use crate::observe::{Attempted, Observer};
    pub use paceline_core::call::Progress;
}
