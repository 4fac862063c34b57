//! What a token lets its holder do, and where it must never go.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::common::{expect_problem, expect_text, field, fields};
use crate::support::{Call, Gateway, Launch, Output, Provider, until};

/// `sync` may use `api` up to the normal lane, and `shop` may do anything.
async fn start(provider: &Provider, settings: &str) -> Gateway {
    let launch = Launch::config(&config(provider, settings)).env("KEY", "real-key");
    launch.file("sync", "HUSH-sync").file("shop", "HUSH-shop").file("admin", "HUSH-admin").start().await
}

fn config(provider: &Provider, settings: &str) -> String {
    format!(
        "callers.sync = {{ token.file = 'sync', providers = ['api'], max_priority = 'normal' }}
        callers.shop.token.file = 'shop'
        admin_token.file = 'admin'
        {}[providers.other]\nupstream = '{}'",
        provider.config(settings),
        provider.url()
    )
}

fn by(holder: &str, call: Call) -> Call {
    call.header("paceline-token", &format!("HUSH-{holder}"))
}

fn job(id: &str, call: Call) -> Call {
    call.header("paceline-mode", "job").header("paceline-job-id", id)
}

fn permit(gateway: &Gateway, provider: &str, path: &str) -> Call {
    gateway.call("POST", "/_paceline/v1/permits").json(&json!({ "provider": provider, "path": path }))
}

#[tokio::test]
async fn calls_jobs_and_permits_go_no_higher_than_the_callers_lane() {
    let provider = Provider::echo().await;
    let gateway = start(&provider, "routes = [{ match = '/hot', priority = 'urgent' }]").await;
    by("admin", gateway.admin("POST", "/v1/providers/api/pause")).await;
    let urgent = |call: Call| call.header("paceline-priority", "urgent");

    let _waiting = [
        by("sync", urgent(gateway.get("/api/x"))),
        by("sync", gateway.get("/api/hot")),
        by("sync", urgent(job("a", gateway.get("/api/x")))),
        by("sync", urgent(permit(&gateway, "api", "/x"))),
        by("sync", permit(&gateway, "api", "/hot")),
        by("sync", gateway.get("/api/hot").header("paceline-priority", "bulk")),
        by("shop", gateway.get("/api/hot")),
    ]
    .map(Call::spawn);

    let expected = json!({ "bulk": 1, "normal": 5, "urgent": 1 });
    until("the calls to wait in their lanes", async || {
        by("admin", gateway.admin("GET", "/v1/status")).await.json()["providers"]["api"]["queue"] == expected
    })
    .await;
}

#[tokio::test]
async fn another_provider_is_closed_in_every_way_and_is_not_named() {
    let provider = Provider::echo().await;
    let gateway = start(&provider, "").await;
    let ways = [
        gateway.get("/other/x"),
        job("a", gateway.get("/other/x")),
        gateway.get("/other/x").header("paceline-mode", "auto"),
        permit(&gateway, "other", "/x"),
        gateway.call("POST", "/_paceline/v1/decide").json(&json!({ "provider": "other", "status": 429 })),
        gateway.get("/_paceline/v1/safety?method=GET&path=/other/x"),
    ];

    for call in ways {
        expect_problem(&by("sync", call).await, 403, "forbidden");
    }
    for call in [gateway.get("/absent/x"), permit(&gateway, "absent", "/x")] {
        let detail = expect_problem(&by("sync", call).await, 404, "unknown_provider");
        assert!(detail.contains("api") && !detail.contains("other"), "{detail}");
    }
    assert!(provider.arrivals().is_empty());
}

#[tokio::test]
async fn a_caller_sees_only_its_own_jobs_and_permits() {
    let provider = Provider::echo().await;
    let gateway = start(&provider, "").await;
    let later = |body| job("order-1", gateway.post("/api/x", body)).header("paceline-not-before", "1h");
    assert_eq!(by("sync", later("a")).await.status, 202);
    let granted = by("sync", permit(&gateway, "api", "/x")).await;
    let (stored, granted) = ("/_paceline/v1/jobs/order-1", granted.header("location"));

    for (method, target) in
        [("GET", stored), ("GET", &format!("{stored}/response")), ("DELETE", stored), ("DELETE", granted)]
    {
        expect_problem(&by("shop", gateway.call(method, target)).await, 404, "not_found");
        expect_problem(&gateway.call(method, target).await, 401, "unauthorized");
    }

    assert_eq!(by("shop", later("b")).await.status, 202, "an id is each caller's own");
    assert_eq!(by("shop", gateway.call("DELETE", stored)).await.json()["state"], "cancelled");
    assert_eq!(by("sync", gateway.get(stored)).await.json()["state"], "waiting");
    assert_eq!(by("sync", gateway.call("DELETE", granted)).await.status, 204);
}

#[tokio::test]
async fn a_token_in_place_of_the_key_is_neither_forwarded_nor_stored() {
    let provider = Provider::echo().await;
    let mut gateway = start(&provider, "keys = [{ env = 'KEY' }]\nkey_header = 'X-Key: key={key}'").await;
    let basic = |credentials| format!("Basic {}", STANDARD.encode(credentials));
    let forms = [
        ("x-key", "key=HUSH-shop".to_owned()),
        ("authorization", "Bearer HUSH-shop".into()),
        ("authorization", "token HUSH-shop".into()),
        ("authorization", basic("HUSH-shop:")),
        ("authorization", basic("me@example.com:HUSH-shop")),
    ];

    for (name, value) in &forms {
        for target in ["/api/x", "/other/x"] {
            let call = || gateway.get(target).header(name, value);
            assert_eq!(call().await.status, 200, "{value}");
            assert_eq!(by("shop", call()).await.status, 200);
            assert_eq!(call().header("paceline-mode", "job").await.status, 202);
            let later = call().header("paceline-mode", "job").header("paceline-not-before", "1h");
            assert_eq!(later.await.status, 202);
        }
    }

    provider.wait_for_arrivals(30).await;
    let keys = fields(&provider, "x-key");
    assert_eq!(["key=real-key", ""].map(|key| keys.iter().filter(|sent| *sent == key).count()), [15, 15]);
    assert!(provider.arrivals().iter().all(|it| !it.headers.contains_key("authorization")));
    gateway.stop().await;
    let kept = gateway.log() + &gateway.folder().everything_in("data");
    assert!(kept.contains("/other/x") && !kept.contains("HUSH") && !kept.contains("Basic"));
}

#[tokio::test]
async fn a_callers_own_key_is_passed_on_and_is_no_token() {
    let provider = Provider::echo().await;
    let gateway = start(&provider, "").await;
    let with_key = |key| gateway.get("/api/x").header("authorization", key);

    for call in [
        with_key("Bearer own"),
        with_key("Basic !"),
        with_key(""),
        by("nobody", with_key("Bearer HUSH-shop")),
    ] {
        let answer = call.await;
        expect_problem(&answer, 401, "unauthorized");
        assert!(answer.header("www-authenticate").starts_with("Bearer"));
    }
    assert_eq!(by("sync", with_key("Bearer own")).await.status, 200);

    assert_eq!(field(&provider.arrivals()[0], "authorization"), "Bearer own");
}

#[tokio::test]
async fn a_reload_revokes_a_token() {
    let provider = Provider::echo().await;
    let gateway = start(&provider, "").await;
    gateway.folder().write("sync", "HUSH-renewed");

    gateway.reload(&config(&provider, "")).await;

    assert_eq!(by("sync", gateway.get("/api/x")).await.status, 401);
    assert_eq!(by("renewed", gateway.get("/api/x")).await.status, 200);
}

#[tokio::test]
async fn the_admin_token_opens_the_admin_port_and_nothing_else_does() {
    let provider = Provider::echo().await;
    let gateway = start(&provider, "").await;
    let routes = by("admin", gateway.admin("GET", "/openapi.json")).await.json()["paths"].take();
    let probes = ["/healthz", "/readyz"];

    for (path, methods) in
        routes.as_object().unwrap().iter().filter(|(path, _)| !probes.contains(&path.as_str()))
    {
        let method = methods.as_object().unwrap().keys().next().unwrap().to_uppercase();
        let call = || gateway.admin(&method, &path.replace("{name}", "api").replace("{id}", "a"));
        for refused in [call(), by("shop", call()), call().header("authorization", "Bearer HUSH-shop")] {
            expect_problem(&refused.await, 401, "unauthorized");
        }
        let bearer = call().header("authorization", "Bearer HUSH-admin").header("host", "gateway.internal");
        assert!(![401, 403].contains(&bearer.await.status), "{path}");
    }
    for open in probes.into_iter().chain(["/", "/assets/main.js"]) {
        assert_eq!(gateway.admin("GET", open).header("host", "gateway.internal").await.status, 200);
    }
    expect_problem(&by("admin", gateway.get("/api/x")).await, 401, "unauthorized");
}

#[tokio::test]
async fn commands_read_the_admin_token_from_the_environment() {
    let provider = Provider::echo().await;
    let gateway = start(&provider, "").await;
    let admin = gateway.admin.to_string();

    for command in [&["status"][..], &["jobs", "list"]] {
        let run = |token| {
            let mut paceline = gateway.folder().paceline();
            Output::of(paceline.args(command).args(["--admin", &admin]).env("PACELINE_ADMIN_TOKEN", token))
        };
        assert_eq!(run("HUSH-admin\n").status, Some(0));
        for refused in [run(""), run("HUSH-shop")] {
            assert_eq!(refused.status, Some(1));
            expect_text(&refused.stderr, &["401", "PACELINE_ADMIN_TOKEN"]);
            assert!(!refused.stderr.contains("HUSH"));
        }
    }
}
