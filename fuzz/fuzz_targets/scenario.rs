//! The input is a scenario for `paceline simulate`.

#![no_main]
#![allow(dead_code)]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use paceline_gateway::config::Config;

#[path = "../../crates/paceline-cli/src/commands"]
mod commands {
    pub mod simulate {
        pub mod notation;
        pub mod scenario;
        pub mod work;
    }
    pub mod stub {
        pub mod notation;
    }
}

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    Config::parse(include_str!("../../examples/simulate/paceline.toml"), &|_| Err(String::new())).unwrap()
});

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    paceline_fuzz::mutate(data, size, most, seed)
});

fuzz_target!(|text: &str| {
    match commands::simulate::scenario::Scenario::parse(text, CONFIG.clone()) {
        Ok(scenario) => {
            assert!(scenario.work.iter().all(|work| work.at < work.until && work.until <= scenario.duration));
            scenario.behaviour.network.draw(&mut fastrand::Rng::with_seed(0));
        }
        Err(error) => assert!(error.line.is_none_or(|line| line <= text.split('\n').count())),
    }
});
