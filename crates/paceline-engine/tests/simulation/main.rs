//! The real limiter against independent providers, in virtual time. Every random choice is seeded.

#![allow(clippy::unwrap_used)]

mod bad_days;
mod faults;
mod floor;
mod learning;
mod promise;
mod quotas;
mod sweep;
mod world;
