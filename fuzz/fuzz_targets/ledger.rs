//! The input is a ledger's saved file. One from a data folder's `ledgers/` makes a good seed.

#![no_main]

use std::sync::LazyLock;

use jiff::Timestamp;
use libfuzzer_sys::fuzz_target;
use paceline_core::config::Settings;
use paceline_core::ledger::Ledger;
use paceline_core::rules::{Request, Rules, Wishes};

const LIMITS: &str = "limits = ['10/s', '500/hour', { rate = '2/min', burst = 9 }, { rate = '900/day', resets = '00:00 UTC' }]";

static RULES: LazyLock<Rules> =
    LazyLock::new(|| Settings::parse(LIMITS).unwrap().into_rules(LIMITS, &|_| Err(String::new())).unwrap());

fuzz_target!(|saved: &[u8]| {
    let wall = Timestamp::from_second(1_800_000_000).unwrap();
    let Ok((mut ledger, now)) = Ledger::restore(saved, RULES.tariff.clone(), wall) else { return };
    let request = Request { method: &http::Method::GET, path: "/", headers: None, body: None };
    let call = RULES.classify(request, Wishes::default(), 1).unwrap();
    if let Ok(account) = ledger.check(&call.claim, &call.cost, now) {
        let grant = ledger.grant(&call.claim, account, &call.cost, now);
        ledger.finish(grant, None, now);
    }
    ledger.status(10, now);
    assert!(Ledger::restore(&ledger.save_closed(now), RULES.tariff.clone(), wall).is_ok());
});
