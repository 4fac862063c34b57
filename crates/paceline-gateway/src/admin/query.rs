//! Reading a request's query.

use axum::extract::Query;
use http::Uri;
use jiff::Timestamp;
use paceline_core::model::parse_duration;
use serde::de::DeserializeOwned;

use crate::problem::{Problem, Result};

/// A misspelt filter would widen an action to every job, so a name that is not `known` is refused.
pub(super) fn read<T: DeserializeOwned>(uri: &Uri, known: &[&str]) -> Result<T> {
    let wrong = |cause: String| Problem::bad_request(format!("the query is wrong: {cause}"));
    let mut names = uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next());
    if names.any(|name| !name.is_empty() && !known.contains(&name)) {
        return Err(wrong(format!("use only {}", known.join(", "))));
    }
    Query::try_from_uri(uri).map(|Query(query)| query).map_err(|error| wrong(error.body_text()))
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
