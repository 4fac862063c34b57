//! How long a call may wait.

use std::time::Duration;

use super::Rules;
use super::request::CallOptions;
use crate::model::Lane;

/// The rest of a caller's timeout is left for the answer, or for a deferral to reach it.
const TIMEOUT_FOR_SENDING: f64 = 0.95;
/// OpenAI's SDKs sleep for no longer than the first of these, and Anthropic's for as long as they are told.
const WORTH_SLEEPING: (Duration, Duration) = (Duration::from_secs(120), Duration::from_secs(1200));

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For a pause, or between two attempts.
    pub max_wait: Duration,
    /// For a turn in the queue. It is never shorter.
    pub in_queue: Duration,
    /// For all attempts together.
    pub deadline: Option<Duration>,
    adds_up_waits: bool,
}

impl Patience {
    /// What is left after waits of this length in all, of which `ongoing` is part of the present one.
    pub fn after(self, in_all: Duration, ongoing: Duration) -> Self {
        let waited = if self.adds_up_waits { in_all } else { ongoing };
        Self {
            max_wait: self.max_wait.saturating_sub(waited),
            in_queue: self.in_queue.saturating_sub(waited),
            ..self
        }
    }
}

impl Rules {
    pub(super) fn patience(&self, lane: Lane, options: &CallOptions) -> Patience {
        let written = options.max_wait.or(self.lanes.max_wait(lane));
        let max_wait = written.unwrap_or(self.retry.max_wait);
        let timeout = options.timeout.filter(|_| written.is_none() && !self.is_max_wait_written);
        let by_timeout = options.timeout.map(|timeout| timeout.mul_f64(TIMEOUT_FOR_SENDING));
        Patience {
            max_wait,
            in_queue: timeout.map_or(max_wait, |timeout| timeout.max(max_wait)),
            deadline: options.deadline.or(self.deadline.into_iter().chain(by_timeout).min()),
            adds_up_waits: options.adds_up_waits,
        }
    }
}

/// Whether a deferral is so far past the `bound` on its wait that an SDK should fail, and not sleep through it.
pub fn is_far_off(wait: Duration, bound: Duration) -> bool {
    wait > bound.saturating_mul(2).clamp(WORTH_SLEEPING.0, WORTH_SLEEPING.1)
}
