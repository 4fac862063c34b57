//! Paceline's HTTP gateway. It serves the `paceline` command and promises no stable API.
//!
//! A request is checked (`auth`), mapped to a provider (`proxy`), and handed to that provider's
//! [`paceline_engine::Engine`], which calls back into the connection pool (`upstream`) for each attempt.

mod admin;
mod api;
mod auth;
pub mod config;
mod jobs;
#[cfg(test)]
mod jumble;
mod linger;
mod listener;
mod metrics;
mod oauth;
mod problem;
mod proxy;
mod registry;
mod rewrite;
mod server;
mod socket;
pub mod telemetry;
mod tls;
mod upstream;

pub use proxy::Embedded;
pub use registry::{DataFolder, check};
pub use server::{Gateway, StartError};
pub use tls::client_tls;
