//! The input is a byte for the size of the pieces, then a response body.

#![no_main]

use libfuzzer_sys::fuzz_target;
use paceline_core::signal::UsageScanner;

fuzz_target!(|input: &[u8]| {
    let [size, body @ ..] = input else { return };
    let (mut whole, mut pieces) = (UsageScanner::default(), UsageScanner::default());
    whole.feed(body);
    body.chunks(usize::from(*size) + 1).for_each(|chunk| pieces.feed(chunk));
    assert_eq!(whole.finish(), pieces.finish());
});
