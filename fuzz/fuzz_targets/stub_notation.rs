//! The input is a limit, a duration or a script, as `paceline stub` takes them.

#![no_main]
#![allow(dead_code)]

use std::time::{Duration, SystemTime};

use clap::ValueEnum;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use paceline_core::model::parse_duration;
use paceline_stub::{Dialect, Enforcer, Limit};

#[path = "../../crates/paceline-cli/src/commands/stub"]
mod stub {
    pub mod notation;
    pub mod script;
}

use stub::notation::{Algorithm, rate};

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    paceline_fuzz::mutate(data, size, most, seed)
});

fuzz_target!(|text: &str| {
    let _ = stub::script::parse(text);
    if let Ok(penalty) = parse_duration(text) {
        enforce(Limit::fixed(1, Duration::from_secs(1)).penalty(penalty));
    }
    if let Ok(rate) = rate(text) {
        Algorithm::value_variants().iter().for_each(|algorithm| enforce(algorithm.limit(&rate, None)));
    }
});

fn enforce(limit: Limit) {
    let mut enforcer = Enforcer::new([limit]);
    for millis in [0, 1, 2000] {
        let verdict = enforcer.arrive(Duration::from_millis(millis), 1);
        for dialect in [Dialect::Ietf, Dialect::Github, Dialect::Openai, Dialect::Anthropic, Dialect::Discord]
        {
            verdict.response(dialect, SystemTime::UNIX_EPOCH + Duration::from_secs(1_790_234_880));
        }
    }
}
