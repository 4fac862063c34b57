//! The input is a ledger's saved file.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use paceline_core::ledger::Ledger;
use paceline_core::rules::Rules;
use paceline_core::signal::read;
use paceline_fuzz::{NOW, make_calls, rules};

const LIMITS: &str = include_str!("../../crates/paceline/tests/data/ledger-format-1.toml");

/// A first guess takes its whole definition from the file, and a ceiling only its count.
static RULES: LazyLock<[Rules; 2]> = LazyLock::new(|| [rules(LIMITS), rules(&format!("initial_{LIMITS}"))]);

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    paceline_fuzz::mutate(data, size, most, seed)
});

fuzz_target!(|saved: &[u8]| {
    for (rules, status) in RULES.iter().flat_map(|rules| [(rules, 200), (rules, 429)]) {
        let Ok(restored) = Ledger::restore(saved, rules.limit_set.clone(), NOW) else { return };
        make_calls(restored, rules, &read(status, &Default::default(), b"", &rules.dialect, || NOW));
    }
});
