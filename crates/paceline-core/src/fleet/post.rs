//! What a node asks of the store, in one atomic step, and what it gets back.

use jiff::Timestamp;

use super::NodeId;
use super::letter::PROTOCOL;
use crate::ledger::Unreadable;

#[derive(Debug, Default)]
pub struct Post {
    pub wish: Wish,
    /// Each goes to the end of its reader's inbox.
    pub letters: Vec<(NodeId, Vec<u8>)>,
    pub ledger: Save,
    /// Replaces the stored one.
    pub roster: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wish {
    /// Leaves the lease alone.
    #[default]
    Watch,
    /// Takes the lease if nobody else has it.
    Stand,
    /// Renews the lease. If it is not ours, nothing of the post is done.
    Keep,
    /// As `Keep`, but ends the lease.
    Resign,
}

#[derive(Debug, Default)]
pub enum Save {
    #[default]
    Nothing,
    Append(Vec<u8>),
    Replace(Vec<u8>),
}

#[derive(Debug)]
pub struct Receipt {
    pub time: Timestamp,
    /// Who has the lease now.
    pub keeper: Option<NodeId>,
    /// The store holds no roster: it is new, or has lost its data.
    pub is_blank: bool,
    /// What is stored, for a node that stood and won.
    pub ledger: Option<Vec<u8>>,
    pub roster: Option<Vec<u8>>,
}

/// Something from the store that a node cannot use.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("another node speaks protocol {0} and this one {PROTOCOL}; run the same Paceline on all")]
    Protocol(u8),
    #[error("a letter cannot be read; see that nothing else writes to keys with this `prefix`")]
    Garbled,
    #[error("the shared ledger is in format {0}, which is newer than this Paceline; upgrade it")]
    Newer(u32),
    #[error("the shared ledger is damaged; delete this provider's keys, and the nodes will restore them")]
    Damaged,
}

impl From<Unreadable> for Trouble {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Newer(format) => Self::Newer(format),
            Unreadable::Damaged(_) => Self::Damaged,
        }
    }
}
