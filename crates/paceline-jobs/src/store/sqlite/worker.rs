//! A thread that owns a connection. Whatever has queued up during one commit shares the next.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::{Semaphore, oneshot};

use crate::store::{Result, StoreError};

/// Tasks past this wait their turn to join the queue.
const MAX_QUEUED: usize = 512;
/// After this long without a write, the log is emptied, since it holds old copies of erased requests.
const QUIET: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    room: Semaphore,
    /// `None` only while it is being dropped.
    running: Option<(Queue, JoinHandle<()>)>,
}

type Queue = mpsc::Sender<Box<dyn Task>>;
type Tasks = Receiver<Box<dyn Task>>;

trait Task: Send {
    /// Runs again if its transaction fails for another task's sake.
    fn run(&mut self, db: &Connection) -> rusqlite::Result<()>;
    fn reply(self: Box<Self>, committed: Result<()>);
}

struct Pending<F, T> {
    work: F,
    result: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: Fn(&Connection) -> rusqlite::Result<T> + Send, T: Send> Task for Pending<F, T> {
    fn run(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.result = Some((self.work)(db)?);
        Ok(())
    }

    fn reply(self: Box<Self>, committed: Result<()>) {
        let Self { result, reply, .. } = *self;
        // Nobody listens if the caller has hung up.
        let _ = reply.send(committed.and_then(|()| result.ok_or_else(stopped)));
    }
}

impl Worker {
    pub fn reader(name: &str, db: Connection) -> std::io::Result<Self> {
        Self::start(name, move |tasks| {
            for task in tasks {
                commit(&db, vec![task]);
            }
        })
    }

    pub fn writer(db: Connection) -> std::io::Result<Self> {
        Self::start("jobs-writer", move |tasks| {
            while let Some(first) = next_write(&db, &tasks) {
                commit(&db, std::iter::once(first).chain(tasks.try_iter().take(MAX_QUEUED)).collect());
            }
        })
    }

    fn start(name: &str, serve: impl FnOnce(Tasks) + Send + 'static) -> std::io::Result<Self> {
        let (queue, tasks) = mpsc::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(|| serve(tasks))?;
        Ok(Self { room: Semaphore::new(MAX_QUEUED), running: Some((queue, thread)) })
    }

    /// Runs `work` in a transaction, and returns once that is on disk.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let _place = self.room.acquire().await.map_err(|_| stopped())?;
        let (reply, replied) = oneshot::channel();
        let (queue, _) = self.running.as_ref().ok_or_else(stopped)?;
        queue.send(Box::new(Pending { work, result: None, reply })).map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())?
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.running.take() {
            drop(queue);
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

fn next_write(db: &Connection, tasks: &Tasks) -> Option<Box<dyn Task>> {
    match tasks.recv_timeout(QUIET) {
        Err(RecvTimeoutError::Timeout) => {
            if let Err(error) = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)") {
                tracing::warn!(%error, "cannot empty the job store's log");
            }
            tasks.recv().ok()
        }
        received => received.ok(),
    }
}

fn commit(db: &Connection, mut tasks: Vec<Box<dyn Task>>) {
    let committed = db.unchecked_transaction().and_then(|transaction| {
        tasks.iter_mut().try_for_each(|task| task.run(&transaction))?;
        transaction.commit()
    });
    if committed.is_err() && tasks.len() > 1 {
        // A job that does not fit on the disk must not fail the small change beside it.
        for task in tasks {
            commit(db, vec![task]);
        }
        return;
    }
    let committed = committed.map_err(StoreError::from);
    for task in tasks {
        task.reply(committed.clone());
    }
}

fn stopped() -> StoreError {
    StoreError::Failed("the job store's thread has stopped; restart Paceline".into())
}
