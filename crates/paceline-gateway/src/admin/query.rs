//! Reading a request's query.

use std::error::Error;

use axum::extract::Query;
use http::Uri;
use jiff::Timestamp;
use paceline_core::model::parse_duration;
use serde::de::DeserializeOwned;

use crate::problem::{Problem, Result};

pub(super) fn read<T: DeserializeOwned>(uri: &Uri, known: &[&str]) -> Result<T> {
    check_names(uri, known).and_then(|()| parse(uri))
}

/// A misspelt filter would match everything.
pub(super) fn check_names(uri: &Uri, known: &[&str]) -> Result<()> {
    let mut names = uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next());
    if names.any(|name| !name.is_empty() && !known.contains(&name)) {
        return Err(wrong(format!("use only {}", known.join(", "))));
    }
    Ok(())
}

pub(super) fn parse<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Query::try_from_uri(uri)
        .map(|Query(query)| query)
        .map_err(|error| wrong(error.source().map_or_else(|| error.body_text(), ToString::to_string)))
}

fn wrong(cause: String) -> Problem {
    Problem::bad_request(format!("the query is wrong: {cause}"))
}

/// The parameter `name`: a time ago, a time, or a date or time in UTC.
pub(super) fn moment(name: &str, text: &str, now: Timestamp) -> Result<Timestamp> {
    let ago = parse_duration(text).ok().and_then(|length| now.checked_sub(length).ok());
    let written =
        || ["", "Z", "T00:00Z"].iter().find_map(|rest| format!("{}{rest}", text.trim()).parse().ok());
    ago.or_else(written).ok_or_else(|| {
        let forms =
            "a duration such as 24h or 7d, a date such as 2026-12-01, or a time such as 2026-12-01T09:30Z";
        Problem::bad_request(format!("`{name}` takes {forms}"))
    })
}
