//! The core driven by hand, alone and in a fleet, in virtual time. Every random choice is seeded.

#![allow(clippy::unwrap_used)]

mod damage;
mod fleet;
mod fleet_world;
mod listening;
mod reach;
mod resets;
mod restarts;
mod retries;
mod rig;
mod scheduling;
mod setup;
