//! Who goes next, and who is told to come back.

use paceline_core::ledger::{Clearance, MayWait};
use paceline_core::model::{Cost, Span, Unit};
use paceline_core::rules::{CallOptions, Request};
use paceline_core::scheduler::Denial;

use crate::rig::{Rig, lane, reading};

const ANY: CallOptions = CallOptions {
    priority: None,
    default_priority: None,
    max_priority: None,
    cost: Vec::new(),
    deadline: None,
    timeout: None,
    max_wait: None,
    adds_up_waits: false,
    caller: None,
    account: None,
    customer: None,
    tenant: None,
};

fn count_in(order: &[usize], numbers: std::ops::Range<usize>) -> usize {
    order.iter().filter(|number| numbers.contains(number)).count()
}

#[test]
fn lanes_share_by_weight_and_none_starves() {
    let mut rig = Rig::new("limits = ['100/s']");
    for name in ["bulk", "normal", "urgent"] {
        rig.ask(2000, "/", lane(name));
    }
    let order = &rig.order(Span::secs(12))[1..1111];
    assert_eq!([0..2000, 2000..4000, 4000..6000].map(|lane| count_in(order, lane)), [10, 100, 1000]);
}

#[test]
fn urgent_calls_pass_a_backlog_of_bulk() {
    let mut rig = Rig::new("limits = ['2/s']");
    rig.ask(10, "/", lane("bulk"));
    rig.ask(3, "/", lane("urgent"));
    assert_eq!(rig.order(Span::millis(2100)), [0, 10, 11, 12, 1]);
}

#[test]
fn lanes_keep_their_shares_where_two_limits_bind_in_turn() {
    let mut rig =
        Rig::new("limits = ['100/s', { rate = '1000/s', unit = 'points' }]\nlanes = { urgent = 4 }");
    for (name, cost) in [("bulk", [(Unit::POINTS, 10)]), ("urgent", [(Unit::POINTS, 10)])] {
        rig.ask(1000, "/", CallOptions { cost: cost.to_vec(), ..lane(name) });
    }
    assert!((95..=105).contains(&count_in(&rig.order(Span::secs(6))[..500], 0..1000)));
}

#[test]
fn a_refused_urgent_call_keeps_its_place() {
    let mut rig = Rig::new("limits = ['10/s']");
    rig.ask(1, "/", lane("urgent"));
    let (_, grant) = rig.due().remove(0);
    rig.ask(50, "/", lane("bulk"));
    rig.ask(5, "/", lane("urgent"));
    rig.answer(grant, 429, &[("retry-after", "1")]);
    rig.ask_again(0, "/", lane("urgent"));
    assert_eq!(rig.order(Span::millis(1650)), [0, 51, 52, 53, 54, 55, 1]);
}

#[test]
fn tenants_take_turns_whatever_their_backlog_or_routes() {
    let mut rig = Rig::new("limits = ['10/s']\n[[routes]]\nmatch = '/{id}'\nper = 'id'\nconcurrency = 1");
    for id in 0..100 {
        rig.ask(1, &format!("/{id}"), CallOptions { tenant: Some("large".into()), ..ANY });
    }
    rig.ask(10, "/other", CallOptions { tenant: Some("small".into()), ..ANY });
    assert_eq!(count_in(&rig.order(Span::millis(2100)), 100..110), 10);
}

#[test]
fn a_spent_route_holds_no_other_call_and_no_slot() {
    let mut rig =
        Rig::new("concurrency = 1\nlimits = ['10/s']\n[[routes]]\nmatch = '/search'\nlimits = ['1/hour']");
    rig.ask(5, "/search", lane("urgent"));
    rig.ask(3, "/items", lane("bulk"));
    assert_eq!(rig.order(Span::SECOND), [0, 5, 6, 7]);
}

#[test]
fn routes_count_for_each_parameter_and_share_a_named_limit() {
    let route =
        |path| format!("[[routes]]\nmatch = '{path}'\nlimits = [{{ rate = '3/hour', name = 'writes' }}]\n");
    let per_id = "[[routes]]\nmatch = '/a/{id}'\nper = 'id'\nlimits = ['1/hour']\n";
    let mut rig = Rig::new(&[&route("/a/**"), &route("/b"), per_id].concat());
    for path in ["/a/1", "/a/1", "/a/2", "/b", "/b", "/c"] {
        rig.ask(1, path, ANY);
    }
    assert_eq!(rig.order(Span::secs(60)), [0, 2, 3, 5]);
}

#[test]
fn calls_that_spend_no_tokens_do_not_wait_for_tokens() {
    let mut rig = Rig::new("limits = [{ rate = '1000/hour', unit = 'tokens' }]");
    rig.ask(2, "/", CallOptions { cost: vec![(Unit::TOKENS, 900)], ..ANY });
    rig.ask(1, "/", ANY);
    assert_eq!(rig.order(Span::SECOND), [0, 2]);
}

#[test]
fn a_costly_call_is_not_starved_by_cheap_ones() {
    for cheap in [ANY, lane("urgent"), CallOptions { tenant: Some("other".into()), ..ANY }] {
        let mut rig = Rig::new("limits = [{ rate = '10/s', burst = 50 }]");
        rig.ask(60, "/cheap", cheap.clone());
        rig.ask(1, "/costly", CallOptions { cost: vec![(Unit::REQUESTS, 50)], ..ANY });
        let served = (0..1000).any(|_| {
            rig.ask(2, "/cheap", cheap.clone());
            rig.order(Span::millis(100)).contains(&60)
        });
        assert!(served, "{cheap:?}");
    }
}

#[test]
fn a_cost_above_the_whole_budget_is_refused_by_name() {
    let rig = Rig::new("limits = [{ rate = '1000/min', unit = 'tokens' }]");
    let request = Request::line(&http::Method::POST, "/");
    let error =
        rig.rules.classify(request, &CallOptions { cost: vec![(Unit::TOKENS, 1001)], ..ANY }).unwrap_err();
    assert!(
        error.to_string().contains("1001 tokens, and the limit 1000/min tokens of the account"),
        "{error}"
    );
}

#[test]
fn an_estimate_is_settled_from_the_real_cost() {
    for (real, next_goes) in [(100, true), (1000, false)] {
        let mut rig = Rig::new("limits = [{ rate = '1500/hour', unit = 'tokens' }]");
        rig.ask(2, "/", CallOptions { cost: vec![(Unit::TOKENS, 900)], ..ANY });
        let (_, mut grant) = rig.due().remove(0);
        rig.now += Span::secs(20);
        rig.ledger.answered(&mut grant, &reading(200, &[]), rig.now);
        let mut cost = Cost::ONE_REQUEST;
        cost.set(Unit::TOKENS, real).unwrap();
        rig.scheduler.wake(grant.scopes());
        rig.ledger.finish(grant, Some(cost), rig.now);
        assert_eq!(rig.status().limits[0].used, real);
        assert_eq!(rig.due().len(), usize::from(next_goes));
    }
}

#[test]
fn bulk_leaves_a_tenth_of_the_day_and_takes_it_as_the_reset_nears() {
    let mut rig = Rig::new("limits = [{ rate = '1000/day', resets = '00:00 UTC' }]");
    rig.ask(1000, "/", lane("bulk"));
    assert_eq!(rig.order(Span::secs(12 * 3600)).len(), 900);
    rig.ask(20, "/", ANY);
    assert_eq!(rig.order(Span::ZERO).len(), 20);
    // The day ends 16 hours and 32 minutes after the start.
    assert!(rig.order(Span::secs(4 * 3600 + 31 * 60)).len() >= 78);
}

#[test]
fn a_calendar_quota_opens_at_its_reset_and_counts_the_edge_twice() {
    let mut rig = Rig::new("limits = [{ rate = '5/hour', resets = '00:00 Asia/Kolkata' }]");
    rig.ask(4, "/", ANY);
    rig.serve(Span::millis(119_900));
    rig.ask(10, "/", ANY);
    let served = rig.serve(Span::secs(600));
    assert_eq!(served, [(4, 119.9), (5, 121.0), (6, 121.0), (7, 121.0), (8, 121.0)]);
}

#[test]
fn three_keys_carry_three_times_the_calls() {
    let carried = |keys: &str| {
        let mut rig = Rig::new(&format!("limits = ['10/s']\nkeys = [{keys}]"));
        rig.ask(2000, "/", ANY);
        rig.order(Span::secs(60)).len() as f64
    };
    assert!(carried("{ env = 'A' }, { env = 'B' }, { env = 'C' }") >= 2.99 * carried("{ env = 'A' }"));
}

#[test]
fn a_paused_key_leaves_the_work_to_the_others() {
    let mut rig = Rig::new("limits = ['10/s']\nkeys = [{ env = 'A' }, { env = 'B' }]");
    let refused = rig.send("/");
    let paused = refused.account;
    rig.answer(refused, 429, &[("retry-after", "3600")]);
    rig.max_wait = Span::MINUTE;
    rig.ask(3, "/", ANY);
    assert!(rig.due().iter().all(|(_, grant)| grant.account != paused));
    assert_eq!(rig.order(Span::SECOND), [2, 3]);
}

#[test]
fn a_limit_of_the_provider_spans_all_accounts() {
    let mut rig = Rig::new("limits = ['60/min', { rate = '120/min', scope = 'provider' }]");
    for account in ["a", "b", "c"] {
        rig.ask(100, "/", CallOptions { account: Some(account.to_owned().into()), ..ANY });
    }
    let order = rig.order(Span::secs(60));
    assert!((118..=120).contains(&order.len()), "{}", order.len());
    assert!([0..100, 100..200, 200..300].into_iter().all(|account| count_in(&order, account) <= 60));
}

#[test]
fn calls_that_cannot_start_in_time_are_told_at_once_and_how_long() {
    let mut rig = Rig::new("limits = ['1/s']");
    rig.max_wait = Span::millis(4500);
    rig.ask(7, "/", ANY);
    rig.ask(1, "/", lane("urgent"));
    rig.due();
    assert_eq!(rig.told(), [(5, 5), (6, 5)]);
}

#[test]
fn a_call_behind_the_end_of_a_quota_is_told_at_once() {
    let mut rig = Rig::new("limits = ['1/s', '3/hour']");
    rig.max_wait = Span::MINUTE;
    rig.ask(4, "/", ANY);
    rig.due();
    assert!(matches!(rig.told()[..], [(3, 3600..=3631)]), "{:?}", rig.told());
}

#[test]
fn a_long_pause_turns_away_those_who_wait_already() {
    let mut rig = Rig::new("concurrency = 1");
    let first = rig.send("/");
    rig.ask(1, "/", ANY);
    rig.max_wait = Span::MINUTE;
    rig.ask(2, "/", ANY);
    rig.answer(first, 429, &[("retry-after", "3600")]);
    rig.due();
    assert_eq!(rig.told(), [(2, 3600), (3, 3600)]);
}

#[test]
fn a_full_queue_sheds_the_newest_of_its_lowest_lane() {
    for bound in ["max_queue = 3", "max_queue_bytes = 300"] {
        let mut rig = Rig::new(&format!("limits = ['1/s']\n{bound}"));
        rig.ask(5, "/", lane("bulk"));
        rig.ask(4, "/", lane("urgent"));
        assert_eq!(rig.order(Span::secs(9)), [0, 5, 6, 7]);
        assert_eq!(rig.denied, [4, 3, 2, 1, 8].map(|number| (number, Denial::QueueFull)));
    }
}

#[test]
fn a_call_that_leaves_the_queue_spends_nothing() {
    let mut rig = Rig::new("limits = ['1/s']");
    rig.ask(1, "/", ANY);
    for _ in 0..6 {
        let ticket = rig.ask(1, "/", ANY);
        rig.scheduler.withdraw(&mut rig.ledger, ticket, rig.now);
    }
    rig.ask(1, "/", ANY);
    assert_eq!(rig.order(Span::millis(1100)), [0, 7]);
}

#[test]
fn a_slow_connection_delays_the_next_call_and_an_unsent_one_is_refunded() {
    let mut rig = Rig::new("limits = ['1/s']");
    let mut slow = rig.send("/");
    rig.ledger.hold(&mut slow, rig.now);
    rig.ask(1, "/", ANY);
    assert_eq!(rig.order(Span::millis(1400)), [0; 0]);
    assert_eq!(rig.ledger.write(&mut slow, MayWait::Long, rig.now), Clearance::Now);
    rig.answer(slow, 200, &[]);
    assert_eq!(rig.serve(Span::secs(5)), [(1, 2.4)]);

    let mut unsent = rig.send("/");
    rig.ledger.unsent(&mut unsent, rig.now);
    rig.ledger.finish(unsent, None, rig.now);
    rig.ask(1, "/", ANY);
    assert_eq!(rig.order(Span::ZERO), [3]);
}

#[test]
fn idle_accounts_are_forgotten_and_a_spent_one_is_not() {
    let mut rig = Rig::new("limits = ['5/s']\n[[routes]]\nmatch = '/daily'\nlimits = ['1/day']");
    let spent = CallOptions { account: Some("spent".into()), ..ANY };
    rig.ask(1, "/daily", spent.clone());
    for key in 0..50_000 {
        rig.ask(1, "/", CallOptions { account: Some(key.to_string().into()), ..ANY });
        rig.serve(Span::millis(1));
    }
    assert!(rig.ledger.scope_count() < 20_000, "{}", rig.ledger.scope_count());
    rig.now += Span::secs(3600);
    rig.ask(1, "/daily", spent);
    assert_eq!(rig.order(Span::secs(3600)), [0; 0]);
    assert!(rig.ledger.scope_count() <= 2);
}

/// Whatever is asked and withdrawn, every call is answered exactly once and nothing is left behind.
#[test]
fn no_call_is_lost_in_a_random_tangle_of_routes_lanes_and_keys() {
    let settings = "limits = ['40/s', { rate = '60/s', scope = 'provider' }, { rate = '900/s', unit = 'points', burst = 90 }]
        concurrency = 3\nmax_queue = 150\nkeys = [{ env = 'A', account = 'a' }, { env = 'B', account = 'b' }]
        [[routes]]\nmatch = '/x/{id}'\nper = 'id'\nlimits = ['5/s']\nconcurrency = 1
        [[routes]]\nmatch = '/y'\nlimits = [{ rate = '20/2min', name = 'slow' }]";
    for seed in 0..40 {
        let (mut rig, mut random) = (Rig::new(settings), fastrand::Rng::with_seed(seed));
        let (mut tickets, mut flying, mut ended) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..400 {
            let cost = [(Unit::POINTS, random.u64(..60))];
            let options = CallOptions {
                cost: cost.to_vec(),
                account: random.choice([None, None, Some("a")]).unwrap().map(Into::into),
                tenant: random.choice([None, Some("t"), Some("u")]).unwrap().map(Into::into),
                ..lane(random.choice(["urgent", "normal", "bulk"]).unwrap())
            };
            tickets.push((number, rig.ask(1, random.choice(["/", "/x/1", "/x/2", "/y"]).unwrap(), options)));
            rig.now += Span::millis(random.u64(..15));
            flying.extend(rig.due());
            if random.u8(..8) == 0 {
                let (number, ticket) = tickets.swap_remove(random.usize(..tickets.len()));
                ended.extend(rig.scheduler.withdraw(&mut rig.ledger, ticket, rig.now).map(|_| number));
            }
            if !flying.is_empty() && random.bool() {
                let (number, grant) = flying.swap_remove(random.usize(..flying.len()));
                rig.answer(grant, if random.u8(..40) == 0 { 429 } else { 200 }, &[]);
                ended.push(number);
            }
        }
        for (number, grant) in flying {
            rig.answer(grant, 200, &[]);
            ended.push(number);
        }
        ended.extend(rig.order(Span::secs(3600)));
        ended.extend(rig.denied.iter().map(|(number, _)| number));
        ended.sort_unstable();
        assert_eq!(ended, (0..400).collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn a_misspelt_unit_and_a_route_that_can_never_go_are_warned_of() {
    let settings =
        "limits = ['100/hour', { rate = '9/s', unit = 'token' }]\nroutes = [{ match = '/big', cost = 500 }]";
    let warnings = Rig::new(settings).rules.warnings();
    assert!(warnings[0].ends_with("did you mean `tokens`?"), "{warnings:?}");
    assert!(warnings[1].starts_with("the route /big costs more than the limit 100/hour"), "{warnings:?}");
}
