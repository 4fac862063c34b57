//! A fleet of an earlier release is upgraded one gateway at a time.

use crate::crew::{self, Load};
use crate::redis::Redis;
use crate::support::{Gateway, Launch, Provider};
use crate::{STRICT_LIMIT, at, more_calls, served, strict_provider};

/// The leader comes first.
async fn released_fleet(redis: &Redis, provider: &Provider, settings: &str) -> Vec<Gateway> {
    let (config, mut gateways) =
        (format!("redis = {}\n{}", at(redis), provider.config(settings)), Vec::new());
    for _ in 0..3 {
        gateways.push(Launch::config(&config).released().start().await);
    }
    crew::together(&gateways).await;
    crew::leader_first(&mut gateways).await;
    gateways
}

/// Each order, by a clean stop and by a kill.
const WAYS: [([usize; 3], bool); 4] =
    [([0, 1, 2], true), ([2, 1, 0], true), ([0, 1, 2], false), ([2, 1, 0], false)];

async fn upgrade(gateway: &mut Gateway, is_clean: bool) {
    if is_clean {
        assert!(gateway.stop().await.success());
    }
    gateway.upgrade().await;
}

#[tokio::test]
#[ignore = "needs an earlier release: run scripts/test-upgrade"]
async fn an_upgrade_under_load_keeps_to_the_rate() {
    for (order, is_clean) in WAYS {
        let (redis, provider) = (Redis::start("").await, strict_provider().await);
        let mut gateways = released_fleet(&redis, &provider, STRICT_LIMIT).await;
        let mut loads: Vec<_> = gateways.chunks(1).map(|gateway| Some(Load::on(gateway, 3))).collect();
        for index in order {
            more_calls(&provider, 20).await;
            assert_eq!(loads[index].take().unwrap().failed(), 0);
            upgrade(&mut gateways[index], is_clean).await;
            loads[index] = Some(Load::on(&gateways[index..=index], 3));
            crew::together(&gateways).await;
        }
        more_calls(&provider, 40).await;
        assert_eq!(provider.refused(), 0, "{order:?} {is_clean}");
    }
}

#[tokio::test]
#[ignore = "needs an earlier release: run scripts/test-upgrade"]
async fn a_quota_is_spent_once_across_an_upgrade() {
    for (order, is_clean) in WAYS {
        let (redis, provider) = (Redis::start("").await, Provider::echo().await);
        let mut gateways = released_fleet(&redis, &provider, "limits = ['100/hour']").await;
        for index in order {
            assert_eq!(served(&gateways, 5).await, 15);
            upgrade(&mut gateways[index], is_clean).await;
            crew::together(&gateways).await;
        }
        // Each loss of the leader may cost the one call that it was promised.
        let left = served(&gateways, 30).await;
        assert!((if is_clean { 54 } else { 49 }..=55).contains(&left), "{order:?} {is_clean}: {left}");
    }
}

#[tokio::test]
#[ignore = "needs an earlier release: run scripts/test-upgrade"]
async fn the_counts_that_a_release_left_in_redis_open_after_an_upgrade() {
    let (redis, provider) = (Redis::start("").await, Provider::echo().await);
    let mut gateways = released_fleet(&redis, &provider, "limits = ['100/hour']").await;
    assert_eq!(served(&gateways, 20).await, 60);
    for gateway in &mut gateways {
        assert!(gateway.stop().await.success());
    }
    // With no data folder of the release, it has only Redis to go by.
    let fresh = crew::start(&[at(&redis)], &provider, "limits = ['100/hour']").await;
    assert_eq!(served(&fresh, 60).await, 40);
}
