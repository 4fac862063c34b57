//! Reads what a response says about rate limits.

mod reading;

pub use reading::*;
