//! The input is text as `paceline explain` takes it.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use paceline_core::signal::{Dialect, Paste, read};
use paceline_fuzz::NOW;

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    paceline_fuzz::mutate(data, size, most, seed)
});

fuzz_target!(|input: &[u8]| {
    if let Ok(Paste::Response(response)) = Paste::parse(&String::from_utf8_lossy(input), NOW) {
        response.date(NOW);
        read(
            response.status.unwrap_or(429),
            &response.headers,
            response.body.as_bytes(),
            &Dialect::default(),
            || NOW,
        );
    }
});
