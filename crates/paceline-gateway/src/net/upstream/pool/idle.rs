//! How long a connection may have been idle for a write that cannot be repeated.
//!
//! A request that crosses the server's close gets no answer, and nothing shows whether it was read.
//! Few servers state their idle timeout, so it is learned from the connections that lie in the pool.

use std::time::Duration;

/// No server is expected to close a connection this soon.
const YOUNG: Duration = Duration::from_millis(250);

/// What is known of one host's idle timeout.
#[derive(Default)]
pub(super) struct IdleTimeout {
    /// A connection was still open after this long.
    at_least: Duration,
    /// A connection was closed after this long.
    at_most: Option<Duration>,
}

impl IdleTimeout {
    /// Half of what is known leaves the other half for the round trip.
    pub fn is_safe(&self, idle: Duration) -> bool {
        idle <= YOUNG.max(self.at_least / 2) && self.at_most.is_none_or(|timeout| idle <= timeout / 2)
    }

    pub fn note(&mut self, idle: Duration, is_open: bool) {
        if is_open {
            self.at_least = self.at_least.max(idle);
            self.at_most = self.at_most.filter(|timeout| *timeout > idle);
        } else {
            if idle <= self.at_least {
                self.at_least = Duration::ZERO;
            }
            self.at_most = Some(self.at_most.map_or(idle, |timeout| timeout.min(idle)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn longest_safe_ms(seen: &[(u64, bool)]) -> u64 {
        let mut timeout = IdleTimeout::default();
        for &(idle_ms, is_open) in seen {
            timeout.note(Duration::from_millis(idle_ms), is_open);
        }
        (0..60_000).take_while(|ms| timeout.is_safe(Duration::from_millis(*ms))).last().unwrap()
    }

    #[test]
    fn trust_grows_with_open_connections_and_falls_with_closed_ones() {
        assert_eq!(longest_safe_ms(&[]), 250);
        assert_eq!(longest_safe_ms(&[(1000, true), (2000, false)]), 500);
        assert_eq!(longest_safe_ms(&[(30_000, true)]), 15_000);
        assert_eq!(longest_safe_ms(&[(200, false)]), 100);
        assert_eq!(longest_safe_ms(&[(30_000, true), (1000, false)]), 250, "the timeout was lowered");
        assert_eq!(longest_safe_ms(&[(10, false), (8000, true)]), 4000, "the server was only restarted");
    }
}
