//! Tells metrics and findings what an engine does.

use std::time::Duration;

use paceline_core::ledger::Notice;
use paceline_core::model::{AccountId, Endpoint, Lane};
use paceline_core::retry::{Decision, Ending};

/// Called on the path of every call, outside the engine's lock, so it must be quick.
pub trait Observer: Send + Sync {
    /// A call has got its turn, or has been turned away.
    fn waited(&self, lane: Lane, waited: Duration, admitted: bool);

    /// An attempt has ended.
    fn attempted(&self, attempt: &Attempted<'_>);

    /// The ledger has found something out about a scope.
    fn noticed(&self, notice: &Notice);
}

/// One attempt, as an [`Observer`] sees it.
pub struct Attempted<'a> {
    pub account: AccountId,
    pub caller: Option<&'a str>,
    pub lane: Lane,
    pub endpoint: Endpoint,
    /// For a refusal that pauses the whole account and may concern only this route: the route, as a `match`.
    pub route: Option<&'a str>,
    pub ending: Ending<'a>,
    /// From sending to the response's head, or to the failure.
    pub took: Duration,
    /// `None` where another key is tried at once.
    pub decision: Option<&'a Decision>,
}
