//! What the first release needs to find in a format 1 line, so that it can share a fleet with this one.
//!
//! It stored its estimators' working state, and rejects a line that lacks it. These fields are written with
//! the values of a fresh start, and are never read.

use serde::Serializer;
use serde_json::json;

macro_rules! retired {
    ($($name:ident { $($field:ident: $value:tt),* })*) => {$(
        pub(super) fn $name<S: Serializer>(_: &(), serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_map([$((stringify!($field), json!($value))),*])
        }
    )*};
}

retired! {
    quota { first_seen: 0, answered: 0, saved_remaining: 0, trickle: { "likely": false, "refusals": 0 } }
    remainder { refilled: 0 }
    external_usage { rolls_until: 0 }
    episode {
        refusals: 0, refused_amount: 0, closed_until: 0, overlapping: 0,
        refused_alone: false, said_concurrency: false, unexplained: false
    }
    learned { suspicion: 0, streak: 0, cap_ruled_out: false }
    learned_rate {
        anchor: 0, changed: 0, accepted: 0, held_back: 0, step: 1, patience: 1,
        floor_is_proven: false, confirmed: false, window_count: 10, calm_left: 0
    }
    learned_cap { step: 1, calm: 64, accepted: 0, at_cap: 0, late_refusals: 0 }
}
