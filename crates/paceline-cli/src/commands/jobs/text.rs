//! Jobs as text for people.

use serde_json::Value;

use crate::table::{aligned, cell};

const COLUMNS: [&str; 8] =
    ["id", "caller", "provider", "method", "state", "attempts", "updated_at", "reason"];
const FURTHER_DETAILS: [&str; 8] =
    ["replaced_by", "route", "status", "created_at", "not_before", "in_doubt", "can_retry", "warning"];

pub fn table(jobs: &[Value]) -> String {
    if jobs.is_empty() { "no jobs\n".into() } else { aligned(&COLUMNS, jobs) }
}

pub fn details(job: &Value) -> String {
    let facts = COLUMNS.into_iter().chain(FURTHER_DETAILS).map(|name| (name, cell(&job[name])));
    facts.filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name:12}{value}\n")).collect()
}
