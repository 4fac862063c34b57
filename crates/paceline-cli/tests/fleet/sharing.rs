//! What is shared while all is well.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, StatusCode};
use paceline::Limiter;
use paceline_stub::Reply;

use crate::redis::Redis;
use crate::support::{Call, Folder, Gateway, Output, Provider, model, until};
use crate::{at, crew, served};

#[tokio::test]
async fn a_quota_is_spent_once_by_all_and_outlives_them_in_redis() {
    let (redis, provider) = (Redis::start("").await, Provider::echo().await);
    let mut gateways =
        crew::start(&[at(&redis), at(&redis), at(&redis)], &provider, "limits = ['40/hour']").await;
    assert_eq!(served(&gateways, 10).await, 30);
    for gateway in &mut gateways {
        assert!(gateway.stop().await.success());
    }

    let others = crew::start(&[at(&redis), at(&redis)], &provider, "limits = ['40/hour']").await;
    // A gateway that stalls on a busy machine may cost the one call that it was promised.
    assert!((8..=10).contains(&served(&others, 10).await));
    let deferred = others[1].get("/api/items").await;
    assert_eq!(deferred.summary(), (429, "defer", 0));
    assert!(deferred.text().contains("the limit 40/hour"), "{}", deferred.text());
    for gateway in &others {
        until("each to show it", async || gateway.status("api").await["state"] == "spent").await;
    }
}

#[tokio::test]
async fn no_gateway_holds_its_own_throughput_against_the_limit_of_all() {
    let (redis, provider) = (Redis::start("").await, Provider::echo().await);
    let gateways = crew::start(&[at(&redis), at(&redis)], &provider, "limits = ['50/s']").await;
    assert_eq!(served(&gateways, 2).await, 4);
    for gateway in &gateways {
        assert!(gateway.status("api").await["traffic"]["limit_per_s"].is_null());
    }
}

#[tokio::test]
async fn an_operators_pause_holds_all_and_the_urgent_call_then_goes_first() {
    let (redis, provider) = (Redis::start("").await, Provider::echo().await);
    let mut gateways = crew::start(&[at(&redis), at(&redis)], &provider, "concurrency = 1").await;
    crew::leader_first(&mut gateways).await;
    let [keeper, follower] = &gateways[..] else { unreachable!() };
    follower.admin("POST", "/v1/providers/api/pause").await;
    until("the pause to be shared", async || keeper.status("api").await["paused"] == true).await;

    let call = |gateway: &Gateway, lane| {
        gateway.get(&format!("/api/{lane}")).header("paceline-priority", lane).spawn()
    };
    let mut calls: Vec<_> = (0..5).map(|_| call(keeper, "bulk")).collect();
    let waiting = async |count| keeper.status("api").await["waiting_for"][0]["calls"] == count;
    until("the bulk calls", async || waiting(5).await).await;
    calls.push(call(follower, "urgent"));
    until("the urgent call", async || waiting(6).await).await;
    keeper.admin("POST", "/v1/providers/api/resume").await;
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    assert_eq!(provider.targets()[0], "/urgent");
}

#[tokio::test]
async fn a_reset_on_one_gateway_lifts_the_pause_of_all() {
    let refusal = Reply::status(429).header("retry-after", "86400");
    let (redis, provider) = (Redis::start("").await, Provider::scripted([refusal]).await);
    let mut gateways = crew::start(&[at(&redis), at(&redis), at(&redis)], &provider, "").await;
    crew::leader_first(&mut gateways).await;
    assert_eq!(gateways[1].get("/api/items").await.summary(), (429, "defer", 1));
    until("the pause to be shared", async || {
        gateways[2].status("api").await["scopes"][0]["paused_s"].is_number()
    })
    .await;

    assert_eq!(gateways[2].admin("POST", "/v1/providers/api/reset").await.json()["pauses_lifted"], 1);

    for gateway in &gateways {
        until("calls to go", async || gateway.get("/api/items").await.status == 200).await;
    }
}

#[tokio::test]
async fn a_library_whose_clock_is_off_shares_a_pause_in_the_stores_time() {
    let (redis, provider) = (Redis::start("").await, Provider::echo().await);
    let skewed =
        Limiter::builder().name("api").redis(redis.url()).clock(SystemTime::now() + Duration::from_secs(500));
    let limiter = skewed.build().unwrap();
    let wait = HeaderMap::from_iter([(http::header::RETRY_AFTER, HeaderValue::from_static("300"))]);
    drop(limiter.acquire().await.unwrap().complete(StatusCode::TOO_MANY_REQUESTS, &wait, b""));
    until("the pause to be stored", async || {
        redis.ask("GET paceline:{api}:ledger").await.contains("\"pause\"")
    })
    .await;
    drop(limiter);

    let gateway = Gateway::start(&format!("redis = {}\n{}", at(&redis), provider.config(""))).await;
    crew::wait_for_mode(&gateway, "shared").await;
    let deferred = gateway.get("/api/items").await;
    assert_eq!(deferred.summary(), (429, "defer", 0));
    assert!((230..=300).contains(&deferred.header("retry-after").parse().unwrap()), "{deferred:?}");
}

#[tokio::test]
async fn a_dead_gateways_slot_returns_and_a_call_that_outlasts_the_lease_keeps_its_own() {
    let (redis, provider) =
        (Redis::start("").await, Provider::scripted([(); 4].map(|()| Reply::never())).await);
    let setting = format!("{{ url = {}, when_lost = 'hold' }}", at(&redis));
    let mut gateways = crew::start(&[&setting; 3], &provider, "concurrency = 2").await;
    crew::leader_first(&mut gateways).await;
    let _out = [0, 1].map(|index| tokio::spawn(gateways[index].get("/api/long").open()));
    provider.wait_for_arrivals(2).await;
    let _waiting = [(); 2].map(|()| gateways[2].get("/api/next").spawn());

    gateways[1].kill();
    provider.wait_for_arrivals(3).await;
    assert_eq!(gateways[2].status("api").await["queue"]["normal"], 1);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(provider.arrivals().len(), 3);
}

#[tokio::test]
async fn a_gateway_that_is_killed_takes_its_share_again() {
    let (redis, provider) = (Redis::start("").await, Provider::echo().await);
    let mut gateways = crew::start(&[at(&redis), at(&redis)], &provider, "limits = ['1000/hour']").await;
    crew::leader_first(&mut gateways).await;
    assert_eq!(served(&gateways, 5).await, 10);
    gateways[0].kill();
    until("its share to be withheld", async || {
        let fleet = gateways[1].status("api").await["fleet"].take();
        fleet["keeper"] == true && fleet["share"] == 0.5
    })
    .await;
    gateways[0].restart().await;
    crew::together(&gateways).await;
    assert!(gateways[0].status("api").await["scopes"][0]["limits"][0]["used"].as_u64().unwrap() >= 10);
}

#[tokio::test]
async fn a_callers_budget_is_spent_once_by_all_and_usage_says_whose_it_is() {
    let (redis, provider) = (Redis::start("").await, model::start().await);
    let mut gateways = Vec::new();
    for _ in 0..3 {
        gateways.push(
            model::launch(&format!("redis = {}", at(&redis)), &provider, "'19.8k tokens/day'").start().await,
        );
    }
    crew::together(&gateways).await;

    let most = |n: usize| [None, Some(490), Some(4000)][n / 3 % 3];
    Call::all((0..150).map(|n| model::ask(&gateways[n % 3], "team", most(n)))).await;

    assert_eq!(provider.accepted() * model::TOKENS_EACH, 20_000);
    let mut tokens = 0;
    for gateway in &gateways {
        let usage = gateway.admin("GET", "/v1/usage?by=caller").await.json();
        assert!(usage["covers"].as_str().unwrap().contains("alone, which is one of 3"), "{usage}");
        tokens += usage["rows"][0]["tokens"].as_u64().unwrap();
        assert_eq!(model::ask(gateway, "other", None).await.status, 200);
    }
    assert_eq!(tokens, 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_that_overlap_share_a_quota_and_say_nothing_of_it() {
    let (redis, provider, folder) = (Redis::start("").await, Provider::echo().await, Folder::new());
    let run = || {
        let mut paceline = folder.paceline();
        paceline.env("PACELINE_REDIS", redis.url()).env("http_proxy", provider.url());
        paceline.args([
            "run",
            "--limit",
            "12/day",
            "curl",
            "--disable",
            "--silent",
            "http://shop.test/[1-10]",
        ]);
        tokio::task::spawn_blocking(move || Output::of(&mut paceline))
    };

    for output in [run(), run()] {
        let report = output.await.unwrap().stderr;
        assert!(report.contains("10 calls") && !report.contains("overlap"), "{report}");
    }
    // A run that stalls on a busy machine may cost the one call that it was promised.
    assert!((10..=12).contains(&provider.arrivals().len()), "{:?}", provider.targets());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crawl_shares_only_its_first_hosts_and_a_run_says_why_redis_holds_it() {
    let (mut redis, provider, folder) = (Redis::start("").await, Provider::echo().await, Folder::new());
    let url = redis.url();
    let run = async |flags: &[&str]| {
        let mut paceline = folder.paceline();
        paceline.env("PACELINE_REDIS", &url).env("http_proxy", provider.url());
        paceline
            .args(["run", "curl", "--disable", "--silent", "--parallel", "--parallel-immediate"])
            .args(flags);
        tokio::task::spawn_blocking(move || Output::of(&mut paceline)).await.unwrap().stderr
    };

    let report = run(&["http://host-[1-60].test/"]).await;
    assert!(report.contains("paces further ones by itself"), "{report}");
    assert_eq!(provider.arrivals().len(), 60);

    redis.kill();
    let report = run(&["--max-time", "6", "http://shop.test/"]).await;
    assert!(report.contains("waiting for Redis: cannot use Redis at 127.0.0.1"), "{report}");
}

#[tokio::test]
async fn a_free_answer_is_refunded_whichever_gateway_got_it() {
    let (redis, provider) = (Redis::start("").await, Provider::scripted(vec![Reply::status(304); 40]).await);
    let settings = "limits = ['5/hour']\nfree_statuses = [304]";
    let gateways = crew::start(&[at(&redis), at(&redis)], &provider, settings).await;
    let polls = gateways.iter().flat_map(|gateway| (0..20).map(|_| gateway.get("/api/items")));
    assert!(Call::all(polls).await.iter().all(|answer| answer.status == 304));
    assert!((4..=5).contains(&served(&gateways, 5).await));
}
