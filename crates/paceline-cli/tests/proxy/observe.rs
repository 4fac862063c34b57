//! `observe`: every call goes at once and once only.

use paceline_stub::{Dialect, Limit, Reply, Stub};

use crate::rig::{Internet, Run, SHOP, expect_text, folder_for, row, throttle};
use crate::support::{Call, Folder, Gateway, Provider, ms};

#[tokio::test]
async fn a_run_changes_nothing_and_leaves_nothing() {
    let provider = Provider::scripted([throttle("3600"), Reply::status(500)]).await;
    let settings = "limits = ['1/day']\nreview_status = 422\nidempotency = { header = 'Idempotency-Key' }";
    let folder = folder_for(&provider, settings);
    let run = Run::start(&folder, &["--observe"]).await;

    for status in [429, 500, 200] {
        let answer = run.client.send(SHOP, run.client.call("POST", SHOP, "/orders")).await;
        assert_eq!((answer.status, answer.summary().2, answer.header("x-should-retry")), (status, 1, ""));
    }

    assert!(provider.arrivals().iter().all(|arrival| !arrival.headers.contains_key("idempotency-key")));
    assert_eq!(row(&run.report().await, SHOP), "3 1 2 2 1/day (configured)");
    assert_eq!(Run::start(&folder, &[]).await.client.get(SHOP, "/").await.summary(), (200, "success", 1));
}

#[tokio::test]
async fn the_configuration_that_a_run_suggests_keeps_to_the_limit() {
    for dialect in [Dialect::RetryAfter, Dialect::Ietf] {
        let provider =
            Provider::start(Stub::builder().limit(Limit::sliding(5, ms(60_000))).dialect(dialect)).await;
        let (internet, folder) = (Internet::start(&provider).await, Folder::new());
        let run = Run::of(internet.paceline(&folder), &["--observe"]).await;
        run.client.burst("a.web.test", 12).await;
        let report = run.report().await;

        assert!(row(&report, "a.web.test").starts_with("12 7 "), "{report}");
        folder.write("paceline.toml", report.split_once("paceline.toml:").unwrap().1);
        let run = Run::of(internet.paceline(&folder), &["--max-wait", "0s"]).await;
        run.client.get("a.web.test", "/").await;
        expect_text(&run.report().await, &["5/min (configured)"]);
    }
}

#[tokio::test]
async fn a_gateway_reports_in_its_status_and_when_it_stops() {
    let provider = Provider::start(Stub::builder().limit(Limit::sliding(5, ms(60_000)))).await;
    let config = format!("observe = true\n{}", provider.config(""));
    let mut gateway = Gateway::start(&config).await;

    let answers = Call::all((0..12).map(|_| gateway.get("/api/items"))).await;

    assert_eq!(answers.iter().filter(|it| it.summary() == (429, "stop", 1)).count(), 7);
    let status = gateway.status("api").await;
    assert_eq!((&status["observed"]["calls"], &status["observed"]["would_retry"]), (&12.into(), &7.into()));
    assert_eq!(status["findings"][0]["code"], "observing");
    expect_text(&gateway.reload(&provider.config("")).await, &["not reloaded", "restart"]);
    gateway.stop().await;
    expect_text(&gateway.log(), &["refused 7", r#"limits = ["5/min"]"#]);
}

#[tokio::test]
async fn jobs_are_still_paced_and_repeated() {
    let provider = Provider::scripted([throttle("0.01")]).await;
    let gateway = Gateway::start(&provider.config("observe = true")).await;
    assert_eq!(gateway.post("/api/orders", "1").header("paceline-mode", "job").await.status, 202);
    provider.wait_for_arrivals(2).await;
}
