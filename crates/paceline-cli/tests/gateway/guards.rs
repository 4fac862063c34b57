//! Who may call, and what may never be shown.

use paceline_stub::Reply;

use crate::common::{expect_problem, expect_text, pause, resume, throttle, wait_for_queue};
use crate::support::{Gateway, Launch, Provider, ms, raw};

#[tokio::test]
async fn only_loopback_and_allowed_names_pass_as_host() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&format!("allowed_hosts = ['paceline']\n{}", provider.config(""))).await;
    let allowed = ["localhost", "LOCALHOST:8429", "127.0.0.1:1", "[::1]:8429", "[::1]", "paceline:8429"];

    for host in allowed {
        assert_eq!(gateway.get("/api/x").header("host", host).await.status, 200, "{host}");
    }
    for host in ["page.example", "localhost.page.example", "127.0.0.1.page.example:8429", ""] {
        expect_problem(&gateway.get("/api/x").header("host", host).await, 403, "host_not_allowed");
        expect_problem(
            &gateway.admin("GET", "/v1/status").header("host", host).await,
            403,
            "host_not_allowed",
        );
    }

    assert_eq!(provider.arrivals().len(), allowed.len());
}

#[tokio::test]
async fn a_web_page_can_use_neither_port() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
    let marks = [
        ("origin", "https://page.example"),
        ("origin", "http://localhost:3000"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ];

    for (name, value) in marks {
        for call in [gateway.post("/api/x", "a"), gateway.admin("POST", "/v1/providers/api/pause")] {
            expect_problem(&call.header(name, value).await, 403, "browser_not_allowed");
        }
    }
    // A page that a provider served through the gateway is on the gateway's own origin.
    assert_eq!(gateway.get("/api/x").header("sec-fetch-site", "same-origin").await.status, 403);

    assert!(provider.arrivals().is_empty());
    assert_eq!(gateway.get("/api/typed").header("sec-fetch-site", "none").await.status, 200);
    assert_eq!(gateway.get("/api/node").header("sec-fetch-mode", "cors").await.status, 200);
}

#[tokio::test]
async fn a_token_names_the_caller_its_providers_and_its_lane() {
    let provider = Provider::echo().await;
    let callers = "callers.sync = { token = { env = 'SYNC' }, providers = ['api'], priority = 'bulk' }\n\
                   callers.shop = { token = { file = 'shop.token' } }";
    let config =
        format!("{callers}\n{}[providers.other]\nupstream = '{}'", provider.config(""), provider.url());
    let gateway = Launch::config(&config).env("SYNC", "s-1").file("shop.token", "s-2\r\n").start().await;
    let by = |token, target| gateway.get(target).header("paceline-token", token);

    expect_problem(&gateway.get("/api/x").await, 401, "unauthorized");
    expect_problem(&by("s-3", "/api/x").await, 401, "unauthorized");
    expect_problem(&by("s-1", "/other/x").await, 403, "forbidden");
    assert!(provider.arrivals().is_empty());
    assert_eq!(by("s-2", "/other/x").header("host", "gateway.internal").await.status, 200);

    pause(&gateway).await;
    let calls =
        [by("s-1", "/api/x"), by("s-2", "/api/x"), by("s-1", "/api/x").header("paceline-priority", "urgent")];
    let calls = calls.map(|call| call.spawn());
    wait_for_queue(&gateway, 3).await;
    assert_eq!(
        gateway.status("api").await["queue"],
        serde_json::json!({ "bulk": 1, "normal": 1, "urgent": 1 })
    );
    resume(&gateway).await;
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
}

#[tokio::test]
async fn an_oversized_head_gets_431() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
    let many: String = (0..200).map(|n| format!("x-{n}: 1\r\n")).collect();

    for fields in [format!("x-large: {}\r\n", "a".repeat(70_000)), many] {
        let answer =
            raw(gateway.listen, format!("GET /api/x HTTP/1.1\r\nhost: localhost\r\n{fields}\r\n")).await;
        assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
    }

    assert!(provider.arrivals().is_empty());
    assert_eq!(gateway.get("/api/x").header("x-large", &"a".repeat(30_000)).await.status, 200);
}

#[tokio::test]
async fn secrets_reach_no_log_status_file_or_error() {
    let replies = [
        Reply::status(200),
        Reply::status(500),
        Reply::hang_up(),
        Reply::never(),
        Reply::status(401),
        throttle("soon"),
        Reply::status(200).chunks(["a"], ms(0)).then_cut(),
        throttle("3600"),
    ];
    let provider = Provider::scripted(replies).await;
    let config = format!(
        "callers.app.token.env = 'TOKEN'
        [providers.api]
        upstream = '{}/bot123456:HUSH-in-the-base'
        keys = [{{ env = 'KEY' }}]
        retry.attempts = 1
        response_timeout = '1s'
        routes = [{{ match = '/hooks/{{id}}', per = 'id', limits = ['100/hour'] }}]",
        provider.url()
    );
    let launch = Launch::config(&config).env("KEY", "HUSH-key").env("TOKEN", "HUSH-token");
    let mut gateway = launch.args(&["--log-level", "debug"]).start().await;
    let call = |target: &str| {
        let call =
            gateway.post(&format!("{target}?key=HUSH-query"), "HUSH-body").header("x-key", "HUSH-header");
        call.header("paceline-token", "HUSH-token")
    };

    let mut shown = String::new();
    for _ in 0..6 {
        shown += &format!("{:?}", call("/api/hooks/HUSH-path").await);
    }
    let _cut = call("/api/hooks/HUSH-path").open().await.unwrap();
    gateway.wait_for_log("cut short").await;
    for target in ["/api/hooks/HUSH-path", "/api/hooks/HUSH-path", "/HUSH-path", "/api/HUSH-path/.."] {
        shown += &format!("{:?}", call(target).await);
    }
    for name in ["token", "priority", "account", "cost", "deadline", "mode"] {
        shown += &format!("{:?}", call("/api/x").header(&format!("paceline-{name}"), "HUSH-misplaced").await);
    }
    assert_eq!(provider.arrivals().len(), 8);
    drop(provider);
    shown += &format!("{:?}", call("/api/hooks/HUSH-other").await);
    for page in ["/v1/status", "/metrics", "/"] {
        shown += gateway.admin("GET", page).await.text();
    }
    gateway.stop().await;

    shown += &(gateway.log() + &gateway.folder().everything_in("data"));
    expect_text(&shown, &["needs_review", "wait_too_long", "bad_header", "env:KEY", "ledgers"]);
    assert_eq!(shown.lines().find(|line| line.contains("HUSH")), None);
}
