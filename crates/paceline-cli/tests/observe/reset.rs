//! A long pause from one request: the finding that names its route, and `paceline reset`.

use paceline_stub::{Reply, Stub};

use crate::findings;
use crate::support::{Call, Gateway, Output, Provider, until};

fn refusal_for_a_day() -> Reply {
    Reply::status(429).header("retry-after", "86400")
}

fn run(gateway: &Gateway, args: &[&str]) -> Output {
    gateway.folder().run(&[args, &["--admin", &gateway.admin.to_string()]].concat())
}

#[tokio::test]
async fn a_days_pause_names_its_route_and_is_lifted_for_good() {
    let provider = Provider::scripted([refusal_for_a_day()]).await;
    let mut gateway = Gateway::start(&provider.config("limits = ['3/day']")).await;
    assert_eq!(gateway.post("/api/users/U7secret/mail?to=a", "").await.summary(), (429, "defer", 1));
    assert_eq!(gateway.get("/api/items").await.summary(), (429, "defer", 0));
    let found = findings(&gateway).await.into_iter().find(|finding| finding["code"] == "wide_pause").unwrap();
    assert!(found["advice"].as_str().unwrap().contains(r#"match = "POST /users/{id}/mail""#), "{found}");

    let output = run(&gateway, &["reset"]);
    assert_eq!(output.stdout, "Pauses lifted: 1. Lessons dropped: 0. The counts are kept.\n");
    gateway.kill();
    gateway.restart().await;

    assert_eq!(gateway.get("/api/items").await.status, 200);
    assert!(gateway.status("api").await["scopes"][0]["limits"][0]["used"].as_u64() >= Some(2));
}

#[tokio::test]
async fn the_route_that_is_advised_confines_the_pause() {
    let provider = Provider::scripted([refusal_for_a_day(), refusal_for_a_day()]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    gateway.get("/api/reports/42/export").await;
    let found = findings(&gateway).await.into_iter().find(|finding| finding["code"] == "wide_pause").unwrap();
    let advice = found["advice"].as_str().unwrap();
    let routes = &advice[advice.find("routes = ").unwrap()..=advice.rfind(']').unwrap()];

    gateway.reload(&provider.config(&routes.replace(" }]", ", per = 'id' }]"))).await;
    run(&gateway, &["reset"]);

    for (target, status) in
        [("/api/reports/42/export", 429), ("/api/reports/43/export", 200), ("/api/items", 200)]
    {
        assert_eq!(gateway.get(target).await.status, status, "{target}");
    }
}

#[tokio::test]
async fn jobs_that_waited_for_the_pause_go_at_once() {
    let provider = Provider::scripted([refusal_for_a_day()]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    gateway.get("/api/large").await;
    assert_eq!(gateway.post("/api/orders", "").header("paceline-mode", "job").await.status, 202);

    gateway.admin("POST", "/v1/providers/api/reset").await;

    provider.wait_for_arrivals(2).await;
    assert_eq!(provider.targets(), ["/large", "/orders"]);
}

#[tokio::test]
async fn one_account_can_be_reset_and_mistakes_are_explained() {
    let provider = Provider::scripted([refusal_for_a_day(), refusal_for_a_day()]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    let call = async |account| gateway.get("/api/items").header("paceline-account", account).await.status;
    assert_eq!([call("acme & co").await, call("globex").await], [429, 429]);

    assert_eq!(run(&gateway, &["reset", "api", "--account", "acme & co"]).status, Some(0));

    assert_eq!([call("acme & co").await, call("globex").await], [200, 429]);
    for (args, words) in [
        (&["reset", "other"][..], "no provider has that name; name one of: api"),
        (&["reset", "api", "--account", "initech"], "nothing is counted for that account"),
    ] {
        let output = run(&gateway, args);
        assert!(output.status != Some(0) && output.stderr.contains(words), "{output:?}");
    }
}

#[tokio::test]
async fn status_gives_the_evidence_for_a_lesson_until_it_is_dropped() {
    let limit = |count| paceline_stub::Limit::fixed(count, crate::HOUR);
    let stub = Stub::builder().dialect(paceline_stub::Dialect::Legacy);
    let provider =
        Provider::start(stub.limit_on("/products", limit(100)).limit_on("/orders", limit(10))).await;
    let gateway = Gateway::start(&provider.config("")).await;
    Call::all(["/api/products", "/api/orders"].map(|target| gateway.get(target))).await;
    until("the lesson", async || {
        run(&gateway, &["status"]).stdout.contains("because: other endpoints state")
    })
    .await;

    assert!(run(&gateway, &["reset", "api"]).stdout.contains("Lessons dropped: 2"));

    assert!(!run(&gateway, &["status"]).stdout.contains("because"));
}
