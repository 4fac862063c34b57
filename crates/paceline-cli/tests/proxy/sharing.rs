//! What one run knows of another.

use paceline_stub::Reply;

use crate::rig::{Internet, Run, SHOP, expect_text, folder_for, row, throttle};
use crate::support::{Folder, Launch, Provider};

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
    for (flags, expected) in
        [(&[][..], (429, "defer", 1)), (&[], (429, "defer", 0)), (&["--reset"], (200, "success", 1))]
    {
        let run = Run::of(internet.paceline(&folder), flags).await;
        assert_eq!(run.client.get("a.web.test", "/").await.summary(), expected);
        run.report().await;
    }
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
