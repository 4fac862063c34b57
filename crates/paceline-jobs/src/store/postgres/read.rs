//! Queries. Each follows an index, so none slows down as jobs pile up.

use jiff::Timestamp;
use tokio_postgres::Row;

use super::fault::Result;
use super::payload::Payload;
use super::row;
use super::seal::Keyring;
use super::session::Session;
use crate::job::{Answer, Flow, Job, State};
use crate::store::{Count, Filter};

/// About what a job takes beside its request and answer, with its indexes.
pub(super) const BYTES_OF_A_ROW: u64 = 768;

const BY_ID: &str = "SELECT * FROM jobs WHERE id = $1 AND caller = $2";
const BY_ID_ALONE: &str = "SELECT * FROM jobs WHERE id = $1";

/// The newest of each provider and state, merged: one index then serves every filter. With `state =`,
/// the planner could take the primary key for the order, and walk through every job to find a rare state.
const NEWEST: &str = "SELECT newest.* FROM (SELECT DISTINCT provider, state FROM counts) AS kind, LATERAL (
        SELECT * FROM jobs
        WHERE provider = kind.provider AND state BETWEEN kind.state AND kind.state
            AND (state, seq) < (kind.state, $4) AND ($3::text IS NULL OR caller = $3)
        ORDER BY state DESC, seq DESC LIMIT $5
    ) AS newest
    WHERE ($1::text IS NULL OR kind.provider = $1) AND ($2::text IS NULL OR kind.state = $2)
    ORDER BY seq DESC LIMIT $5";

const SUMMARY: &str = "SELECT provider, state, sum(jobs)::bigint AS jobs, (
        SELECT created_at FROM jobs WHERE (provider, state) >= (counts.provider, counts.state)
        ORDER BY provider, state, seq LIMIT 1
    ) AS oldest
    FROM counts GROUP BY provider, state HAVING sum(jobs) > 0 ORDER BY provider, state";

/// Hops through the index from each flow to the next.
const FLOWS: &str = "WITH RECURSIVE lines AS (
        (SELECT line_lane, line_account, line_route, due FROM jobs WHERE due IS NOT NULL ORDER BY 1, 2, 3, 4 LIMIT 1)
        UNION ALL
        SELECT next.* FROM lines, LATERAL (
            SELECT line_lane, line_account, line_route, due FROM jobs
            WHERE due IS NOT NULL
                AND (line_lane, line_account, line_route) > (lines.line_lane, lines.line_account, lines.line_route)
            ORDER BY 1, 2, 3, 4 LIMIT 1
        ) AS next
    ) SELECT * FROM lines";

pub(super) async fn list(db: &mut Session, filter: &Filter, limit: usize) -> Result<Vec<Job>> {
    let Filter { id, caller, provider, state, before } = filter;
    // No job has a NUL in its names, and the server would refuse the question.
    if [id, caller, provider].into_iter().flatten().any(|name| name.contains('\0')) {
        return Ok(Vec::new());
    }
    let before = before.unwrap_or(i64::MAX);
    let rows = match (id, caller) {
        (Some(id), Some(caller)) => db.query(BY_ID, &[id, caller]).await?,
        (Some(id), None) => db.query(BY_ID_ALONE, &[id]).await?,
        (None, _) => {
            db.query(NEWEST, &[provider, &state.map(State::as_str), caller, &before, &row::bigint(limit)])
                .await?
        }
    };
    let mut jobs = rows.iter().map(row::job).collect::<Result<Vec<_>, _>>()?;
    jobs.retain(|job| {
        let is_of_provider = provider.as_ref().is_none_or(|provider| *provider == job.provider);
        is_of_provider && state.is_none_or(|state| state == job.state) && job.seq < before
    });
    jobs.sort_by_key(|job| std::cmp::Reverse(job.seq));
    jobs.truncate(limit);
    Ok(jobs)
}

/// The inner error says why the answer that is there cannot be read.
pub(super) async fn answer(
    db: &mut Session,
    keys: &Keyring,
    seq: i64,
) -> Result<Option<Result<Answer, String>>> {
    let sql = "SELECT caller, id, kind, key_id, content FROM jobs JOIN payloads USING (seq)
        WHERE seq = $1 AND kind = 'answer'";
    db.query(sql, &[&seq]).await?.first().map(|stored| Answer::open(keys, stored, "")).transpose()
}

pub(super) async fn summary(db: &mut Session) -> Result<Vec<Count>> {
    let count = |row: &Row| {
        Ok(Count {
            provider: row.try_get("provider")?,
            state: row::state(row)?,
            jobs: row.try_get::<_, i64>("jobs")?.cast_unsigned(),
            oldest: row::time(row, "oldest")?.unwrap_or_default(),
        })
    };
    db.query(SUMMARY, &[]).await?.iter().map(count).collect()
}

pub(super) async fn flows(db: &mut Session) -> Result<Vec<(Flow, Timestamp)>> {
    let flow = |row: &Row| Ok((row::flow(row)?, row::timestamp(row.try_get("due")?)?));
    db.query(FLOWS, &[]).await?.iter().map(flow).collect()
}

/// The size of what is stored. The server's own figure would not fall when jobs are removed.
pub(super) async fn bytes_used(db: &mut Session) -> Result<u64> {
    let sql = "SELECT coalesce(sum(bytes + jobs * $1), 0)::bigint FROM counts";
    Ok(db.value::<i64>(sql, &[&BYTES_OF_A_ROW.cast_signed()]).await?.try_into().unwrap_or(0))
}
