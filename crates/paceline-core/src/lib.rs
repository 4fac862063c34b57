//! Paceline's decisions, without I/O.

pub mod signal;
