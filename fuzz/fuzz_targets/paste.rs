//! The input is text as `paceline explain` takes it.

#![no_main]

use jiff::Timestamp;
use libfuzzer_sys::fuzz_target;
use paceline_core::signal::{Dialect, Paste, read};

const NOW: Timestamp = Timestamp::constant(1_790_234_880, 0);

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
