//! The two sides' figures, side by side.

use std::time::Duration;

use super::shop::Shop;
use super::workers::{CALLS, Score};
use crate::commands::simulate::text::brief;

const ROWS: [&str; 7] = [
    "Calls done",
    "Refused with 429",
    "Urgent call, median",
    "Urgent call, 95th percentile",
    "Urgent call, slowest",
    "Duplicate orders",
    "All work ended after",
];

const NOTE: &str = "Refusals and duplicates were counted by the shops. Both honour idempotency keys:
the retry loop sends none, and Paceline adds one to each order.";

/// The retry loop's side comes first.
pub fn draw(sides: [(&Score, &Shop); 2]) -> String {
    let [plain, paced] = sides.map(|(score, shop)| column(score, shop));
    let line = |name: &str, plain: &str, paced: &str| format!("  {name:<30}{plain:>12}{paced:>14}\n");
    let rows =
        ROWS.iter().zip(plain.iter().zip(&paced)).map(|(name, (plain, paced))| line(name, plain, paced));
    let (head, rule) = (line("", "Retry loop", "Paceline"), "─".repeat(56));
    format!("{head}  {rule}\n{}\n{NOTE}", rows.collect::<String>())
}

fn column(score: &Score, shop: &Shop) -> [String; ROWS.len()] {
    let mut urgent = score.urgent.clone();
    urgent.sort_unstable();
    let time = |time: Option<Duration>| time.map_or("-".into(), |time| brief(time.as_secs_f64()));
    let percentile =
        |percent: usize| time(urgent.get((urgent.len() * percent).div_ceil(100).saturating_sub(1)).copied());
    [
        format!("{} of {CALLS}", score.done),
        shop.refusals().to_string(),
        percentile(50),
        percentile(95),
        percentile(100),
        shop.duplicates().to_string(),
        time(score.took),
    ]
}
