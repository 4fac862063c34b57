//! Paceline's decisions, without I/O, a clock or randomness of their own.
//!
//! Time is an argument, and each part returns when to ask again. A call takes one path:
//!
//! 1. [`rules::Rules::classify`] finds its account, limits, lane, cost and safety.
//! 2. The [`scheduler::Scheduler`] holds it until the [`ledger::Ledger`] grants all its limits together.
//! 3. [`signal::read`] reads the answer, and the ledger is told.
//! 4. [`retry::Attempts`] decides, by [`retry::decide`], what follows.
//!
//! This crate serves the other Paceline crates and promises no stable API.

pub mod admission;
pub mod breaker;
pub mod config;
pub mod fleet;
pub mod ledger;
mod limit;
mod local;
pub mod model;
pub mod observation;
pub mod retry;
pub mod reuse;
pub mod rules;
pub mod scheduler;
pub mod signal;
pub mod snapshot;

pub mod written;
