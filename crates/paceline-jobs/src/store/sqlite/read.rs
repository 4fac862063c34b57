//! Queries. Each follows an index, so none slows down as jobs pile up.

use bytes::Bytes;
use http::StatusCode;
use itertools::Itertools;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, Row, params, params_from_iter};

use super::row::{self, Millis, select_jobs};
use crate::job::{Answer, Flow, Job, KeptRequest, Request};
use crate::store::Count;

pub(super) fn job(db: &Connection, seq: i64) -> Result<Job> {
    db.prepare_cached(select_jobs!("WHERE seq = ?"))?.query_row([seq], row::job)
}

pub(super) fn jobs(db: &Connection, seqs: &[i64]) -> Result<Vec<Job>> {
    seqs.iter().sorted().rev().filter_map(|seq| job(db, *seq).optional().transpose()).collect()
}

pub(super) fn find(db: &Connection, id: &str, caller: Option<&str>) -> Result<Vec<Job>> {
    let sql = select_jobs!("INDEXED BY by_id WHERE id = ?1 AND (?2 IS NULL OR caller = ?2)");
    db.prepare_cached(sql)?.query_map(params![id, caller], row::job)?.collect()
}

pub(super) fn request(db: &Connection, seq: i64) -> Result<Option<KeptRequest>> {
    let mut select = db.prepare_cached(
        "SELECT upstream, at_root, requests.target, requests.headers, requests.body,
            credentials.target, credentials.headers, credentials.body
         FROM requests LEFT JOIN credentials USING (seq) WHERE seq = ?",
    )?;
    let kept = select.query_row([seq], |row| {
        let request = |first| -> Result<Option<Request>> {
            let Some(target) = row.get(first)? else { return Ok(None) };
            let headers = row::headers(row, first + 1)?;
            let body = row.get::<_, Vec<u8>>(first + 2)?.into();
            Ok(Some(Request { upstream: row.get(0)?, at_root: row.get(1)?, target, headers, body }))
        };
        Ok(KeptRequest::new(request(2)?.unwrap_or_default(), request(5)?))
    });
    kept.optional()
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
