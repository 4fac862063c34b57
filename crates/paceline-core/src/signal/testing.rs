//! Builds responses for the tests of this module.

use http::{HeaderMap, HeaderName};
use jiff::Timestamp;

use super::{Dialect, Reading, read};

/// Thursday, 24 September 2026, 07:28:00 UTC.
pub const NOW: Timestamp = Timestamp::constant(1_790_234_880, 0);

pub fn headers(lines: &[&str]) -> HeaderMap {
    let pairs = lines.iter().map(|line| line.split_once(": ").unwrap());
    pairs.map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())).collect()
}

pub fn reading(status: u16, lines: &[&str], body: &str) -> Reading {
    reading_in("", status, lines, body)
}

pub fn reading_in(dialect: &str, status: u16, lines: &[&str], body: &str) -> Reading {
    read(status, &headers(lines), body.as_bytes(), &toml::from_str(dialect).unwrap(), || NOW)
}

pub fn preset_dialect(name: &str) -> Dialect {
    let mut preset: toml::Table = super::preset_text(name).unwrap().parse().unwrap();
    preset.remove("dialect").map(|table| table.try_into().unwrap()).unwrap_or_default()
}

pub fn wait_seconds(reading: &Reading) -> Option<f64> {
    reading.wait.map(|wait| wait.duration.as_secs_f64())
}

/// Each quota as `name remaining/limit unit reset window`, with `-` for what is unknown.
pub fn quota_lines(reading: &Reading) -> Vec<String> {
    let show = |figure: Option<f64>| figure.map_or("-".to_owned(), |figure| figure.to_string());
    let lines = reading.quotas.iter().map(|quota| {
        let reset = show(quota.reset.map(|reset| reset.after.as_secs_f64()));
        let window = show(quota.window.map(|window| window.as_secs_f64()));
        format!(
            "{} {}/{} {} {reset} {window}",
            quota.name,
            show(quota.remaining),
            show(quota.limit),
            quota.unit
        )
    });
    lines.collect()
}
