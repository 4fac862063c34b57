//! The gateway as its users meet it: the real binary, on real sockets, in front of the stub.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod routing;
