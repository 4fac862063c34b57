//! A job's row, its steps under a lease, and what follows from its end.

use itertools::Itertools;
use jiff::Timestamp;
use tokio_postgres::Row;

use super::fault::Result;
use super::leases::{LeasedJob, Moment};
use super::payload::Payload;
use super::session::{Session, Values};
use super::{Node, read, row};
use crate::event;
use crate::job::{Ending, Flow, NewJob, Request};
use crate::store::{Lease, Notification, Step};

const INSERT: &str = "WITH place AS (
        SELECT $7::bytea IS NOT NULL AND EXISTS (SELECT FROM jobs WHERE ordering = $7 AND ended_at IS NULL)
            AS is_behind
    ), job AS (
        INSERT INTO jobs (
            id, caller, provider, method, route, fingerprint, ordering, notify, keep_request, line_lane,
            line_account, line_route, attempts, doubt_since, doubt_account, not_before, deadline, created_at,
            updated_at, weight, owner, lane, state, request_bytes, due, reason
        ) SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16::bigint, $17, $18, $18,
            $21, $24, $25, 'waiting', length($20::bytea),
            CASE WHEN NOT is_behind THEN greatest($16, 0) END,
            CASE WHEN is_behind THEN 'an earlier job with the same Paceline-Order or Paceline-Replace has not ended' END
        FROM place ON CONFLICT (id, caller) DO NOTHING RETURNING *
    ), request AS (
        INSERT INTO payloads SELECT seq, $22, $19, $20 FROM job
    ), credentials AS (
        INSERT INTO payloads SELECT seq, 'credentials', $19, $23::bytea FROM job WHERE $23 IS NOT NULL
    ) SELECT * FROM job";

/// Follows a `job` whose end has just been recorded. Format 1 did not set the credentials apart.
macro_rules! erase_credentials {
    () => {
        ", erased AS (
            DELETE FROM payloads WHERE kind IN ('credentials', 'request')
                AND seq = ANY (ARRAY (SELECT seq FROM job WHERE ended_at IS NOT NULL AND NOT keep_request))
        )"
    };
}
pub(super) use erase_credentials;

const ADVANCE: &str = "UPDATE jobs SET step = $3, state = $4, attempts = $5, doubt_since = $6,
        doubt_account = $7, reason = $8, updated_at = $9, not_before = $10, due = $11,
        leased = $11::bigint IS NULL, leased_until = now_ms() + $12, trying_since = $13, never_left = $14,
        history = $15, changed_at = CASE WHEN state = $4 AND attempts = $5 THEN coalesce(changed_at, updated_at) END
    WHERE seq = $1 AND fence = $2 AND leased AND step < $3
    RETURNING line_lane, line_account, line_route, due, inherited_lane IS NOT NULL AS has_moved";

const END: &str = concat!(
    "WITH job AS (
        UPDATE jobs SET state = $3, attempts = $4, doubt_since = $5, doubt_account = $6, reason = $7,
            updated_at = $8, not_before = NULL, leased = false, status = $9,
            ended_at = CASE WHEN $3 <> 'review' THEN $8::bigint END,
            answer_bytes = coalesce(length($11::bytea), 0), history = $12, changed_at = NULL
        WHERE seq = $1 AND fence = $2 AND leased RETURNING *
    ), answer AS (
        INSERT INTO payloads SELECT seq, 'answer', $10, $11 FROM job WHERE $11 IS NOT NULL
    )",
    erase_credentials!(),
    " SELECT * FROM job"
);

/// Lets the first job of each ordering key that has not ended be claimed, if it was held back.
const RELEASE: &str = "UPDATE jobs SET due = greatest(not_before, 0), reason = NULL
    WHERE seq = ANY (ARRAY (
        SELECT (SELECT seq FROM jobs WHERE ordering = key AND ended_at IS NULL ORDER BY ordering, seq LIMIT 1)
        FROM unnest($1::bytea[]) AS key
    )) AND state = 'waiting' AND due IS NULL AND NOT leased
    RETURNING line_lane, line_account, line_route, due";

/// `None` if its id is taken.
pub(super) async fn insert(
    db: &mut Session,
    node: &Node,
    job: &NewJob,
    now: Timestamp,
) -> Result<Option<Row>> {
    let (attempts, doubt_since, doubt_account) = row::progress_columns(job.progress);
    let (kept, credentials) = job.split_request();
    let kind = if credentials.is_some() { "redacted" } else { "request" };
    let seal = |request: &Request, kind| request.seal(&node.keys, kind, &job.caller, &job.id);
    let values: Values<'_> = &[
        &job.id,
        &job.caller,
        &job.provider,
        &job.method,
        &job.route,
        &&job.fingerprint[..],
        &job.ordering.as_ref().map(|ordering| &ordering[..]),
        &job.notify,
        &credentials.is_none(),
        &job.flow.lane,
        &job.flow.account,
        &job.flow.route,
        &attempts,
        &doubt_since,
        &doubt_account,
        &job.not_before.map(Timestamp::as_millisecond),
        &job.deadline.map(Timestamp::as_millisecond),
        &now.as_millisecond(),
        &node.keys.current(),
        &seal(kept, kind)?,
        &i64::from(job.lane.weight),
        &kind,
        &credentials.as_ref().map(|it| seal(it, "credentials")).transpose()?,
        &job.ordering.and(Some(job.owner)),
        &job.ordering.and(Some(&job.lane.name)),
    ];
    Ok(db.query(INSERT, values).await?.pop())
}

/// Whatever adds a job to an ordering key, or ends one, does so under the key's lock. Otherwise a job that
/// arrives while the one before it ends could wait behind it for ever.
pub(super) async fn lock_orderings(
    db: &mut Session,
    orderings: impl IntoIterator<Item = &[u8]>,
) -> Result<()> {
    let starts = orderings.into_iter().filter_map(<[u8]>::first_chunk);
    let locks: Vec<i64> = starts.map(|start| i64::from_be_bytes(*start)).sorted().collect();
    if !locks.is_empty() {
        db.query("SELECT pg_advisory_xact_lock(key) FROM unnest($1::bigint[]) AS key", &[&locks]).await?;
    }
    Ok(())
}

pub(super) async fn record(
    node: &Node,
    lease: Lease,
    step: &Step,
    history: Option<&str>,
    now: Timestamp,
) -> Result<Option<Vec<Flow>>> {
    let Some((number, leased_job)) = node.leases.next_step(lease) else { return Ok(None) };
    let asked = Moment::now();
    let notifications = match step {
        Step::End(ending) => end(node, lease, &leased_job, ending, history, now).await?,
        _ => advance(node, lease, number, step, history, now).await?,
    };
    match (step, &notifications) {
        (Step::Sending(_) | Step::Unsent(_), Some(_)) => node.leases.renewed(lease, asked),
        _ => node.leases.remove(lease),
    }
    node.outbox.post(notifications.iter().flatten().copied());
    Ok(notifications.map(|posted| if matches!(step, Step::End(_)) { flows(&posted) } else { Vec::new() }))
}

/// Records a step after which the job is still active.
async fn advance(
    node: &Node,
    lease: Lease,
    number: i64,
    step: &Step,
    history: Option<&str>,
    now: Timestamp,
) -> Result<Option<Vec<Notification>>> {
    let (state, progress, reason) = step.outcome();
    let (attempts, doubt_since, doubt_account) = row::progress_columns(progress);
    // Only a wait sets `due`, which gives up the lease.
    let (not_before, due) = match step {
        Step::Wait { not_before, binds, .. } => {
            (*not_before, Some(not_before.filter(|_| *binds).map_or(0, Timestamp::as_millisecond)))
        }
        _ => (None, None),
    };
    let values: Values<'_> = &[
        &lease.job,
        &lease.fence,
        &number,
        &state.as_str(),
        &attempts,
        &doubt_since,
        &doubt_account,
        &reason.map(storable),
        &now.as_millisecond(),
        &not_before.map(Timestamp::as_millisecond),
        &due,
        &node.leases.length_ms(),
        &progress.trying_since.map(Timestamp::as_millisecond),
        &progress.never_left,
        &history,
    ];
    let Some(job) = node.session().await?.query(ADVANCE, values).await?.pop() else { return Ok(None) };
    let due = row::due(&job)?;
    // It may be in another flow than the dispatcher took it from.
    if job.try_get("has_moved")? {
        node.inbox.post(due);
    }
    Ok(Some(Vec::from_iter(due)))
}

async fn end(
    node: &Node,
    lease: Lease,
    job: &LeasedJob,
    ending: &Ending,
    history: Option<&str>,
    now: Timestamp,
) -> Result<Option<Vec<Notification>>> {
    let (attempts, doubt_since, doubt_account) = row::progress_columns(ending.progress);
    let answer = ending.answer.as_ref();
    let values: Values<'_> = &[
        &lease.job,
        &lease.fence,
        &ending.state.as_str(),
        &attempts,
        &doubt_since,
        &doubt_account,
        &ending.reason.as_deref().map(storable),
        &now.as_millisecond(),
        &answer.map(|answer| i32::from(answer.status.as_u16())),
        &node.keys.current(),
        &answer.map(|answer| answer.seal(&node.keys, "answer", &job.caller, &job.id)).transpose()?,
        &history,
    ];
    let mut db = node.session().await?;
    if job.ordering.is_some() || job.notifies {
        db.begin().await?;
        lock_orderings(&mut db, job.ordering.as_deref()).await?;
    }
    let ended = db.query(END, values).await?;
    let mut notifications = conclude(&mut db, node, &ended).await?;
    db.commit().await?;
    notifications.push(Notification::Settled(lease.job));
    Ok((!ended.is_empty()).then_some(notifications))
}

/// All that follows when jobs end or come to review, in the transaction that holds their ordering keys.
pub(super) async fn conclude(db: &mut Session, node: &Node, jobs: &[Row]) -> Result<Vec<Notification>> {
    let (mut orderings, mut gained) = (Vec::new(), Vec::new());
    for stored in jobs {
        orderings.extend(stored.try_get::<_, Option<&[u8]>>("ordering")?);
        if let Some(webhook) = stored.try_get("notify")? {
            let job = row::job(stored)?;
            // An answer that cannot be read must not keep the job from being settled.
            let answer = read::answer(db, &node.keys, job.seq).await?.and_then(Result::ok);
            let delivery = event::delivery(webhook, &job, stored.try_get("fence")?, answer.as_ref());
            gained.extend(insert(db, node, &delivery, job.updated_at).await?);
        }
    }
    if !orderings.is_empty() {
        gained.extend(db.query(RELEASE, &[&orderings]).await?);
    }
    gained.iter().filter_map(|job| row::due(job).transpose()).collect()
}

pub(super) fn flows(notifications: &[Notification]) -> Vec<Flow> {
    let flow = |it: &Notification| if let Notification::Due(flow, _) = it { Some(*flow) } else { None };
    notifications.iter().filter_map(flow).collect()
}

/// PostgreSQL's text holds no NUL, and a reason can quote a provider.
fn storable(reason: &str) -> String {
    reason.replace('\0', "\u{fffd}")
}
