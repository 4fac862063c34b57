//! `paceline check`: says what a configuration means, or what is wrong with it.

use std::fmt::Write as _;
use std::path::PathBuf;

use itertools::Itertools;
use paceline_core::config::HostPattern;
use paceline_core::model::{Limit, Seconds, Shape};
use paceline_engine::WhenLost;
use paceline_gateway::config::{Config, Provider};
use serde_json::{Value, json};

use crate::source::Source;
use crate::{Failure, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file, as with --config
    #[arg(conflicts_with_all = ["config", "single", "ca_file"])]
    file: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

pub fn run(mut args: Args) -> Result<(), Failure> {
    args.source.config = args.file.or(args.source.config);
    let (config, _) = args.source.load_gateway().map_err(Failure::Usage)?;
    paceline_gateway::check(&config).map_err(Failure::Usage)?;
    let sharing = sharing(&config).map_err(Failure::Usage)?;
    let text =
        if args.json { format!("{:#}\n", as_json(&config, &sharing)) } else { as_text(&config, &sharing) };
    terminal::print(text)?;
    Ok(())
}

fn sharing(config: &Config) -> Result<Vec<String>, String> {
    let mut lines = Vec::new();
    if let Some(redis) = &config.redis {
        let (servers, prefix) = (paceline_engine::check_redis(redis)?, &redis.prefix);
        let when_lost = match redis.when_lost {
            Some(WhenLost::Hold) => "holds its calls".into(),
            _ => format!("spends its share for {}", Seconds(redis.share_for)),
        };
        lines.push(format!(
            "limits are shared through Redis at {servers}, as {prefix:?}; cut off, it {when_lost}"
        ));
    }
    lines.extend(config.postgres.as_ref().map(|_| "jobs are shared through PostgreSQL".into()));
    Ok(lines)
}

fn url(config: &Config, provider: &Provider) -> String {
    format!("{}://{}/{}", config.scheme(), config.listen, if config.at_root { "" } else { &provider.name })
}

/// How the limit is kept: `even`, `free`, or `burst` for a token bucket.
fn pace(limit: &Limit) -> &'static str {
    match limit.shape {
        Shape::Even | Shape::Calendar { even: true, .. } => "even",
        Shape::Free | Shape::Calendar { even: false, .. } => "free",
        Shape::Bucket { .. } => "burst",
    }
}

fn in_words(limit: &Limit) -> String {
    // Its name is in its group's label already.
    let limit = &Limit { name: None, ..limit.clone() };
    let mut text = match (&limit.shape, pace(limit)) {
        (Shape::Bucket { burst }, _) => format!("{limit}, a token bucket with a burst of {burst}"),
        (_, "even") => format!("{limit}, pace even: one every {}", Seconds(limit.rate.time_for(1).into())),
        _ => format!("{limit}, pace free: spent at any speed"),
    };
    if let Shape::Calendar { schedule, .. } = &limit.shape {
        text += &format!("; resets {schedule}");
    }
    text.extend(
        limit.starts_at.map(|rate| format!("; starts at {rate}, and rises while no call is refused")),
    );
    text += if limit.shared { "; for all accounts together" } else { "" };
    text + if limit.provisional {
        "; a first guess, until `limits` or the provider states another"
    } else {
        ""
    }
}

fn as_text(config: &Config, sharing: &[String]) -> String {
    let mut out = String::new();
    // Writing to a string cannot fail.
    let mut line = |text: std::fmt::Arguments<'_>| writeln!(out, "{text}").unwrap_or_default();
    for provider in &config.providers {
        let rules = &provider.rules;
        line(format_args!("{}: {} -> {}", provider.name, url(config, provider), provider.upstream));
        if config.proxy.is_some() || provider.hosts != [HostPattern::of_upstream(&provider.upstream)] {
            let place = if provider.follows_host { "to the host that they name" } else { "to the upstream" };
            line(format_args!("  as a proxy: calls for {} go {place}", provider.hosts.iter().join(", ")));
        }
        if rules.observes {
            line(format_args!("  only observed: each held call is sent at once, and once only"));
        }
        let mut is_limited = false;
        for group in rules.groups() {
            let in_flight = group.concurrency.map(|cap| format!("at most {cap} in flight"));
            for text in group.limits.iter().map(in_words).chain(in_flight) {
                line(format_args!("  {}: {text}", group.label));
                is_limited = true;
            }
        }
        if !is_limited {
            line(format_args!("  no limits: calls flow freely until the provider's answers say otherwise"));
        }
        for (group, limit) in rules.budgets().flat_map(|group| group.limits.iter().map(move |it| (group, it)))
        {
            let limit = Limit { shared: false, ..limit.clone() };
            line(format_args!("  the budget of {}: {}", group.label, in_words(&limit)));
        }
        for route in rules.routes.iter().filter(|route| route.exempt == Some(true)) {
            let matches =
                route.patterns.iter().map(|pattern| pattern.as_str()).collect::<Vec<_>>().join(", ");
            line(format_args!("  exempt from the account's limits: {matches}"));
        }
        rules.reuse_in_words().for_each(|text| line(format_args!("  {text}")));
        if !rules.keys.is_empty() {
            line(format_args!("  keys: {}, accounts: {}", rules.keys.len(), rules.accounts.len()));
        }
        for key in rules.keys.iter().filter(|key| key.upstream.is_some() || key.standby) {
            let upstream = key.upstream.as_deref().unwrap_or(&provider.upstream);
            line(format_args!(
                "  {} -> {upstream}{}",
                key.label,
                if key.standby { ", on standby" } else { "" }
            ));
        }
        let (attempts, max_wait) = (rules.retry.attempts, Seconds(rules.retry.max_wait));
        line(format_args!("  attempts: {attempts}, max_wait: {max_wait}"));
        for (name, lane) in rules.lanes.iter() {
            rules
                .lanes
                .max_wait(lane)
                .into_iter()
                .for_each(|wait| line(format_args!("  max_wait in {name}: {}", Seconds(wait))));
        }
        if rules.repeats_inference && rules.routes.iter().any(|route| route.inference == Some(true)) {
            line(format_args!("  inference is repeated after a failure (`repeat_inference`)"));
        }
        match &rules.idempotency {
            Some(idempotency) => {
                line(format_args!("  writes are repeated safely, under {}", idempotency.header))
            }
            None => line(format_args!("  a POST or PATCH with an unknown result ends in review")),
        }
        rules.warnings().iter().for_each(|warning| line(format_args!("  warning: {warning}")));
    }
    for caller in &config.callers {
        let providers = caller.providers.as_ref().map_or("every provider".into(), |names| names.join(", "));
        let lanes =
            caller.max_priority.as_ref().map_or("any lane".into(), |lane| format!("lanes up to {lane}"));
        line(format_args!("caller {}: {providers}; {lanes}", caller.name));
    }
    sharing.iter().for_each(|what| line(format_args!("{what}")));
    config.warnings().iter().for_each(|warning| line(format_args!("warning: {warning}")));
    out + "The configuration is valid.\n"
}

fn as_json(config: &Config, sharing: &[String]) -> Value {
    let provider = |provider: &Provider| {
        let limits = provider.rules.groups().chain(provider.rules.budgets()).flat_map(|group| {
            group.limits.iter().map(|limit| {
                json!({
                    "of": group.label,
                    "count": limit.rate.count,
                    "period_s": limit.rate.period.as_secs_f64(),
                    "unit": limit.unit_name,
                    "pace": pace(limit),
                    "capacity": limit.capacity(),
                })
            })
        });
        json!({
            "name": provider.name,
            "url": url(config, provider),
            "upstream": provider.upstream.to_string(),
            "hosts": provider.hosts.iter().map(ToString::to_string).collect_vec(),
            "limits": limits.collect::<Vec<_>>(),
            "warnings": provider.rules.warnings(),
        })
    };
    let providers: Vec<_> = config.providers.iter().map(provider).collect();
    json!({ "providers": providers, "sharing": sharing, "warnings": config.warnings() })
}
