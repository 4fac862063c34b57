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
//! leave the loop to [`Limiter::send`].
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
//! # Watching and stopping
//!
//! [`Limiter::status`] says who waits and what is left of each limit, and an [observer](Builder::observer)
//! feeds your metrics. [`Limiter::shutdown`] lets the calls under way end before the process does.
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

mod builder;
mod error;
mod event;
#[cfg(feature = "tower")]
mod layer;
mod limiter;
#[cfg(feature = "reqwest")]
mod middleware;
mod options;
mod permit;
#[cfg(any(feature = "reqwest", feature = "tower"))]
mod redirects;
mod report;
mod status;

pub use paceline_core::retry::Outcome;
pub use paceline_engine::{Attempt, Body, BoxError, ErrorKind, Failure, Transport};

pub use self::builder::{BuildError, Builder};
pub use self::error::Error;
pub use self::event::Event;
#[cfg(feature = "tower")]
pub use self::layer::Paced;
pub use self::limiter::Limiter;
pub use self::options::Options;
pub use self::permit::{Completion, Permit};
pub use self::report::Report;
pub use self::status::{Allowance, Status};
