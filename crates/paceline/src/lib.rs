//! Spend an API's rate limit almost to the last call, without being refused.
//!
//! Most clients treat a rate limit as an error to catch. A [`Limiter`] treats it as something to
//! schedule around. Every attempt waits for its turn under all of the provider's limits, urgent work
//! first. Every answer is read for what it says of the limit, so you need not know the number. A
//! refusal pauses all callers at once, and a call is repeated only where that is known to be safe.
//!
//! # With reqwest
//!
//! With the feature `reqwest`, a limiter makes a client whose every request it paces:
//!
//! ```
//! # #[cfg(feature = "reqwest")]
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), paceline::BoxError> {
//! # let server = paceline_stub::Stub::builder().build().listen("127.0.0.1:0").await?;
//! # let url = server.url();
//! let limiter = paceline::Limiter::builder().limit("10/s").build()?;
//! let client = limiter.client(reqwest::Client::builder())?;
//! let response = client.get(url).send().await?;
//! # assert_eq!(response.status(), 200);
//! # Ok(()) }
//! # #[cfg(not(feature = "reqwest"))] fn main() {}
//! ```
//!
//! With the feature `tower`, it is a layer that makes a `Paced` service.
//!
//! # With anything else
//!
//! Acquire a [`Permit`], send the request yourself, and complete the permit with the answer. A
//! request that must be signed is signed after its wait, so the signature is fresh.
//!
//! ```
//! use http::{HeaderMap, Method, StatusCode};
//! use paceline::{Limiter, Options};
//!
//! # async fn sign_and_send() -> (StatusCode, HeaderMap, Vec<u8>) { (StatusCode::OK, HeaderMap::new(), Vec::new()) }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), paceline::BoxError> {
//! let limiter = Limiter::builder().preset("github").build()?;
//! let options = Options::new().priority("bulk");
//!
//! let mut permit = limiter.acquire_for(&Method::GET, "/search/code", &options).await?;
//! let (status, body) = loop {
//!     let (status, headers, body) = sign_and_send().await;
//!     match permit.complete(status, &headers, &body).retry().await? {
//!         Some(next) => permit = next,
//!         None => break (status, body),
//!     }
//! };
//! # assert_eq!(status, 200);
//! # Ok(()) }
//! ```
//!
//! Threads use [`Limiter::acquire_blocking`]. A client of your own can implement [`Transport`] and
//! leave the loop to [`Limiter::send`], as Paceline's gateway does.
//!
//! # In several processes
//!
//! With the feature `redis`, `Builder::redis` makes limiters of one name share one budget, with each
//! other and with Paceline's gateways.
//!
//! # Outcomes
//!
//! A call ends in one [`Outcome`], told in its [`Report`] with the attempts and the time waited.
//! The one to look out for is [`Outcome::Review`]: a write may or may not have happened, and sending
//! it again could double it. An [`Error`] says whether its request [may have been
//! sent](Error::may_have_been_sent).
//!
//! Every future here is cancel-safe: dropped while it waits, it spends nothing, and dropped in
//! flight, it frees its concurrency slot and stays counted.
//!
//! # In your tests
//!
//! The limiter follows tokio's paused time, and takes a [date](Builder::clock) and a
//! [seed](Builder::seed). With the `paceline-stub` crate as the provider, a long wait takes no time:
//!
//! ```
//! # #[cfg(feature = "tower")]
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), paceline::BoxError> {
//! # use {bytes::Bytes, http_body_util::Full, std::time::Duration, tower::{Layer, ServiceExt}};
//! use paceline_stub::{Reply, Stub};
//!
//! let provider = Stub::builder().script([Reply::status(429).header("Retry-After", "30")]).build();
//! let client = paceline::Limiter::builder().build()?.layer(provider.clone());
//! client.oneshot(http::Request::new(Full::<Bytes>::default())).await?;
//! assert_eq!(provider.arrivals()[1].at, Duration::from_secs(30));
//! # Ok(()) }
//! # #[cfg(not(feature = "tower"))] fn main() {}
//! ```

#![warn(missing_docs)]

mod atomic_file;
mod background;
mod blocking;
mod body;
mod builder;
mod call;
mod credentials;
mod decode;
mod engine;
mod error;
mod keys;
#[cfg(feature = "tower")]
mod layer;
mod limiter;
#[cfg(feature = "reqwest")]
mod middleware;
mod observe;
mod options;
mod outage;
mod permit;
#[cfg(any(feature = "reqwest", feature = "tower"))]
mod redirects;
mod report;
mod saving;
mod send;
mod usage;

pub use body::Body;
pub use builder::{BuildError, Builder};
pub use engine::Attempt;
pub use error::{BoxError, Error, ErrorKind, Failure};
#[cfg(feature = "tower")]
pub use layer::Paced;
pub use limiter::Limiter;
pub use options::Options;
pub use permit::{Completion, Permit};
pub use report::{Outcome, Report};
pub use send::Transport;

/// What Paceline's own gateway needs to run a limiter from its configuration. Not a stable API.
#[doc(hidden)]
pub mod host {
    pub use paceline_core::retry::Progress;

    pub use crate::atomic_file::replace as replace_file;
    pub use crate::engine::{Bottleneck, Proceed, Setup, Status};
    #[cfg(feature = "redis")]
    pub use crate::engine::{Redis, Topology, WhenLost, check_redis};
    pub use crate::keys::{Issued, Issuer, KeyStatus, read_secret, read_url};
    pub use crate::observe::{Attempted, Observer};
}
