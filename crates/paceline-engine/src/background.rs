//! One thread for the whole process, for work that cannot count on a runtime of the user's.

use std::future::pending;
use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle};

pub(crate) const THREAD_NAME: &str = "paceline-shared";

/// It keeps time for blocked callers, runs key commands, and talks to Redis. It panics if no thread can be started.
pub fn runtime() -> &'static Handle {
    static RUNTIME: OnceLock<Handle> = OnceLock::new();
    RUNTIME.get_or_init(|| {
        let runtime =
            Builder::new_current_thread().enable_all().build().expect("cannot start Paceline's timers");
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name(THREAD_NAME.into());
        thread.spawn(move || runtime.block_on(pending::<()>())).expect("cannot start Paceline's thread");
        handle
    })
}
