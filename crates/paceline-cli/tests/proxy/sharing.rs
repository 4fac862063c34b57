//! What one run knows of another.

use paceline_stub::Reply;

use crate::rig::{Internet, Run, SHOP, expect_text, folder_for, row, throttle};
use crate::support::{Folder, Launch, Provider, ms};

#[tokio::test]
async fn counts_carry_over_to_the_next_run() {
    let provider = Provider::echo().await;
    let folder = folder_for(&provider, "limits = ['3/day']");
    for (flags, expected) in [(&[][..], [200, 200]), (&["--reset"], [200, 429])] {
        let run = Run::start(&folder, flags).await;
        assert_eq!(
            [run.client.get(SHOP, "/").await.status, run.client.get(SHOP, "/").await.status],
            expected
        );
        assert!(!run.report().await.contains("overlap"));
    }
}

#[tokio::test]
async fn so_does_what_an_unknown_host_has_taught_until_it_is_reset() {
    let provider = Provider::scripted([throttle("3600")]).await;
    let (internet, folder) = (Internet::start(&provider).await, Folder::new());
    let get = async || {
        let run = Run::of(internet.paceline(&folder), &[]).await;
        let answer = run.client.get("a.web.test", "/").await;
        let (status, _, attempts) = answer.summary();
        (status, attempts, run.report().await.contains("--reset lifts"))
    };
    assert_eq!([get().await, get().await], [(429, 1, true), (429, 0, true)]);
    // Some file systems keep times to the second.
    tokio::time::sleep(ms(1100)).await;
    assert_eq!(folder.run(&["run", "--reset", "--log-level", "off", "true"]).stderr, "");
    assert_eq!(get().await, (200, 1, false));
}

#[tokio::test]
async fn a_read_outlasts_a_gateway_that_is_killed_and_a_write_in_doubt_is_not_repeated() {
    let provider = Provider::scripted([Reply::never(), Reply::never()]).await;
    // The port has to be the same after the restart.
    let listen = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let flags = ["--upstream", &provider.url(), "--listen", &listen, "--admin", "127.0.0.1:0"];
    let mut gateway = Launch::new().args(&flags).start().await;
    let run = Run::start(&Folder::new(), &["--gateway", &listen]).await;
    let [read, write] =
        ["GET", "POST"].map(|method| run.client.call(method, "127.0.0.1", &provider.url()).spawn());
    provider.wait_for_arrivals(2).await;

    gateway.restart().await;

    let (read, write) = (read.await.unwrap(), write.await.unwrap());
    assert_eq!((read.status, write.status, write.header("paceline-outcome")), (200, 502, "review"));
    expect_text(write.text(), &["the gateway at"]);
    assert_eq!(provider.arrivals().len(), 3);
}

#[tokio::test]
async fn runs_that_overlap_both_work_and_both_say_so() {
    let provider = Provider::echo().await;
    let (internet, folder) = (Internet::start(&provider).await, folder_for(&provider, "limits = ['50/s']"));
    let start = async || {
        let run = Run::of(internet.paceline(&folder), &[]).await;
        for host in [SHOP, "a.web.test"] {
            assert_eq!(run.client.get(host, "/").await.status, 200);
        }
        run
    };

    for run in [start().await, start().await] {
        let report = run.report().await;
        assert_eq!(report.matches("overlaps with another").count(), 2, "{report}");
        expect_text(&report, &["--gateway", "redis"]);
    }
    assert!(!start().await.report().await.contains("overlap"));
}

#[tokio::test]
async fn runs_share_a_gateways_budget_and_keys_and_pace_other_hosts_themselves() {
    let provider =
        Provider::scripted([throttle("0.01"), Reply::status(200).header("location", "/next")]).await;
    let settings = format!("hosts = ['{SHOP}']\nlimits = ['3/day']\nkeys = [{{ env = 'KEY' }}]");
    let gateway =
        Launch::config(&provider.config(&settings)).env("KEY", "secret").env("PACELINE_TOKEN", "t-1");
    let (gateway, internet) = (gateway.start().await, Internet::start(&provider).await);
    let start = async || {
        let mut paceline = internet.paceline(gateway.folder());
        paceline.env("PACELINE_TOKEN", "t-1");
        Run::of(paceline, &["--gateway", &gateway.url(""), "--priority", "bulk"]).await
    };
    let (first, second) = (start().await, start().await);

    let answer =
        first.client.send(SHOP, first.client.call("POST", SHOP, "/_paceline/a?b").body("order")).await;
    assert_eq!((answer.summary(), answer.header("location")), ((200, "success", 2), "/next"));
    assert_eq!(second.client.burst(SHOP, 1).await, [200]);
    expect_text(second.client.get(SHOP, "/").await.text(), &["3/day", "600 s"]);
    assert_eq!(first.client.get("a.web.test", "/own").await.status, 200);

    let arrivals = provider.arrivals();
    assert_eq!((&*arrivals[1].target, &arrivals[1].body[..]), ("/_paceline/a?b", &b"order"[..]));
    assert_eq!(arrivals[1].headers["host"], SHOP);
    assert_eq!(arrivals[1].headers["authorization"], "Bearer secret");
    assert!(arrivals.iter().all(|it| !format!("{:?}", it.headers).contains("t-1")));
    let usage = gateway.admin("GET", "/v1/usage?by=lane").await.json();
    assert_eq!(usage["rows"][0]["lane"], "bulk");
    expect_text(&row(&first.report().await, SHOP), &["1 1 0 ", "gateway"]);

    let refused = gateway.folder().run(&["run", "--gateway", &gateway.url(""), "true"]);
    expect_text(&refused.stderr, &["401", "PACELINE_TOKEN"]);
}

#[tokio::test]
async fn a_gateway_takes_no_other_host_from_a_run_or_a_page() {
    let provider = Provider::echo().await;
    let gateway = Launch::config(&provider.config(&format!("hosts = ['{SHOP}']"))).start().await;
    let relayed = |origin: &str| gateway.get("/items").header("paceline-origin", origin);

    assert_eq!(relayed(&provider.url()).await.json()["code"], "host_not_allowed");
    assert_eq!(relayed("https://api.shop.test").header("host", "page.test").await.status, 403);
    assert_eq!(relayed("api.shop.test").await.status, 400);
    assert!(provider.arrivals().is_empty());
    assert_eq!(relayed("https://api.shop.test").header("origin", "https://a.test").await.status, 200);
}

#[tokio::test]
async fn a_run_inside_another_takes_its_own_providers_and_sends_the_rest_through_the_outer_one() {
    let (inner, outer) = (Provider::scripted([throttle("0.01")]).await, Provider::echo().await);
    let folder = folder_for(&outer, "");
    let mut paceline = folder.paceline();
    paceline.args(["run", "--", env!("CARGO_BIN_EXE_paceline")]);
    let run = Run::of(paceline, &["--upstream", &inner.url()]).await;

    assert_eq!(run.client.call("GET", "127.0.0.1", &inner.url()).await.summary(), (200, "success", 2));
    assert_eq!(run.client.get(SHOP, "/").await.status, 200);

    assert_eq!(outer.arrivals().len(), 1);
    expect_text(&run.report().await, &["2 calls to 2 hosts", "1 call to 1 host"]);
}
