//! A cap on calls in flight.

use super::{Constraint, Context, Demand};
use crate::model::Time;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Concurrency {
    pub configured: Option<u32>,
    /// From the provider's answers.
    pub stated: Option<u32>,
}

impl Concurrency {
    pub fn cap(self) -> Option<u32> {
        self.configured.into_iter().chain(self.stated).min()
    }
}

impl Constraint for Concurrency {
    fn ready_at(&mut self, demand: &Demand<'_>, _: f64, cx: &Context<'_>) -> Time {
        if self.cap().is_some_and(|cap| demand.in_flight >= cap) { Time::UNKNOWN } else { cx.now }
    }
}
