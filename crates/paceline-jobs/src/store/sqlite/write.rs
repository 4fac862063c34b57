//! Changes. Each runs inside a transaction that the worker commits.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Result, params};

use super::read;
use super::row::{self, Headers, Millis};
use crate::event;
use crate::job::{Job, Line, NewJob, Progress, Request, State};
use crate::store::{Action, Changes, Claimed, Claims, Inserted, Lease, Room, Step};

fn execute(db: &Connection, sql: &str, values: impl Params) -> Result<usize> {
    db.prepare_cached(sql)?.execute(values)
}

fn exists(db: &Connection, sql: &str, values: impl Params) -> Result<bool> {
    db.prepare_cached(sql)?.exists(values)
}

/// `None` if the job is new and there is no room for it.
pub(super) fn submit(
    db: &Connection,
    job: &NewJob,
    most_bytes: u64,
    now: Timestamp,
) -> Result<Option<Inserted>> {
    let mut find = db.prepare_cached("SELECT seq, fingerprint = ? FROM jobs WHERE id = ? AND caller = ?")?;
    let known = find.query_row(params![job.fingerprint, job.id, job.caller], |row| row.try_into());
    Ok(match known.optional()? {
        Some((seq, true)) => Some(Inserted::Repeat(read::job(db, seq)?)),
        Some((_, false)) => Some(Inserted::Conflict),
        None if bytes_used(db)? > most_bytes => None,
        None => Some(Inserted::New(read::job(db, insert(db, job, now)?)?)),
    })
}

fn bytes_used(db: &Connection) -> Result<u64> {
    let number = |pragma| db.prepare_cached(pragma)?.query_row([], |row| row.get::<_, u32>(0).map(u64::from));
    Ok((number("PRAGMA page_count")? - number("PRAGMA freelist_count")?) * number("PRAGMA page_size")?)
}

fn insert(db: &Connection, job: &NewJob, now: Timestamp) -> Result<i64> {
    let ahead = "SELECT 1 FROM jobs WHERE ordering = ? AND state IN ('waiting', 'sending', 'review')";
    let is_behind = job.ordering.is_some() && exists(db, ahead, [job.ordering])?;
    let due = (!is_behind).then(|| job.not_before.map_or(0, Timestamp::as_millisecond).max(0));
    let reason = is_behind.then_some("an earlier job with the same Paceline-Order has not ended");
    let (doubt_since, doubt_account) = row::doubt(job.progress);
    execute(
        db,
        "INSERT INTO jobs (
            id, caller, provider, method, route, fingerprint, ordering, notify, keep_request, line_lane,
            line_account, line_route, due, reason, attempts, doubt_since, doubt_account, not_before, deadline,
            created_at, updated_at, state
        ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?20, ?20, 'waiting')",
        params![
            job.id,
            job.caller,
            job.provider,
            job.method,
            job.route,
            job.fingerprint,
            job.ordering,
            job.notify,
            job.keep_request,
            job.line.lane,
            job.line.account,
            job.line.route,
            due,
            reason,
            job.progress.attempts,
            doubt_since,
            doubt_account,
            job.not_before.map(Millis),
            job.deadline.map(Millis),
            Millis(now),
        ],
    )?;
    let (seq, Request { upstream, target, at_root, headers, body }) = (db.last_insert_rowid(), &job.request);
    let request = params![seq, upstream, target, at_root, Headers(headers), &body[..]];
    execute(db, "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?)", request)?;
    Ok(seq)
}

pub(super) fn claim(db: &Connection, line: Line, room: Room, now: Timestamp) -> Result<Claims> {
    // Jobs whose time has come rejoin the line in order of arrival, so a retry is not sent to the back.
    execute(
        db,
        "UPDATE jobs SET due = 0 WHERE seq IN (
            SELECT seq FROM jobs
            WHERE line_lane = ? AND line_account = ? AND line_route = ? AND due BETWEEN 1 AND ? LIMIT 256
        )",
        params![line.lane, line.account, line.route, Millis(now)],
    )?;
    let mut first = db.prepare_cached(
        "SELECT seq, due FROM jobs
         WHERE line_lane = ? AND line_account = ? AND line_route = ? AND due IS NOT NULL
         ORDER BY due, seq LIMIT 1",
    )?;
    let (mut jobs, mut bytes) = (Vec::new(), 0);
    loop {
        let next = first.query_row([line.lane, line.account, line.route], |row| row.try_into()).optional()?;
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
        "SELECT attempts, doubt_since, doubt_account, fence, deadline, upstream, target, at_root, headers, body
         FROM jobs JOIN requests USING (seq) WHERE seq = ?",
    )?;
    select.query_row([seq], |row| {
        Ok(Claimed {
            job: read::job(db, seq)?,
            progress: row::progress(row)?,
            lease: Lease { job: seq, fence: row.get(3)? },
            deadline: row::time(row, 4)?,
            request: Request {
                upstream: row.get(5)?,
                target: row.get(6)?,
                at_root: row.get(7)?,
                headers: row.get::<_, Headers<_>>(8)?.0,
                body: row.get::<_, Vec<u8>>(9)?.into(),
            },
        })
    })
}

pub(super) fn record(
    db: &Connection,
    lease: Lease,
    step: &Step,
    now: Timestamp,
) -> Result<Option<Vec<Line>>> {
    let advance = |state: State, progress: Progress, reason: Option<&str>| {
        let (doubt_since, doubt_account) = row::doubt(progress);
        let changed = execute(
            db,
            "UPDATE jobs SET state = ?, attempts = ?, doubt_since = ?, doubt_account = ?, reason = ?,
                not_before = NULL, updated_at = ?
             WHERE seq = ? AND fence = ? AND leased = 1",
            params![
                state,
                progress.attempts,
                doubt_since,
                doubt_account,
                reason,
                Millis(now),
                lease.job,
                lease.fence
            ],
        );
        changed.map(|rows| rows == 1)
    };
    let is_good = match step {
        Step::Sending(progress) => advance(State::Sending, *progress, None),
        Step::Unsent(progress) => advance(State::Waiting, *progress, None),
        Step::Wait { progress, reason, .. } => advance(State::Waiting, *progress, reason.as_deref()),
        Step::End(ending) => advance(ending.state, ending.progress, ending.reason.as_deref()),
    };
    if !is_good? {
        return Ok(None);
    }
    match step {
        Step::Sending(_) | Step::Unsent(_) => {}
        Step::Wait { not_before, binds, .. } => {
            let due = not_before.filter(|_| *binds).map_or(0, Timestamp::as_millisecond);
            let sql = "UPDATE jobs SET leased = 0, due = ?, not_before = ? WHERE seq = ?";
            execute(db, sql, params![due, not_before.map(Millis), lease.job])?;
        }
        Step::End(ending) => {
            if let Some(answer) = &ending.answer {
                let (status, headers) = (answer.status.as_u16(), Headers(&answer.headers));
                let values = params![lease.job, status, headers, answer.body.as_deref()];
                execute(db, "INSERT INTO answers VALUES (?, ?, ?, ?)", values)?;
                execute(db, "UPDATE jobs SET status = ? WHERE seq = ?", params![status, lease.job])?;
            }
            return conclude(db, &read::job(db, lease.job)?).map(Some);
        }
    }
    Ok(Some(Vec::new()))
}

/// All that follows when a job ends or comes to review. Returns the lines that gain a job.
fn conclude(db: &Connection, job: &Job) -> Result<Vec<Line>> {
    let ended_at = job.state.has_ended().then_some(Millis(job.updated_at));
    let sql = "UPDATE jobs SET leased = 0, due = NULL, ended_at = ? WHERE seq = ?";
    execute(db, sql, params![ended_at, job.seq])?;
    let mut select = db.prepare_cached("SELECT ordering, notify, fence FROM jobs WHERE seq = ?")?;
    let (ordering, notify, fence): (Option<[u8; 32]>, Option<String>, i64) =
        select.query_row([job.seq], |row| row.try_into())?;

    let mut lines = Vec::new();
    if job.state.has_ended() && !job.can_retry {
        execute(db, "DELETE FROM requests WHERE seq = ?", [job.seq])?;
    }
    if let Some(ordering) = ordering {
        lines.extend(release_next(db, ordering)?);
    }
    if let Some(webhook) = notify {
        let delivery = event::delivery(&webhook, job, fence, read::answer(db, job.seq)?.as_ref());
        insert(db, &delivery, job.updated_at)?;
        lines.push(delivery.line);
    }
    Ok(lines)
}

/// Lets the first waiting job with this ordering key be claimed, if none is ahead of it.
fn release_next(db: &Connection, ordering: [u8; 32]) -> Result<Option<Line>> {
    let mut release = db.prepare_cached(
        "UPDATE jobs SET due = max(coalesce(not_before, 0), 0), reason = NULL
         WHERE seq = (SELECT min(seq) FROM jobs WHERE ordering = ?1 AND state = 'waiting')
            AND due IS NULL AND leased = 0
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE ordering = ?1 AND state IN ('sending', 'review'))
         RETURNING line_lane, line_account, line_route",
    )?;
    release.query_row([ordering], row::line).optional()
}

pub(super) fn change(db: &Connection, jobs: &[i64], action: Action, now: Timestamp) -> Result<Changes> {
    let later_job = "SELECT 1 FROM jobs WHERE ordering = (SELECT ordering FROM jobs WHERE seq = ?1)
        AND state IN ('waiting', 'sending', 'done', 'stopped', 'review') AND seq > ?1";
    let mut changes = Changes::default();
    for &seq in jobs {
        let Some(job) = read::job(db, seq).optional()? else { continue };
        let state = match action.apply(&job, exists(db, later_job, [seq])?) {
            Ok(state) => state,
            Err(refusal) => {
                changes.jobs.push(Err(refusal));
                continue;
            }
        };
        // Cancelling settles nothing about an earlier attempt, so its doubt stays to be seen.
        execute(
            db,
            "UPDATE jobs SET state = ?1, reason = ?2, updated_at = ?3, fence = fence + 1, not_before = NULL,
                doubt_since = iif(?1 = 'cancelled', doubt_since, NULL)
             WHERE seq = ?4",
            params![state, action.reason(), Millis(now), seq],
        )?;
        match action {
            Action::Retry => changes.lines.push(restart(db, seq)?),
            _ => changes.lines.extend(conclude(db, &read::job(db, seq)?)?),
        }
        changes.jobs.push(Ok(read::job(db, seq)?));
    }
    Ok(changes)
}

fn restart(db: &Connection, seq: i64) -> Result<Line> {
    execute(db, "DELETE FROM answers WHERE seq = ?", [seq])?;
    let mut restart = db.prepare_cached(
        "UPDATE jobs SET due = 0, earlier_attempts = earlier_attempts + attempts, attempts = 0, status = NULL,
            deadline = NULL, ended_at = NULL
         WHERE seq = ? RETURNING line_lane, line_account, line_route",
    )?;
    restart.query_row([seq], row::line)
}

pub(super) fn purge(db: &Connection, time: Timestamp) -> Result<Option<Timestamp>> {
    let sql = "DELETE FROM jobs WHERE seq IN (SELECT seq FROM jobs WHERE ended_at < ? LIMIT 500)";
    execute(db, sql, [Millis(time)])?;
    let mut oldest = db.prepare_cached("SELECT min(ended_at) FROM jobs WHERE ended_at IS NOT NULL")?;
    oldest.query_row([], |row| row::time(row, 0))
}
