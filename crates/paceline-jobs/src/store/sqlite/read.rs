//! Queries. Each follows an index, so none slows down as jobs pile up.

use bytes::Bytes;
use http::StatusCode;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row, params, params_from_iter};

use super::row::{self, Millis, select_jobs};
use crate::job::{Answer, Flow, Job};
use crate::store::{Count, Filter};

pub(super) fn job(db: &Connection, seq: i64) -> Result<Job> {
    db.prepare_cached(select_jobs!("WHERE seq = ?"))?.query_row([seq], row::job)
}

pub(super) fn list(db: &Connection, filter: &Filter, limit: usize) -> Result<Vec<Job>> {
    let before = filter.before.unwrap_or(i64::MAX);
    let wanted = |provider: &str, state| {
        filter.provider.as_ref().is_none_or(|it| it == provider) && filter.state.is_none_or(|it| it == state)
    };
    let mut jobs = Vec::new();
    let mut add = |found: Result<Vec<Job>>| {
        jobs.extend(found?.into_iter().filter(|job| wanted(&job.provider, job.state)));
        jobs.sort_by_key(|job| std::cmp::Reverse(job.seq));
        jobs.truncate(limit);
        Result::<()>::Ok(())
    };
    if let Some(id) = &filter.id {
        let sql = select_jobs!("INDEXED BY by_id WHERE id = ?1 AND (?2 IS NULL OR caller = ?2) AND seq < ?3");
        add(db.prepare_cached(sql)?.query_map(params![id, filter.caller, before], row::job)?.collect())?;
        return Ok(jobs);
    }
    // The newest of each provider and state, merged: one index then serves every filter.
    let mut newest = db.prepare_cached(select_jobs!(
        "INDEXED BY by_state WHERE provider = ?1 AND state = ?2 AND seq < ?3 AND (?4 IS NULL OR caller = ?4)
         ORDER BY seq DESC"
    ))?;
    for count in summary(db)?.iter().filter(|count| wanted(&count.provider, count.state)) {
        let found =
            newest.query_map(params![count.provider, count.state, before, filter.caller], row::job)?;
        add(found.take(limit).collect())?;
    }
    Ok(jobs)
}

pub(super) fn answer(db: &Connection, seq: i64) -> Result<Option<Answer>> {
    let mut select = db.prepare_cached("SELECT status, headers, body FROM answers WHERE seq = ?")?;
    let answer = select.query_row([seq], |row| {
        Ok(Answer {
            status: StatusCode::from_u16(row.get(0)?).unwrap_or(StatusCode::BAD_GATEWAY),
            headers: row::headers(row, 1)?,
            body: row.get::<_, Option<Vec<u8>>>(2)?.map(Bytes::from),
        })
    });
    answer.optional()
}

pub(super) fn summary(db: &Connection) -> Result<Vec<Count>> {
    let mut select = db.prepare_cached(
        "SELECT provider, state, jobs, (
            SELECT created_at FROM jobs INDEXED BY by_state
            WHERE provider = counts.provider AND state = counts.state ORDER BY seq LIMIT 1
        ) FROM counts WHERE jobs > 0",
    )?;
    let counts = select.query_map([], |row| {
        let (jobs, oldest) = (row.get::<_, i64>(2)?.cast_unsigned(), row.get::<_, Millis>(3)?.0);
        Ok(Count { provider: row.get(0)?, state: row.get(1)?, jobs, oldest })
    })?;
    counts.collect()
}

/// Hops through the index from each flow to the next. Comparing all three columns as one row value
/// would walk through the whole of a flow to get past it.
pub(super) fn flows(db: &Connection) -> Result<Vec<(Flow, Timestamp)>> {
    let first = |condition: &str, values: &[i64]| {
        let sql = format!(
            "SELECT line_lane, line_account, line_route, due FROM jobs INDEXED BY by_line
             WHERE due IS NOT NULL AND {condition} ORDER BY 1, 2, 3, 4 LIMIT 1"
        );
        let flow = |row: &Row<'_>| Ok((row::flow(row)?, row.get::<_, Millis>(3)?.0));
        db.prepare_cached(&sql)
            .and_then(|mut select| select.query_row(params_from_iter(values), flow))
            .optional()
            .transpose()
    };
    let mut flows = Vec::new();
    let mut next = first("TRUE", &[]).transpose()?;
    while let Some(flow @ (Flow { lane, account, route }, _)) = next {
        flows.push(flow);
        next = first("line_lane = ? AND line_account = ? AND line_route > ?", &[lane, account, route])
            .or_else(|| first("line_lane = ? AND line_account > ?", &[lane, account]))
            .or_else(|| first("line_lane > ?", &[lane]))
            .transpose()?;
    }
    Ok(flows)
}
