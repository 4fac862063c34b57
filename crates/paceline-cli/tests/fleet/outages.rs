//! Redis fails in each way, and the gateways recover without a restart and without a burst.

use rustix::process::Signal;

use crate::crew::{self, Load};
use crate::redis::{Redis, Relay, free_port};
use crate::support::{Gateway, Provider, until};
use crate::{STRICT_LIMIT, at, more_calls, served, strict_provider};

async fn all_fall_back(gateways: &[Gateway]) {
    for gateway in gateways {
        crew::wait_for_mode(gateway, "fallback").await;
    }
}

#[tokio::test]
async fn scripts_are_flushed_and_then_redis_is_frozen() {
    let (redis, provider) = (Redis::start("").await, strict_provider().await);
    let gateways = crew::start(&[at(&redis), at(&redis), at(&redis)], &provider, STRICT_LIMIT).await;
    let load = Load::on(&gateways, 3);
    assert!(redis.ask("SCRIPT FLUSH").await.starts_with("+OK"));
    more_calls(&provider, 10).await;

    redis.signal(Signal::STOP);
    all_fall_back(&gateways).await;
    more_calls(&provider, 40).await;
    let metrics = gateways[0].admin("GET", "/metrics").await;
    assert!(
        metrics.text().contains(r#"paceline_fleet_mode{provider="api",mode="fallback"} 1"#),
        "{}",
        metrics.text()
    );
    redis.signal(Signal::CONT);
    crew::together(&gateways).await;
    more_calls(&provider, 15).await;
    assert_eq!((provider.refused(), load.failed()), (0, 0));
}

#[tokio::test]
async fn one_gateway_is_cut_off() {
    let (redis, provider) = (Redis::start("").await, strict_provider().await);
    let mut relay = Relay::to(&redis).await;
    let through_relay = format!("'redis://127.0.0.1:{}'", relay.port);
    let gateways = crew::start(&[through_relay, at(&redis), at(&redis)], &provider, STRICT_LIMIT).await;
    let load = Load::on(&gateways, 3);

    relay.cut();
    all_fall_back(&gateways[..1]).await;
    until("its share to be withheld", async || {
        let fleet = gateways[1].status("api").await["fleet"].take();
        fleet["mode"] == "shared" && fleet["silent"] == 1
    })
    .await;
    more_calls(&provider, 40).await;
    relay.mend().await;
    crew::together(&gateways).await;
    more_calls(&provider, 15).await;
    assert_eq!((provider.refused(), load.failed()), (0, 0));
}

#[tokio::test]
async fn what_was_spent_before_and_during_an_outage_returns_to_an_empty_redis() {
    let (mut redis, provider) = (Redis::start("").await, Provider::echo().await);
    let gateways = crew::start(&[at(&redis), at(&redis)], &provider, "limits = ['100/hour']").await;
    assert_eq!(served(&gateways, 20).await, 40);
    redis.kill();
    all_fall_back(&gateways).await;
    assert_eq!(served(&gateways, 10).await, 20);

    redis.restart().await;
    crew::together(&gateways).await;
    // Each loss of the leader may cost the one call that it was promised.
    assert!((34..=40).contains(&served(&gateways, 30).await));
}

#[tokio::test]
async fn a_gateway_that_never_joined_holds_its_calls_and_says_why() {
    let provider = Provider::echo().await;
    let redis = format!("redis = 'redis://:hunter2@127.0.0.1:{}'\n", free_port());
    let gateway = Gateway::start(&(redis + &provider.config("max_wait = '300ms'"))).await;
    let deferred = gateway.get("/api/items").await;
    assert_eq!(deferred.summary(), (429, "defer", 0));
    assert!(deferred.text().contains("waited for a connection to Redis"), "{}", deferred.text());
    gateway.wait_for_log("cannot use Redis").await;
    assert_eq!(gateway.status("api").await["fleet"]["mode"], "holding");
    assert!(!gateway.log().contains("hunter2") && provider.arrivals().is_empty());
}
