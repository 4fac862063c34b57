//! The input is one value of the configuration or of a `Paceline-*` header, then a line with a path to match.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use paceline_core::config::{Address, HostPattern, Origin, Pattern, Upstream};
use paceline_core::model::{Every, Rate, Schedule, StatedCost, parse_duration, parse_share};
use paceline_fuzz::NOW;

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    paceline_fuzz::mutate(data, size, most, seed)
});

fuzz_target!(|input: &str| {
    let (text, path) = input.split_once('\n').unwrap_or((input, "/"));
    let _ = (parse_duration(text), text.parse::<StatedCost>(), text.parse::<Address>());
    for every in [Every::Hour, Every::Day, Every::Month] {
        if let Ok(schedule) = Schedule::parse(text, every) {
            assert!((1..=32 * 24 * 60).contains(&schedule.next(NOW).duration_since(NOW).as_mins()));
        }
    }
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
    if let Ok(hosts) = text.parse::<HostPattern>() {
        assert!(!hosts.domain().is_empty());
        let origin = path.parse().ok().and_then(|url| Origin::of(&url));
        assert!(
            origin.is_none_or(|origin| !hosts.matches(&origin) || origin.host().ends_with(hosts.domain()))
        );
    }
    if let Ok(upstream) = text.parse::<Upstream>() {
        assert!(upstream.authority(path).is_none_or(|host| !host.as_str().contains(['@', '/'])));
    }
});
