//! The input is a byte for the status, a byte for the preset, header lines, a NUL and the body.

#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use paceline_core::reuse;
use paceline_core::rules::{Preset, Rules};
use paceline_core::signal::{Excerpt, preset_names, preset_text, read};
use paceline_fuzz::{NOW, make_calls, new_ledger, rules};

const STATUSES: [u16; 8] = [200, 202, 301, 400, 403, 418, 429, 503];

static RULES: LazyLock<Rules> = LazyLock::new(|| rules("limits = ['100/s']"));
static PRESETS: LazyLock<Vec<Preset>> = LazyLock::new(|| {
    preset_names().filter_map(preset_text).map(|text| Preset::parse(text).unwrap()).collect()
});

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    paceline_fuzz::mutate(data, size, most, seed)
});

fuzz_target!(|input: &[u8]| {
    let [status, preset, rest @ ..] = input else { return };
    let (head, body) = split_once(rest, 0).unwrap_or((rest, &[]));
    let headers: HeaderMap = head.split(|byte| *byte == b'\n').filter_map(header).take(1000).collect();
    let dialect = &PRESETS[usize::from(*preset) % PRESETS.len()].rules.dialect;

    let reading = read(STATUSES[usize::from(*status) % STATUSES.len()], &headers, body, dialect, || NOW);

    assert!(reading.quotas.len() <= 16);
    let mut figures =
        reading.quotas.iter().flat_map(|quota| [quota.limit, quota.remaining, quota.refill]).flatten();
    assert!(figures.all(|figure| figure.is_finite() && figure >= 0.0));
    Excerpt::new(dialect).feed(body);
    reuse::max_age(Duration::MAX, &headers);
    reuse::may_keep(StatusCode::OK, &reuse::refresh(&headers, &headers), true);
    reuse::links_may_have_changed(&String::from_utf8_lossy(body), &headers, || Some(body.to_vec()));
    make_calls(new_ledger(&RULES), &RULES, &reading);
});

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = split_once(line, b':')?;
    Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?))
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|byte| *byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}
