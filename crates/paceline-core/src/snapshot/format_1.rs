//! What the first release needs to find in a format 1 line, so that it can share a fleet with this one.
//!
//! It stored its estimators' working state, and rejects a line that lacks it. These fields are written with
//! the values of a fresh start, and are never read.

use serde::Serializer;
use serde_json::json;

macro_rules! retired {
    ($($name:ident { $($field:ident: $value:literal),* })*) => {$(
        pub(super) fn $name<S: Serializer>(_: &(), serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_map([$((stringify!($field), json!($value))),*])
        }
    )*};
}

retired! {
    quota { first_seen: 0, answered: 0, saved_remaining: 0 }
    remainder { refilled: 0 }
    external_usage { rolls_until: 0 }
    episode {
        refusals: 0, refused_amount: 0, closed_until: 0, overlapping: 0,
        refused_alone: false, said_concurrency: false, unexplained: false
    }
    learned { suspicion: 0, streak: 0, cap_ruled_out: false }
    learned_rate { anchor: 0, changed: 0, accepted: 0, held_back: 0, step: 1, patience: 1 }
    learned_cap { step: 1, calm: 64, accepted: 0, at_cap: 0, late_refusals: 0 }
}

/// A flag, which format 1 spells as a guess and the refusals that spoke against it.
pub(super) mod gradual_refill {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// After this many refusals, the first release no longer went by the guess.
    const REFUTED_AT: u32 = 3;

    #[derive(Serialize, Deserialize)]
    struct Guess {
        likely: bool,
        refusals: u32,
    }

    pub fn serialize<S: Serializer>(likely: &bool, serializer: S) -> Result<S::Ok, S::Error> {
        Guess { likely: *likely, refusals: 0 }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
        Guess::deserialize(deserializer).map(|guess| guess.likely && guess.refusals < REFUTED_AT)
    }
}
