//! A saved ledger that is damaged and still valid JSON.

use paceline_core::ledger::Ledger;
use paceline_core::model::{Span, WallClock};
use paceline_core::snapshot::Unreadable;

use crate::rig::Rig;
use crate::setup::{Save, classify};

const LIMITS: &str = "['90/day', { rate = '9/s', burst = 90 }, { rate = '90/day', resets = '00:00 UTC' }]";
const EDGES: [&str; 5] = ["0", "-1", "99", "4294967295", "18446744073709551615"];

#[test]
fn any_number_in_the_place_of_another_is_refused_or_can_be_worked_with() {
    // A first guess takes its whole definition from the file, and a ceiling only its count.
    for key in ["limits", "initial_limits"] {
        let mut rig = Rig::new(&format!("{key} = {LIMITS}"));
        let statuses = [[200; 12], [429, 200, 200, 429, 200, 200, 200, 429, 200, 200, 200, 429]].concat();
        statuses.into_iter().for_each(|status| call(&mut rig, status, Span::millis(400)));
        call(&mut rig, 429, Span::SECOND);
        let (saved, stopped) = (String::from_utf8(rig.ledger.save_all()).unwrap(), rig.now);
        assert!(saved.contains("\"pause\"") && saved.contains("\"window_count\""), "{saved}");

        for damaged in with_one_number_replaced(&saved) {
            let wall = WallClock::default().timestamp(stopped);
            match Ledger::restore(damaged.as_bytes(), rig.rules.limit_set.clone(), wall) {
                Ok(restored) => (rig.ledger, rig.now) = restored,
                Err(Unreadable::Damaged(_) | Unreadable::Newer(_)) => continue,
            }
            for (status, seconds) in [(429, 5), (200, 5), (200, 1), (200, 100_000)] {
                call(&mut rig, status, Span::secs(seconds));
            }
            let saved_again = rig.ledger.save_closed(rig.now);
            assert!(Ledger::restore(&saved_again, rig.rules.limit_set.clone(), wall).is_ok(), "{damaged}");
        }
    }
}

/// Waits, and then makes one call if the ledger allows it.
fn call(rig: &mut Rig, status: u16, wait: Span) {
    rig.now += wait;
    let call = classify(&rig.rules, "/", Default::default());
    if let Ok(account) = rig.ledger.check(&call.claim, &call.cost, rig.now) {
        let grant = rig.ledger.grant(&call.claim, account, &call.cost, rig.now);
        rig.answer(grant, status, &[("x-ratelimit-remaining", "50"), ("x-ratelimit-reset", "60")]);
    }
    rig.ledger.status(|_| true, 1, rig.now);
}

fn with_one_number_replaced(text: &str) -> impl Iterator<Item = String> {
    text.match_indices([':', '[', ',']).flat_map(move |(at, _)| {
        let (before, rest) = text.split_at(at + 1);
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        EDGES.into_iter().filter(move |_| after != rest).map(move |edge| [before, edge, after].concat())
    })
}
