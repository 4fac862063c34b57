//! The limit models, without I/O.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, UNIX_EPOCH};

use paceline_stub::{Dialect, Enforcer, Limit, Verdict};

const SECOND: Duration = Duration::from_secs(1);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Those of the arrival times, in milliseconds, that are accepted.
fn accepted(limits: impl IntoIterator<Item = Limit>, arrivals: &[u64]) -> Vec<u64> {
    let mut enforcer = Enforcer::new(limits);
    arrivals.iter().copied().filter(|&at| enforcer.arrive(ms(at), 1).accepted()).collect()
}

fn stated_wait(verdict: &Verdict) -> Duration {
    ms(verdict.headers(Dialect::Openai, UNIX_EPOCH)["retry-after-ms"].to_str().unwrap().parse().unwrap())
}

fn rate_limits(n: u64, window: Duration) -> [Limit; 5] {
    [
        Limit::fixed(n, window),
        Limit::anchored(n, window),
        Limit::sliding(n, window),
        Limit::weighted(n, window),
        Limit::bucket(n, window, n),
    ]
}

#[test]
fn a_fixed_window_admits_twice_its_limit_across_an_edge() {
    let arrivals = [998, 999, 999, 1000, 1001, 1999, 2000];
    assert_eq!(accepted([Limit::fixed(2, SECOND)], &arrivals), [998, 999, 1000, 1001, 2000]);
}

#[test]
fn an_anchored_window_opens_at_its_first_request() {
    let arrivals = [700, 900, 1000, 1699, 2500, 2600, 3499, 3500];
    assert_eq!(accepted([Limit::anchored(2, SECOND)], &arrivals), [700, 900, 2500, 2600, 3500]);
}

#[test]
fn a_sliding_log_frees_each_entry_a_window_after_it() {
    let arrivals = [100, 900, 1099, 1100, 1899, 1900];
    assert_eq!(accepted([Limit::sliding(2, SECOND)], &arrivals), [100, 900, 1100, 1900]);
}

#[test]
fn a_weighted_counter_fades_the_previous_window_out() {
    let arrivals = [0, 0, 0, 0, 1000, 1001, 1250, 1251, 3000, 3000];
    assert_eq!(accepted([Limit::weighted(4, SECOND)], &arrivals), [0, 0, 0, 0, 1001, 1251, 3000, 3000]);
}

#[test]
fn a_bucket_gives_its_burst_and_then_its_rate() {
    let arrivals = [0, 0, 0, 0, 499, 500, 999, 9000, 9000, 9000, 9000];
    assert_eq!(accepted([Limit::bucket(2, SECOND, 3)], &arrivals), [0, 0, 0, 500, 9000, 9000, 9000]);
}

#[test]
fn a_place_in_flight_ignores_cost_and_returns_when_a_call_ends() {
    let mut enforcer = Enforcer::new([Limit::in_flight(2).counting_refusals()]);
    assert_eq!([50, 50, 1].map(|cost| enforcer.arrive(ms(0), cost).accepted()), [true, true, false]);
    enforcer.finish();
    assert_eq!([1, 1].map(|cost| enforcer.arrive(ms(0), cost).accepted()), [true, false]);
}

#[test]
fn a_call_that_one_limit_refuses_spends_nothing_of_another() {
    let limits = [Limit::fixed(3, 10 * SECOND), Limit::fixed(1, SECOND)];
    assert_eq!(accepted(limits, &[0, 1, 2, 3, 1000, 2000, 3000]), [0, 1000, 2000]);
}

#[test]
fn a_penalty_outlasts_the_window_and_is_not_extended() {
    let limit = Limit::fixed(1, SECOND).penalty(5 * SECOND);
    assert_eq!(accepted([limit], &[0, 100, 2000, 5099, 5100]), [0, 5100]);
}

#[test]
fn counted_refusals_keep_an_insistent_caller_out() {
    let arrivals = [0, 600, 1200, 1800, 2800];
    assert_eq!(accepted([Limit::sliding(1, SECOND)], &arrivals), [0, 1200, 2800]);
    assert_eq!(accepted([Limit::sliding(1, SECOND).counting_refusals()], &arrivals), [0, 2800]);
}

#[test]
fn time_does_not_run_backwards() {
    assert_eq!(accepted([Limit::fixed(1, SECOND)], &[1500, 500, 1600]), [1500]);
}

#[test]
fn a_stated_wait_is_enough_and_a_millisecond_less_is_not() {
    let variants = |limit: Limit| [limit.clone().counting_refusals(), limit.clone().penalty(ms(300)), limit];
    for limit in rate_limits(7, SECOND).into_iter().flat_map(variants) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut history = Vec::new();
        let mut now = Duration::ZERO;
        let mut refusals = 0;
        let replay = |history: &[(Duration, u64)], at, cost| {
            let mut enforcer = Enforcer::new([limit.clone()]);
            for &(at, cost) in history {
                enforcer.arrive(at, cost);
            }
            enforcer.arrive(at, cost)
        };
        for _ in 0..150 {
            now += ms(random.u64(0..400));
            let cost = random.u64(1..=4);
            let verdict = replay(&history, now, cost);
            history.push((now, cost));
            if !verdict.accepted() {
                refusals += 1;
                let due = now + stated_wait(&verdict);
                assert!(replay(&history, due, cost).accepted(), "{limit:?} at {now:?}");
                assert!(!replay(&history, due - ms(1), cost).accepted(), "{limit:?} at {now:?}");
            }
        }
        assert!(refusals > 20, "{limit:?} refused only {refusals}");
    }
}

#[test]
fn extreme_numbers_do_not_panic() {
    let far_future = UNIX_EPOCH + Duration::from_secs(1 << 40);
    for (n, window) in [0, 1, u64::MAX].into_iter().flat_map(|n| [(n, Duration::ZERO), (n, Duration::MAX)]) {
        for limit in rate_limits(n, window) {
            let mut enforcer = Enforcer::new([limit.counting_refusals().penalty(window).unit("\n")]);
            for (now, cost) in [(ms(0), 0), (ms(0), u64::MAX), (ms(1), u64::MAX), (Duration::MAX, 1)] {
                let verdict = enforcer.arrive(now, cost);
                for dialect in [Dialect::Ietf, Dialect::Github, Dialect::Discord, Dialect::ShopifyGraphql] {
                    assert_eq!(verdict.refusal(dialect, far_future).is_none(), verdict.accepted());
                }
            }
        }
    }
}

#[test]
fn an_arrival_is_charged_only_where_it_is_covered_and_in_each_unit() {
    let (mut provider, minute) = (Enforcer::new([]), Duration::from_secs(60));
    let tokens = provider.add(Limit::fixed(100, minute).unit("tokens"), None);
    let slot = provider.add(Limit::in_flight(1), None);
    let accepts = |provider: &mut Enforcer, positions: &[usize]| {
        provider.arrive_at(positions, Duration::ZERO, |unit| if unit == "tokens" { 60 } else { 1 }).accepted()
    };
    assert!(accepts(&mut provider, &[tokens, slot, 99]));
    assert!(!accepts(&mut provider, &[slot]));
    provider.finish_at(&[slot, 99]);
    assert!(!accepts(&mut provider, &[tokens]));
    assert!(accepts(&mut provider, &[slot]));
}
