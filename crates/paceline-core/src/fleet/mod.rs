//! Several processes on one budget.
//!
//! One node, the *leader*, holds a lease in the store and runs the ledger and the scheduler for all.
//! The others *follow*: they send it their calls and reports in messages, and get back grants and
//! copies of the ledger. A node that loses the leader goes on *alone* from its copy, on its
//! share of each limit, or holds its calls.
//!
//! The store only carries messages, keeps the lease and the last copy, and tells the time. Whoever
//! drives a [`Node`] takes each [`StoreRequest`] to the store, and brings back its [`StoreResponse`] and the messages.

mod calls;
mod follower;
mod leader;
mod message;
mod node;
mod request;
mod roster;
mod server;
mod timeline;

use serde::{Deserialize, Serialize};

pub use self::calls::RemoteGrant;
pub use self::node::{FleetStatus, Mode, Node};
pub use self::request::{FleetError, LeaseAction, Save, StoreRequest, StoreResponse};
use crate::model::Span;

/// One run of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// The version of the messages between nodes.
const PROTOCOL: u8 = 1;

/// How often the leader writes to every node.
const HEARTBEAT_INTERVAL: Span = Span::millis(200);
/// A node counts as alive for this long after the leader sent the last message that it has answered. The
/// leader trusts its lease for as long after it asked to renew it.
const LIVENESS_TIMEOUT: Span = Span::millis(600);
/// Longer than [`LIVENESS_TIMEOUT`], so that a leader has stopped before the next is elected.
pub const LEASE: Span = Span::millis(800);
/// For how long after a message a follower leaves its share to the leader. Longer than [`LIVENESS_TIMEOUT`],
/// so that the leader withholds a share before its owner spends it.
const FALLBACK_DELAY: Span = Span::millis(900);
/// For how long a silent node's calls in flight keep their concurrency slots.
const SLOT_LEASE: Span = Span::secs(5);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_stops_before_its_lease_ends_and_that_before_a_share_is_spent() {
        assert!(LIVENESS_TIMEOUT + node::TIMEOUT_CHECK_INTERVAL < LEASE && LEASE < FALLBACK_DELAY);
    }
}
