//! Paceline's HTTP gateway. It serves the `paceline` command and promises no stable API.
//!
//! A request is checked (`guard`), mapped to a provider (`proxy`), and handed to that provider's
//! [`paceline::Limiter`], which calls back into the connection pool (`upstream`) for each attempt.

mod admin;
mod api;
mod guard;
mod insight;
mod jobs;
#[cfg(test)]
mod jumble;
mod linger;
mod listener;
mod metrics;
mod oauth;
mod problem;
mod proxy;
mod rewrite;
mod server;
mod site;
mod socket;
mod tls;
mod upstream;

pub use proxy::{Embedded, Outbound};
pub use server::{Gateway, StartError};
pub use site::{DataFolder, check};
pub use tls::client_tls;
