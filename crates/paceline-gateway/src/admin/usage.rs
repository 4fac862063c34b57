//! Who has used what.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use itertools::Itertools;
use jiff::Timestamp;
use paceline_core::model::parse_duration;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Gateway, ProblemBody, Routes};
use crate::problem::{Code, Problem, Result};
use crate::registry::Registry;
use crate::telemetry::usage::{Figures, Key, start_of_hour};

const LABELS: [&str; 6] = ["provider", "caller", "tenant", "account", "lane", "model"];
const FIGURES: [&str; 5] = ["calls", "refusals", "deferrals", "saved", "waited_s"];
/// Past this many, further rows are added up as `other`.
const MAX_ROWS: usize = 100_000;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(usage))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Wanted {
    /// Any of provider, caller, tenant, account, lane and model, with commas. Default provider,caller,model.
    by: Option<String>,
    /// A duration such as 7d, a date in UTC, or a time. Default 24h.
    since: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct UsageReport {
    /// The start of the first hour that is counted.
    #[schema(value_type = String, format = DateTime)]
    since: Timestamp,
    /// Whose figures these are, in words. Each gateway of a fleet counts only its own calls.
    covers: String,
    /// How many processes share the limits. Null without Redis.
    fleet_members: Option<usize>,
    /// The members of each row, in order.
    columns: Vec<String>,
    /// The labels that were asked for, then `calls`, `refusals`, `deferrals`, `saved`, `waited_s` and each unit of cost.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Map<String, Value>>,
}

/// Calls, refusals, deferrals, waits and costs, for up to 30 days
#[utoipa::path(get, path = "/v1/usage", params(Wanted), responses(
    (status = OK, description = "The sums.", body = UsageReport),
    (status = BAD_REQUEST, description = "The query is wrong.", body = ProblemBody, content_type = "application/problem+json"),
))]
async fn usage(
    State(shared): Gateway,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<UsageReport>> {
    let Query(wanted) = wanted.map_err(|_| {
        Problem::bad_request("the query takes `by` and `since`, as in by=caller,model&since=24h")
    })?;
    let by = labels(wanted.by.as_deref().unwrap_or("provider,caller,model"))?;
    let since = start_of_hour(moment(wanted.since.as_deref().unwrap_or("24h"))?);
    let registry = shared.registry();
    let report = tokio::task::spawn_blocking(move || report(&registry, &by, since)).await;
    report
        .map(Json)
        .map_err(|_| Problem::new(Code::StoreUnavailable, "the gateway is stopping; ask again later"))
}

fn labels(text: &str) -> Result<Vec<&'static str>> {
    let find = |name: &str| LABELS.into_iter().find(|label| label.eq_ignore_ascii_case(name));
    let found =
        text.split([',', ' ']).filter(|name| !name.is_empty()).map(find).unique().collect::<Option<_>>();
    found.ok_or_else(|| Problem::bad_request(format!("`by` takes any of {}, with commas", LABELS.join(", "))))
}

fn moment(text: &str) -> Result<Timestamp> {
    let ago = parse_duration(text).ok().and_then(|length| Timestamp::now().checked_sub(length).ok());
    let time = ago.or_else(|| text.parse().ok()).or_else(|| format!("{text}T00:00Z").parse().ok());
    time.ok_or_else(|| {
        Problem::bad_request("`since` takes a duration such as 24h or 7d, or a date such as 2026-12-01")
    })
}

fn label<'a>(name: &str, provider: &'a str, key: &'a Key) -> Option<&'a str> {
    match name {
        "provider" => Some(provider),
        "caller" => key.caller.as_deref(),
        "tenant" => key.tenant.as_deref(),
        "account" => key.account.as_deref(),
        "lane" => key.lane.as_deref(),
        _ => key.model.as_deref(),
    }
}

fn report(registry: &Arc<Registry>, by: &[&str], since: Timestamp) -> UsageReport {
    let mut sums = BTreeMap::<Vec<Option<String>>, Figures>::new();
    for provider in registry.all_providers() {
        provider.telemetry.usage().read(since, |table| {
            for (key, figures) in table.rows() {
                let mut labels: Vec<_> =
                    by.iter().map(|name| label(name, &provider.name, key).map(str::to_owned)).collect();
                if sums.len() >= MAX_ROWS && !sums.contains_key(&labels) {
                    labels.fill(Some("other".into()));
                }
                sums.entry(labels).or_default().add(figures);
            }
        });
    }
    let usual = ["requests", "tokens", "input-tokens", "output-tokens"];
    let is_used = |unit: &&str| sums.values().any(|figures| figures.costs.contains_key(*unit));
    let others = sums.values().flat_map(|figures| figures.costs.keys().map(String::as_str)).unique().sorted();
    let units: Vec<_> =
        usual[..2].iter().copied().chain(usual.into_iter().filter(is_used)).chain(others).unique().collect();
    let named = by.iter().chain(&FIGURES).map(|name| (*name).to_owned());
    let columns: Vec<_> = named.chain(units.iter().map(|unit| column_of(unit))).collect();
    let row = |(labels, figures): (&Vec<Option<String>>, &Figures)| {
        let Figures { calls, refusals, deferrals, saved, waited_s, costs } = figures;
        let counts = [calls, refusals, deferrals, saved].map(|count| Value::from(*count));
        let waited = Value::from((waited_s * 1e3).round() / 1e3);
        let costs = units.iter().map(|unit| Value::from(costs.get(*unit).copied().unwrap_or(0)));
        let values = labels.iter().cloned().map(Value::from).chain(counts).chain([waited]).chain(costs);
        columns.iter().cloned().zip(values).collect()
    };
    let rows = sums.iter().map(row).collect();
    let fleet_members = registry.providers().filter_map(|it| Some(it.engine.fleet()?.members)).max();
    let covers = match fleet_members {
        Some(members) => format!(
            "the calls through this gateway alone, which is one of {} that share their limits",
            members.max(1)
        ),
        None => "the calls through this gateway".to_owned(),
    };
    UsageReport { since, covers, fleet_members, columns, rows }
}

/// A caller may name a unit as it likes.
fn column_of(unit: &str) -> String {
    let name = unit.replace('-', "_");
    if LABELS.contains(&&*name) || FIGURES.contains(&&*name) { format!("cost.{name}") } else { name }
}
