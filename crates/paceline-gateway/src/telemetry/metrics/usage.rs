//! Usage by caller and model. Tenants and accounts are unbounded, and are left to `/v1/usage`.

use super::page::{Family, Page};
use crate::telemetry::usage::Table;

const CALLS: Family = ("usage_calls_total", "Calls that got a turn, however many attempts each took.");
const REFUSALS: Family = ("usage_refusals_total", "Attempts that the provider refused.");
const DEFERRALS: Family = ("usage_deferrals_total", "Held calls that were deferred.");
const SAVED: Family = ("usage_saved_calls_total", "Calls that were shared, cached, free or replaced.");
const WAIT: Family = ("usage_wait_seconds_total", "The time that calls have waited.");
const COST: Family = ("usage_cost_total", "What calls have cost, in each unit.");

pub(super) fn usage(page: &mut Page, totals: &Table) {
    for (key, figures) in totals.rows() {
        let labels = [("caller", &key.caller), ("model", &key.model)]
            .map(|(name, value)| (name, value.as_deref().unwrap_or_default()));
        page.counter(CALLS, &labels, figures.calls);
        page.counter(REFUSALS, &labels, figures.refusals);
        page.counter(DEFERRALS, &labels, figures.deferrals);
        page.counter(SAVED, &labels, figures.saved);
        page.seconds(WAIT, &labels, figures.waited_s);
        for (unit, amount) in &figures.costs {
            page.counter(COST, &[labels[0], labels[1], ("unit", unit)], *amount);
        }
    }
}
