//! Single values of a scenario. Each is checked as it is read, so its error has a line.

use std::time::{Duration, SystemTime};

use http::request::Parts;
use paceline_core::model::{Unit, parse_duration};
use serde::Deserialize;

use crate::commands::stub::notation::{self, Rate};

/// A limit as `paceline stub --limit` takes it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct WrittenLimit {
    pub text: String,
    pub rate: Rate,
}

impl TryFrom<String> for WrittenLimit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let rate = notation::rate(&text)?;
        Ok(Self { rate: Rate { unit: Unit::normal_name(&rate.unit), ..rate }, text })
    }
}

/// The time between the calls of a rate such as `5/s`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Gap {
    pub seconds: f64,
}

impl TryFrom<String> for Gap {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let rate: paceline_core::model::Rate = text.parse()?;
        match rate.per_second() {
            ..=1e6 => Ok(Self { seconds: rate.per_second().recip() }),
            _ => Err(format!("`{text}` is over a million calls a second; write a lower rate")),
        }
    }
}

/// A fixed delay, or one drawn evenly from a range such as `5ms..25ms`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Delay {
    least_ms: u64,
    most_ms: u64,
}

impl Delay {
    pub const fn millis(least_ms: u64, most_ms: u64) -> Self {
        Self { least_ms, most_ms }
    }

    /// In whole milliseconds, since tokio's timers would round anything else up.
    pub fn draw(self, random: &mut fastrand::Rng) -> Duration {
        Duration::from_millis(random.u64(self.least_ms..=self.most_ms))
    }
}

impl TryFrom<String> for Delay {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (least, most) = text.split_once("..").unwrap_or((&text, &text));
        let millis = |part| parse_duration(part).ok().map(|delay| delay.as_millis() as u64);
        match millis(least).zip(millis(most)) {
            Some((least, most)) if least <= most => Ok(Self::millis(least, most)),
            _ => Err(format!("`{text}` is not a delay; write one such as \"200ms\" or \"5ms..25ms\"")),
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct WrittenDialect(pub paceline_stub::Dialect);

impl TryFrom<String> for WrittenDialect {
    type Error = paceline_stub::UnknownDialect;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

/// A method and a path, such as `POST /orders`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct RequestLine(pub Parts);

impl Default for RequestLine {
    fn default() -> Self {
        Self(http::Request::new(()).into_parts().0)
    }
}

impl TryFrom<String> for RequestLine {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (method, path) = text.trim().split_once(' ').unwrap_or(("GET", text.trim()));
        let request =
            http::Request::builder().method(&*method.to_ascii_uppercase()).uri(path.trim()).body(());
        let request = request.ok().filter(|_| path.trim().starts_with('/'));
        request
            .map(|request| Self(request.into_parts().0))
            .ok_or("write a method and a path, such as \"POST /orders\"")
    }
}

/// The date at which a run begins, as text or in TOML's own form.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Start(pub SystemTime);

impl Default for Start {
    /// Monday, 5 January 2026, at 00:00 UTC.
    fn default() -> Self {
        Self(SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_571_200))
    }
}

impl TryFrom<toml::Value> for Start {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        const YEAR_2200: i64 = 7_258_118_400;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let time =
            text.parse::<jiff::Timestamp>().ok().filter(|time| (0..YEAR_2200).contains(&time.as_second()));
        time.map(|time| Self(SystemTime::UNIX_EPOCH + Duration::from_secs(time.as_second().unsigned_abs())))
            .ok_or("write a time from 1970 to 2199 with its offset, such as \"2026-01-05T09:00:00Z\"")
    }
}
