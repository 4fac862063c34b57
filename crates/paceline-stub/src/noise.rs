//! Refusals that have nothing to do with the limits.

use std::time::Duration;

use crate::{Arrival, Reply};

#[derive(Debug)]
pub(crate) struct Noise {
    pub(crate) share: f64,
    pub(crate) path_prefixes: Vec<String>,
    pub(crate) wait: Option<Duration>,
    /// Its seed is fixed, so that a test is refused in the same places each time.
    random: fastrand::Rng,
}

impl Default for Noise {
    fn default() -> Self {
        Self { share: 0.0, path_prefixes: Vec::new(), wait: None, random: fastrand::Rng::with_seed(1) }
    }
}

impl Noise {
    pub(crate) fn refusal(&mut self, arrival: &Arrival) -> Option<Reply> {
        let is_barred = self.path_prefixes.iter().any(|prefix| arrival.path().starts_with(prefix));
        (is_barred || self.random.f64() < self.share).then(|| match self.wait {
            Some(wait) => Reply::status(429).header("retry-after", &wait.as_secs_f64().ceil().to_string()),
            None => Reply::status(429),
        })
    }
}
