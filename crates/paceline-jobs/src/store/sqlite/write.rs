//! Changes. Each runs inside a transaction that the worker commits.

use jiff::Timestamp;
use rusqlite::{Connection, Error, OptionalExtension, Params, Result, Row, params};

use super::read;
use super::row::{self, Millis};
use crate::event;
use crate::job::{Flow, Job, NewJob, Request};
use crate::store::{Action, Changes, Claimed, Claims, Lease, Room, Step, Target, fields};

const BEHIND: &str = "an earlier job with the same Paceline-Order or Paceline-Replace has not ended";

pub(super) fn execute(db: &Connection, sql: &str, values: impl Params) -> Result<usize> {
    db.prepare_cached(sql)?.execute(values)
}

fn exists(db: &Connection, sql: &str, values: impl Params) -> Result<bool> {
    db.prepare_cached(sql)?.exists(values)
}

pub(super) fn insert(db: &Connection, job: &NewJob, now: Timestamp) -> Result<i64> {
    let ahead = "SELECT 1 FROM jobs WHERE ordering = ? AND state IN ('waiting', 'sending', 'review')";
    let is_behind = job.ordering.is_some() && exists(db, ahead, [job.ordering])?;
    let due = (!is_behind).then(|| job.not_before.map_or(0, Timestamp::as_millisecond).max(0));
    let reason = is_behind.then_some(BEHIND);
    let (doubt_since, doubt_account) = row::doubt(job.progress);
    let insert = "INSERT INTO jobs (
            id, caller, provider, method, route, fingerprint, ordering, notify, keep_request, line_lane,
            line_account, line_route, due, reason, attempts, doubt_since, doubt_account, not_before, deadline,
            weight, owner, lane, created_at, updated_at, state
        ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?23, ?23, 'waiting')";
    execute(
        db,
        insert,
        params![
            job.id,
            job.caller,
            job.provider,
            job.method,
            job.route,
            job.fingerprint,
            job.ordering,
            job.notify,
            job.redacted.is_none(),
            job.flow.lane,
            job.flow.account,
            job.flow.route,
            due,
            reason,
            job.progress.attempts,
            doubt_since,
            doubt_account,
            job.not_before.map(Millis),
            job.deadline.map(Millis),
            job.lane.weight,
            job.ordering.and(Some(job.owner)),
            job.ordering.and(Some(&job.lane.name)),
            Millis(now),
        ],
    )?;
    let seq = db.last_insert_rowid();
    let (Request { upstream, target, at_root, headers, body }, credentials) = job.split_request();
    let request = params![seq, upstream, target, at_root, fields::write(headers), &body[..]];
    execute(db, "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?)", request)?;
    if let Some(Request { target, headers, body, .. }) = &credentials {
        let credentials = params![seq, target, fields::write(headers), &body[..]];
        execute(db, "INSERT INTO credentials VALUES (?, ?, ?, ?)", credentials)?;
    }
    Ok(seq)
}

pub(super) fn claim(db: &Connection, flow: Flow, room: Room, now: Timestamp) -> Result<Claims> {
    // Jobs whose time has come rejoin the flow in order of arrival, so a retry is not sent to the back.
    let ripen = "UPDATE jobs SET due = 0 WHERE seq IN (
            SELECT seq FROM jobs
            WHERE line_lane = ? AND line_account = ? AND line_route = ? AND due BETWEEN 1 AND ? LIMIT 256
        )";
    execute(db, ripen, params![flow.lane, flow.account, flow.route, Millis(now)])?;
    let mut first = db.prepare_cached(
        "SELECT seq, due FROM jobs
         WHERE line_lane = ? AND line_account = ? AND line_route = ? AND due IS NOT NULL
         ORDER BY due, coalesce(place, seq) LIMIT 1",
    )?;
    let (mut jobs, mut bytes) = (Vec::new(), 0);
    loop {
        let next = first.query_row([flow.lane, flow.account, flow.route], |row| row.try_into()).optional()?;
        match next {
            Some((seq, Millis(due))) if due <= now && jobs.len() < room.jobs && bytes <= room.bytes => {
                let claimed = lease(db, seq)?;
                bytes += claimed.request.size();
                jobs.push(claimed);
            }
            _ => return Ok(Claims { jobs, next: next.map(|(_, due)| due.0) }),
        }
    }
}

fn lease(db: &Connection, seq: i64) -> Result<Claimed> {
    execute(db, "UPDATE jobs SET due = NULL, leased = 1, fence = fence + 1 WHERE seq = ?", [seq])?;
    let mut select = db.prepare_cached(
        "SELECT attempts, doubt_since, doubt_account, trying_since, never_left, fence, deadline, inherited_lane,
            iif(ordering IS NULL, NULL, coalesce(place, seq))
         FROM jobs WHERE seq = ?",
    )?;
    select.query_row([seq], |row| {
        Ok(Claimed {
            job: read::job(db, seq)?,
            progress: row::progress(row)?,
            lease: Lease { job: seq, fence: row.get(5)? },
            deadline: row::time(row, 6)?,
            inherited_lane: row.get(7)?,
            place: row.get(8)?,
            request: read::request(db, seq)?.ok_or(Error::QueryReturnedNoRows)?.into_whole(),
        })
    })
}

pub(super) fn record(
    db: &Connection,
    lease: Lease,
    step: &Step,
    history: Option<&str>,
    now: Timestamp,
) -> Result<Option<Vec<Flow>>> {
    let (state, progress, reason) = step.outcome();
    let (doubt_since, doubt_account) = row::doubt(progress);
    let advance =
        "UPDATE jobs SET state = ?1, attempts = ?2, doubt_since = ?, doubt_account = ?, trying_since = ?,
            never_left = ?, reason = ?, not_before = NULL, updated_at = ?, history = ?,
            changed_at = iif(state = ?1 AND attempts = ?2, coalesce(changed_at, updated_at), NULL)
         WHERE seq = ? AND fence = ? AND leased = 1";
    let changed = execute(
        db,
        advance,
        params![
            state,
            progress.attempts,
            doubt_since,
            doubt_account,
            progress.trying_since.map(Millis),
            progress.never_left,
            reason,
            Millis(now),
            history,
            lease.job,
            lease.fence
        ],
    )?;
    if changed == 0 {
        return Ok(None);
    }
    match step {
        Step::Sending(_) | Step::Unsent(_) => {}
        Step::Wait { not_before, binds, .. } => {
            let due = not_before.filter(|_| *binds).map_or(0, Timestamp::as_millisecond);
            let mut release = db.prepare_cached(
                "UPDATE jobs SET leased = 0, due = ?, not_before = ? WHERE seq = ?
                 RETURNING line_lane, line_account, line_route, inherited_lane IS NOT NULL",
            )?;
            // A job that has taken over a lane may be in another flow than it was claimed from.
            let moved_to =
                |row: &Row<'_>| Ok(Vec::from_iter(row.get::<_, bool>(3)?.then_some(row::flow(row)?)));
            return release.query_row(params![due, not_before.map(Millis), lease.job], moved_to).map(Some);
        }
        Step::End(ending) => {
            if let Some(answer) = &ending.answer {
                let (status, headers) = (answer.status.as_u16(), fields::write(&answer.headers));
                let values = params![lease.job, status, headers, answer.body.as_deref()];
                execute(db, "INSERT INTO answers VALUES (?, ?, ?, ?)", values)?;
                execute(db, "UPDATE jobs SET status = ? WHERE seq = ?", params![status, lease.job])?;
            }
            return conclude(db, &read::job(db, lease.job)?).map(Some);
        }
    }
    Ok(Some(Vec::new()))
}

/// All that follows when a job ends or comes to review. Returns the flows that gain a job.
pub(super) fn conclude(db: &Connection, job: &Job) -> Result<Vec<Flow>> {
    let ended_at = job.state.has_ended().then_some(Millis(job.updated_at));
    let sql = "UPDATE jobs SET leased = 0, due = NULL, ended_at = ?, has_spare_request = state = 'done'
        WHERE seq = ?";
    execute(db, sql, params![ended_at, job.seq])?;
    let mut select =
        db.prepare_cached("SELECT ordering, notify, fence, keep_request FROM jobs WHERE seq = ?")?;
    let (ordering, notify, fence, keeps_request): (Option<[u8; 32]>, Option<String>, i64, bool) =
        select.query_row([job.seq], |row| row.try_into())?;

    let mut flows = Vec::new();
    if job.state.has_ended() && !keeps_request {
        let erased = execute(db, "DELETE FROM credentials WHERE seq = ?", [job.seq])?;
        // Format 1 did not set the credentials apart.
        if erased == 0 {
            execute(db, "DELETE FROM requests WHERE seq = ?", [job.seq])?;
        }
    }
    if let Some(ordering) = ordering {
        flows.extend(release_next(db, ordering)?);
    }
    if let Some(webhook) = notify {
        let delivery = event::delivery(&webhook, job, fence, read::answer(db, job.seq)?.as_ref());
        insert(db, &delivery, job.updated_at)?;
        flows.push(delivery.flow);
    }
    Ok(flows)
}

/// Lets the first waiting job with this ordering key be claimed, if none is ahead of it.
fn release_next(db: &Connection, ordering: [u8; 32]) -> Result<Option<Flow>> {
    let mut release = db.prepare_cached(
        "UPDATE jobs SET due = max(coalesce(not_before, 0), 0), reason = NULL
         WHERE seq = (SELECT min(seq) FROM jobs WHERE ordering = ?1 AND state = 'waiting')
            AND due IS NULL AND leased = 0
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE ordering = ?1 AND state IN ('sending', 'review'))
         RETURNING line_lane, line_account, line_route",
    )?;
    release.query_row([ordering], row::flow).optional()
}

pub(super) fn change(db: &Connection, jobs: &[Target], action: Action, now: Timestamp) -> Result<Changes> {
    let later_job = "SELECT 1 FROM jobs WHERE ordering = (SELECT ordering FROM jobs WHERE seq = ?1)
        AND state IN ('waiting', 'sending', 'done', 'review') AND seq > ?1";
    let mut changes = Changes::default();
    for &target in jobs {
        let seq = target.seq();
        let Some(job) = read::job(db, seq).optional()? else { continue };
        let state = match action.apply(target, &job, exists(db, later_job, [seq])?) {
            Ok(state) => state,
            Err(refusal) => {
                changes.jobs.push(Err(refusal));
                continue;
            }
        };
        // Cancelling settles nothing about an earlier attempt, so its doubt stays to be seen.
        let settle =
            "UPDATE jobs SET state = ?1, reason = ?2, updated_at = ?3, fence = fence + 1, not_before = NULL,
                doubt_since = iif(?1 = 'cancelled', doubt_since, NULL), changed_at = NULL
             WHERE seq = ?4";
        execute(db, settle, params![state, action.reason(), Millis(now), seq])?;
        match action {
            Action::Retry => changes.flows.push(restart(db, seq)?),
            _ => changes.flows.extend(conclude(db, &read::job(db, seq)?)?),
        }
        changes.jobs.push(Ok(read::job(db, seq)?));
    }
    Ok(changes)
}

fn restart(db: &Connection, seq: i64) -> Result<Flow> {
    execute(db, "DELETE FROM answers WHERE seq = ?", [seq])?;
    let mut restart = db.prepare_cached(
        "UPDATE jobs SET due = iif(?2, NULL, 0), reason = iif(?2, ?3, reason),
            earlier_attempts = earlier_attempts + attempts, attempts = 0, trying_since = NULL, status = NULL,
            deadline = NULL, ended_at = NULL
         WHERE seq = ?1 RETURNING line_lane, line_account, line_route",
    )?;
    let ahead = "SELECT 1 FROM jobs WHERE ordering = (SELECT ordering FROM jobs WHERE seq = ?1)
        AND state IN ('waiting', 'sending', 'review') AND seq < ?1";
    restart.query_row(params![seq, exists(db, ahead, [seq])?, BEHIND], row::flow)
}

pub(super) fn purge(db: &Connection, time: Timestamp) -> Result<Option<Timestamp>> {
    let sql = "DELETE FROM jobs WHERE seq IN (SELECT seq FROM jobs WHERE ended_at < ? LIMIT 500)";
    execute(db, sql, [Millis(time)])?;
    let mut oldest = db.prepare_cached("SELECT min(ended_at) FROM jobs WHERE ended_at IS NOT NULL")?;
    oldest.query_row([], |row| row::time(row, 0))
}
