//! Connections. One is used again only if its last statement was answered and no transaction is open, so
//! an error, a timeout or a caller's hang-up needs no rollback: closing the connection is one.

use std::collections::HashMap;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{AsyncMessage, Client, Error, Row, Statement};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use super::fault::{Fault, Result};

/// For a connection, a turn on one, or a statement. It outlasts the server's `statement_timeout`,
/// whose error says for certain that nothing was changed.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The two short timeouts free the locks of a frozen gateway. Every query follows an index, but a queue's
/// size changes faster than its statistics, and a plan made for an empty table would be kept.
const SETTINGS: &str = "
    SET search_path = paceline;
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '8s';
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_user_timeout = '15s';
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Session {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    is_answered: bool,
    in_transaction: bool,
    pub closed: CancellationToken,
    _driver: AbortOnDropHandle<()>,
}

impl Session {
    /// `hear` is given the payload of each notification.
    pub async fn connect(address: &Address, hear: impl Fn(&str) + Send + 'static) -> Result<Self> {
        let connected = within(TIMEOUT, address.config.connect(address.tls.clone())).await;
        let (client, mut connection) = connected.map_err(Fault::harmless)?;
        let closed = CancellationToken::new();
        let on_close = closed.clone().drop_guard();
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            // Its error reaches the statements that wait, as a closed connection.
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message {
                    hear(notification.payload());
                }
            }
            drop(on_close);
        }));
        let statements = HashMap::new();
        let mut session =
            Self { client, statements, is_answered: true, in_transaction: false, closed, _driver: driver };
        session.script(SETTINGS).await.map_err(Fault::harmless)?;
        Ok(session)
    }

    pub async fn query(&mut self, sql: &'static str, values: Values<'_>) -> Result<Vec<Row>> {
        self.is_answered = false;
        if !self.statements.contains_key(sql) {
            let statement = within(TIMEOUT, self.client.prepare(sql)).await.map_err(Fault::harmless)?;
            self.statements.insert(sql, statement);
        }
        let rows = within(TIMEOUT, self.client.query(&self.statements[sql], values)).await;
        self.is_answered = rows.is_ok();
        if self.in_transaction { rows.map_err(Fault::harmless) } else { rows }
    }

    /// The first column of a query that always gives one row.
    pub async fn value<T: FromSqlOwned>(&mut self, sql: &'static str, values: Values<'_>) -> Result<T> {
        let row = self.query(sql, values).await?.pop();
        Ok(row.ok_or_else(|| Fault::damaged("a table"))?.try_get(0)?)
    }

    pub async fn script(&mut self, sql: &str) -> Result<()> {
        self.long_script(sql, TIMEOUT).await
    }

    pub async fn long_script(&mut self, sql: &str, timeout: Duration) -> Result<()> {
        self.is_answered = false;
        within(timeout, self.client.batch_execute(sql)).await?;
        self.is_answered = true;
        Ok(())
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.in_transaction = true;
        self.script("BEGIN").await.map_err(Fault::harmless)
    }

    /// Does nothing where no transaction was begun, since each statement was then its own.
    pub async fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) { self.script("COMMIT").await } else { Ok(()) }
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
    let silent = |_| Fault::Cut(format!("it was silent for {} s", timeout.as_secs()));
    Ok(tokio::time::timeout(timeout, work).await.map_err(silent)??)
}

pub(super) struct Pool {
    pub address: Address,
    idle: Mutex<Vec<Session>>,
    turns: Semaphore,
}

pub(super) struct Pooled<'a> {
    /// Holds one session, until it is dropped.
    session: Vec<Session>,
    pool: &'a Pool,
    _turn: SemaphorePermit<'a>,
}

impl Pool {
    pub fn new(address: Address, connections: usize) -> Self {
        Self { address, idle: Mutex::default(), turns: Semaphore::new(connections) }
    }

    pub async fn take(&self) -> Result<Pooled<'_>> {
        let turn = tokio::time::timeout(TIMEOUT, self.turns.acquire()).await.ok().and_then(Result::ok);
        let turn = turn.ok_or_else(|| Fault::Away("all of `postgres.connections` are busy".into()))?;
        let kept = std::iter::from_fn(|| self.idle.lock().pop()).find(|kept| !kept.closed.is_cancelled());
        let session = match kept {
            Some(session) => session,
            None => Session::connect(&self.address, |_| {}).await?,
        };
        Ok(Pooled { session: vec![session], pool: self, _turn: turn })
    }

    /// After a failover they may lead nowhere, and each would cost a caller a timeout to find that out.
    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }
}

impl Deref for Pooled<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session[0]
    }
}

impl DerefMut for Pooled<'_> {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session[0]
    }
}

impl Drop for Pooled<'_> {
    fn drop(&mut self) {
        let reusable = self.session.pop().filter(|session| session.is_answered && !session.in_transaction);
        self.pool.idle.lock().extend(reusable);
    }
}
