//! Rates as the stub reads them.

use std::time::Duration;

use paceline_core::model::{parse_duration, seconds_in};
use paceline_stub::Limit;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    /// Windows aligned to the stub's start
    Fixed,
    /// Windows that open at their first request
    Anchored,
    /// An exact log
    Sliding,
    /// The two-counter estimate of a sliding window
    Weighted,
    /// A token bucket
    Bucket,
}

impl Algorithm {
    /// `None` where a burst is given to something that is not a bucket.
    pub fn chosen(named: Option<Self>, burst: Option<u64>) -> Option<Self> {
        match (named, burst) {
            (None | Some(Self::Bucket), Some(_)) => Some(Self::Bucket),
            (Some(_), Some(_)) => None,
            (named, None) => named.or(Some(Self::Sliding)),
        }
    }

    pub fn limit(self, &Rate { count, window, ref unit }: &Rate, burst: Option<u64>) -> Limit {
        let limit = match self {
            Self::Fixed => Limit::fixed(count, window),
            Self::Anchored => Limit::anchored(count, window),
            Self::Sliding => Limit::sliding(count, window),
            Self::Weighted => Limit::weighted(count, window),
            Self::Bucket => Limit::bucket(count, window, burst.unwrap_or(count)),
        };
        limit.unit(unit)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rate {
    pub count: u64,
    pub window: Duration,
    pub unit: String,
}

pub fn rate(text: &str) -> Result<Rate, String> {
    let read = || {
        let (rate, unit) = text.split_once(':').unwrap_or((text, "requests"));
        let (count, window) = rate.split_once('/')?;
        let window =
            seconds_in(window).map(Duration::from_secs_f64).or_else(|| parse_duration(window).ok())?;
        let is_word = !unit.is_empty() && unit.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let rate = Rate { count: count.parse().ok()?, window, unit: unit.to_owned() };
        (is_word && !window.is_zero()).then_some(rate)
    };
    read()
        .ok_or_else(|| format!("`{text}` is not a rate; write one such as 10/s, 100/2s or 90000/min:tokens"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_has_a_count_a_window_and_perhaps_a_unit() {
        let cases = [
            ("10/s", 10, 1000, "requests"),
            ("2/m", 2, 60_000, "requests"),
            ("2/.5second", 2, 500, "requests"),
            ("2/365d", 2, 31_536_000_000, "requests"),
            ("5/100ms", 5, 100, "requests"),
            ("9/1.5min:tokens", 9, 90_000, "tokens"),
        ];
        for (text, count, millis, unit) in cases {
            assert_eq!(
                rate(text),
                Ok(Rate { count, window: Duration::from_millis(millis), unit: unit.into() })
            );
        }
    }

    #[test]
    fn nonsense_is_refused_with_an_example() {
        let huge = format!("1/{}d", "9".repeat(400));
        for text in ["", "10", "-1/s", "1/0s", "1/-2s", "1/NaNs", "1/2", "1/fortnight", "1/é", "1/s:", &huge]
        {
            assert!(rate(text).unwrap_err().contains("such as 10/s"), "{text}");
        }
    }
}
