//! Which provider a request goes to, under which path, and with which fields.

use paceline_stub::{Reply, Stub};

use crate::common::{expect_problem, expect_text, field, fields};
use crate::support::{Call, Gateway, Launch, Provider, raw};

#[tokio::test]
async fn a_lone_upstream_is_served_at_the_root() {
    let provider = Provider::echo().await;
    let upstream = format!("{}/v2/", provider.url());
    let gateway = Launch::flags(&["--upstream", &upstream, "--limit", "1/day"]).start().await;

    assert_eq!(gateway.get("/items?page=2").await.summary(), (200, "success", 1));
    assert_eq!(gateway.get("/items").await.summary(), (429, "defer", 0));
    assert_eq!(provider.targets(), ["/v2/items?page=2"]);
}

#[tokio::test]
async fn each_provider_is_served_under_its_name_with_its_own_limits() {
    let (api, shop) = (Provider::echo().await, Provider::echo().await);
    let config = api.config("limits = ['1/day']") + &format!("[providers.shop]\nupstream = '{}'", shop.url());
    let gateway = Gateway::start(&config).await;

    for (target, status) in
        [("/api/a", 200), ("/api/b", 429), ("/shop/c", 200), ("/shop", 200), ("/shop?d", 200)]
    {
        assert_eq!(gateway.get(target).await.status, status, "{target}");
    }

    assert_eq!(api.targets(), ["/a"]);
    assert_eq!(shop.targets(), ["/c", "/", "/?d"]);
    expect_text(
        &expect_problem(&gateway.get("/shops/c").await, 404, "unknown_provider"),
        &["/api/", "/shop/"],
    );
}

#[tokio::test]
async fn a_providers_own_port_serves_it_at_the_root_from_the_same_budget() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("listen = '127.0.0.1:0'\nlimits = ['2/day']")).await;
    let line = gateway.wait_for_log("also at http://").await;
    let own = line.rsplit("http://").next().unwrap().split(' ').next().unwrap().parse().unwrap();

    assert_eq!(Call::new(own, "GET", "/api/a").await.status, 200);
    assert_eq!(gateway.get("/api/b").await.status, 200);
    assert_eq!(Call::new(own, "GET", "/c").await.status, 429);
    assert_eq!(provider.targets(), ["/api/a", "/b"]);
}

#[tokio::test]
async fn each_customers_host_has_its_own_budget() {
    let provider = Provider::echo().await;
    let port = provider.server.addr().port();
    // The labels 0 and 00 make two names for 127.0.0.1.
    let config = format!("[providers.api]\nupstream = 'http://127.0.{{shop}}.1:{port}'\nlimits = ['1/day']");
    let gateway = Gateway::start(&config).await;

    for (target, status) in [("/api/0/a", 200), ("/api/0/b", 429), ("/api/00/c", 200)] {
        assert_eq!(gateway.get(target).await.status, status, "{target}");
    }

    assert_eq!(provider.targets(), ["/a", "/c"]);
    assert_eq!(fields(&provider, "host"), [format!("127.0.0.1:{port}"), format!("127.0.00.1:{port}")]);
}

#[tokio::test]
async fn path_and_query_arrive_byte_for_byte() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
    let targets =
        ["/a%2Fb", "/a%252Fb", "//x", "/x?b=1&a=%20&a=+", "/x?", "/a/./b/", "/%c3%A9;v=1?f[a]={b}|c"];

    for target in targets {
        assert_eq!(gateway.get(&format!("/api{target}")).await.status, 200, "{target}");
    }

    assert_eq!(provider.targets(), targets);
}

#[tokio::test]
async fn no_path_leaves_the_upstreams_base() {
    let (provider, other) = (Provider::echo().await, Provider::echo().await);
    let gateway = Launch::flags(&["--upstream", &format!("{}/v2", provider.url())]).start().await;
    let absolute = format!("{}/admin", other.url());

    for target in
        ["/../admin", "/a/%2e%2e/%2E%2E/admin", "/..%2fadmin", "/..;/admin", "/%252e%252e/", &absolute]
    {
        expect_problem(&gateway.get(target).await, 400, "bad_path");
    }
    expect_problem(&gateway.call("CONNECT", &other.server.addr().to_string()).await, 400, "bad_path");
    let with_other_host = gateway.get("/a").header("host", &other.server.addr().to_string()).await;

    assert_eq!(with_other_host.status, 200);
    assert_eq!(provider.targets(), ["/v2/a"]);
    assert!(other.targets().is_empty());
}

#[tokio::test]
async fn hop_by_hop_and_paceline_fields_stop_at_the_gateway() {
    let reply = Reply::status(200).header("connection", "x-theirs").header("x-theirs", "1");
    let reply =
        reply.header("keep-alive", "timeout=5").header("set-cookie", "a=1").header("set-cookie", "b=2");
    let provider = Provider::scripted([reply]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    let sent = [
        ("connection", "x-ours, keep-alive"),
        ("x-ours", "1"),
        ("keep-alive", "timeout=5"),
        ("te", "trailers"),
        ("upgrade", "h2c"),
        ("proxy-authorization", "Basic eDp5"),
        ("paceline-priority", "urgent"),
        ("paceline-token", "unused"),
        ("paceline-yet-to-be-invented", "1"),
        ("authorization", "Bearer mine"),
    ];

    let answer =
        sent.into_iter().fold(gateway.get("/api/x"), |call, (name, value)| call.header(name, value)).await;

    let arrival = &provider.arrivals()[0];
    let mut names: Vec<_> = arrival.headers.keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["authorization", "host"]);
    assert_eq!(field(arrival, "host"), provider.server.addr().to_string());
    assert_eq!((answer.header("x-theirs"), answer.header("keep-alive")), ("", ""));
    assert_eq!(answer.headers.get_all("set-cookie").iter().collect::<Vec<_>>(), ["a=1", "b=2"]);
}

#[tokio::test]
async fn an_http_1_0_caller_is_served_and_the_providers_connection_kept() {
    let provider = Provider::start(Stub::builder().respond(|_| Reply::status(200).body("hello"))).await;
    let gateway = Gateway::start(&provider.config("")).await;

    for _ in 0..2 {
        let answer = raw(gateway.listen, "GET /api/x HTTP/1.0\r\n\r\n").await;
        assert!(answer.starts_with("HTTP/1.0 200") && answer.ends_with("\r\n\r\nhello"), "{answer}");
    }

    assert_eq!(provider.arrivals()[1].connection, 1);
}
