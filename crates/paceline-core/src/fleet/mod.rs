//! Several processes on one budget.
//!
//! One node, the *keeper*, holds a lease in the store and runs the ledger and the scheduler for all.
//! The others *follow*: they send it their calls and reports in letters, and get back grants and
//! copies of the ledger. A node that loses the keeper goes on *alone* from its copy, on the share
//! that its seat stands for, or holds its calls.
//!
//! The store only carries letters, keeps the lease and the last copy, and tells the time. Whoever
//! drives a [`Node`] takes each [`Post`] to the store, and brings back its [`Receipt`] and the letters.

mod calls;
mod desk;
mod follower;
mod keeper;
mod letter;
mod node;
mod post;
mod roster;
mod timeline;

pub use self::calls::Loan;
pub use self::node::{FleetStatus, Mode, Node};
pub use self::post::{Post, Receipt, Save, Trouble, Wish};
use crate::time::Span;

/// One run of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct NodeId(pub u64);

/// How often the keeper writes to every node.
const BEAT: Span = Span::millis(200);
/// For how long after it was sent a letter that has been answered shows that its reader is there.
/// The same goes for a post and the lease.
const PRESENT: Span = Span::millis(600);
/// Longer than [`PRESENT`], so that a keeper has stopped before the next is elected.
pub const LEASE: Span = Span::millis(800);
/// For how long after a letter a follower leaves its share to the keeper. Longer than [`PRESENT`],
/// so that the keeper withholds a share before its owner spends it.
const LOYAL: Span = Span::millis(900);
/// For how long a silent node's calls in flight keep their concurrency slots.
const SLOT_LEASE: Span = Span::secs(5);
