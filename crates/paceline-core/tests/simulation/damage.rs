//! A saved ledger that is damaged and still valid JSON.

use paceline_core::ledger::{Ledger, Unreadable};
use paceline_core::time::{Span, WallClock};

use crate::desk::Desk;
use crate::setup::classify;

const LIMITS: &str = "['90/day', { rate = '9/s', burst = 90 }, { rate = '90/day', resets = '00:00 UTC' }]";
const EDGES: [&str; 5] = ["0", "-1", "99", "4294967295", "18446744073709551615"];

#[test]
fn any_number_in_the_place_of_another_is_refused_or_can_be_worked_with() {
    // A first guess takes its whole definition from the file, and a ceiling only its count.
    for key in ["limits", "initial_limits"] {
        let mut desk = Desk::new(&format!("{key} = {LIMITS}"));
        let statuses = [[200; 12], [429, 200, 200, 429, 200, 200, 200, 429, 200, 200, 200, 429]].concat();
        statuses.into_iter().for_each(|status| call(&mut desk, status, Span::millis(400)));
        call(&mut desk, 429, Span::SECOND);
        let (saved, stopped) = (String::from_utf8(desk.ledger.save_all()).unwrap(), desk.now);
        assert!(saved.contains("\"pause\"") && saved.contains("\"window_count\""), "{saved}");

        for damaged in with_one_number_replaced(&saved) {
            let wall = WallClock::default().timestamp(stopped);
            match Ledger::restore(damaged.as_bytes(), desk.rules.tariff.clone(), wall) {
                Ok(restored) => (desk.ledger, desk.now) = restored,
                Err(Unreadable::Damaged(_) | Unreadable::Newer(_)) => continue,
            }
            for (status, seconds) in [(429, 5), (200, 5), (200, 1), (200, 100_000)] {
                call(&mut desk, status, Span::secs(seconds));
            }
            let saved_again = desk.ledger.save_closed(desk.now);
            assert!(Ledger::restore(&saved_again, desk.rules.tariff.clone(), wall).is_ok(), "{damaged}");
        }
    }
}

/// Waits, and then makes one call if the ledger allows it.
fn call(desk: &mut Desk, status: u16, wait: Span) {
    desk.now += wait;
    let call = classify(&desk.rules, "/", Default::default());
    if let Ok(account) = desk.ledger.check(&call.claim, &call.cost, desk.now) {
        let grant = desk.ledger.grant(&call.claim, account, &call.cost, desk.now);
        desk.answer(grant, status, &[("x-ratelimit-remaining", "50"), ("x-ratelimit-reset", "60")]);
    }
    desk.ledger.status(1, desk.now);
}

fn with_one_number_replaced(text: &str) -> impl Iterator<Item = String> {
    text.match_indices([':', '[', ',']).flat_map(move |(at, _)| {
        let (before, rest) = text.split_at(at + 1);
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        EDGES.into_iter().filter(move |_| after != rest).map(move |edge| [before, edge, after].concat())
    })
}
