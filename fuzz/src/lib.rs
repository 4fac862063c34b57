//! What several targets share. A value that was read is also used, since that is where it overflows.

use std::time::Duration;

use jiff::Timestamp;
use libfuzzer_sys::fuzzer_mutate;
use paceline_core::config::Settings;
use paceline_core::ledger::Ledger;
use paceline_core::model::{Time, WallClock};
use paceline_core::rules::{CallOptions, Request, Rules};
use paceline_core::signal::Reading;

pub const NOW: Timestamp = Timestamp::constant(1_790_234_880, 0);

pub fn rules(settings: &str) -> Rules {
    Settings::parse(settings).unwrap().into_rules(settings, &|_| Err(String::new())).unwrap()
}

pub fn new_ledger(rules: &Rules) -> (Ledger, Time) {
    let clock = WallClock::default();
    (Ledger::new(rules.limit_set.clone(), clock), clock.time(NOW))
}

/// Makes a few calls on each account, which all get one answer. What the ledger then saves must be readable.
pub fn make_calls((mut ledger, mut now): (Ledger, Time), rules: &Rules, answer: &Reading) {
    let request = Request::line(&http::Method::POST, "/orders/7");
    let Ok(mut call) = rules.classify(request, &CallOptions::default()) else { return };
    let saved = ledger.status(|_| true, 10, now).into_iter().map(|scope| scope.account_id);
    let accounts: Vec<_> = saved.chain([call.claim.account]).collect();
    for gap_ms in [0, 20, 1_500, 90_000, 100_000_000] {
        now += Duration::from_millis(gap_ms).into();
        for account in &accounts {
            call.claim.account = *account;
            let Ok(account) = ledger.check(&call.claim, &call.cost, now) else { continue };
            let mut grant = ledger.grant(&call.claim, account, &call.cost, now);
            ledger.answered(&mut grant, answer, now);
            ledger.finish(grant, None, now);
        }
    }
    ledger.status(|_| true, 10, now);
    let whole = ledger.whole();
    let saved = [whole.head.encode(), ledger.snapshot(&whole.scopes).encode()].concat();
    Ledger::restore(&saved, rules.limit_set.clone(), NOW).unwrap();
}

const EDGES: &str = "0 1 -1 99 0.0000000001 1e308 -1e308 4294967295 9223372036854775807 -9223372036854775808 \
                     18446744073709551615 999999999999999999999999999999";

/// Half of the time, it puts a number from the edge of some type in the place of another. libFuzzer's own
/// changes seldom replace a whole number and leave the syntax around it.
pub fn mutate(data: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let is_numeral = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
    let mut runs: Vec<&[u8]> = data[..size].chunk_by(|a, b| is_numeral(a) == is_numeral(b)).collect();
    let numbers: Vec<_> = (0..runs.len()).filter(|at| runs[*at][0].is_ascii_digit()).collect();
    let edge = random.choice(EDGES.split(' ').collect::<Vec<_>>()).filter(|_| random.bool());
    let Some((at, edge)) = random.choice(numbers).zip(edge) else { return fuzzer_mutate(data, size, most) };
    runs[at] = edge.as_bytes();
    let changed = runs.concat();
    let size = changed.len().min(most);
    data[..size].copy_from_slice(&changed[..size]);
    size
}
