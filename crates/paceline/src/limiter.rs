//! The handle that users hold.

use std::fmt;
use std::sync::Arc;

use crate::builder::Builder;
use crate::engine::{Engine, Setup, Status};

/// Paces the calls to one provider. Clones are cheap and share its limits, queue and pauses.
#[derive(Clone)]
pub struct Limiter {
    pub(crate) engine: Arc<Engine>,
}

impl Limiter {
    /// A builder with no limits. Such a limiter paces by what the provider's answers say.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Holds every call until [`Limiter::resume`]. Calls in flight go on.
    pub fn pause(&self) {
        self.engine.set_halted(true);
    }

    /// Ends a [`Limiter::pause`]. A pause that the provider asked for stays.
    pub fn resume(&self) {
        self.engine.set_halted(false);
    }

    #[doc(hidden)]
    pub fn setup(&self) -> Arc<Setup> {
        self.engine.setup()
    }

    /// Applies new rules and keys, keeping counts and queues.
    #[doc(hidden)]
    pub fn reconfigure(&self, setup: Setup) {
        self.engine.reconfigure(setup);
    }

    #[doc(hidden)]
    pub fn status(&self) -> Status {
        self.engine.status()
    }

    #[doc(hidden)]
    pub fn fleet(&self) -> Option<paceline_core::fleet::FleetStatus> {
        self.engine.fleet()
    }

    #[doc(hidden)]
    pub fn is_down(&self) -> bool {
        self.engine.down().is_some()
    }

    /// A configured account's name, or the start of a hash.
    #[doc(hidden)]
    pub fn account_name(&self, account: paceline_core::model::AccountId) -> String {
        self.engine.account_name(account)
    }

    /// Turns away every call that waits or would have to, as when the process is about to stop.
    #[doc(hidden)]
    pub fn stop_waiting(&self) {
        self.engine.stop_waiting();
    }

    /// Saves the exact counts. Dropping the last clone does the same.
    #[doc(hidden)]
    pub fn close(&self) {
        self.engine.close();
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("name", &self.engine.name).finish_non_exhaustive()
    }
}
