//! Times as providers write them. Waits round up, so that obeying one is always enough.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The start of the year 9000. Date formats end with 9999, and a reset can lie 584 years ahead.
const LATEST: Duration = Duration::from_secs(221_845_392_000);

pub(super) fn since_epoch(wall_clock: SystemTime) -> Duration {
    wall_clock.duration_since(UNIX_EPOCH).unwrap_or_default().min(LATEST)
}

pub(super) fn http_date(since_epoch: Duration) -> String {
    httpdate::fmt_http_date(UNIX_EPOCH + since_epoch)
}

pub(super) fn rfc3339(since_epoch: Duration) -> String {
    let timestamp =
        i64::try_from(seconds(since_epoch)).ok().and_then(|s| jiff::Timestamp::from_second(s).ok());
    timestamp.unwrap_or(jiff::Timestamp::MAX).to_string()
}

pub(super) fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

pub(super) fn millis(time: Duration) -> u128 {
    time.as_nanos().div_ceil(1_000_000)
}

pub(super) fn decimal_seconds(time: Duration) -> String {
    let millis = millis(time);
    format!("{}.{:03}", millis / 1000, millis % 1000)
}

/// As Go prints a duration, and so OpenAI: `120ms`, `8.64s`, `6m0s`, `1h2m3.5s`.
pub(super) fn go_duration(time: Duration) -> String {
    let millis = millis(time);
    let seconds = (millis % 60_000) as f64 / 1000.0;
    match (millis / 3_600_000, millis / 60_000 % 60) {
        _ if (1..1000).contains(&millis) => format!("{millis}ms"),
        (0, 0) => format!("{seconds}s"),
        (0, minutes) => format!("{minutes}m{seconds}s"),
        (hours, minutes) => format!("{hours}h{minutes}m{seconds}s"),
    }
}
