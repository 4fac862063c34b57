//! Single values of the configuration. Each is checked as it is read, so its error has a line.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use http::HeaderName;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};

use crate::model::{
    Cost, Limit, Rate, Schedule, Shape, StatedCost, Unit, parse_duration, parse_share, split_where,
};

/// A value with a short form, as text or a number, and perhaps a long form, as a table.
///
/// An untagged enum would do the same, but it loses the line and the cause of an error.
pub trait Written: Sized {
    const EXPECTED: &'static str;
    type Table: de::DeserializeOwned;

    fn from_text(text: &str) -> Result<Self, String>;

    fn from_table(_: Self::Table) -> Result<Self, String> {
        Err(format!("write {}", Self::EXPECTED))
    }
}

pub struct WrittenVisitor<T>(pub PhantomData<T>);

impl<'de, T: Written> Visitor<'de> for WrittenVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::from_text(text).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::from_table(T::Table::deserialize(MapAccessDeserializer::new(map))?).map_err(de::Error::custom)
    }
}

#[macro_export]
macro_rules! deserialize_as_written {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any($crate::config::WrittenVisitor(std::marker::PhantomData))
            }
        }
    )*};
}

deserialize_as_written!(
    Period,
    Timeout,
    HostName,
    Percent,
    Size,
    Address,
    Header,
    WrittenRate,
    Limit,
    StatedCost,
    Count,
    LaneSettings,
    ErrorStatus
);

#[derive(Clone, Copy, Debug)]
pub struct Period(pub Duration);

impl Written for Period {
    const EXPECTED: &'static str = "a duration, such as \"30s\"";
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        if text == "0" { Ok(Self(Duration::ZERO)) } else { parse_duration(text).map(Self) }
    }
}

/// A duration above zero. People write 0 for "no limit", and here it would fail every call.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(pub Duration);

impl Written for Timeout {
    const EXPECTED: &'static str = Period::EXPECTED;
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        match Period::from_text(text)?.0 {
            Duration::ZERO => {
                Err("this allows no time at all; write a duration above zero, such as \"24h\"".into())
            }
            duration => Ok(Self(duration)),
        }
    }
}

/// What a `Host` field may hold.
#[derive(Clone, Debug)]
pub struct HostName(pub String);

impl FromStr for HostName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::from_text(text.trim())
    }
}

impl Written for HostName {
    const EXPECTED: &'static str = "one host's name or address, such as \"paceline\"";
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        let is_host = text.parse::<http::uri::Authority>().is_ok() && !text.contains(['@', '*']);
        is_host.then(|| Self(text.into())).ok_or_else(|| format!("write {}", Self::EXPECTED))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Percent(pub f64);

impl Written for Percent {
    const EXPECTED: &'static str = "a share, such as \"5%\"";
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        if text == "0" { Ok(Self(0.0)) } else { parse_share(text).map(Self) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Size(pub usize);

impl Written for Size {
    const EXPECTED: &'static str = "a size, such as \"8MiB\"";
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        let (number, unit) = split_where(text.trim(), |c| !c.is_ascii_digit());
        let units = [("", 1), ("b", 1), ("kb", 1000), ("mb", 1000_usize.pow(2)), ("gb", 1000_usize.pow(3))];
        let mut units = units.into_iter().chain([("kib", 1 << 10), ("mib", 1 << 20), ("gib", 1 << 30)]);
        units
            .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))
            .and_then(|(_, bytes)| number.parse::<usize>().ok()?.checked_mul(bytes))
            .map(Self)
            .ok_or_else(|| {
                format!("`{text}` is not a size; write a whole number and a unit, such as \"8MiB\"")
            })
    }
}

/// Where to listen. A bare port means loopback.
#[derive(Clone, Copy, Debug)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
        port.map(|port| SocketAddr::from(([127, 0, 0, 1], port))).or_else(|_| text.parse()).map(Self).map_err(
            |_| {
                format!(
                    "`{text}` is not an address; write an IP address and a port, such as \"127.0.0.1:8429\""
                )
            },
        )
    }
}

impl Written for Address {
    const EXPECTED: &'static str = "an address, such as \"127.0.0.1:8429\"";
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

#[derive(Clone, Debug)]
pub struct Header(pub HeaderName);

impl Written for Header {
    const EXPECTED: &'static str = "a header's name, such as \"Idempotency-Key\"";
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| format!("write {}", Self::EXPECTED))
    }
}

struct WrittenRate(Rate);

impl Written for WrittenRate {
    const EXPECTED: &'static str = "a rate, such as \"10/s\"";
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LimitTable {
    rate: WrittenRate,
    pace: Option<Pace>,
    burst: Option<Count>,
    resets: Option<String>,
    unit: Option<String>,
    scope: Option<Scope>,
    name: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Pace {
    Even,
    Free,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Account,
    Provider,
}

impl Written for Limit {
    const EXPECTED: &'static str = "a limit, such as \"10/s\" or { rate = \"2/s\", burst = 40 }";
    type Table = LimitTable;

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse::<Rate>().map(Self::from)
    }

    fn from_table(table: LimitTable) -> Result<Self, String> {
        let mut limit = Self::from(table.rate.0);
        limit.shape = match (table.burst, table.resets, table.pace) {
            (Some(burst), None, None) => Shape::Bucket { burst: burst.0.into() },
            (Some(_), ..) => {
                return Err("a token bucket (`burst`) has no `pace` or `resets`; keep one of them".into());
            }
            (None, Some(resets), pace) => {
                let every =
                    limit.calendar_period().ok_or("`resets` needs a rate by /hour, /day or /month")?;
                Shape::Calendar { schedule: Schedule::parse(&resets, every)?, even: pace == Some(Pace::Even) }
            }
            (None, None, Some(Pace::Even)) => Shape::Even,
            (None, None, Some(Pace::Free)) => Shape::Free,
            (None, None, None) => limit.shape,
        };
        limit.unit_name = table.unit.as_deref().map_or(limit.unit_name, Unit::normal_name);
        limit.shared = table.scope == Some(Scope::Provider);
        limit.name = table.name;
        Ok(limit)
    }
}

impl Written for StatedCost {
    const EXPECTED: &'static str = "a cost, such as 5 or { tokens = 1200 }";
    type Table = BTreeMap<String, u32>;

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
    }

    fn from_table(table: Self::Table) -> Result<Self, String> {
        let amounts =
            table.iter().map(|(unit, amount)| (Unit::named(&Unit::normal_name(unit)), u64::from(*amount)));
        let mut trial = Cost::ONE_REQUEST;
        amounts
            .clone()
            .try_for_each(|(unit, amount)| trial.set(unit, amount))
            .map_err(|error| error.to_string())?;
        Ok(Self(amounts.collect()))
    }
}

/// A whole number from 1 up.
#[derive(Clone, Copy, Debug)]
pub struct Count(pub u32);

impl Written for Count {
    const EXPECTED: &'static str = "a whole number of 1 or more";
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        let count = text.trim().parse().ok().filter(|count| *count > 0);
        count.map(Self).ok_or_else(|| format!("`{text}` cannot be used here; write {}", Self::EXPECTED))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LaneSettings {
    pub weight: Option<Count>,
    pub reserve: Option<Percent>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaneTable {
    weight: Option<Count>,
    reserve: Option<Percent>,
}

impl Written for LaneSettings {
    const EXPECTED: &'static str = "a weight, such as 5, or { weight = 1, reserve = \"10%\" }";
    type Table = LaneTable;

    fn from_text(text: &str) -> Result<Self, String> {
        Ok(Self { weight: Some(Count::from_text(text)?), reserve: None })
    }

    fn from_table(LaneTable { weight, reserve }: LaneTable) -> Result<Self, String> {
        Ok(Self { weight, reserve })
    }
}

/// An HTTP status that reports an error.
#[derive(Clone, Copy, Debug)]
pub struct ErrorStatus(pub u16);

impl Written for ErrorStatus {
    const EXPECTED: &'static str = "a status from 400 to 599";
    type Table = de::IgnoredAny;

    fn from_text(text: &str) -> Result<Self, String> {
        let status = text.parse().ok().filter(|status| (400..600).contains(status));
        status.map(Self).ok_or_else(|| format!("`{text}` cannot be used here; write {}", Self::EXPECTED))
    }
}
