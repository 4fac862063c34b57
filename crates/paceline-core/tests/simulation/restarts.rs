//! What survives a crash, a clean stop and a reload.

use paceline_core::ledger::{Ledger, Unreadable};
use paceline_core::rules::Wishes;
use paceline_core::scheduler::Scheduler;
use paceline_core::time::{Span, WallClock};

use crate::desk::Desk;
use crate::setup::rules;

/// Sends as many of `calls` as can go now, saving as a real driver does. Returns how many went.
fn spend(desk: &mut Desk, file: &mut Vec<u8>, calls: usize) -> usize {
    let sent = (0..calls).take_while(|_| {
        let ticket = desk.ask(1, "/", Wishes::default());
        let granted = desk.due().pop();
        desk.scheduler.withdraw(&mut desk.ledger, ticket, desk.now);
        if desk.ledger.needs_saving() {
            file.extend(desk.ledger.save_changes());
        }
        granted.map(|(_, grant)| desk.answer(grant, 200, &[])).is_some()
    });
    sent.count()
}

fn restart(desk: &mut Desk, file: &[u8], after: Span) {
    let wall = WallClock::default().timestamp(desk.now + after);
    (desk.ledger, desk.now) = Ledger::restore(file, desk.rules.tariff.clone(), wall).unwrap();
    desk.scheduler = Scheduler::new(desk.rules.queue);
}

#[test]
fn a_crash_never_overspends_and_wastes_less_than_a_block() {
    let limits = ["'N/day'", "{ rate = 'N/day', resets = '00:00 UTC' }", "{ rate = '1/day', burst = N }"];
    for (seed, limit) in (0..30).zip(limits.into_iter().cycle()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.usize(1..1500);
        let mut desk = Desk::new(&format!("limits = [{}]", limit.replace('N', &count.to_string())));
        let mut file = desk.ledger.save_all();
        let before = spend(&mut desk, &mut file, random.usize(1..=count));
        assert!(file.split(|byte| *byte == b'\n').count() < 420, "one write covers a block");
        restart(&mut desk, &file, Span::SECOND);
        let total = before + spend(&mut desk, &mut file, count);
        assert!(total <= count && total + (count / 100).max(1) > count, "{limit} of {count}: {total}");
    }
}

#[test]
fn a_clean_stop_wastes_nothing() {
    let mut desk = Desk::new("limits = ['1000/day']");
    spend(&mut desk, &mut Vec::new(), 13);
    let file = desk.ledger.save_closed(desk.now);
    restart(&mut desk, &file, Span::SECOND);
    assert_eq!(spend(&mut desk, &mut Vec::new(), 1000), 987);
}

#[test]
fn a_slow_pace_survives_a_crash() {
    let mut desk = Desk::new("limits = ['1/min']");
    let mut file = desk.ledger.save_all();
    spend(&mut desk, &mut file, 1);
    restart(&mut desk, &file, Span::SECOND);
    desk.ask(1, "/", Wishes::default());
    assert!(matches!(desk.serve(Span::secs(70))[..], [(_, second)] if second >= 60.0));
}

#[test]
fn fast_limits_are_not_written_and_resume_at_their_pace() {
    for limit in ["'10/s'", "{ rate = '10/s', burst = 40 }"] {
        let mut desk = Desk::new(&format!("limits = [{limit}]"));
        let file = desk.ledger.save_all();
        desk.ask(50, "/", Wishes::default());
        desk.serve(Span::secs(1));
        assert!(!desk.ledger.needs_saving());
        restart(&mut desk, &file, Span::ZERO);
        desk.ask(50, "/", Wishes::default());
        assert!((8..=10).contains(&desk.order(Span::SECOND).len()), "{limit}");
    }
}

#[test]
fn a_line_cut_short_is_skipped_and_other_damage_is_named() {
    let mut desk = Desk::new("limits = ['5/day']");
    let mut file = desk.ledger.save_all();
    spend(&mut desk, &mut file, 4);
    restart(&mut desk, &[&file[..], b"{\"meter\":[{\"acc"].concat(), Span::SECOND);
    assert_eq!(desk.status().limits[0].used, 4);

    let open = |text: &[u8]| {
        Ledger::restore(text, desk.rules.tariff.clone(), jiff::Timestamp::UNIX_EPOCH).unwrap_err()
    };
    assert!(matches!(open(b"{\"format\":1}\nnonsense\n"), Unreadable::Damaged(2)));
    assert!(matches!(open(b"{\"format\":2}\nnonsense\n"), Unreadable::Newer(2)));
}

#[test]
fn a_reload_keeps_what_was_spent_under_a_changed_limit() {
    for (limit, left) in [("'10/day'", 6), ("'3/day'", 0), ("'6/hour'", 2)] {
        let mut desk = Desk::new("limits = ['5/day']");
        spend(&mut desk, &mut Vec::new(), 4);
        desk.rules = rules(&format!("limits = [{limit}]"));
        desk.ledger.retune(desk.rules.tariff.clone(), desk.now);
        assert_eq!(spend(&mut desk, &mut Vec::new(), 20), left, "{limit}");
    }
}

#[test]
fn an_attempt_that_is_held_at_a_clean_stop_counts_and_then_ages() {
    let mut desk = Desk::new("limits = ['1/hour']");
    let mut connecting = desk.send("/");
    desk.ledger.hold(&mut connecting, desk.now);
    let file = desk.ledger.save_closed(desk.now);
    for (after, sent) in [(60, 0), (3700, 1)] {
        restart(&mut desk, &file, Span::secs(after));
        assert_eq!(spend(&mut desk, &mut Vec::new(), 1), sent);
    }
}
