//! The input is a configuration file, and also any preset that it names.

#![no_main]

use libfuzzer_sys::fuzz_target;
use paceline_core::config::Config;

fuzz_target!(|text: &str| {
    // Random text is seldom a whole file, so it is also tried as the settings of one provider.
    let wrapped = format!("[providers.api]\nupstream = 'http://127.0.0.1'\n{text}");
    for file in [text, &wrapped] {
        match Config::parse(file, &|_| Ok(text.to_owned())) {
            Ok(config) => config.providers.iter().for_each(|provider| drop(provider.rules.warnings())),
            Err(error) => assert!(error.line.is_none_or(|line| line <= file.split('\n').count())),
        }
    }
});
