//! Work that nobody waits for: removing what is old, and moving jobs to a new encryption key.

use std::sync::Arc;

use jiff::Timestamp;

use super::fault::{Fault, Result};
use super::seal::Label;
use super::session::Session;
use super::{Node, row};

const FOLD_COUNTS: &str = "WITH closed AS (
        DELETE FROM counts WHERE (backend, provider, state) IN (
            SELECT backend, provider, state FROM counts
            WHERE backend <> 0 AND backend NOT IN (SELECT pid FROM pg_stat_activity) FOR UPDATE SKIP LOCKED
        ) RETURNING *
    )
    INSERT INTO counts SELECT 0, provider, state, sum(jobs), sum(bytes) FROM closed GROUP BY 2, 3 ORDER BY 2, 3
    ON CONFLICT (backend, provider, state)
    DO UPDATE SET jobs = counts.jobs + excluded.jobs, bytes = counts.bytes + excluded.bytes";

const FORGET_GATEWAYS: &str = "DELETE FROM gateways
    WHERE id IN (SELECT id FROM gateways WHERE alive_until < now_ms() FOR UPDATE SKIP LOCKED)";

pub(super) async fn purge(db: &mut Session, time: Timestamp) -> Result<Option<Timestamp>> {
    let sql = "DELETE FROM jobs WHERE seq = ANY (ARRAY (
            SELECT seq FROM jobs WHERE ended_at < $1 ORDER BY ended_at LIMIT 500 FOR UPDATE SKIP LOCKED
        ))";
    db.query(sql, &[&time.as_millisecond()]).await?;
    let oldest = "SELECT (SELECT ended_at FROM jobs WHERE ended_at IS NOT NULL ORDER BY ended_at LIMIT 1)";
    db.value::<Option<i64>>(oldest, &[]).await?.map(row::timestamp).transpose()
}

pub(super) async fn keep_tidy(node: Arc<Node>) {
    loop {
        // The heartbeat reports a server that is away.
        if let Err(fault @ Fault::Refused(_)) = tidy(&node).await {
            tracing::error!("{fault}");
        }
        tokio::time::sleep(node.leases.length).await;
    }
}

async fn tidy(node: &Node) -> Result<()> {
    let gateways = {
        let mut db = node.session().await?;
        db.query(FOLD_COUNTS, &[]).await?;
        db.query(FORGET_GATEWAYS, &[]).await?;
        db.query("SELECT id, key_id FROM gateways ORDER BY id", &[]).await?
    };
    let keys = gateways.iter().map(|it| it.try_get("key_id")).collect::<Result<Vec<&str>, _>>()?;
    if let Some(key) = keys.iter().find(|key| !node.keys.knows(key)) {
        tracing::error!("another gateway encrypts jobs under {}", node.keys.lacking(key));
    }
    // One gateway does it, and only once all agree on the key, or two would undo each other's work.
    let is_first = gateways.first().map(|it| it.try_get("id")).transpose()? == Some(node.id);
    if is_first && keys.iter().all(|key| *key == node.keys.current()) {
        for retired in node.keys.retired() {
            reseal_all(node, retired).await?;
        }
    }
    Ok(())
}

async fn reseal_all(node: &Node, retired: &str) -> Result<()> {
    let next = "SELECT seq, kind, caller, id, content FROM (
            SELECT * FROM payloads WHERE key_id = $1 AND (key_id, seq, kind) > ($1, $2, $3)
            ORDER BY key_id, seq, kind LIMIT 1
        ) AS payload JOIN jobs USING (seq)";
    // The content is compared, since a retry may have replaced an answer meanwhile.
    let replace =
        "UPDATE payloads SET key_id = $4, content = $5 WHERE seq = $1 AND kind = $2 AND content = $3";
    let (mut seq, mut kind, mut moved, mut damaged) = (0_i64, String::new(), 0_u64, 0_u64);
    loop {
        let mut db = node.session().await?;
        let Some(stored) = db.query(next, &[&retired, &seq, &kind]).await?.pop() else { break };
        seq = stored.try_get("seq")?;
        kind = stored.try_get("kind")?;
        let label = Label { kind: &kind, caller: stored.try_get("caller")?, id: stored.try_get("id")? };
        let old: &[u8] = stored.try_get("content")?;
        let Ok(content) = node.keys.open(label, retired, old) else {
            damaged += 1;
            continue;
        };
        db.query(replace, &[&seq, &kind, &old, &node.keys.current(), &node.keys.seal(label, content)?])
            .await?;
        moved += 1;
    }
    if moved > 0 {
        let (from, to) = (retired, node.keys.current());
        tracing::info!(moved, damaged, from, to, "stored requests and answers are now under the first key");
    }
    Ok(())
}
