//! Leases a flow's next jobs, passing over those that another gateway is claiming.

use std::time::Duration;

use jiff::Timestamp;

use super::fault::Result;
use super::leases::{LeasedJob, Moment};
use super::{Node, read, row};
use crate::job::{Flow, KeptRequest, later};
use crate::store::{Claimed, Claims, Notification, Room};

/// The wait before asking again for jobs that were due, but locked by another.
const WHILE_LOCKED: Duration = Duration::from_millis(50);
/// A job that this gateway cannot read is left for this long, for one that can.
const WHILE_UNREADABLE: Duration = Duration::from_secs(5);

/// Jobs whose time has come rejoin the flow in order of arrival, so a retry is not sent to the back.
const RIPEN: &str = "UPDATE jobs SET due = 0 WHERE seq = ANY (ARRAY (
        SELECT seq FROM jobs
        WHERE (line_lane, line_account, line_route) = ($1, $2, $3) AND due BETWEEN 1 AND $4
        ORDER BY due, coalesce(place, seq) LIMIT 256 FOR NO KEY UPDATE SKIP LOCKED
    ))";

/// A fence is at least the time, so that none is given twice even by a database restored from a backup.
const LEASE: &str = "WITH first AS (
        SELECT seq, coalesce(place, seq) AS turn, request_bytes FROM jobs
        WHERE (line_lane, line_account, line_route) = ($1, $2, $3) AND due <= 0
        ORDER BY due, turn LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED
    ), sized AS (
        SELECT seq, sum(request_bytes) OVER (ORDER BY turn, seq) - request_bytes AS bytes_before FROM first
    )
    UPDATE jobs SET due = NULL, leased = true, leased_until = now_ms() + $6, step = 0,
        fence = greatest(fence + 1, now_ms())
    WHERE seq = ANY (ARRAY (SELECT seq FROM sized WHERE bytes_before <= $5::bigint))
    RETURNING seq, fence";

const PUT_OFF: &str = "UPDATE jobs SET leased = false, due = $3, reason = $4
    WHERE seq = $1 AND fence = $2 AND leased";

/// With `min`, a plan made while the flow was short would read all of it.
const NEXT: &str = "SELECT (
        SELECT due FROM jobs WHERE (line_lane, line_account, line_route) = ($1, $2, $3) AND due IS NOT NULL
        ORDER BY due LIMIT 1
    )";

/// If it fails half-way, the leases that it took are never renewed, and lapse.
pub(super) async fn claim(node: &Node, flow: Flow, room: Room, now: Timestamp) -> Result<Claims> {
    let (mut db, Flow { lane, account, route }) = (node.session().await?, flow);
    db.query(RIPEN, &[&lane, &account, &route, &now.as_millisecond()]).await?;
    let (asked, most_jobs, max_bytes) = (Moment::now(), row::bigint(room.jobs), row::bigint(room.bytes));
    let leased =
        db.query(LEASE, &[&lane, &account, &route, &most_jobs, &max_bytes, &node.leases.length_ms()]).await?;
    let leases = leased.iter().map(row::lease).collect::<Result<Vec<_>, _>>()?;
    let seqs: Vec<i64> = leases.iter().map(|lease| lease.job).collect();
    // Apart from the claim, whose locks would be held for as long as a frozen gateway left the bodies unread.
    let rows = if seqs.is_empty() { Vec::new() } else { db.query(read::WITH_REQUESTS, &[&seqs]).await? };

    let mut taken = Vec::new();
    for stored in rows {
        let (lease, job) = (row::lease(&stored)?, row::job(&stored)?);
        match read::open_request(&node.keys, &stored)?.map(KeptRequest::into_whole) {
            // It was cancelled or taken over between the two statements.
            _ if !leases.contains(&lease) => {}
            Ok(request) => {
                let leased_job = LeasedJob {
                    caller: job.caller.clone(),
                    id: job.id.clone(),
                    ordering: stored.try_get("ordering")?,
                    notifies: stored.try_get::<_, Option<&str>>("notify")?.is_some(),
                };
                let (progress, deadline) = (row::progress(&stored)?, row::time(&stored, "deadline")?);
                let inherited_lane = stored.try_get("inherited_lane")?;
                let place = leased_job.ordering.is_some().then_some(stored.try_get("turn")?);
                let claimed = Claimed { lease, job, progress, deadline, inherited_lane, place, request };
                taken.push((claimed, leased_job));
            }
            Err(cause) => {
                let (due, reason) = (later(now, WHILE_UNREADABLE), format!("its request {cause}"));
                db.query(PUT_OFF, &[&lease.job, &lease.fence, &due.as_millisecond(), &reason]).await?;
                node.outbox.post([Notification::Due(flow, due)]);
            }
        }
    }
    let next =
        db.value::<Option<i64>>(NEXT, &[&lane, &account, &route]).await?.map(row::timestamp).transpose()?;
    let next = next.map(|next| if next <= now && seqs.is_empty() { later(now, WHILE_LOCKED) } else { next });
    let hold = |(claimed, leased_job): (Claimed, _)| {
        node.leases.add(claimed.lease, leased_job, asked);
        claimed
    };
    Ok(Claims { jobs: taken.into_iter().map(hold).collect(), next })
}
