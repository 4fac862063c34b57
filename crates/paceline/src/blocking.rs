//! The same waits, for plain threads.

use http::Method;

use crate::error::Error;
use crate::limiter::Limiter;
use crate::options::Options;
use crate::permit::{Completion, Permit};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    crate::background::runtime().block_on(future)
}

impl Limiter {
    /// [`Limiter::acquire`] for a thread outside any async runtime.
    ///
    /// # Panics
    ///
    /// Inside an async task, where it would stall the runtime; and if no thread can be started.
    pub fn acquire_blocking(&self) -> Result<Permit, Error> {
        block_on(self.acquire())
    }

    /// [`Limiter::acquire_for`] for a thread. It panics where [`Limiter::acquire_blocking`] does.
    pub fn acquire_for_blocking(
        &self,
        method: &Method,
        path: &str,
        options: &Options,
    ) -> Result<Permit, Error> {
        block_on(self.acquire_for(method, path, options))
    }
}

impl Completion {
    /// [`Completion::retry`] for a thread. It panics where [`Limiter::acquire_blocking`] does.
    pub fn retry_blocking(self) -> Result<Option<Permit>, Error> {
        block_on(self.retry())
    }
}
