//! Between rows of `jobs` and values.

use jiff::Timestamp;
use paceline_core::model::AccountId;
use tokio_postgres::Row;

use super::fault::{Fault, Result};
use crate::history::History;
use crate::job::{Doubt, Flow, Job, Progress};
use crate::state::State;
use crate::store::{Lease, Notification};
use crate::version::Version;

pub(super) fn job(row: &Row) -> Result<Job> {
    let (state, replaced_by): (State, Option<String>) = (state(row)?, row.try_get("replaced_by")?);
    // Format 1 erased the request of every cancelled job.
    let keeps_request = row.try_get("keep_request")? && row.try_get::<_, i64>("request_bytes")? > 0;
    let seq = row.try_get("seq")?;
    let attempts = count(row, "attempts")?.saturating_add(count(row, "earlier_attempts")?);
    Ok(Job {
        seq,
        id: row.try_get("id")?,
        caller: row.try_get("caller")?,
        provider: row.try_get("provider")?,
        method: row.try_get("method")?,
        route: row.try_get("route")?,
        state,
        attempts,
        not_before: time(row, "not_before")?,
        created_at: timestamp(row.try_get("created_at")?)?,
        updated_at: timestamp(row.try_get("updated_at")?)?,
        status: row.try_get::<_, Option<i32>>("status")?.and_then(|status| status.try_into().ok()),
        reason: row.try_get("reason")?,
        in_doubt: state.shows_doubt() && time(row, "doubt_since")?.is_some(),
        can_retry: replaced_by.is_none() && state.allows_retry(keeps_request),
        replaced_by,
        warning: state.warning(keeps_request),
        version: Version { seq, state, attempts },
        history: History::read(row.try_get("history")?),
    })
}

pub(super) fn state(row: &Row) -> Result<State> {
    row.try_get::<_, &str>("state")?.parse().map_err(|_| Fault::damaged("a job's state"))
}

pub(super) fn flow(row: &Row) -> Result<Flow> {
    let [lane, account, route] = ["line_lane", "line_account", "line_route"].map(|name| row.try_get(name));
    Ok(Flow { lane: lane?, account: account?, route: route? })
}

/// That the job can be claimed, if it can.
pub(super) fn due(row: &Row) -> Result<Option<Notification>> {
    let flow = flow(row)?;
    Ok(time(row, "due")?.map(|due| Notification::Due(flow, due)))
}

pub(super) fn lease(row: &Row) -> Result<Lease> {
    Ok(Lease { job: row.try_get("seq")?, fence: row.try_get("fence")? })
}

pub(super) fn progress(row: &Row) -> Result<Progress> {
    let doubt = time(row, "doubt_since")?.zip(row.try_get::<_, Option<i64>>("doubt_account")?);
    let doubt =
        doubt.map(|(since, account)| Doubt { since, account: AccountId::from(account.cast_unsigned()) });
    Ok(Progress {
        attempts: count(row, "attempts")?,
        doubt,
        trying_since: time(row, "trying_since")?,
        never_left: row.try_get("never_left")?,
    })
}

/// For `attempts, doubt_since, doubt_account`.
pub(super) fn progress_columns(progress: Progress) -> (i64, Option<i64>, Option<i64>) {
    let doubt = progress.doubt.map(|it| (it.since.as_millisecond(), u64::from(it.account).cast_signed()));
    let (since, account) = doubt.unzip();
    (progress.attempts.into(), since, account)
}

pub(super) fn time(row: &Row, column: &str) -> Result<Option<Timestamp>> {
    row.try_get::<_, Option<i64>>(column)?.map(timestamp).transpose()
}

pub(super) fn timestamp(millis: i64) -> Result<Timestamp> {
    Timestamp::from_millisecond(millis).map_err(|_| Fault::damaged("a job's time"))
}

/// No job has a NUL in its names, and the server would refuse a question that has one.
pub(super) fn may_be_stored(text: &str) -> bool {
    !text.contains('\0')
}

pub(super) fn bigint(number: usize) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn count(row: &Row, column: &str) -> Result<u32> {
    row.try_get::<_, i64>(column)?.try_into().map_err(|_| Fault::damaged("a job's count of attempts"))
}
