//! The library beside the gateway, and permits over HTTP.

#![allow(clippy::unwrap_used)]

mod parity;
mod permits;
#[path = "../support/mod.rs"]
mod support;
