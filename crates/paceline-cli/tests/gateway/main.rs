//! The gateway as its users meet it: the real binary, on real sockets, in front of the stub.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod bodies;
mod budgets;
mod check;
mod common;
mod connections;
mod costs;
mod deployments;
mod environment;
mod guards;
mod https;
mod keys;
mod lifecycle;
mod limits;
mod links;
mod oauth;
mod restart;
mod retries;
mod reuse;
mod routing;
mod slow_callers;
mod throttles;
mod tls;
mod tokens;
