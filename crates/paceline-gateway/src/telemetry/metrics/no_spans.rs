//! Takes the place of `spans.rs` without the `otlp` feature, and compiles to nothing.

use std::time::Duration;

use http::HeaderMap;
use paceline_engine::Attempted;

use paceline_core::retry::AttemptResult;

pub(crate) fn start() -> Result<(), String> {
    Ok(())
}

pub(crate) fn flush() {}

pub(crate) struct Trace;

impl Trace {
    pub fn of(_: &HeaderMap) -> Self {
        Self
    }

    pub fn around<F: Future>(self, call: F) -> F {
        call
    }
}

pub(crate) fn wait(_provider: &str, _lane: &str, _waited: Duration, _admitted: bool) {}

pub(crate) fn attempt(_provider: &str, _: &Attempted<'_>, _: AttemptResult) {}
