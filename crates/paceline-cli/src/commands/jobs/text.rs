//! Jobs as text for people.

use serde_json::Value;

const COLUMNS: [&str; 8] =
    ["id", "caller", "provider", "method", "state", "attempts", "updated_at", "reason"];
const FURTHER_DETAILS: [&str; 7] =
    ["route", "status", "created_at", "not_before", "in_doubt", "can_retry", "warning"];

/// A column that is empty for every job is left out.
pub fn table(jobs: &[Value]) -> String {
    if jobs.is_empty() {
        return "no jobs\n".into();
    }
    let mut lines = vec![String::new(); jobs.len() + 1];
    for name in COLUMNS {
        let cells: Vec<_> = jobs.iter().map(|job| cell(&job[name])).collect();
        let Some(width) = cells.iter().map(|cell| cell.chars().count()).max().filter(|width| *width > 0)
        else {
            continue;
        };
        let width = width.max(name.len());
        for (line, cell) in lines.iter_mut().zip([name.to_uppercase()].into_iter().chain(cells)) {
            *line += &format!("{cell:width$}  ");
        }
    }
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

pub fn details(job: &Value) -> String {
    let facts = COLUMNS.into_iter().chain(FURTHER_DETAILS).map(|name| (name, cell(&job[name])));
    facts.filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name:12}{value}\n")).collect()
}

/// A reason may quote a provider, whose control characters must not reach the terminal.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.replace(char::is_control, " "),
        other => other.to_string(),
    }
}
