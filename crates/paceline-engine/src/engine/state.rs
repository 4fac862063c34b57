//! What the engine's one lock guards.

use paceline_core::admission::Admission;
use paceline_core::breaker::{Breakers, Deployments};
use paceline_core::ledger::Ledger;
use paceline_core::model::{AccountId, Span, Time};
use paceline_core::observation::Observation;
use paceline_core::retry::RetryBudget;

use super::clock::Clock;
use super::queue::Queue;
use super::setup::Setup;

pub(crate) struct State {
    pub admission: Admission,
    pub budget: RetryBudget,
    pub breakers: Breakers,
    pub deployments: Deployments,
    pub observation: Observation,
    pub random: fastrand::Rng,
    pub queue: Queue,
    #[cfg(feature = "redis")]
    pub(super) link: Option<super::link::Link>,
    pub(super) next_clock_check: Time,
}

impl State {
    pub(super) fn rested_until(&self, setup: &Setup, account: AccountId) -> Time {
        let next_probe = self.deployments.down(account).map(|(_, time)| time);
        setup.keys.rested_until(account).max(next_probe.unwrap_or_default())
    }

    pub(super) fn follow_system_clock(&mut self, clock: &Clock, now: Time) {
        if now >= self.next_clock_check {
            self.next_clock_check = now + Span::SECOND;
            if let Some(wall) = clock.wall() {
                self.admission.set_system_clock(wall);
            }
        }
    }

    /// Hands out the grants that are due, and lets the task at Redis know if it has something to send.
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    pub(super) fn wake_waiters(&mut self, provider: &str, now: Time) {
        self.queue.deliver(&mut self.admission, now);
        #[cfg(feature = "redis")]
        if let (Some(link), Some(node)) = (&mut self.link, self.admission.node()) {
            link.attend(node, provider);
        }
    }
}

impl AsMut<Ledger> for State {
    fn as_mut(&mut self) -> &mut Ledger {
        self.admission.ledger()
    }
}
