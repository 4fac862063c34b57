//! The core against independent providers, in virtual time. Every random choice is seeded.

#![allow(clippy::unwrap_used)]

mod damage;
mod desk;
mod fleet;
mod fleet_world;
mod learning;
mod listening;
mod promise;
mod restarts;
mod retries;
mod scheduling;
mod sweep;
mod world;
