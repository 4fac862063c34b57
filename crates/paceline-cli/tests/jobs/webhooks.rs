//! Results delivered to a receiver.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use paceline_stub::{Arrival, Reply};
use serde_json::{Value, json};

use super::{launch};
use crate::standing;
use crate::support::{Gateway, Provider};

const KEY: &[u8] = b"thirty-two bytes of a secret key";

async fn notifying(provider: &Provider, receiver: &Provider) -> Gateway {
    let webhook = format!("[webhooks.shop]\nurl = '{}/hook?a=1'\nsecret.file = 'secret'", receiver.url());
    let launch = launch(&provider.config(&webhook))
        .file("secret", format!("whsec_{}\n", STANDARD.encode(KEY)));
    let gateway = launch.start().await;
    gateway.post("/api/x", "").job("1").header("paceline-notify", "shop").queued().await;
    gateway
}

/// The id and payload, checked as a receiver would.
fn verified(arrival: &Arrival) -> (String, Value) {
    let header = |name| arrival.headers[name].to_str().unwrap();
    let signed = Hmac::<sha2::Sha256>::new_from_slice(KEY).unwrap();
    let signed = signed.chain_update(format!("{}.{}.", header("webhook-id"), header("webhook-timestamp")));
    let signature = STANDARD.decode(header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
    signed.chain_update(&arrival.body).verify_slice(&signature).unwrap();
    let age = jiff::Timestamp::now().as_second() - header("webhook-timestamp").parse::<i64>().unwrap();
    assert!((0..300).contains(&age) && arrival.target == "/hook?a=1");
    (header("webhook-id").into(), serde_json::from_slice(&arrival.body).unwrap())
}

#[tokio::test]
async fn a_result_is_signed_and_delivered_through_a_crash_and_a_failure() {
    let provider = Provider::scripted([Reply::status(201).header("set-cookie", "s=1").body("made")]).await;
    let receiver = Provider::scripted([Reply::status(500), Reply::never()]).await;
    let mut gateway = notifying(&provider, &receiver).await;
    receiver.wait_for_arrivals(2).await;
    gateway.restart().await;
    receiver.wait_for_arrivals(3).await;

    let deliveries: Vec<_> = receiver.arrivals().iter().map(verified).collect();
    assert_eq!(deliveries, vec![deliveries[0].clone(); 3]);
    let (id, event) = &deliveries[0];
    let (data, response) = (&event["data"], &event["data"]["response"]);
    assert_eq!(
        json!([event["type"], data["id"], response["status"], response["body"]]),
        json!(["job.done", "1", 201, "made"])
    );
    assert!(response["headers"]["set-cookie"].is_null());
    assert_eq!(standing(&gateway.settled(id).await), ("done", 3));
    assert_eq!(provider.arrivals().len(), 1);
}

#[tokio::test]
async fn a_review_and_its_resolution_are_two_events() {
    let (provider, receiver) = (Provider::scripted([Reply::hang_up()]).await, Provider::echo().await);
    let gateway = notifying(&provider, &receiver).await;
    receiver.wait_for_arrivals(1).await;
    gateway.admin("POST", "/v1/jobs/1/resolve").await;
    receiver.wait_for_arrivals(2).await;
    let [(first, review), (second, done)] = [0, 1].map(|index| verified(&receiver.arrivals()[index]));
    assert_eq!(json!([review["type"], done["type"]]), json!(["job.review", "job.done"]));
    assert_ne!(first, second);
}

#[tokio::test]
async fn a_receiver_that_is_gone_stops_the_delivery_until_an_operator_retries_it() {
    let (provider, receiver) = (Provider::echo().await, Provider::scripted([Reply::status(410)]).await);
    let gateway = notifying(&provider, &receiver).await;
    receiver.wait_for_arrivals(1).await;
    let (id, _) = verified(&receiver.arrivals()[0]);
    assert_eq!(standing(&gateway.settled(&id).await), ("stopped", 1));
    gateway.admin("POST", "/v1/jobs/retry?state=stopped&provider=webhook:shop").await;
    assert_eq!(standing(&gateway.settled(&id).await), ("done", 2));
}
