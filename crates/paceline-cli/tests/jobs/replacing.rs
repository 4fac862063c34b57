//! `Paceline-Replace`.

use serde_json::json;

use super::start;
use crate::standing;
use crate::support::Provider;

#[tokio::test]
async fn only_the_newest_value_of_each_customer_is_sent() {
    let provider = Provider::echo().await;
    let gateway = start(&provider.config("")).await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    let customers = [("authorization", "Bearer a"), ("authorization", "Bearer b"), ("paceline-account", "c")];
    for value in 1..=3 {
        for (number, (name, customer)) in customers.into_iter().enumerate() {
            let id = format!("{number}-{value}");
            let put = gateway.call("PUT", &format!("/api/stock?{id}")).header(name, customer);
            put.header("paceline-replace", "sku-9").job(&id).queued().await;
        }
    }
    let replaced = gateway.job("0-1").await;
    assert_eq!((standing(&replaced), &replaced["replaced_by"]), (("cancelled", 0), &json!("0-2")));
    assert_eq!(gateway.get("/_paceline/v1/jobs/0-1/response").await.json()["code"], "no_response");

    gateway.admin("POST", "/v1/providers/api/resume").await;
    assert_eq!(standing(&gateway.settled("2-3").await), ("done", 1));
    assert_eq!(provider.targets(), ["/stock?0-3", "/stock?1-3", "/stock?2-3"]);
    assert_eq!(gateway.status("api").await["saved"]["replaced"], 6);
}
