//! Identical reads that each spend a call.

use itertools::Itertools;
use paceline_core::reuse::{Repeated, Repeats};

use super::{Code, Finding, percent};

const MIN_REPEATS: u64 = 20;
const MIN_SHARE: f64 = 0.25;

pub(super) fn repeated_reads(seen: &Repeated) -> Option<Finding> {
    let Repeated { reads, repeats, overlapping, unchanged, soon_after, route } = seen;
    let share = *repeats as f64 / *reads as f64;
    if *repeats < MIN_REPEATS || share < MIN_SHARE {
        return None;
    }
    let summary =
        format!("About {} of recent reads repeated an identical one, such as on {route}.", percent(share));
    let seconds = Repeats::SOON.as_secs_f64();
    let remedies = [
        (overlapping, "Set `coalesce = true`, so that those which come together share one call.".to_owned()),
        (
            unchanged,
            "Set `cache = \"revalidate\"` to ask by ETag, and `free_statuses = [304]` if the provider does not \
             count those answers."
                .to_owned(),
        ),
        (soon_after, format!("If an answer may be {seconds} s old, set `cache = \"{seconds}s\"` on its route.")),
    ];
    let worthwhile = remedies.into_iter().filter(|(count, _)| **count as f64 >= MIN_SHARE * *repeats as f64);
    let advice = worthwhile.map(|(_, remedy)| remedy).join(" ");
    Some(Finding { code: Code::RepeatedReads, summary, advice })
}
