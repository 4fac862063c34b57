//! An operator's action on a batch of jobs, in a number of statements that does not grow with the batch.

use std::collections::HashMap;

use jiff::Timestamp;

use super::fault::Result;
use super::{Node, row, write};
use crate::state::State;
use crate::store::{Action, Changes, Notification, Target};

const ORDERINGS: &str = "SELECT ordering FROM jobs WHERE seq = ANY ($1)";

const LOCK: &str = "SELECT *, (
        SELECT true FROM jobs AS later
        WHERE later.ordering = jobs.ordering AND later.seq > jobs.seq
            AND later.state NOT IN ('cancelled', 'stopped') LIMIT 1
    ) IS NOT NULL AS overtaken
    FROM jobs WHERE seq = ANY ($1) ORDER BY seq FOR NO KEY UPDATE";

/// A job waits behind an earlier one with its ordering key that has not ended, or is retried with it.
const RESTART: &str = "WITH erased AS (DELETE FROM payloads WHERE seq = ANY ($1) AND kind = 'answer')
    UPDATE jobs SET state = $2, reason = $3, updated_at = $4, fence = fence + 1, not_before = NULL,
        doubt_since = NULL, earlier_attempts = earlier_attempts + attempts, attempts = 0, trying_since = NULL,
        status = NULL, answer_bytes = 0, deadline = NULL, ended_at = NULL, changed_at = NULL,
        due = CASE WHEN NOT EXISTS (
            SELECT FROM jobs AS ahead WHERE ahead.ordering = jobs.ordering AND ahead.seq < jobs.seq AND ahead.ended_at IS NULL
        ) AND NOT EXISTS (
            SELECT FROM jobs AS ahead WHERE ahead.seq = ANY ($1) AND ahead.ordering = jobs.ordering AND ahead.seq < jobs.seq
        ) THEN 0 END
    WHERE seq = ANY ($1) RETURNING *";

/// Cancelling settles nothing about an earlier attempt, so its doubt stays to be seen.
const SETTLE: &str = concat!(
    "WITH job AS (
        UPDATE jobs SET state = $2, reason = $3, updated_at = $4, fence = fence + 1, not_before = NULL,
            doubt_since = CASE WHEN $2 = 'cancelled' THEN doubt_since END, due = NULL, leased = false,
            ended_at = $4, changed_at = NULL
        WHERE seq = ANY ($1) RETURNING *
    )",
    write::erase_credentials!(),
    " SELECT * FROM job"
);

pub(super) async fn change(
    node: &Node,
    targets: &[Target],
    action: Action,
    now: Timestamp,
) -> Result<Changes> {
    let jobs: Vec<i64> = targets.iter().map(|target| target.seq()).collect();
    let targets: HashMap<_, _> = jobs.iter().copied().zip(targets).collect();
    let mut db = node.session().await?;
    let orderings = db.query(ORDERINGS, &[&jobs]).await?;
    let orderings = orderings.iter().map(|it| it.try_get(0)).collect::<Result<Vec<Option<&[u8]>>, _>>()?;
    db.begin().await?;
    write::lock_orderings(&mut db, orderings.into_iter().flatten().collect::<Vec<_>>()).await?;

    // One action leads every job that allows it to the same state.
    let (mut results, mut allowed, mut state) = (HashMap::new(), Vec::new(), State::Waiting);
    for stored in db.query(LOCK, &[&jobs]).await? {
        let job = row::job(&stored)?;
        match action.apply(*targets[&job.seq], &job, stored.try_get("overtaken")?) {
            Ok(next) => {
                state = next;
                allowed.push(job.seq);
            }
            Err(refusal) => drop(results.insert(job.seq, Err(refusal))),
        }
    }
    let sql = if action == Action::Retry { RESTART } else { SETTLE };
    let changed =
        db.query(sql, &[&allowed, &state.as_str(), &action.reason(), &now.as_millisecond()]).await?;
    let mut notifications = match action {
        Action::Retry => Vec::new(),
        _ => write::conclude(&mut db, node, &changed).await?,
    };
    db.commit().await?;

    for stored in &changed {
        let job = row::job(stored)?;
        notifications.extend(match action {
            Action::Retry => row::due(stored)?,
            Action::Resolve { .. } => Some(Notification::Settled(job.seq)),
            Action::Cancel => Some(Notification::Recalled(job.seq)),
        });
        results.insert(job.seq, Ok(job));
    }
    let flows = write::flows(&notifications);
    node.outbox.post(notifications);
    Ok(Changes { jobs: jobs.iter().filter_map(|seq| results.remove(seq)).collect(), flows })
}
