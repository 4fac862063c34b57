//! Which provider takes a call under `run`, and what reaches the host.

use paceline_stub::{Dialect, Limit, Reply, Stub, Tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{Internet, Run, SHOP, expect_text, folder_for, row, throttle};
use crate::support::{Call, Folder, Provider, ms};

#[tokio::test]
async fn a_call_keeps_its_host_and_path_and_its_answer_keeps_its_links() {
    let provider = Provider::start(Stub::builder().respond(|arrival| {
        let link = format!("http://{}/v2/next", arrival.headers["x-stub"].to_str().unwrap());
        Reply::status(200).header("location", &link).body(format!(r#"{{"url":"{link}"}}"#))
    }))
    .await;
    let folder = Folder::new();
    let (url, stub) = (provider.url(), provider.server.addr().to_string());
    folder.write(
        "paceline.toml",
        format!("[providers.api]\nupstream = '{url}/v2'\nhosts = ['{SHOP}']\nrewrite_bodies = true"),
    );
    let run = Run::start(&folder, &[]).await;

    for target in ["/v2/a%2Fb?c=+", "/v1/../_paceline/v1/x"] {
        let call = run.client.call("GET", "API.shop.test:443", target).header("origin", "https://a.test");
        let answer = run.client.send(SHOP, call.header("x-stub", &stub)).await;
        assert_eq!(answer.header("location"), format!("{url}/v2/next"));
        assert_eq!(answer.json()["url"], format!("{url}/v2/next"));
        let arrival = provider.arrivals().pop().unwrap();
        assert_eq!(
            (&*arrival.target, arrival.headers["host"].to_str().unwrap()),
            (target, "API.shop.test:443")
        );
    }
}

#[tokio::test]
async fn a_whole_url_needs_no_tunnel() {
    let provider = Provider::scripted([throttle("0.01")]).await;
    let run = Run::start(&folder_for(&provider, ""), &[]).await;
    for (scheme, attempts) in [("https", 2), ("http", 1)] {
        let answer = run.client.call("GET", SHOP, &format!("{scheme}://{SHOP}/a?b")).await;
        assert_eq!(answer.summary(), (200, "success", attempts));
    }
    assert_eq!(provider.targets(), ["/a?b"; 3]);
    assert!(row(&run.report().await, SHOP).starts_with("2 1 0 "));
}

#[tokio::test]
async fn a_provider_on_loopback_takes_its_own_host() {
    let provider = Provider::start_tls(Stub::builder().script([throttle("0.01")]), Tls::new()).await;
    let (folder, host) = (Folder::new(), provider.server.addr().to_string());
    folder.write("ca.pem", provider.server.ca_pem().unwrap());
    let run = Run::start(&folder, &["--upstream", &provider.url(), "--ca-file", "ca.pem"]).await;
    assert_eq!(run.client.get(&host, "/").await.summary(), (200, "success", 2));
}

#[tokio::test]
async fn an_unknown_host_is_paced_by_what_it_states_through_the_users_own_proxy() {
    let provider =
        Provider::start(Stub::builder().limit(Limit::fixed(6, ms(1000))).dialect(Dialect::Ietf)).await;
    let (internet, folder) = (Internet::start(&provider).await, Folder::new());
    let run = Run::of(internet.paceline(&folder), &[]).await;

    assert_eq!(run.client.burst("a.web.test", 15).await, [200; 15]);

    assert_eq!(provider.refused(), 0);
    expect_text(
        &internet.asked.lock().unwrap()[0],
        &["CONNECT a.web.test:443", "Basic dXNlcjpwYXNzd29yZA=="],
    );
    expect_text(&row(&run.report().await, "a.web.test"), &["15 0 0 ", "6/s (stated)"]);
}

#[tokio::test]
async fn plain_http_goes_through_the_users_own_proxy_too() {
    let proxy = Provider::scripted([throttle("0.01")]).await;
    let folder = Folder::new();
    let mut paceline = folder.paceline();
    paceline.env("http_proxy", format!("http://user:password@{}", proxy.server.addr()));
    let run = Run::of(paceline, &[]).await;

    let answer = run.client.call("GET", "a.web.test", "http://a.web.test/items").await;

    assert_eq!(answer.summary(), (200, "success", 2));
    assert_eq!(proxy.arrivals()[1].headers["proxy-authorization"], "Basic dXNlcjpwYXNzd29yZA==");
}

#[tokio::test]
async fn each_host_and_each_credential_has_its_own_account() {
    let provider = Provider::scripted([throttle("3600")]).await;
    let (internet, folder) = (Internet::start(&provider).await, Folder::new());
    let run = Run::of(internet.paceline(&folder), &[]).await;
    let get = async |host, key: &str, nonce: u8| {
        let signed = format!("AWS4-HMAC-SHA256 Credential={key}/20260101/eu/s3, Signature={nonce}");
        let answer =
            run.client.send(host, run.client.call("GET", host, "/").header("authorization", &signed)).await;
        (answer.status, answer.summary().2)
    };

    assert_eq!(get("a.web.test", "key-1", 1).await, (429, 1));
    assert_eq!(get("a.web.test", "key-1", 2).await, (429, 0));
    assert_eq!(get("a.web.test", "key-2", 3).await, (200, 1));
    assert_eq!(get("b.web.test", "key-1", 4).await, (200, 1));
    let told = run.report().await + &folder.everything_in("data");
    assert!(!told.contains("key-1"), "{told}");
}

#[tokio::test]
async fn a_limit_with_no_upstream_holds_for_each_host_whatever_the_credential() {
    let provider = Provider::echo().await;
    let (internet, folder) = (Internet::start(&provider).await, Folder::new());
    let run = Run::of(internet.paceline(&folder), &["--limit", "1/day"]).await;
    for (host, key, status) in [("a.web.test", "1", 200), ("a.web.test", "2", 429), ("b.web.test", "1", 200)]
    {
        let call = run.client.call("GET", host, "/").header("authorization", key);
        assert_eq!(run.client.send(host, call).await.status, status);
    }
}

#[tokio::test]
async fn calls_wait_for_ten_minutes_unless_told_otherwise() {
    let cases: [(_, &[&str], _); 3] = [
        ("preset = 'github'", &[], "600 s"),
        ("", &["--max-wait", "2min"], "120 s"),
        ("max_wait = '5s'", &[], "5 s"),
    ];
    for (settings, flags, bound) in cases {
        let provider = Provider::scripted([throttle("3600")]).await;
        let run = Run::start(&folder_for(&provider, settings), flags).await;
        expect_text(run.client.get(SHOP, "/").await.text(), &[&format!("maximum of {bound}")]);
    }
}

#[tokio::test]
async fn max_wait_bounds_all_of_a_calls_waits_together() {
    let provider = Provider::start(Stub::builder().respond(|_| throttle("2"))).await;
    let run = Run::start(&folder_for(&provider, ""), &["--max-wait", "3s"]).await;
    let answer = run.client.get(SHOP, "/").await;
    assert_eq!(answer.summary(), (429, "defer", 2));
    expect_text(answer.text(), &["and those before it are over the maximum of 3 s"]);
}

#[tokio::test]
async fn an_unknown_hosts_error_is_tried_briefly_and_reaches_the_program_as_it_is() {
    let later = Reply::status(503).header("retry-after", "7200");
    let provider =
        Provider::scripted([Reply::status(500), Reply::status(500), Reply::status(500), later]).await;
    let (internet, folder) = (Internet::start(&provider).await, Folder::new());
    let run = Run::of(internet.paceline(&folder), &[]).await;

    let failed = run.client.get("a.web.test", "/").await;
    assert_eq!((failed.summary(), failed.header("x-should-retry")), ((500, "stop", 3), ""));
    let deferred = run.client.get("a.web.test", "/").await;
    assert_eq!((deferred.summary(), deferred.header("retry-after")), ((503, "defer", 1), "7200"));
}

#[tokio::test]
async fn a_host_that_cannot_be_reached_or_trusted_fails_at_once_and_is_reported() {
    let provider = Provider::echo().await;
    let (internet, folder) = (Internet::start(&provider).await, Folder::new());
    let mut paceline = internet.paceline(&folder);
    paceline.env_remove("NODE_EXTRA_CA_CERTS");
    let run = Run::of(paceline, &[]).await;

    for host in ["a.web.test", "gone.test"] {
        assert_eq!(run.client.get(host, "/").await.summary(), (502, "stop", 1));
    }

    assert!(provider.arrivals().is_empty());
    expect_text(
        &run.report().await,
        &["cannot trust a.web.test", "--skip a.web.test", "cannot connect to gone.test"],
    );
}

#[tokio::test]
async fn a_key_goes_only_where_the_providers_own_path_would_take_it() {
    let provider = Provider::echo().await;
    let folder = Folder::new();
    folder.write("key", "secret");
    let settings =
        format!("upstream = '{}/v2'\nhosts = ['{SHOP}']\nkeys = [{{ file = 'key' }}]", provider.url());
    folder.write("paceline.toml", format!("[providers.api]\n{settings}"));
    let run = Run::start(&folder, &[]).await;

    for (method, host, target) in
        [("GET", "other.test", "/v2/a"), ("GET", SHOP, "/v2/../a"), ("TRACE", SHOP, "/v2")]
    {
        let status = run.client.send(SHOP, run.client.call(method, host, target)).await.status;
        assert!(matches!(status, 400 | 403), "{method} {host} {target}");
    }
    run.client.get(SHOP, "/v2/a").await;

    assert_eq!(provider.targets(), ["/v2/a"]);
    assert_eq!(provider.arrivals()[0].headers["authorization"], "Bearer secret");
}

#[tokio::test]
async fn hosts_with_no_upstream_go_to_themselves_and_share_their_limits() {
    let provider = Provider::echo().await;
    let (internet, folder) = (Internet::start(&provider).await, Folder::new());
    folder
        .write("paceline.toml", "[providers.api]\nhosts = ['a.web.test', 'b.web.test']\nlimits = ['2/day']");
    let run = Run::of(internet.paceline(&folder), &[]).await;

    for (host, status) in [("a.web.test", 200), ("b.web.test", 200), ("a.web.test", 429)] {
        assert_eq!(run.client.get(host, "/").await.status, status);
    }
    expect_text(&internet.asked.lock().unwrap()[1], &["CONNECT b.web.test:443"]);
}

#[tokio::test]
async fn a_crawl_forgets_no_pause_and_leaves_files_only_for_hosts_that_taught_something() {
    let proxy = Provider::scripted([throttle("3600")]).await;
    let folder = Folder::new();
    let mut paceline = folder.paceline();
    paceline.env("HTTP_PROXY", proxy.url());
    let run = Run::of(paceline, &[]).await;
    let get = |n: u32| Call::new(run.client.proxy, "GET", &format!("http://h{n}.test/"));

    assert_eq!(get(0).await.summary(), (429, "defer", 1));
    for n in 1..=300 {
        assert_eq!(get(n).await.status, 200);
    }
    assert_eq!(get(0).await.summary(), (429, "defer", 0));

    let report = run.report().await;
    assert!(report.contains("302 calls to 301 hosts") && report.lines().count() < 40, "{report}");
    assert_eq!(folder.path("data/ledgers/hosts").read_dir().unwrap().count(), 2, "one ledger, and its lock");
}

#[tokio::test]
async fn a_call_that_the_program_gives_up_on_is_not_sent_and_is_reported() {
    let provider = Provider::scripted([throttle("300")]).await;
    let run = Run::start(&folder_for(&provider, ""), &["--priority", "bulk"]).await;
    let mut stream = run.client.secure(SHOP).await.unwrap();
    let request = format!("GET / HTTP/1.1\r\nHost: {SHOP}\r\nPaceline-Heartbeat: 50ms\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    provider.wait_for_arrivals(1).await;
    for _ in 0..5 {
        assert_eq!(crate::rig::read_head(&mut stream).await, "HTTP/1.1 100 Continue\r\n\r\n");
    }
    drop(stream);

    expect_text(&run.report().await, &["gave up on 1 call", "--max-wait"]);
    assert_eq!(provider.arrivals().len(), 1);
}

#[tokio::test]
async fn at_an_unknown_host_a_write_in_doubt_is_sent_once_and_left_to_the_programs_own_sdk() {
    let provider = Provider::start(Stub::builder().respond(|_| Reply::status(500))).await;
    let (internet, folder) = (Internet::start(&provider).await, folder_for(&provider, ""));
    let run = Run::of(internet.paceline(&folder), &[]).await;
    for (host, should_retry) in [("a.web.test", ""), (SHOP, "false")] {
        let answer = run.client.send(host, run.client.call("POST", host, "/orders")).await;
        assert_eq!((answer.summary(), answer.header("x-should-retry")), ((500, "review", 1), should_retry));
    }
}

#[tokio::test]
async fn a_socks_proxy_of_the_users_own_is_used_too() {
    let (provider, folder) = (Provider::echo().await, Folder::new());
    let socks = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut paceline = folder.paceline();
    paceline.env("ALL_PROXY", format!("socks5h://{}", socks.local_addr().unwrap()));
    let run = Run::of(paceline, &[]).await;
    let call = run.client.call("GET", "a.test", "http://a.test/items").spawn();

    // RFC 1928: a greeting, and then a request for a host by its name.
    let ((mut stream, _), mut request) = (socks.accept().await.unwrap(), [0; 13]);
    stream.read_exact(&mut [0; 3]).await.unwrap();
    stream.write_all(&[5, 0]).await.unwrap();
    stream.read_exact(&mut request).await.unwrap();
    stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
    let mut host = TcpStream::connect(provider.server.addr()).await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut stream, &mut host).await });

    assert_eq!(&request[5..], b"a.test\x00\x50");
    assert_eq!(call.await.unwrap().json()["target"], "/items");
}

#[tokio::test]
async fn reads_are_reused_for_each_credential_and_the_report_says_so() {
    let provider = Provider::echo().await;
    let run = Run::start(&folder_for(&provider, "coalesce = true\ncache = '1h'"), &[]).await;
    for (token, status) in [("a", ""), ("a", "Paceline; hit"), ("b", "")] {
        let call = run.client.call("GET", SHOP, "/items").header("authorization", token);
        assert_eq!(run.client.send(SHOP, call).await.header("cache-status"), status);
    }
    let replacing = run.client.call("PUT", SHOP, "/items").header("paceline-replace", "1");
    assert_eq!((run.client.send(SHOP, replacing).await.status, provider.arrivals().len()), (400, 2));
    expect_text(&run.report().await, &["1 answer came from a shared call or from the cache"]);
}
