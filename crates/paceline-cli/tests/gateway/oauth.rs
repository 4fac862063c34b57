//! Keys that are OAuth 2 clients.

use std::sync::atomic::{AtomicU32, Ordering};

use paceline_stub::{Reply, Stub};
use serde_json::{Value, json};

use crate::common::{expect_problem, expect_text, field, fields, in_turn, json_reply, statuses};
use crate::support::{Call, Gateway, Launch, Provider, ms};

const REFRESH: &str = ", refresh_token = { env = 'REFRESH' }";

/// Issues `access-1` with `refresh-1`, then `access-2` with `refresh-2`, and so on.
async fn issuer(life_s: u32) -> Provider {
    let issued = AtomicU32::new(0);
    Provider::start(Stub::builder().respond(move |_| {
        let number = issued.fetch_add(1, Ordering::Relaxed) + 1;
        let (access, refresh) = (format!("access-{number}"), format!("refresh-{number}"));
        let answer = json!({ "access_token": access, "token_type": "bearer", "expires_in": life_s, "refresh_token": refresh });
        json_reply(200, &answer)
    }))
    .await
}

fn launch(provider: &Provider, issuer: &Provider, more: &str) -> Launch {
    let client = format!(
        "token_url = '{}/token', client_id = 'app', client_secret = {{ env = 'SECRET' }}",
        issuer.url()
    );
    let config = provider.config(&format!("keys = [{{ oauth = {{ {client}{more} }} }}]"));
    Launch::config(&config).env("SECRET", "HUSH").env("REFRESH", "refresh-0")
}

fn forms(issuer: &Provider) -> Vec<String> {
    issuer.arrivals().iter().map(|arrival| String::from_utf8_lossy(&arrival.body).into_owned()).collect()
}

fn refreshed_with(token: &str) -> String {
    format!("grant_type=refresh_token&refresh_token={token}")
}

#[tokio::test]
async fn calls_share_one_token_from_client_credentials() {
    let (provider, issuer) = (Provider::echo().await, issuer(3600).await);
    let gateway = launch(&provider, &issuer, ", scopes = ['read', 'write']").start().await;

    let answers = Call::all((0..5).map(|_| gateway.get("/api/x"))).await;

    assert_eq!(statuses(&answers), [200; 5]);
    assert_eq!(fields(&provider, "authorization"), ["Bearer access-1"; 5]);
    assert_eq!(forms(&issuer), ["grant_type=client_credentials&scope=read+write"]);
    assert_eq!(fields(&issuer, "authorization"), ["Basic YXBwOkhVU0g="]);
    // Reddit's and GitHub's hosts refuse a request without one.
    assert!(field(&issuer.arrivals()[0], "user-agent").starts_with("paceline/"));
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    let (provider, issuer) = (Provider::echo().await, issuer(2).await);
    let gateway = launch(&provider, &issuer, ", client_auth = 'body'").start().await;

    gateway.get("/api/x").await;
    tokio::time::sleep(ms(1620)).await;
    gateway.get("/api/x").await;
    issuer.wait_for_arrivals(2).await;
    tokio::time::sleep(ms(400)).await;
    gateway.get("/api/x").await;

    let keys = fields(&provider, "authorization");
    assert_eq!([&keys[0], &keys[2]], ["Bearer access-1", "Bearer access-2"]);
    expect_text(&forms(&issuer)[1], &["client_id=app", "client_secret=HUSH"]);
}

#[tokio::test]
async fn a_401_renews_the_token_once() {
    let (provider, issuer) = (Provider::scripted([401, 401].map(Reply::status)).await, issuer(3600).await);
    let gateway = launch(&provider, &issuer, "").start().await;

    assert_eq!(gateway.post("/api/x", "a").await.summary(), (401, "stop", 2));

    assert_eq!(fields(&provider, "authorization"), ["Bearer access-1", "Bearer access-2"]);
}

#[tokio::test]
async fn a_rotated_refresh_token_is_used_next_and_after_a_crash() {
    let (provider, issuer) = (Provider::scripted([Reply::status(401)]).await, issuer(3600).await);
    let mut gateway = launch(&provider, &issuer, REFRESH).start().await;

    assert_eq!(gateway.get("/api/x").await.summary(), (200, "success", 2));
    gateway.restart().await;
    assert_eq!(gateway.get("/api/x").await.summary(), (200, "success", 1));

    assert_eq!(forms(&issuer), ["refresh-0", "refresh-1", "refresh-2"].map(refreshed_with));
    let file = gateway.folder().path(SAVED_TOKEN).metadata().unwrap();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&file.permissions()) & 0o077, 0);
}

/// The name is part of the format: it comes from the client's id and the configured token.
const SAVED_TOKEN: &str = "data/tokens/20764ad1778b1b02.json";

#[tokio::test]
async fn a_token_saved_in_format_1_is_still_read() {
    let (provider, issuer) = (Provider::echo().await, issuer(3600).await);
    let saved = include_str!("../data/token-format-1.json");
    let gateway = launch(&provider, &issuer, REFRESH).file(SAVED_TOKEN, saved).start().await;

    assert_eq!(gateway.get("/api/x").await.status, 200);

    assert_eq!(forms(&issuer), [refreshed_with("saved-in-format-1")]);
}

#[tokio::test]
async fn a_saved_token_that_cannot_be_read_is_reported_and_left_alone() {
    for saved in ["{\"format\":2,\"refresh_token\":\"HUSH\"}", "{\"format\":1,"] {
        let (provider, issuer) = (Provider::echo().await, issuer(3600).await);
        let gateway = launch(&provider, &issuer, REFRESH).file(SAVED_TOKEN, saved).start().await;

        expect_text(&expect_problem(&gateway.get("/api/x").await, 502, "key_unavailable"), &[SAVED_TOKEN]);

        assert!(issuer.arrivals().is_empty() && gateway.folder().read(SAVED_TOKEN) == saved);
    }
}

async fn answered_with(status: u16, answer: &Value) -> (Provider, Provider, Gateway) {
    let reply = json_reply(status, answer);
    let issuer = Provider::start(Stub::builder().respond(move |_| reply.clone())).await;
    let provider = Provider::echo().await;
    let gateway = launch(&provider, &issuer, REFRESH).start().await;
    (provider, issuer, gateway)
}

#[tokio::test]
async fn token_answers_are_read_as_providers_really_write_them() {
    let answers = [
        json!({ "access_token": "t", "scope": "read_orders,write_orders", "expires_in": 86399 }),
        json!({ "access_token": "t", "token_type": "Bearer", "expires_in": "3599" }),
        json!({ "access_token": "t", "token_type": "bearer", "scope": ["a", "b"], "expires_in": 3599.5 }),
        json!({ "access_token": "t", "token_type": "User Access Token", "refresh_token": "", "expires_in": null }),
    ];
    for answer in answers {
        let (provider, issuer, gateway) = answered_with(200, &answer).await;

        assert_eq!(in_turn(&gateway, "/api/x", 2).await, [200; 2], "{answer}");

        assert_eq!((fields(&provider, "authorization"), issuer.accepted()), (vec!["Bearer t".into(); 2], 1));
        assert!(!gateway.folder().path(SAVED_TOKEN).exists());
    }
}

#[tokio::test]
async fn a_token_endpoint_that_refuses_is_reported_without_its_words_and_not_hammered() {
    let cases = [
        (400, json!({ "error": "invalid_grant", "error_description": "HUSH" }), "invalid_grant"),
        (401, json!({ "message": "HUSH" }), "401"),
        (503, json!("HUSH"), "503"),
        (200, json!({ "error": "bad_refresh_token", "token": "HUSH" }), "bad_refresh_token"),
        (200, json!({ "token": "HUSH" }), "`token_url`"),
    ];
    for (status, answer, cause) in cases {
        let (provider, issuer, gateway) = answered_with(status, &answer).await;

        let detail = expect_problem(&gateway.get("/api/x").await, 502, "key_unavailable");
        expect_problem(&gateway.get("/api/x").await, 502, "key_unavailable");

        expect_text(&detail, &[cause]);
        assert!(!(detail + &gateway.log()).contains("HUSH"));
        assert_eq!((provider.accepted(), issuer.accepted()), (0, 1));
    }
}
