//! Series about jobs.

use std::collections::BTreeSet;

use jiff::Timestamp;
use paceline_jobs::State;
use paceline_jobs::store::Count;
use strum::VariantArray;

use super::page::{Family, Page};

const JOBS: Family = ("jobs", "Stored jobs, by state.");
const OLDEST: Family =
    ("oldest_job_age_seconds", "The time since the oldest job in a state was stored, or 0.");

/// `counts` may also name webhooks, and providers that have left the configuration.
pub(super) fn jobs<'a>(page: &mut Page, configured: impl Iterator<Item = &'a str>, counts: &'a [Count]) {
    let now = Timestamp::now();
    for provider in configured.chain(counts.iter().map(|count| &*count.provider)).collect::<BTreeSet<_>>() {
        provider.clone_into(&mut page.provider);
        for &state in State::VARIANTS {
            let count = counts.iter().find(|count| count.provider == provider && count.state == state);
            let labels = [("state", state.as_str())];
            page.gauge(JOBS, &labels, count.map_or(0.0, |count| count.jobs as f64));
            if !state.has_ended() {
                let age = count.map_or(0.0, |count| now.duration_since(count.oldest).as_secs_f64());
                page.gauge(OLDEST, &labels, age.max(0.0));
            }
        }
    }
}
