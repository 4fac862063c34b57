//! `Paceline-Replace`.

use serde_json::json;

use super::start;
use crate::standing;
use crate::support::{Call, Gateway, Provider};

#[tokio::test]
async fn only_the_newest_value_of_each_customer_is_sent() {
    let provider = Provider::echo().await;
    let gateway = start(&provider.config("")).await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    // Each has a way to tell two customers apart.
    let ways: [fn(&Gateway, &str, u32) -> Call; 8] = [
        |gateway, name, _| gateway.call("PUT", "/api/stock").header("authorization", &format!("Bearer {name}")),
        |gateway, name, nonce| {
            let signed = format!("OAuth oauth_nonce=\"{nonce}\", oauth_token=\"{name}\"");
            gateway.call("PUT", "/api/stock").header("authorization", &signed)
        },
        |gateway, name, renewal| {
            gateway.call("PUT", "/api/stock").header("paceline-account", name).header("cookie", &renewal.to_string())
        },
        |gateway, name, _| gateway.call("PUT", "/api/stock").header("paceline-tenant", name),
        |gateway, name, _| gateway.call("PUT", "/api/stock").header("x-shop-access-token", name),
        |gateway, name, value| gateway.call("PUT", &format!("/api/stock?quantity={value}&api_key={name}")),
        |gateway, name, value| gateway.call("PUT", "/api/stock").json(&json!({ "api_key": name, "quantity": value })),
        |gateway, name, _| gateway.call("PUT", &format!("/api/bot123456:AAH4kx9Qm2ZpL7vRt8YwNc3BdEf5GhJ{name}/stock")),
    ];
    let mut newest = Vec::new();
    for value in 1..=3 {
        newest.clear();
        for ((way, put), name) in ways.iter().enumerate().flat_map(|way| [(way, "x"), (way, "y")]) {
            let id = format!("{way}{name}-{value}");
            let put = put(&gateway, name, value).header("x-id", &id);
            put.header("paceline-replace", &format!("sku-{way}")).job(&id).queued().await;
            newest.push(id);
        }
    }
    let replaced = gateway.job("0x-1").await;
    assert_eq!((standing(&replaced), &replaced["replaced_by"]), (("cancelled", 0), &json!("0x-2")));
    assert_eq!(gateway.get("/_paceline/v1/jobs/0x-1/response").await.json()["code"], "no_response");

    gateway.admin("POST", "/v1/providers/api/resume").await;
    for id in &newest {
        assert_eq!(standing(&gateway.settled(id).await), ("done", 1), "{id}");
    }
    let mut sent: Vec<_> = provider.arrivals().iter().map(|it| it.headers["x-id"].to_str().unwrap().to_owned()).collect();
    sent.sort();
    assert_eq!(sent, newest);
    assert_eq!(gateway.status("api").await["saved"]["replaced"], 2 * newest.len());
}
