//! A scenario file, read and checked against the configuration.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use paceline_core::config::{ConfigError, Count, Flaw, Pattern, Percent, Period, from_toml};
use paceline_core::rules::Rules;
use paceline_gateway::config;
use paceline_gateway::config::Config;
use paceline_stub::{Dialect, Limit};
use serde::Deserialize;
use toml::Spanned;

use super::notation::{Delay, Gap, Start, WrittenDialect, WrittenLimit};
use super::work::{LONGEST_RUN, Work, WorkTable};
use crate::commands::stub::notation::Algorithm;

const MAX_WORK_TABLES: usize = 1000;
const DEFAULT_NETWORK: Delay = Delay::millis(5, 25);

pub struct Scenario {
    pub name: String,
    pub rules: Rules,
    pub start: SystemTime,
    pub duration: Duration,
    pub behaviour: Behaviour,
    pub limits: Vec<RealLimit>,
    pub work: Vec<Work>,
}

/// How the provider answers, apart from its limits.
pub struct Behaviour {
    pub dialect: Dialect,
    pub latency: Delay,
    pub network: Delay,
    pub errors: f64,
    pub drops: f64,
    pub outages: Vec<Range<Duration>>,
    /// The share of calls that is refused at random: always, and during each storm.
    pub noise: f64,
    pub storms: Vec<(Range<Duration>, f64)>,
    pub always_refused: Vec<Pattern>,
    /// The wait that those refusals state.
    pub noise_wait: Option<Duration>,
    pub neighbour: Option<Gap>,
}

/// A limit that the provider enforces, whatever the configuration believes.
pub struct RealLimit {
    pub label: String,
    pub model: Limit,
    pub allowance: Allowance,
    pub pattern: Option<Pattern>,
    /// All accounts spend it together.
    pub shared: bool,
}

pub enum Allowance {
    Rate { limit: WrittenLimit, burst: Option<u64> },
    InFlight(u32),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    duration: Option<Spanned<Period>>,
    #[serde(default)]
    start: Start,
    provider: Option<Spanned<ProviderTable>>,
    #[serde(default)]
    work: Vec<Spanned<WorkTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, under [provider]")]
struct ProviderTable {
    name: Option<Spanned<String>>,
    #[serde(default)]
    limits: Vec<WrittenLimit>,
    algorithm: Option<Algorithm>,
    burst: Option<Count>,
    concurrency: Option<Count>,
    penalty: Option<Period>,
    scope: Option<Scope>,
    #[serde(default)]
    routes: Vec<Spanned<LimitsTable>>,
    #[serde(default)]
    dialect: WrittenDialect,
    #[serde(default)]
    latency: Delay,
    network: Option<Delay>,
    errors: Option<Percent>,
    drops: Option<Percent>,
    #[serde(default)]
    outages: Vec<Spanned<Outage>>,
    noise: Option<Percent>,
    #[serde(default)]
    storms: Vec<Spanned<Storm>>,
    #[serde(default)]
    always_refused: Vec<Pattern>,
    noise_wait: Option<Period>,
    neighbour: Option<Gap>,
}

/// [`ProviderTable`] repeats these keys, since flattening would lose the lines of errors.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a route, under [[provider.routes]]")]
struct LimitsTable {
    #[serde(rename = "match")]
    pattern: Option<Spanned<String>>,
    #[serde(default)]
    limits: Vec<WrittenLimit>,
    algorithm: Option<Algorithm>,
    burst: Option<Count>,
    concurrency: Option<Count>,
    penalty: Option<Period>,
    scope: Option<Scope>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Account,
    Provider,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { at = \"10min\", until = \"12min\" }")]
struct Outage {
    at: Period,
    until: Period,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table, such as { at = \"1min\", until = \"70s\", noise = \"50%\" }"
)]
struct Storm {
    at: Period,
    until: Period,
    noise: Percent,
}

impl Scenario {
    pub fn parse(text: &str, config: Config) -> Result<Self, ConfigError> {
        Self::check(from_toml(text)?, config).map_err(|(span, message)| ConfigError::at(text, span, message))
    }

    fn check(file: File, config: Config) -> Result<Self, Flaw> {
        let remedy = "add a [provider] table with its real limits, such as limits = [\"10/s\"]";
        let provider = file.provider.ok_or((None, format!("no provider is described; {remedy}")))?;
        let (span, provider) = (provider.span(), provider.into_inner());
        let config::Provider { name, rules, .. } = choose(config, provider.name.as_ref(), &span)?;

        let duration = file.duration.as_ref().map_or(LONGEST_RUN, |duration| duration.get_ref().0);
        if !(Duration::from_secs(1)..=LONGEST_RUN).contains(&duration) {
            return Err((file.duration.map(|it| it.span()), "write a duration from 1s to 366 days".into()));
        }
        if file.work.is_empty() {
            return Err((None, "no work is described; add a [[work]] table, such as calls = 1000".into()));
        }
        if let Some(extra) = file.work.get(MAX_WORK_TABLES) {
            let message = format!("there are over {MAX_WORK_TABLES} [[work]] tables; merge some");
            return Err((Some(extra.span()), message));
        }
        let run_ends = file.duration.map(|_| duration);
        let tables = file.work.into_iter().enumerate();
        let work = tables.map(|(index, table)| Work::check(index, table, &rules, run_ends));
        let work = work.collect::<Result<_, _>>()?;

        let behaviour = provider.behaviour()?;
        let ProviderTable { limits, algorithm, burst, concurrency, penalty, scope, routes, .. } = provider;
        let own = LimitsTable { pattern: None, limits, algorithm, burst, concurrency, penalty, scope };
        let mut limits = own.check(span)?;
        for route in routes {
            let span = route.span();
            limits.extend(route.into_inner().check(span)?);
        }
        Ok(Self { name, rules, start: file.start.0, duration, behaviour, limits, work })
    }
}

fn choose(
    config: Config,
    wanted: Option<&Spanned<String>>,
    table: &Range<usize>,
) -> Result<config::Provider, Flaw> {
    let names: Vec<_> = config.providers.iter().map(|provider| provider.name.clone()).collect();
    let is_meant = |name: &String| wanted.map_or(names.len() == 1, |wanted| wanted.get_ref() == name);
    config.providers.into_iter().find(|provider| is_meant(&provider.name)).ok_or_else(|| {
        let span = wanted.map_or(table.clone(), Spanned::span);
        let remedy = format!("set `name` to one of: {}", names.join(", "));
        (Some(span), format!("say which provider of the configuration this is; {remedy}"))
    })
}

impl ProviderTable {
    fn behaviour(&self) -> Result<Behaviour, Flaw> {
        let outage = |outage: &Spanned<Outage>| match outage.get_ref() {
            Outage { at, until } if at.0 < until.0 => Ok(at.0..until.0),
            _ => {
                Err((Some(outage.span()), "this outage ends before it begins; put `until` after `at`".into()))
            }
        };
        let storm = |storm: &Spanned<Storm>| match storm.get_ref() {
            Storm { at, until, noise } if at.0 < until.0 => Ok((at.0..until.0, noise.0)),
            _ => Err((Some(storm.span()), "this storm ends before it begins; put `until` after `at`".into())),
        };
        Ok(Behaviour {
            dialect: self.dialect.0,
            latency: self.latency,
            network: self.network.unwrap_or(DEFAULT_NETWORK),
            errors: self.errors.map_or(0.0, |share| share.0),
            drops: self.drops.map_or(0.0, |share| share.0),
            outages: self.outages.iter().map(outage).collect::<Result<_, Flaw>>()?,
            noise: self.noise.map_or(0.0, |share| share.0),
            storms: self.storms.iter().map(storm).collect::<Result<_, Flaw>>()?,
            always_refused: self.always_refused.clone(),
            noise_wait: self.noise_wait.map(|wait| wait.0),
            neighbour: self.neighbour,
        })
    }
}

impl LimitsTable {
    fn check(self, span: Range<usize>) -> Result<Vec<RealLimit>, Flaw> {
        let here = |message: &str| (Some(span.clone()), message.to_owned());
        let mut first_burst = self.burst.map(|count| u64::from(count.0));
        let algorithm = Algorithm::chosen(self.algorithm, first_burst)
            .ok_or_else(|| here("only a bucket has a burst; drop `burst` or `algorithm`"))?;
        let needs_a_limit = self.penalty.is_some() || self.scope.is_some() || self.pattern.is_some();
        if self.limits.is_empty()
            && (self.algorithm.is_some()
                || self.burst.is_some()
                || (needs_a_limit && self.concurrency.is_none()))
        {
            return Err(here(
                "this table says how to count, and has nothing to count; add `limits`, such as [\"10/s\"]",
            ));
        }
        let parse =
            |text: &Spanned<String>| text.get_ref().parse().map_err(|cause| (Some(text.span()), cause));
        let pattern: Option<Pattern> = self.pattern.as_ref().map(parse).transpose()?;
        let place = self.pattern.map(|text| format!(" on {text}")).unwrap_or_default();

        let rates = self.limits.into_iter().map(|limit| {
            let burst =
                (algorithm == Algorithm::Bucket).then(|| first_burst.take().unwrap_or(limit.rate.count));
            (limit.text.clone(), algorithm.limit(&limit.rate, burst), Allowance::Rate { limit, burst })
        });
        let cap = (self.concurrency).map(|Count(cap)| {
            (format!("{cap} in flight"), Limit::in_flight(cap.into()), Allowance::InFlight(cap))
        });
        let limits = rates.chain(cap).map(|(label, model, allowance)| RealLimit {
            label: label + &place,
            model: model.penalty(self.penalty.map_or(Duration::ZERO, |penalty| penalty.0)),
            allowance,
            pattern: pattern.clone(),
            shared: self.scope == Some(Scope::Provider),
        });
        Ok(limits.collect())
    }
}
