//! What nodes tell one another: a byte for the protocol, then postcard. Any change to these types,
//! or to those that they hold, needs a new protocol number.
//!
//! No letter is sent twice. A session whose letters have a gap ends, and the next one starts afresh.

use serde::{Deserialize, Serialize};

use super::{NodeId, Trouble};
use crate::cost::Cost;
use crate::id::AccountId;
use crate::ledger::Claim;
use crate::rules::Tariff;
use crate::scheduler::{Denial, Why};
use crate::signal::Reading;
use crate::time::{Span, Time};

pub(super) const PROTOCOL: u8 = 1;

/// When its `Hello` was sent, on the follower's own clock.
pub(super) type Session = Time;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Letter {
    Hello {
        from: NodeId,
        session: Session,
    },
    Welcome {
        from: NodeId,
        session: Session,
        stamp: Time,
    },
    Report(Report),
    Bulletin(Bulletin),
    /// The keeper has ended this session, or never began it.
    Over {
        session: Session,
    },
}

/// From a follower.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Report {
    pub from: NodeId,
    pub session: Session,
    pub serial: u64,
    /// The stamp and the round of the last letter that it had.
    pub echo: Time,
    pub round: u64,
    /// In the first of a session.
    pub application: Option<Box<Application>>,
    pub notes: Vec<Note>,
    pub leaving: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Application {
    pub terms: Terms,
    /// Its ledger, with what it has spent alone.
    pub copy: Vec<u8>,
}

/// How a node is configured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Terms {
    pub tariff: Tariff,
    /// `None` for a node that wants no seat.
    pub share_for: Option<Span>,
    /// The run that last used its saved ledger.
    pub succeeds: Option<NodeId>,
}

/// From the keeper.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Bulletin {
    pub session: Session,
    pub serial: u64,
    pub stamp: Time,
    pub round: u64,
    pub roster: Option<Vec<u8>>,
    pub copy: Vec<u8>,
    pub bottlenecks: Option<Vec<(Why, usize)>>,
    pub replies: Vec<Reply>,
    pub resigning: bool,
}

/// Calls are numbered by the node that makes them.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Note {
    Ask {
        call: u64,
        claim: Claim,
        cost: Cost,
        place: u64,
        expiry: Time,
    },
    /// The call no longer waits, and any grant for it goes unused.
    Withdraw(u64),
    /// A call in flight, from before this session.
    Adopt {
        call: u64,
        claim: Claim,
        cost: Cost,
        account: AccountId,
        sent: Time,
        heard: bool,
    },
    Hold(u64),
    Written(u64),
    Unsent(u64),
    Answered(u64, Reading),
    Finish(u64, Option<Cost>),
    Rest(AccountId, Time),
    Halt(bool),
    Retune(Box<Tariff>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Granted { call: u64, account: AccountId, probe: bool, at: Time },
    Denied(u64, Denial),
}

impl Letter {
    pub fn seal(&self) -> Vec<u8> {
        // Serialising plain data into memory cannot fail.
        postcard::to_extend(self, vec![PROTOCOL]).unwrap_or_default()
    }

    pub fn open(sealed: &[u8]) -> Result<Self, Trouble> {
        match sealed {
            [PROTOCOL, rest @ ..] => postcard::from_bytes(rest).map_err(|_| Trouble::Garbled),
            [other, ..] => Err(Trouble::Protocol(*other)),
            [] => Err(Trouble::Garbled),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_of_protocol_1_are_read_and_written_as_they_were() {
        for hex in include_str!("letters-protocol-1.txt").lines() {
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let sealed: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
            assert_eq!(Letter::open(&sealed).unwrap().seal(), sealed);
        }
    }

    #[test]
    fn another_protocol_is_named() {
        assert!(matches!(Letter::open(&[2, 0, 0]), Err(Trouble::Protocol(2))));
    }
}
