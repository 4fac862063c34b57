//! `decide`, as workflow tools reach it.

use serde_json::{Value, json};

use crate::support::{Answer, Gateway, Launch};

const PROVIDERS: &str = "
[providers.shop]
upstream = 'http://127.0.0.1:9'
retry = { statuses = [429], attempts = 4, base = '2s', cap = '60s', jitter = '0%' }
[providers.code]
preset = 'github'
upstream = 'http://127.0.0.1:9'
max_wait = '10s'
";

async fn decide(gateway: &Gateway, token: &str, question: Value) -> Answer {
    gateway.call("POST", "/_paceline/v1/decide").header("paceline-token", token).json(&question).await
}

#[tokio::test]
async fn decide_uses_the_named_providers_policy_and_dialect() {
    let gateway = Gateway::start(PROVIDERS).await;
    let question = json!({ "provider": "shop", "status": "429", "attempt": "3", "jobId": 17 });
    let answer = decide(&gateway, "", question).await;
    assert_eq!((answer.status, answer.header("paceline-outcome")), (200, "retry"));
    assert_eq!((&answer.json()["waitSeconds"], &answer.json()["jobId"]), (&json!(8.0), &json!(17)));

    let body = json!({ "message": "You have exceeded a secondary rate limit" });
    let cases = [
        (json!({ "provider": "code", "status": 403, "body": body }), "defer"),
        (json!({ "provider": "shop", "status": 503, "method": "GET" }), "stop"),
        (json!({ "status": 503, "method": "GET" }), "retry"),
    ];
    for (question, outcome) in cases {
        assert_eq!(decide(&gateway, "", question).await.json()["outcome"], outcome);
    }
    let unknown = decide(&gateway, "", json!({ "provider": "shpo", "status": 200 })).await;
    assert!(unknown.status == 404 && unknown.text().contains("code, shop"));
}

#[tokio::test]
async fn a_caller_gets_its_only_provider_and_no_other() {
    let config = format!("callers.n8n = {{ token = {{ env = 'TOKEN' }}, providers = ['shop'] }}{PROVIDERS}");
    let gateway = Launch::config(&config).env("TOKEN", "s3cret-token").start().await;
    let ask = async |question| decide(&gateway, "s3cret-token", question).await;
    assert_eq!(ask(json!({ "status": 429 })).await.json()["waitSeconds"], 2.0);
    assert_eq!(ask(json!({ "status": 429, "provider": "code" })).await.status, 403);
    assert_eq!(decide(&gateway, "wrong", json!({ "status": 429 })).await.status, 401);
    let safety =
        gateway.get("/_paceline/v1/safety?method=POST&path=/code/x").header("paceline-token", "s3cret-token");
    assert_eq!(safety.await.status, 403);
}
