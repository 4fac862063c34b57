//! The input is one value of the configuration or of a `Paceline-*` header, and a path to match.

#![no_main]

use libfuzzer_sys::fuzz_target;
use paceline_core::config::Upstream;
use paceline_core::cost::StatedCost;
use paceline_core::limit::Rate;
use paceline_core::rules::Pattern;
use paceline_core::units::{parse_duration, parse_share};

fuzz_target!(|input: (&str, &str)| {
    let (text, path) = input;
    let _ = (parse_duration(text), text.parse::<StatedCost>());
    if let Ok(share) = parse_share(text) {
        assert!((0.0..=1.0).contains(&share));
    }
    if let Ok(rate) = text.parse::<Rate>() {
        assert!(rate.per_second().is_finite() && rate.per_second() > 0.0, "{rate}");
    }
    if let Ok(pattern) = text.parse::<Pattern>() {
        pattern.matches(&http::Method::GET, path);
        pattern.parameter("id", path);
    }
    if let Ok(upstream) = text.parse::<Upstream>() {
        assert!(upstream.authority(path).is_none_or(|host| !host.as_str().contains(['@', '/'])));
    }
});
