//! The connection that keeps a gateway in the fleet: it renews leases, takes over lapsed ones, and
//! carries news. It is apart from the pool, so that no rush of jobs can cost a lease.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::fault::Fault;
use super::leases::Moment;
use super::session::Session;
use super::{Node, letters, read, row, schema};
use crate::store::News;

const BETWEEN_CONNECTS: Duration = Duration::from_millis(250);
/// Every gateway acts on a letter, so under load news is gathered for this long.
const BETWEEN_LETTERS: Duration = Duration::from_millis(10);

pub(super) struct Keeper {
    node: Arc<Node>,
    db: Session,
    last_beat: Moment,
    /// Since when the server has answered without a gap that could have cost anyone a lease.
    steady_since: Instant,
}

/// Runs until the store is closed, and connects again whenever it must.
pub(super) async fn keep(node: Arc<Node>, mut connected: Result<Keeper, Fault>) {
    let mut logged = None;
    loop {
        let fault = match connected {
            Err(fault) => fault,
            Ok(mut keeper) => {
                if logged.take().is_some() {
                    tracing::info!("PostgreSQL is back, and jobs go on");
                }
                match node.closing.run_until_cancelled(keeper.serve()).await {
                    Some(Err(fault)) => fault,
                    None => return drop(keeper.leave().await),
                }
            }
        };
        node.pool.close_idle();
        if let Some(unready) = &mut *node.unready.lock() {
            *unready = fault.clone().harmless();
        }
        if logged.replace(fault.clone()).as_ref() != Some(&fault) {
            tracing::error!("{fault}");
        }
        if node.closing.run_until_cancelled(sleep(BETWEEN_CONNECTS)).await.is_none() {
            return;
        }
        connected = Keeper::connect(&node).await;
    }
}

impl Keeper {
    pub async fn connect(node: &Arc<Node>) -> Result<Self, Fault> {
        let hearer = Arc::clone(node);
        let hear = move |letter: &str| hearer.inbox.post(letters::read_letter(hearer.id, letter));
        let mut db = Session::connect(&node.pool.address, hear).await?;
        schema::join(&mut db, node).await?;
        db.script("LISTEN paceline").await?;
        let mut keeper =
            Self { node: Arc::clone(node), db, last_beat: Moment::now(), steady_since: Instant::now() };
        keeper.beat().await?;
        *node.unready.lock() = None;
        Ok(keeper)
    }

    async fn serve(&mut self) -> Result<Infallible, Fault> {
        let node = Arc::clone(&self.node);
        // The first rescan is at once, for what happened while nobody here listened.
        let (mut beats, mut rescans) =
            (interval(node.leases.between_renewals()), interval(node.leases.length));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        rescans.set_missed_tick_behavior(MissedTickBehavior::Delay);
        beats.reset();
        loop {
            tokio::select! {
                _ = beats.tick() => self.beat().await?,
                _ = rescans.tick() => node.inbox.post([News::Missed]),
                news = node.outbox.collect() => {
                    self.tell(&news).await.inspect_err(|_| node.outbox.post(news))?;
                    sleep(BETWEEN_LETTERS).await;
                }
                () = self.db.closed.cancelled() => return Err(Fault::Away("it closed the connection".into())),
            }
        }
    }

    async fn beat(&mut self) -> Result<(), Fault> {
        let asked = Instant::now();
        let stated = schema::sign_in(&mut self.db, &self.node).await?;
        self.node.clock.correct(row::timestamp(stated)?, asked);
        self.renew().await?;
        self.node.bytes_used.store(read::bytes_used(&mut self.db).await?, Ordering::Relaxed);

        // When the server was away, every lease has run out through no fault of its holder, who may have
        // a result to record. So the others are given two turns to renew theirs.
        if std::mem::replace(&mut self.last_beat, Moment::now()).elapsed() > self.node.leases.sure_for() {
            self.steady_since = Instant::now();
        }
        if self.steady_since.elapsed() >= 2 * self.node.leases.between_renewals() {
            self.take_over().await?;
        }
        Ok(())
    }

    /// A lease that has run out is still good until somebody takes it over.
    async fn renew(&mut self) -> Result<(), Fault> {
        let (asked, leases) = (Moment::now(), &self.node.leases);
        let (jobs, fences) = leases.all();
        if jobs.is_empty() {
            return Ok(());
        }
        let sql = "UPDATE jobs SET leased_until = now_ms() + $3 WHERE seq = ANY (ARRAY (
                SELECT seq FROM jobs JOIN unnest($1::bigint[], $2::bigint[]) AS held (seq, fence) USING (seq, fence)
                WHERE leased FOR NO KEY UPDATE OF jobs SKIP LOCKED
            )) RETURNING seq, fence";
        for renewed in self.db.query(sql, &[&jobs, &fences, &leases.length_ms()]).await? {
            leases.renewed(row::lease(&renewed)?, asked);
        }
        Ok(())
    }

    /// The progress stays as last recorded, so a job that was `sending` is in doubt.
    async fn take_over(&mut self) -> Result<(), Fault> {
        let sql = "UPDATE jobs SET state = 'waiting', due = 0, leased = false, fence = fence + 1
            WHERE seq = ANY (ARRAY (
                SELECT seq FROM jobs WHERE leased AND leased_until < (SELECT now_ms())
                LIMIT 10000 FOR NO KEY UPDATE SKIP LOCKED
            )) RETURNING line_lane, line_account, line_route";
        let lapsed = self.db.query(sql, &[]).await?;
        if !lapsed.is_empty() {
            tracing::warn!(jobs = lapsed.len(), "taking over jobs whose gateway has fallen silent");
        }
        for job in lapsed {
            let due = [News::Due(row::line(&job)?, Timestamp::UNIX_EPOCH)];
            self.node.inbox.post(due);
            self.node.outbox.post(due);
        }
        Ok(())
    }

    async fn tell(&mut self, news: &[News]) -> Result<(), Fault> {
        let letters = letters::write_letters(self.node.id, news);
        let sql = "SELECT pg_notify('paceline', letter) FROM unnest($1::text[]) AS letter";
        self.db.query(sql, &[&letters]).await.map(drop)
    }

    /// Tells the others of the jobs that this gateway has given back.
    async fn leave(&mut self) -> Result<(), Fault> {
        self.tell(&self.node.outbox.take()).await?;
        self.db.query("DELETE FROM gateways WHERE id = $1", &[&self.node.id]).await.map(drop)
    }
}
