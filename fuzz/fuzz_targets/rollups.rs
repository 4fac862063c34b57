//! The input is a file of roll-ups.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use paceline_gateway::telemetry::findings::{Evidence, History, Sample, find};

/// Soon after the hours of the seed.
const NOW: u64 = 1_798_200_000;

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    paceline_fuzz::mutate(data, size, most, seed)
});

fuzz_target!(|saved: &[u8]| {
    let Ok(mut history) = History::restore(saved) else { return };
    find(Evidence {
        now: NOW,
        history: &history,
        scopes: &[],
        keys: &[],
        refused_route: None,
        down: None,
        observed: None,
        repeated: &Default::default(),
        jobs_in_review: 0,
        jobs_stopped: 0,
    });
    history.record(Sample { at: NOW, span_s: 1.0, calls: 1, waited_s: 1.0, ..Sample::default() });
    History::restore(history.save().as_bytes()).unwrap();
});
