//! Several nodes on one budget, and what happens when they lose the store or one another.

use std::time::Duration;

use paceline_core::fleet::Mode;
use paceline_core::model::Span;
use paceline_stub::{Dialect, Enforcer, Limit};

use crate::fleet_world::{Fleet, Reach, SHARE_FOR};
use crate::rig::lane;
use crate::setup::{ALGORITHMS, Save, limit};

const FIFTY_A_SECOND: &str = "limits = ['100/2s']";

fn secs(seconds: u64) -> Span {
    Span::secs(seconds)
}

fn sliding(count: u64, seconds: u64) -> [Limit; 1] {
    [Limit::sliding(count, Duration::from_secs(seconds))]
}

fn modes(fleet: &mut Fleet) -> Vec<Mode> {
    fleet.nodes.iter_mut().map(|node| node.status().mode).collect()
}

#[test]
fn three_nodes_use_one_limit_evenly_and_one_busy_node_gets_it_all() {
    let mut fleet = Fleet::of(3, FIFTY_A_SECOND, sliding(100, 2), 1);
    fleet.workers_on_each(10);
    let each = fleet.accepted_in(secs(20));
    assert!(each.iter().all(|calls| *calls >= 320), "{each:?}");

    let leader = fleet.leader();
    fleet.nodes[leader].idle();
    fleet.nodes[(leader + 1) % 3].idle();
    fleet.run(secs(1));
    assert!(fleet.accepted_in(secs(20))[(leader + 2) % 3] >= 975);
    assert_eq!(fleet.refusals(), 0);
}

#[test]
fn an_urgent_call_on_one_node_goes_before_bulk_on_another() {
    let mut fleet = Fleet::of(3, FIFTY_A_SECOND, sliding(100, 2), 2);
    let leader = fleet.leader();
    fleet.workers_with(leader, 50, lane("bulk"), Span::ZERO);
    fleet.workers_with((leader + 1) % 3, 50, lane("bulk"), Span::ZERO);
    fleet.run(secs(1));
    let node = (leader + 2) % 3;
    let urgent = fleet.workers_with(node, 1, lane("urgent"), Span::millis(200));
    assert!(fleet.total_in(secs(20)) >= 975);
    let waits = fleet.log.iter().filter(|it| (it.node, it.caller) == (node, urgent)).map(|it| it.waited);
    assert!(waits.max().unwrap() < Span::millis(50));
}

#[test]
fn at_a_high_rate_the_store_is_asked_for_many_calls_at_once() {
    let mut fleet = Fleet::of(2, "limits = ['10000/s']", sliding(10_000, 1), 3);
    let follower = 1 - fleet.leader();
    fleet.workers(follower, 400);
    let (requests, calls) = (fleet.store.requests, fleet.total_in(secs(2)));
    assert!(
        calls > 19_000 && fleet.store.requests - requests < calls / 5,
        "{calls} {}",
        fleet.store.requests - requests
    );
    assert_eq!(fleet.refusals(), 0);
}

#[test]
fn without_the_store_each_spends_its_share_and_all_meet_again_in_an_empty_one() {
    for (seed, reach) in [(4, Reach::Refused), (5, Reach::Silent)] {
        let bunches_are_refused = Limit::bucket(50, Duration::from_secs(1), 2);
        let mut fleet =
            Fleet::of(3, FIFTY_A_SECOND, sliding(100, 2).into_iter().chain([bunches_are_refused]), seed);
        fleet.workers_on_each(10);
        fleet.run(secs(3));
        fleet.store.reach = reach;
        fleet.run(secs(1));
        assert_eq!(modes(&mut fleet), [Mode::Fallback; 3]);
        let each = fleet.accepted_in(secs(4));
        assert!(each.iter().all(|calls| *calls >= 61), "{each:?}");

        fleet.store.restart_empty();
        assert!(fleet.total_in(secs(3)) >= 130);
        assert_eq!(modes(&mut fleet), [Mode::Shared; 3]);
        assert!(fleet.total_in(secs(4)) >= 195);
        assert_eq!(fleet.refusals(), 0);
    }
}

#[test]
fn a_limit_below_the_number_of_nodes_is_taken_in_turns() {
    let mut fleet = Fleet::of(3, "limits = ['1/s']", sliding(1, 1), 6);
    fleet.workers_on_each(2);
    fleet.run(secs(3));
    fleet.store.reach = Reach::Refused;
    let each = fleet.accepted_in(secs(32));
    assert!(each.iter().all(|calls| *calls >= 9), "{each:?}");
    assert_eq!(fleet.refusals(), 0);
}

#[test]
fn what_is_left_of_a_long_quota_is_divided_and_the_counts_come_back() {
    let mut fleet = Fleet::of(3, "limits = ['3000/hour']", sliding(3000, 3600), 7);
    let leader = fleet.leader();
    let (first, second) = ((leader + 1) % 3, (leader + 2) % 3);
    fleet.workers_with(leader, 600, Default::default(), Span::LONGEST);
    assert_eq!(fleet.total_in(secs(2)), 600);

    fleet.store.reach = Reach::Refused;
    fleet.run(secs(1));
    fleet.workers(first, 50);
    assert!((790..=800).contains(&fleet.total_in(secs(3))));

    fleet.nodes[first].idle();
    fleet.store.restart_empty();
    fleet.workers_with(second, 50, Default::default(), Span::ZERO);
    fleet.run(secs(5));
    assert_eq!(fleet.refusals(), 0);
    assert!((2960..=3000).contains(&fleet.log.len()), "{}", fleet.log.len());
}

#[test]
fn a_node_that_is_cut_off_cannot_spend_what_the_leader_spends_meanwhile() {
    let mut fleet = Fleet::of(3, "limits = ['900/hour']", sliding(900, 3600), 8);
    let cut = (fleet.leader() + 1) % 3;
    fleet.nodes[cut].reach = Reach::Silent;
    fleet.workers_on_each(300);
    let each = fleet.accepted_in(secs(5));
    assert_eq!(fleet.refusals(), 0);
    assert!(each[cut] >= 290 && each.iter().sum::<usize>() >= 880, "{each:?}");
}

#[test]
fn a_pause_holds_on_every_node_and_outlives_the_store() {
    for seed in 0..6 {
        let mut fleet = Fleet::of(3, "", sliding(1, 30), seed);
        fleet.dialect = Dialect::RetryAfter;
        fleet.workers(seed as usize % 3, 1);
        fleet.run(Span::millis(200));
        fleet.workers_on_each(5);
        fleet.run(secs(2));
        fleet.store.reach = Reach::Refused;
        fleet.run(secs(5));
        fleet.store.restart_empty();
        fleet.run(secs(20));
        assert_eq!(fleet.log.len(), 2);
        assert_eq!(fleet.total_in(secs(5)), 1);
    }
}

#[test]
fn a_reset_on_any_node_lifts_the_pause_of_all() {
    for node in 0..3 {
        let mut fleet = Fleet::of(3, "", [Limit::sliding(1, secs(1).into()).penalty(secs(3600).into())], 1);
        fleet.dialect = Dialect::RetryAfter;
        fleet.workers_on_each(2);
        fleet.run(secs(10));
        let before = fleet.log.len();
        fleet.provider = Enforcer::new([]);
        fleet.run(secs(10));
        assert_eq!(fleet.log.len(), before);

        let now = fleet.nodes[node].clock(fleet.now);
        fleet.nodes[node].admission.reset(None, now);
        assert!(fleet.accepted_in(secs(5)).iter().all(|accepted| *accepted > 50), "from node {node}");
        // No copy of the ledger brings the pause back.
        fleet.store.restart_empty();
        fleet.run(secs(20));
        assert!(fleet.accepted_in(secs(5)).iter().all(|accepted| *accepted > 50), "from node {node}");
    }
}

#[test]
fn what_the_provider_states_or_refuses_teaches_the_whole_fleet() {
    for (dialect, most_refused) in [(Dialect::Ietf, 0.002), (Dialect::Silent, 0.05)] {
        let mut fleet = Fleet::of(3, "", sliding(100, 2), 9);
        fleet.dialect = dialect;
        fleet.workers_on_each(5);
        fleet.run(secs(20));
        let (refused, accepted) = (fleet.refusals(), fleet.total_in(secs(30)));
        let refused = (fleet.refusals() - refused) as f64 / accepted as f64;
        assert!(accepted > 1350 && refused <= most_refused, "{dialect:?}: {accepted} {refused}");
    }
}

#[test]
fn a_dead_nodes_slots_return_within_a_lease_and_a_long_call_keeps_its_own() {
    for leader_dies in [false, true] {
        let mut fleet = Fleet::new([Limit::in_flight(4)], 10);
        for _ in 0..3 {
            fleet.start("concurrency = 2", None, 0, None);
        }
        fleet.run(secs(2));
        let leader = fleet.leader();
        let [dying, slow, waiting] = [0, 1, 2].map(|node| (leader + node + usize::from(!leader_dies)) % 3);
        fleet.service = secs(60);
        fleet.workers(dying, 1);
        fleet.workers(slow, 1);
        assert_eq!(fleet.total_in(secs(1)), 2);
        fleet.workers(waiting, 5);
        assert_eq!(fleet.total_in(secs(10)), 0);

        fleet.nodes[dying].frozen = true;
        assert_eq!(fleet.total_in(secs(6)), 1);
        assert_eq!(fleet.total_in(secs(30)), 0);
    }
}

#[test]
fn clocks_that_are_off_change_nothing() {
    let settings = "limits = ['100/2s', { rate = '600/hour', resets = '00:00 UTC' }]";
    let mut fleet = Fleet::new(sliding(100, 2), 11);
    for skew in [5, -5, 3600] {
        fleet.start(settings, Some(SHARE_FOR), skew, None);
    }
    fleet.run(secs(2));
    fleet.workers_on_each(10);
    for _ in 0..2 {
        assert!(fleet.total_in(secs(3)) >= 135);
        let leader = fleet.leader();
        fleet.leave(leader);
    }
    fleet.run(secs(20));
    assert_eq!(fleet.refusals(), 0);
    assert!((590..=600).contains(&fleet.log.len()), "{}", fleet.log.len());
    let now = fleet.now;
    for node in &mut fleet.nodes {
        let told = node.admission.timestamp(node.clock(now)).as_nanosecond() - i128::from(now.0);
        assert!(told.abs() < 10_000_000, "{told}");
    }
}

#[test]
fn a_node_that_never_joined_or_is_told_to_holds_its_calls() {
    let mut fleet = Fleet::new(sliding(100, 2), 12);
    fleet.start(FIFTY_A_SECOND, None, 0, None);
    fleet.start(FIFTY_A_SECOND, Some(secs(10)), 0, None);
    fleet.run(secs(2));
    fleet.store.reach = Reach::Refused;
    fleet.start(FIFTY_A_SECOND, Some(SHARE_FOR), 0, None);
    fleet.run(secs(1));
    fleet.workers_on_each(5);
    let each = fleet.accepted_in(secs(4));
    assert!(each[0] == 0 && each[1] > 190 && each[2] == 0, "{each:?}");
    fleet.run(secs(6));
    assert_eq!(fleet.total_in(secs(2)), 0);
    assert_eq!(modes(&mut fleet), [Mode::Holding; 3]);
}

#[test]
fn a_silent_nodes_share_is_kept_for_it_until_it_lapses_or_the_node_restarts() {
    let mut fleet = Fleet::new(sliding(100, 2), 13);
    for _ in 0..3 {
        fleet.start(FIFTY_A_SECOND, Some(secs(20)), 0, None);
    }
    fleet.run(secs(2));
    fleet.workers_on_each(10);
    let saved = fleet.nodes[0].admission.ledger().save_all();
    fleet.nodes[0].frozen = true;
    fleet.run(secs(3));
    assert!((120..=134).contains(&fleet.total_in(secs(4))));

    fleet.start(FIFTY_A_SECOND, Some(secs(20)), 0, Some(&saved));
    fleet.run(secs(1));
    assert!(fleet.total_in(secs(4)) >= 195);

    fleet.nodes[1].frozen = true;
    fleet.run(secs(27));
    assert!(fleet.total_in(secs(4)) >= 195);
    assert_eq!(fleet.refusals(), 0);
}

#[test]
fn the_store_keeps_the_counts_when_all_have_gone() {
    let mut fleet = Fleet::of(1, "limits = ['100/hour']", sliding(100, 3600), 14);
    fleet.workers_with(0, 40, Default::default(), Span::LONGEST);
    fleet.run(secs(1));
    fleet.leave(0);

    let node = fleet.start("limits = ['100/hour']", Some(SHARE_FOR), 0, None);
    fleet.workers_with(node, 30, Default::default(), Span::LONGEST);
    assert_eq!(fleet.total_in(secs(1)), 30);
    fleet.nodes[node].frozen = true;

    let node = fleet.start("limits = ['100/hour']", Some(SHARE_FOR), 0, None);
    fleet.workers(node, 50);
    assert!((29..=30).contains(&fleet.total_in(secs(6))));
}

#[test]
fn the_strictest_configuration_holds_for_all() {
    let mut fleet = Fleet::of(1, "limits = ['100/s']", sliding(100, 1), 15);
    fleet.workers(0, 10);
    let strict = fleet.start("limits = ['10/s']", None, 0, None);
    fleet.run(secs(2));
    assert!((38..=40).contains(&fleet.total_in(secs(4))));
    fleet.leave(strict);
    fleet.run(secs(1));
    assert!(fleet.total_in(secs(4)) > 380);
}

#[test]
fn whatever_fails_the_total_stays_within_the_limit() {
    // In these, ledgers fork more than once, or a node returns while the loss of another is unseen.
    for seed in seeds().chain([60, 79, 86, 119, 235, 287, 916]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, seconds, quota) = (random.u64(1..120), random.u64(1..=4), random.u64(50..1500));
        let (settings, short) = match random.u64(..4) {
            0 => (
                format!("{{ rate = '{count}/{seconds}s', pace = 'free' }}"),
                limit("sliding", count, Duration::from_secs(seconds)),
            ),
            1 => {
                let burst = random.u64(1..40);
                let bucket = Limit::bucket(count, Duration::from_secs(seconds), burst);
                (format!("{{ rate = '{count}/{seconds}s', burst = {burst} }}"), bucket)
            }
            _ => (
                format!("'{count}/{seconds}s'"),
                limit(ALGORITHMS[random.usize(..3)], count, Duration::from_secs(seconds)),
            ),
        };
        let settings = format!("limits = [{settings}, '{quota}/hour']");
        let mut fleet =
            Fleet::of(random.usize(2..5), &settings, [short].into_iter().chain(sliding(quota, 3600)), seed);
        fleet.workers_on_each(random.usize(1..8));
        let mut story = Vec::new();
        for _ in 0..14 {
            let (node, reach) =
                (random.usize(..fleet.nodes.len()), [Reach::Refused, Reach::Silent][random.usize(..2)]);
            let event = random.u64(..8);
            match event {
                0 => fleet.store.reach = reach,
                1 => fleet.store.reach = Reach::Fine,
                2 => fleet.store.restart_empty(),
                3 => fleet.nodes[node].reach = reach,
                4 => fleet.nodes[node].frozen = true,
                _ => (fleet.nodes[node].reach, fleet.nodes[node].frozen) = (Reach::Fine, false),
            }
            story.push((fleet.now, event, node));
            fleet.run(Span::millis(random.u64(..2500)));
        }
        let refused = fleet.log.iter().find(|arrival| !arrival.accepted).map(|it| (it.at, it.node));
        assert_eq!(refused, None, "seed {seed}: {settings} {story:?}");

        fleet.store.reach = Reach::Fine;
        fleet.nodes.iter_mut().for_each(|node| (node.reach, node.frozen) = (Reach::Fine, false));
        fleet.run(secs(4));
        assert!(fleet.nodes.iter_mut().all(|node| node.status().share == 1.0), "seed {seed}");
        assert_eq!(fleet.refusals(), 0, "seed {seed}: {settings}");
    }
}

#[test]
fn garbled_messages_bring_no_node_down() {
    for seed in seeds().step_by(4) {
        let mut fleet =
            Fleet::of(3, "limits = ['100/2s', '9000/hour']\nconcurrency = 9", sliding(100, 2), seed);
        (fleet.dialect, fleet.store.garbles) = (Dialect::Ietf, Some(4));
        fleet.workers_on_each(5);
        fleet.run(secs(8));
        fleet.store.garbles = Some(usize::MAX);
        fleet.run(secs(8));
        assert_eq!(modes(&mut fleet), [Mode::Shared; 3], "seed {seed}");
    }
}

#[test]
fn what_format_1_stored_gives_the_counts_and_the_shares() {
    let mut fleet = Fleet::new(sliding(900, 3600), 16);
    // Three nodes spent 300 of 900 an hour, and then one left.
    fleet.store.ledger = Some(include_bytes!("data/fleet-ledger-1.jsonl").into());
    fleet.store.roster = Some(include_bytes!("data/fleet-roster-1.json").into());
    fleet.now += secs(60);
    let node = fleet.start("limits = ['900/hour']", Some(SHARE_FOR), 0, None);
    fleet.run(secs(2));
    let status = fleet.nodes[node].status();
    assert_eq!((status.members, status.silent), (3, 2));
    fleet.workers(node, 50);
    assert!((195..=200).contains(&fleet.total_in(secs(5))), "{}", fleet.log.len());
}

/// `PACELINE_SEEDS=40..2000` looks further.
#[expect(clippy::disallowed_methods, reason = "it chooses the cases, and the core never sees it")]
fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("PACELINE_SEEDS").unwrap_or("0..40".into());
    range.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap()).unwrap()
}
