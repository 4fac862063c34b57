//! Why SQLite failed, and what to do about it.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use rusqlite::ErrorCode;
use rusqlite::ffi::{SQLITE_IOERR_SHMOPEN, SQLITE_IOERR_SHMSIZE, SQLITE_IOERR_WRITE};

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

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error().map(|cause| (cause.code, cause.extended_code.get())) {
            Some((ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase, _)) => damaged(error),
            // With no inode left, the log cannot be created.
            Some((ErrorCode::DiskFull | ErrorCode::CannotOpen, _)) => full(error),
            // A quota, a limit on a file's size, or no room for the log's index shows as an I/O error.
            Some((_, SQLITE_IOERR_WRITE | SQLITE_IOERR_SHMOPEN | SQLITE_IOERR_SHMSIZE)) => full(error),
            _ => Self::Failed(format!("the job store failed ({error}); check the disk of the `data` folder")),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => full(error),
            _ => Self::Failed(error.to_string()),
        }
    }
}
