//! Which provider a request goes to, and under which path.

use crate::support::{Gateway, Launch, Provider};

#[tokio::test]
async fn a_lone_upstream_is_served_at_the_root() {
    let provider = Provider::echo().await;
    let gateway = Launch::flags(&["--upstream", &format!("{}/v2", provider.url())]).start().await;

    assert_eq!(gateway.get("/items?page=2").await.summary(), (200, "success", 1));
    assert_eq!(provider.targets(), ["/v2/items?page=2"]);
}

#[tokio::test]
async fn a_provider_is_served_under_its_name() {
    let provider = Provider::echo().await;
    let mut gateway = Gateway::start(&provider.config("")).await;

    assert_eq!(gateway.get("/api/items").await.json()["target"], "/items");
    assert!(gateway.stop().await.success());
}
