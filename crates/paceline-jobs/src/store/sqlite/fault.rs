//! Why SQLite failed, and what to do about it.

use std::fmt::Display;
use std::io;

use rusqlite::ErrorCode;
use rusqlite::ffi::SQLITE_IOERR_WRITE;

use crate::store::StoreError;

pub(super) fn damaged(cause: impl Display) -> StoreError {
    StoreError::Failed(format!(
        "jobs.sqlite is damaged ({cause}); restore the `jobs` folder from a backup, or move that folder \
         away to start with no jobs"
    ))
}

fn full(cause: impl Display) -> StoreError {
    StoreError::Full(format!("the job store cannot be written ({cause}); free some space on its disk"))
}

fn failed(cause: impl Display) -> StoreError {
    StoreError::Failed(format!("the job store failed ({cause}); check the disk of the `data` folder"))
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error().map(|cause| (cause.code, cause.extended_code.get())) {
            Some((ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase, _)) => damaged(error),
            // A quota or a limit on a file's size shows as a failed write.
            Some((ErrorCode::DiskFull, _) | (_, SQLITE_IOERR_WRITE)) => full(error),
            _ => failed(error),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
