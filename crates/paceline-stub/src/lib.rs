//! An API that really enforces rate limits, for tests.
//!
//! A [`Stub`] counts calls as a provider does, refuses them in a provider's [`Dialect`], fails in scripted
//! ways, and records what arrived when. It serves [on a socket](Stub::listen), or in process as a tower
//! service that follows tokio's paused time. An [`Enforcer`] is the same limits with no I/O at all.
//!
//! It shares no logic with Paceline's limiter, so that it can judge it, or any other.
//!
//! ```
//! use paceline_stub::{Dialect, Limit, Stub};
//! use std::time::Duration;
//! use tower_service::Service;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut stub =
//!     Stub::builder().limit(Limit::sliding(1, Duration::from_secs(60))).dialect(Dialect::Ietf).build();
//!
//! let first = stub.call(http::Request::get("/items").body(String::new())?).await?;
//! let second = stub.call(http::Request::get("/items").body(String::new())?).await?;
//!
//! assert_eq!(first.status(), 200);
//! assert_eq!(second.headers()["retry-after"], "60");
//! assert_eq!((stub.accepted(), stub.refused()), (1, 1));
//! # Ok(())
//! # }
//! ```
//!
//! The `tls` feature adds HTTPS with a private certificate authority.

#![warn(missing_docs)]

mod api;
mod body;
mod builder;
mod call;
mod counter;
mod dialect;
mod enforcer;
mod idempotency;
mod limit;
mod noise;
mod record;
mod reply;
mod rules;
mod server;
mod stub;
#[cfg(feature = "tls")]
mod tls;
mod verdict;

pub use body::{HangUp, ReplyBody};
pub use builder::Builder;
pub use dialect::{Dialect, UnknownDialect};
pub use enforcer::Enforcer;
pub use limit::Limit;
pub use record::Arrival;
pub use reply::Reply;
pub use server::Server;
pub use stub::Stub;
#[cfg(feature = "tls")]
pub use tls::Tls;
pub use verdict::Verdict;
