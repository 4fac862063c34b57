//! Why a statement failed, in words that hold no part of the URL's secrets and none of a job.

use std::error::Error;
use std::io;

use tokio_postgres::error::{DbError, Severity};

use super::tls;
use crate::store::StoreError;

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    /// Nothing was changed, and waiting may help.
    #[error("PostgreSQL cannot be used just now ({0}); no stored job is lost, so try again shortly")]
    Away(String),
    /// The statement was sent, and no answer came.
    #[error("PostgreSQL gave no answer ({0}); no stored job is lost, so try again shortly")]
    Cut(String),
    #[error("PostgreSQL cannot write ({0}); free some space on its disk")]
    Full(String),
    /// Somebody must mend something.
    #[error("cannot use the job store in PostgreSQL: {0}")]
    Refused(String),
}

impl Fault {
    /// For a failure at a point where nothing can have been committed.
    pub fn harmless(self) -> Self {
        match self {
            Self::Cut(cause) => Self::Away(cause),
            other => other,
        }
    }

    pub fn damaged(what: &str) -> Self {
        Self::Refused(format!("{what} is damaged; restore the schema `paceline` from a backup"))
    }

    /// Only the server's message is used, since its detail quotes values.
    fn stated(error: &DbError) -> Self {
        let message = error.message().to_owned();
        let refused = |remedy| Self::Refused(format!("{message}; {remedy}"));
        let code = error.code().code();
        match (code.get(..2).unwrap_or_default(), code) {
            ("28", _) => refused("check the user and password in `postgres`, and the server's pg_hba.conf"),
            (_, "3D000") => refused("create the database, or correct its name in `postgres`"),
            (_, "42501") => refused("the user must own the schema `paceline`, or be allowed to create it"),
            (_, "53100") => Self::Full(message),
            // A session can be ended between its commit and its answer.
            _ if error.parsed_severity() != Some(Severity::Error) => Self::Cut(message),
            // Connections, a standby, deadlocks, resources, locks, an operator, and the system.
            ("08" | "25" | "40" | "53" | "55" | "57" | "58", _) => Self::Away(message),
            _ => refused("see the server's log"),
        }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(stated) = error.as_db_error() {
            return Self::stated(stated);
        }
        let words = error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
        match error.source().and_then(|source| source.downcast_ref::<io::Error>()) {
            Some(io) if let Some(cause) = io.get_ref().and_then(|inner| inner.downcast_ref()) => {
                Self::Refused(format!("{words}; {}", tls::remedy(cause)))
            }
            None if !error.is_closed() => Self::Refused(format!("{words}; check the `postgres` setting")),
            _ => Self::Cut(words),
        }
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Full(_) => Self::Full(fault.to_string()),
            _ => Self::Failed(fault.to_string()),
        }
    }
}
