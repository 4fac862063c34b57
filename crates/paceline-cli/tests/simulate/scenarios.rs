//! What each part of a scenario does, and that the configuration in force is the user's own.

use crate::{Report, folder, simulate};

const TEN: &str = "limits = ['10/s']";

#[test]
fn keys_form_a_pool_and_none_is_read_or_run() {
    let keys = "keys = [{ env = 'NOT_SET_ANYWHERE' }, { file = 'absent' }, { command = ['touch', 'ran'] },
                        { oauth = { token_url = 'http://127.0.0.1:8499/token', client_id = 'id' } }]";
    let folder = folder(&format!("{TEN}\n{keys}"), "provider.limits = ['10/s']\nwork = [{ calls = 400 }]");
    Report::of(folder.run(&["simulate", "scenario.toml", "--json"]))
        .is("/limits/0/accounts", 4)
        .is("/total/refusals", 0)
        .within("/finished_s", 9.9..11.0);
    assert_eq!(folder.path("").read_dir().unwrap().count(), 2);
}

#[test]
fn a_limit_on_all_accounts_refuses_a_pool_that_counts_each_apart() {
    let scenario = "provider = { limits = ['10/s'], scope = 'provider' }\nwork = [{ calls = 200 }]";
    simulate(&format!("{TEN}\nkeys = [{{ env = 'A' }}, {{ env = 'B' }}]"), scenario)
        .is("/limits/0/accounts", 1)
        .within("/total/refusals", 1.0..)
        .within("/finished_s", 19.0..);
}

#[test]
fn a_route_has_its_own_limit_and_lane() {
    let settings = "routes = [{ match = 'GET /search/**', limits = ['1/s'], priority = 'bulk' }]";
    let scenario = "provider.routes = [{ match = 'GET /search/**', limits = ['1/s'] }]
                    work = [{ request = 'GET /search/a?q=1', calls = 20 }, { request = '/items', calls = 20 }]";
    simulate(settings, scenario)
        .is("/lanes/1/name", "bulk")
        .within("/work/0/last_done_s", 19.0..22.0)
        .within("/work/1/wait_s/max", ..0.5)
        .is("/total/refusals", 0)
        .is("/limits/0/limit", "1/s on GET /search/**")
        .is("/waiting_for/0/what", "the limit 1/s of the route GET /search/**");
}

#[test]
fn a_preset_is_in_force() {
    let scenario = "provider = { limits = ['100/hour'], algorithm = 'anchored', dialect = 'github' }
                    work = [{ request = 'GET /repos/o/r', workers = 2, calls = 150 }]";
    simulate("preset = 'github'", scenario)
        .is("/total/done", 150)
        .is("/total/refusals", 0)
        .within("/finished_s", 3600.0..3700.0);
}

#[test]
fn tokens_bind_where_requests_would_not() {
    let settings = "limits = ['100/s', { rate = '60000/min', unit = 'tokens' }]";
    let scenario = "provider.limits = ['100/s', '60000/min:tokens']
                    work = [{ request = 'POST /chat', cost = { tokens = 1000 }, workers = 5, calls = 175 }]";
    simulate(settings, scenario)
        .is("/total/refusals", 0)
        .within("/limits/0/used_percent", ..2.0)
        .within("/limits/1/used_percent", 95.0..)
        .is("/waiting_for/0/what", "the limit 60000/min tokens of the account");
}

#[test]
fn a_cap_in_flight_is_named_where_it_binds() {
    let scenario = "provider = { limits = ['100/s'], concurrency = 2, latency = '1s', network = '0ms' }
                    work = [{ calls = 20 }]";
    simulate("limits = ['100/s']\nconcurrency = 2", scenario)
        .is("/waiting_for/0/kind", "concurrency")
        .is("/total/refusals", 0)
        .within("/limits/1/used_percent", 99.0..)
        .within("/finished_s", 10.0..10.2);
}

#[test]
fn a_real_limit_below_the_configured_one_is_learned() {
    simulate(TEN, "duration = '5min'\nprovider.limits = ['5/s']\nwork = [{ workers = 10 }]")
        .within("/total/refusals", 1.0..75.0)
        .is("/waiting_for/0/kind", "learned_rate")
        .is("/finished_s", ());
}

#[test]
fn deferred_calls_come_back_after_a_calendar_quota_resets() {
    let scenario = "start = 2026-03-02T23:00:00Z\n[provider]\n[[work]]\ncalls = 150";
    simulate("limits = [{ rate = '100/day', resets = '00:00 UTC' }]", scenario)
        .is("/total/done", 150)
        .is("/total/deferrals", 50)
        .is("/waiting_for/0/kind", "deferred")
        .is("/setbacks/0/outcome", "defer")
        .within("/finished_s", 3600.0..3700.0);
}

#[test]
fn calls_with_a_deadline_are_given_up() {
    let report = simulate(TEN, "[provider]\n[[work]]\ncalls = 100\ndeadline = '2s'");
    report
        .within("/total/done", 19.0..=21.0)
        .within("/total/given_up", 79.0..=81.0)
        .is("/total/unfinished", 0);
}

#[test]
fn a_lost_answer_ends_a_write_in_review_unless_it_has_a_key() {
    let scenario = "provider.drops = '10%'\nwork = [{ request = 'POST /orders', rate = '5/s', calls = 300 }]";
    simulate(TEN, scenario).within("/total/review", 15.0..50.0).is("/total/attempts", 300);
    simulate("idempotency.header = 'Key'", scenario)
        .is("/total/done", 300)
        .within("/total/attempts", 315.0..360.0);
}

#[test]
fn errors_and_outages_are_retried() {
    let work = "work = [{ rate = '1/s', calls = 200 }]";
    simulate(TEN, &format!("provider.errors = '10%'\n{work}"))
        .is("/total/done", 200)
        .within("/total/attempts", 210.0..245.0);
    simulate(TEN, &format!("provider.outages = [{{ at = '10s', until = '14s' }}]\n{work}"))
        .is("/total/done", 200)
        .within("/total/wait_s/max", 4.0..);
}

#[test]
fn room_is_left_for_a_neighbour() {
    let scenario = "duration = '1min'\nwork = [{ workers = 20 }]
                    provider = { limits = ['250/5s'], algorithm = 'fixed', dialect = 'ietf', neighbour = '15/s' }";
    simulate("limits = ['250/5s']", scenario)
        .within("/neighbour/calls", 899.0..=900.0)
        .within("/total/done", 1900.0..2200.0)
        .within("/limits/0/used_percent", 93.0..);
}

#[test]
fn a_refusal_in_a_200_is_heard_with_its_preset_and_not_counted_as_done_without() {
    let scenario = "provider = { limits = ['50/s:points'], burst = 1000, dialect = 'shopify-graphql' }
                    work = [{ request = 'POST /admin/api/2026-01/graphql.json', cost = { points = 100 }, workers = 1, calls = 40 }]";
    simulate("preset = 'shopify'", scenario)
        .is("/total/done", 40)
        .is("/total/refusals", 0)
        .is("/waiting_for/0/kind", "quota")
        .within("/finished_s", 60.0..70.0);
    simulate("", scenario).is("/total/done", 10).is("/total/stopped", 30).is("/setbacks/0/outcome", "stop");
}

#[test]
fn workers_that_never_wait_cannot_hold_the_clock_still() {
    simulate("", "duration = '1s'\nprovider.network = '0ms'\nwork = [{ workers = 1 }]")
        .within("/total/done", 999.0..=1000.0);
    simulate("limits = ['1/day']", "duration = '10s'\n[provider]\n[[work]]\nworkers = 1\ncomes_back = false")
        .within("/total/given_up", 99.0..=101.0);
}

#[test]
fn a_worker_thinks_between_its_calls() {
    simulate(
        "",
        "provider.network = '50ms'\nwork = [{ workers = 1, think = '900ms', calls = 10, at = '1min' }]",
    )
    .is("/finished_s", 69.1);
}

#[test]
fn the_limiter_gives_up_on_a_slow_answer() {
    simulate(
        "response_timeout = '1s'",
        "provider.latency = '1min'\nwork = [{ request = 'POST /a', calls = 3 }]",
    )
    .is("/total/review", 3)
    .within("/finished_s", 1.0..1.5);
}

#[test]
fn the_limit_that_deferred_calls_wait_for_is_named_as_what_binds() {
    let limits = "limits = ['5/s', '1000/day']";
    simulate(limits, &format!("duration = '48h'\nprovider.{limits}\nwork = [{{ calls = 1500 }}]"))
        .is("/total/done", 1500)
        .is("/waiting_for/0/what", "the limit 1000/day of the account, with calls deferred")
        .within("/waiting_for/0/time_percent", 95.0..);
}

#[test]
fn noise_and_a_storm_refuse_calls_that_are_within_the_limit() {
    let with = |trouble: &str| {
        let provider = format!("provider = {{ limits = ['50/s'], {trouble} }}");
        simulate("limits = ['50/s']", &format!("{provider}\nwork = [{{ workers = 50, calls = 3000 }}]"))
    };
    with("noise = '5%'").within("/total/refusals", 110.0..210.0).within("/finished_s", 60.0..80.0);
    with("storms = [{ at = '10s', until = '20s', noise = '50%' }]")
        .within("/total/refusals", 5.0..260.0)
        .within("/finished_s", 62.0..80.0);
}

#[test]
fn a_request_that_is_always_refused_fails_alone() {
    let scenario = "provider = { limits = ['50/s'], always_refused = ['GET /bad'], noise_wait = '1s' }
                    work = [{ workers = 50, calls = 3000 }, { request = '/bad', calls = 1 }]";
    simulate("limits = ['50/s']", scenario)
        .is("/total/done", 3000)
        .is("/total/refusals", 5)
        .within("/finished_s", 64.0..68.0);
}
