//! Reads the numbers of a saved ledger, which may be damaged and still be valid JSON.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use serde::{Deserialize, Deserializer};

/// Above anything that is really counted, and far enough from the type's end that sums cannot overflow.
const MAX: u64 = 1 << 52;
const MAX_SMALL: u32 = 1 << 24;

pub(crate) fn count<'de, D: Deserializer<'de>>(saved: D) -> Result<u64, D::Error> {
    Ok(u64::deserialize(saved)?.min(MAX))
}

pub(crate) fn small_count<'de, D: Deserializer<'de>>(saved: D) -> Result<u32, D::Error> {
    Ok(u32::deserialize(saved)?.min(MAX_SMALL))
}

pub(crate) fn divisor<'de, D: Deserializer<'de>>(saved: D) -> Result<u64, D::Error> {
    Ok(NonZeroU64::deserialize(saved)?.get().min(MAX))
}

pub(crate) fn timed_counts<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    saved: D,
) -> Result<VecDeque<(T, u64)>, D::Error> {
    let mut counts = VecDeque::<(T, u64)>::deserialize(saved)?;
    counts.iter_mut().for_each(|(_, count)| *count = MAX.min(*count));
    Ok(counts)
}
