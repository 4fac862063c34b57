//! `--dry-run`: shows the requests that a run would send, and changes nothing.

use std::io::{self, Write};
use std::time::Duration;

use http::HeaderName;
use paceline_core::model::Unit;
use serde_json::{Map, json};

use super::batch::{Batch, Filled};
use super::destination::{Destination, Mode};
use super::record::Index;
use super::results::Format;
use super::template::Secrets;

/// Returns how many rows would be sent.
pub fn show(
    batch: &Batch,
    destination: &Destination,
    record: &Index,
    format: Format,
) -> Result<usize, String> {
    let (mut out, mut count) = (io::BufWriter::new(io::stdout().lock()), 0);
    let mut written = Ok(());
    for (_, row) in batch.table.rows().enumerate().filter(|(index, _)| record.settled(*index).is_none()) {
        let row = row?;
        let Filled { path, headers, body } = batch.fill(&row, Secrets::Hidden)?;
        let (method, url) = (batch.method.as_str(), destination.url(&path));
        let headers = headers.into_iter().map(|(name, value)| (name.to_string(), shown(&name, value)));
        let text = match format {
            Format::JsonLines => {
                let headers: Map<_, _> = headers.map(|(name, value)| (name, value.into())).collect();
                json!({ "row": row.number, "method": method, "url": url, "headers": headers, "body": body })
                    .to_string()
            }
            Format::Csv => {
                let lines = headers.map(|(name, value)| format!("{name}: {value}")).chain(body);
                lines.fold(format!("row {}: {method} {url}", row.number), |text, line| {
                    format!("{text}\n  {line}")
                })
            }
        };
        written = written.and_then(|()| writeln!(out, "{text}"));
        count += 1;
    }
    match written.and_then(|()| out.flush()) {
        // Piping it into `head` is the usual way to look at a large file's requests.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(format!("cannot write: {error}")),
        _ => Ok(count),
    }
}

/// A dry run's output gets pasted into chats and tickets.
fn shown(name: &HeaderName, value: String) -> String {
    let is_secret =
        ["auth", "key", "token", "secret", "cookie", "password"].iter().any(|it| name.as_str().contains(it));
    if is_secret && !value.contains("{{env:") { "(hidden)".into() } else { value }
}

/// What the provider's own limits on requests allow, where they are known here.
pub fn least_time(destination: &Destination, rows: usize) -> Duration {
    let Mode::Alone(config) = &destination.mode else { return Duration::ZERO };
    let times = config.providers.iter().flat_map(|provider| {
        let rules = &provider.rules;
        let each = rows.div_ceil(rules.accounts.len().max(1)) as u64;
        let groups = rules.scope_keys.iter().filter_map(|key| rules.limit_set.groups.get(&key.group));
        let limits = groups.flat_map(|group| &group.limits);
        let limits = limits.filter(|limit| limit.unit() == Unit::REQUESTS && !limit.provisional);
        limits.map(move |limit| limit.rate.time_for(each.saturating_sub(limit.capacity())))
    });
    times.max().unwrap_or_default().into()
}
