//! Who goes next, and who is told to come back.

use paceline_core::cost::{Cost, Unit};
use paceline_core::ledger::{Clearance, MayWait};
use paceline_core::rules::{Request, Wishes};
use paceline_core::scheduler::Denial;
use paceline_core::time::Span;

use crate::desk::{Desk, lane, reading};

const ANY: Wishes<'static> = Wishes {
    priority: None,
    usual_priority: None,
    max_priority: None,
    cost: &[],
    account: None,
    customer: None,
    tenant: None,
};

fn count_in(order: &[usize], numbers: std::ops::Range<usize>) -> usize {
    order.iter().filter(|number| numbers.contains(number)).count()
}

#[test]
fn lanes_share_by_weight_and_none_starves() {
    let mut desk = Desk::new("limits = ['100/s']");
    for name in ["bulk", "normal", "urgent"] {
        desk.ask(2000, "/", lane(name));
    }
    let order = &desk.order(Span::secs(12))[1..1111];
    assert_eq!([0..2000, 2000..4000, 4000..6000].map(|lane| count_in(order, lane)), [10, 100, 1000]);
}

#[test]
fn urgent_calls_pass_a_backlog_of_bulk() {
    let mut desk = Desk::new("limits = ['2/s']");
    desk.ask(10, "/", lane("bulk"));
    desk.ask(3, "/", lane("urgent"));
    assert_eq!(desk.order(Span::millis(2100)), [0, 10, 11, 12, 1]);
}

#[test]
fn lanes_keep_their_shares_where_two_limits_bind_in_turn() {
    let mut desk =
        Desk::new("limits = ['100/s', { rate = '1000/s', unit = 'points' }]\nlanes = { urgent = 4 }");
    for (name, cost) in [("bulk", [(Unit::POINTS, 10)]), ("urgent", [(Unit::POINTS, 10)])] {
        desk.ask(1000, "/", Wishes { cost: &cost, ..lane(name) });
    }
    assert!((95..=105).contains(&count_in(&desk.order(Span::secs(6))[..500], 0..1000)));
}

#[test]
fn a_refused_urgent_call_keeps_its_place() {
    let mut desk = Desk::new("limits = ['10/s']");
    desk.ask(1, "/", lane("urgent"));
    let (_, grant) = desk.due().remove(0);
    desk.ask(50, "/", lane("bulk"));
    desk.ask(5, "/", lane("urgent"));
    desk.answer(grant, 429, &[("retry-after", "1")]);
    desk.ask_again(0, "/", lane("urgent"));
    assert_eq!(desk.order(Span::millis(1650)), [0, 51, 52, 53, 54, 55, 1]);
}

#[test]
fn tenants_take_turns_whatever_their_backlog_or_routes() {
    let mut desk = Desk::new("limits = ['10/s']\n[[routes]]\nmatch = '/{id}'\nper = 'id'\nconcurrency = 1");
    for id in 0..100 {
        desk.ask(1, &format!("/{id}"), Wishes { tenant: Some("large"), ..ANY });
    }
    desk.ask(10, "/other", Wishes { tenant: Some("small"), ..ANY });
    assert_eq!(count_in(&desk.order(Span::millis(2100)), 100..110), 10);
}

#[test]
fn a_spent_route_holds_no_other_call_and_no_slot() {
    let mut desk =
        Desk::new("concurrency = 1\nlimits = ['10/s']\n[[routes]]\nmatch = '/search'\nlimits = ['1/hour']");
    desk.ask(5, "/search", lane("urgent"));
    desk.ask(3, "/items", lane("bulk"));
    assert_eq!(desk.order(Span::SECOND), [0, 5, 6, 7]);
}

#[test]
fn routes_count_for_each_parameter_and_share_a_named_limit() {
    let route =
        |path| format!("[[routes]]\nmatch = '{path}'\nlimits = [{{ rate = '3/hour', name = 'writes' }}]\n");
    let per_id = "[[routes]]\nmatch = '/a/{id}'\nper = 'id'\nlimits = ['1/hour']\n";
    let mut desk = Desk::new(&[&route("/a/**"), &route("/b"), per_id].concat());
    for path in ["/a/1", "/a/1", "/a/2", "/b", "/b", "/c"] {
        desk.ask(1, path, ANY);
    }
    assert_eq!(desk.order(Span::secs(60)), [0, 2, 3, 5]);
}

#[test]
fn calls_that_spend_no_tokens_do_not_wait_for_tokens() {
    let mut desk = Desk::new("limits = [{ rate = '1000/hour', unit = 'tokens' }]");
    desk.ask(2, "/", Wishes { cost: &[(Unit::TOKENS, 900)], ..ANY });
    desk.ask(1, "/", ANY);
    assert_eq!(desk.order(Span::SECOND), [0, 2]);
}

#[test]
fn a_costly_call_is_not_starved_by_cheap_ones() {
    for cheap in [ANY, lane("urgent"), Wishes { tenant: Some("other"), ..ANY }] {
        let mut desk = Desk::new("limits = [{ rate = '10/s', burst = 50 }]");
        desk.ask(60, "/cheap", cheap);
        desk.ask(1, "/costly", Wishes { cost: &[(Unit::REQUESTS, 50)], ..ANY });
        let served = (0..1000).any(|_| {
            desk.ask(2, "/cheap", cheap);
            desk.order(Span::millis(100)).contains(&60)
        });
        assert!(served, "{cheap:?}");
    }
}

#[test]
fn a_cost_above_the_whole_budget_is_refused_by_name() {
    let desk = Desk::new("limits = [{ rate = '1000/min', unit = 'tokens' }]");
    let request = Request { method: &http::Method::POST, path: "/", headers: None, body: None };
    let misfit =
        desk.rules.classify(request, Wishes { cost: &[(Unit::TOKENS, 1001)], ..ANY }, 0).unwrap_err();
    assert!(
        misfit.to_string().contains("1001 tokens, and the limit 1000/min tokens of the account"),
        "{misfit}"
    );
}

#[test]
fn an_estimate_is_settled_from_the_real_cost() {
    for (real, next_goes) in [(100, true), (1000, false)] {
        let mut desk = Desk::new("limits = [{ rate = '1500/hour', unit = 'tokens' }]");
        desk.ask(2, "/", Wishes { cost: &[(Unit::TOKENS, 900)], ..ANY });
        let (_, mut grant) = desk.due().remove(0);
        desk.now += Span::secs(20);
        desk.ledger.answered(&mut grant, &reading(200, &[]), desk.now);
        let mut cost = Cost::ONE_REQUEST;
        cost.set(Unit::TOKENS, real).unwrap();
        desk.scheduler.wake(grant.scopes());
        desk.ledger.finish(grant, Some(cost), desk.now);
        assert_eq!(desk.status().limits[0].used, real);
        assert_eq!(desk.due().len(), usize::from(next_goes));
    }
}

#[test]
fn bulk_leaves_a_tenth_of_the_day_and_takes_it_as_the_reset_nears() {
    let mut desk = Desk::new("limits = [{ rate = '1000/day', resets = '00:00 UTC' }]");
    desk.ask(1000, "/", lane("bulk"));
    assert_eq!(desk.order(Span::secs(12 * 3600)).len(), 900);
    desk.ask(20, "/", ANY);
    assert_eq!(desk.order(Span::ZERO).len(), 20);
    // The day ends 16 hours and 32 minutes after the start.
    assert!(desk.order(Span::secs(4 * 3600 + 31 * 60)).len() >= 78);
}

#[test]
fn a_calendar_quota_opens_at_its_reset_and_counts_the_edge_twice() {
    let mut desk = Desk::new("limits = [{ rate = '5/hour', resets = '00:00 Asia/Kolkata' }]");
    desk.ask(4, "/", ANY);
    desk.serve(Span::millis(119_900));
    desk.ask(10, "/", ANY);
    let served = desk.serve(Span::secs(600));
    assert_eq!(served, [(4, 119.9), (5, 121.0), (6, 121.0), (7, 121.0), (8, 121.0)]);
}

#[test]
fn three_keys_carry_three_times_the_calls() {
    let carried = |keys: &str| {
        let mut desk = Desk::new(&format!("limits = ['10/s']\nkeys = [{keys}]"));
        desk.ask(2000, "/", ANY);
        desk.order(Span::secs(60)).len() as f64
    };
    assert!(carried("{ env = 'A' }, { env = 'B' }, { env = 'C' }") >= 2.99 * carried("{ env = 'A' }"));
}

#[test]
fn a_paused_key_leaves_the_work_to_the_others() {
    let mut desk = Desk::new("limits = ['10/s']\nkeys = [{ env = 'A' }, { env = 'B' }]");
    let refused = desk.send("/");
    let paused = refused.account;
    desk.answer(refused, 429, &[("retry-after", "3600")]);
    desk.patience = Span::MINUTE;
    desk.ask(3, "/", ANY);
    assert!(desk.due().iter().all(|(_, grant)| grant.account != paused));
    assert_eq!(desk.order(Span::SECOND), [2, 3]);
}

#[test]
fn a_limit_of_the_provider_spans_all_accounts() {
    let mut desk = Desk::new("limits = ['60/min', { rate = '120/min', scope = 'provider' }]");
    for account in ["a", "b", "c"] {
        desk.ask(100, "/", Wishes { account: Some(account), ..ANY });
    }
    let order = desk.order(Span::secs(60));
    assert!((118..=120).contains(&order.len()), "{}", order.len());
    assert!([0..100, 100..200, 200..300].into_iter().all(|account| count_in(&order, account) <= 60));
}

#[test]
fn calls_that_cannot_start_in_time_are_told_at_once_and_how_long() {
    let mut desk = Desk::new("limits = ['1/s']");
    desk.patience = Span::millis(4500);
    desk.ask(7, "/", ANY);
    desk.ask(1, "/", lane("urgent"));
    desk.due();
    assert_eq!(desk.told(), [(5, 5), (6, 5)]);
}

#[test]
fn a_call_behind_the_end_of_a_quota_is_told_at_once() {
    let mut desk = Desk::new("limits = ['1/s', '3/hour']");
    desk.patience = Span::MINUTE;
    desk.ask(4, "/", ANY);
    desk.due();
    assert!(matches!(desk.told()[..], [(3, 3600..=3631)]), "{:?}", desk.told());
}

#[test]
fn a_long_pause_turns_away_those_who_wait_already() {
    let mut desk = Desk::new("concurrency = 1");
    let first = desk.send("/");
    desk.ask(1, "/", ANY);
    desk.patience = Span::MINUTE;
    desk.ask(2, "/", ANY);
    desk.answer(first, 429, &[("retry-after", "3600")]);
    desk.due();
    assert_eq!(desk.told(), [(2, 3600), (3, 3600)]);
}

#[test]
fn a_full_queue_sheds_the_newest_of_its_lowest_lane() {
    for bound in ["max_queue = 3", "max_queue_bytes = 300"] {
        let mut desk = Desk::new(&format!("limits = ['1/s']\n{bound}"));
        desk.ask(5, "/", lane("bulk"));
        desk.ask(4, "/", lane("urgent"));
        assert_eq!(desk.order(Span::secs(9)), [0, 5, 6, 7]);
        assert_eq!(desk.denied, [4, 3, 2, 1, 8].map(|number| (number, Denial::QueueFull)));
    }
}

#[test]
fn a_call_that_leaves_the_queue_spends_nothing() {
    let mut desk = Desk::new("limits = ['1/s']");
    desk.ask(1, "/", ANY);
    for _ in 0..6 {
        let ticket = desk.ask(1, "/", ANY);
        desk.scheduler.withdraw(&mut desk.ledger, ticket, desk.now);
    }
    desk.ask(1, "/", ANY);
    assert_eq!(desk.order(Span::millis(1100)), [0, 7]);
}

#[test]
fn a_slow_connection_delays_the_next_call_and_an_unsent_one_is_refunded() {
    let mut desk = Desk::new("limits = ['1/s']");
    let mut slow = desk.send("/");
    desk.ledger.hold(&mut slow, desk.now);
    desk.ask(1, "/", ANY);
    assert_eq!(desk.order(Span::millis(1400)), [0; 0]);
    assert_eq!(desk.ledger.write(&mut slow, MayWait::Long, desk.now), Clearance::Now);
    desk.answer(slow, 200, &[]);
    assert_eq!(desk.serve(Span::secs(5)), [(1, 2.4)]);

    let mut unsent = desk.send("/");
    desk.ledger.unsent(&mut unsent, desk.now);
    desk.ledger.finish(unsent, None, desk.now);
    desk.ask(1, "/", ANY);
    assert_eq!(desk.order(Span::ZERO), [3]);
}

#[test]
fn idle_accounts_are_forgotten_and_a_spent_one_is_not() {
    let mut desk = Desk::new("limits = ['5/s']\n[[routes]]\nmatch = '/daily'\nlimits = ['1/day']");
    let spent = Wishes { account: Some("spent"), ..ANY };
    desk.ask(1, "/daily", spent);
    for key in 0..50_000 {
        desk.ask(1, "/", Wishes { account: Some(&key.to_string()), ..ANY });
        desk.serve(Span::millis(1));
    }
    assert!(desk.ledger.scope_count() < 20_000, "{}", desk.ledger.scope_count());
    desk.now += Span::secs(3600);
    desk.ask(1, "/daily", spent);
    assert_eq!(desk.order(Span::secs(3600)), [0; 0]);
    assert!(desk.ledger.scope_count() <= 2);
}

/// Whatever is asked and withdrawn, every call is answered exactly once and nothing is left behind.
#[test]
fn no_call_is_lost_in_a_random_tangle_of_routes_lanes_and_keys() {
    let settings = "limits = ['40/s', { rate = '60/s', scope = 'provider' }, { rate = '900/s', unit = 'points', burst = 90 }]
        concurrency = 3\nmax_queue = 150\nkeys = [{ env = 'A', account = 'a' }, { env = 'B', account = 'b' }]
        [[routes]]\nmatch = '/x/{id}'\nper = 'id'\nlimits = ['5/s']\nconcurrency = 1
        [[routes]]\nmatch = '/y'\nlimits = [{ rate = '20/2min', name = 'slow' }]";
    for seed in 0..40 {
        let (mut desk, mut random) = (Desk::new(settings), fastrand::Rng::with_seed(seed));
        let (mut tickets, mut flying, mut ended) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..400 {
            let cost = [(Unit::POINTS, random.u64(..60))];
            let wishes = Wishes {
                cost: &cost,
                account: random.choice([None, None, Some("a")]).unwrap(),
                tenant: random.choice([None, Some("t"), Some("u")]).unwrap(),
                ..lane(random.choice(["urgent", "normal", "bulk"]).unwrap())
            };
            tickets.push((number, desk.ask(1, random.choice(["/", "/x/1", "/x/2", "/y"]).unwrap(), wishes)));
            desk.now += Span::millis(random.u64(..15));
            flying.extend(desk.due());
            if random.u8(..8) == 0 {
                let (number, ticket) = tickets.swap_remove(random.usize(..tickets.len()));
                ended.extend(desk.scheduler.withdraw(&mut desk.ledger, ticket, desk.now).map(|_| number));
            }
            if !flying.is_empty() && random.bool() {
                let (number, grant) = flying.swap_remove(random.usize(..flying.len()));
                desk.answer(grant, if random.u8(..40) == 0 { 429 } else { 200 }, &[]);
                ended.push(number);
            }
        }
        for (number, grant) in flying {
            desk.answer(grant, 200, &[]);
            ended.push(number);
        }
        ended.extend(desk.order(Span::secs(3600)));
        ended.extend(desk.denied.iter().map(|(number, _)| number));
        ended.sort_unstable();
        assert_eq!(ended, (0..400).collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn a_misspelt_unit_and_a_route_that_can_never_go_are_warned_of() {
    let settings =
        "limits = ['100/hour', { rate = '9/s', unit = 'token' }]\nroutes = [{ match = '/big', cost = 500 }]";
    let warnings = Desk::new(settings).rules.warnings();
    assert!(warnings[0].ends_with("did you mean `tokens`?"), "{warnings:?}");
    assert!(warnings[1].starts_with("the route /big costs more than the limit 100/hour"), "{warnings:?}");
}
