//! Paceline as a forward proxy: `paceline run`, and a gateway's `proxy` port. Hosts are made up, and lead to
//! loopback by a provider's `hosts` or by an upstream proxy. Real clients are tested in `clients/`.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod command;
mod hosts;
mod observe;
mod port;
mod rig;
mod sharing;
mod untouched;
mod websockets;
