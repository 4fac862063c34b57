//! What a gateway does before it uses the store: bring the format up to date, and check its keys.

use std::time::Duration;

use super::Node;
use super::fault::{Fault, Result};
use super::session::Session;
use crate::store;

/// The format is the number of these that have been applied. None is ever edited once released.
const MIGRATIONS: [&str; 4] =
    [include_str!("1.sql"), include_str!("2.sql"), include_str!("3.sql"), include_str!("4.sql")];
const LONGEST_MIGRATION: Duration = Duration::from_secs(600);

/// Gateways that start together take turns. The numbers spell "pace" and "line"; ordering keys use the
/// locks with one number, which are apart from those with two.
const TAKE_TURN: &str =
    "SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(1885430629, 1818848869)";

pub(super) async fn join(db: &mut Session, node: &Node) -> Result<()> {
    let encoding: String = db.value("SHOW server_encoding", &[]).await?;
    if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
        return Err(Fault::Refused(format!(
            "the database is in {encoding}, which cannot hold every job's id; create it with ENCODING 'UTF8'"
        )));
    }
    db.begin().await?;
    db.long_script(TAKE_TURN, LONGEST_MIGRATION).await?;
    migrate(db).await?;
    // Once it has jobs in hand, a gateway must go on, whatever keys others have brought since.
    if node.unready.lock().is_some() {
        check_keys(db, node).await?;
    }
    sign_in(db, node).await?;
    db.commit().await
}

/// Says that this gateway is running. Returns the server's time.
pub(super) async fn sign_in(db: &mut Session, node: &Node) -> Result<i64> {
    let sql = "INSERT INTO gateways VALUES ($1, $2, now_ms() + $3)
        ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until RETURNING now_ms()";
    db.value(sql, &[&node.id, &node.keys.current(), &node.leases.length_ms()]).await
}

async fn migrate(db: &mut Session) -> Result<()> {
    // `IF NOT EXISTS` would need the right to create them even where they exist.
    if db.value("SELECT NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'paceline')", &[]).await? {
        db.script("CREATE SCHEMA paceline").await?;
    }
    let is_empty =
        "SELECT NOT EXISTS (SELECT FROM pg_tables WHERE (schemaname, tablename) = ('paceline', 'format'))";
    if db.value(is_empty, &[]).await? {
        db.script("CREATE TABLE paceline.format (version integer PRIMARY KEY)").await?;
    }
    let format: i32 = db.value("SELECT coalesce(max(version), 0) FROM paceline.format", &[]).await?;
    let pending = store::pending(&MIGRATIONS, format.into()).map_err(Fault::Refused)?;
    for (migration, format) in pending.iter().zip(format + 1..) {
        db.long_script(migration, LONGEST_MIGRATION).await?;
        db.query("INSERT INTO format VALUES ($1)", &[&format]).await?;
    }
    Ok(())
}

async fn check_keys(db: &mut Session, node: &Node) -> Result<()> {
    let in_use = "WITH RECURSIVE stored (key_id) AS (
            SELECT min(key_id) FROM payloads
            UNION ALL
            SELECT (SELECT min(key_id) FROM payloads WHERE key_id > stored.key_id) FROM stored
            WHERE key_id IS NOT NULL
        )
        SELECT key_id, 'stored jobs are encrypted' FROM stored WHERE key_id IS NOT NULL
        UNION ALL
        SELECT key_id, 'a running gateway encrypts' FROM gateways WHERE alive_until > now_ms()";
    for row in db.query(in_use, &[]).await? {
        let (key, user): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
        if !node.keys.knows(key) {
            return Err(Fault::Refused(format!("{user} under {}", node.keys.lacking(key))));
        }
    }
    Ok(())
}
