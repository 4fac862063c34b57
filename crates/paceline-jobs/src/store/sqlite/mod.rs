//! The embedded store. One process holds it at a time, so its leases lapse only when it is next opened.

mod fault;
mod open;
mod read;
mod row;
mod worker;
mod write;

use std::fs::File;
use std::path::Path;

use async_trait::async_trait;
use jiff::Timestamp;

use self::worker::Worker;
use super::mailbox::Mailbox;
use super::{
    Action, Changes, Claims, Count, Filter, Inserted, Lease, Notification, Room, Step, Store, StoreError,
};
use crate::job::{Answer, Flow, Job, NewJob};

pub struct Sqlite {
    /// Apart from the writer, so that a long listing delays no acknowledgement.
    reader: Worker,
    writer: Worker,
    notifications: Mailbox,
    /// Last, so that it is let go only when both connections have closed.
    _lock: File,
}

impl Sqlite {
    /// Opens or makes the store in `folder`, and brings its format up to date.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let open = || {
            let lock = open::lock(folder)?;
            let (writer, reader) = open::connect(folder, &lock)?;
            Ok(Self {
                reader: Worker::reader(reader)?,
                writer: Worker::writer(writer)?,
                notifications: Mailbox::default(),
                _lock: lock,
            })
        };
        open().map_err(|cause: StoreError| {
            StoreError::Failed(format!("cannot use the job store in {}: {cause}", folder.display()))
        })
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn insert(&self, job: NewJob, max_bytes: u64, now: Timestamp) -> Result<Inserted, StoreError> {
        let inserted = self.writer.run(move |db| write::submit(db, &job, max_bytes, now)).await?;
        let (inserted, notifications) = inserted.ok_or_else(|| StoreError::past_its_bound(max_bytes))?;
        self.notifications.post(notifications);
        Ok(inserted)
    }

    async fn claim(&self, flow: Flow, room: Room, now: Timestamp) -> Result<Claims, StoreError> {
        self.writer.run(move |db| write::claim(db, flow, room, now)).await
    }

    async fn record(
        &self,
        lease: Lease,
        step: Step,
        now: Timestamp,
    ) -> Result<Option<Vec<Flow>>, StoreError> {
        self.writer.run(move |db| write::record(db, lease, &step, now)).await
    }

    async fn change(&self, jobs: Vec<i64>, action: Action, now: Timestamp) -> Result<Changes, StoreError> {
        self.writer.run(move |db| write::change(db, &jobs, action, now)).await
    }

    async fn purge(&self, time: Timestamp) -> Result<Option<Timestamp>, StoreError> {
        self.writer.run(move |db| write::purge(db, time)).await
    }

    async fn list(&self, filter: Filter, limit: usize) -> Result<Vec<Job>, StoreError> {
        self.reader.run(move |db| read::list(db, &filter, limit)).await
    }

    async fn answer(&self, job: i64) -> Result<Option<Answer>, StoreError> {
        self.reader.run(move |db| read::answer(db, job)).await
    }

    async fn summary(&self) -> Result<Vec<Count>, StoreError> {
        self.reader.run(read::summary).await
    }

    async fn flows(&self) -> Result<Vec<(Flow, Timestamp)>, StoreError> {
        self.reader.run(read::flows).await
    }

    async fn notifications(&self) -> Vec<Notification> {
        self.notifications.collect().await
    }
}
