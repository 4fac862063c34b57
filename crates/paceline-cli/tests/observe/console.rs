//! Settling jobs from the page, and with `paceline jobs`.

use paceline_stub::{Reply, Stub};
use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::server::Server;
use crate::support::{Call, Gateway, Launch, Output, Provider, until};
use crate::{dashboard, job_in_review};

const IDS: &str = "[...document.querySelectorAll('.jobs .name')].map(it => it.innerText)";
const SPACE: &str = " ";

/// Every write to it ends in review.
async fn doubtful() -> Provider {
    Provider::start(
        Stub::builder().respond(|_| Reply::status(502).header("x-request-id", "req-1").body("try later")),
    )
    .await
}

fn job(gateway: &Gateway, method: &str, path: &str, id: &str) -> Call {
    gateway.call(method, path).header("paceline-mode", "job").header("paceline-job-id", id)
}

async fn store_for_later(gateway: &Gateway, ids: std::ops::Range<usize>) {
    for id in ids {
        let path = "/api/stores/eu/orders/1/fulfilments/confirm";
        assert_eq!(
            job(gateway, "POST", path, &format!("order-{id}"))
                .header("paceline-not-before", "1h")
                .await
                .status,
            202
        );
    }
}

async fn shown(gateway: &Gateway, id: &str) -> Value {
    gateway.admin("GET", &format!("/v1/jobs/{id}")).await.json()
}

async fn count(gateway: &Gateway, state: &str) -> Value {
    gateway.admin("GET", &format!("/v1/jobs?state={state}&count=true")).await.json()["matching"]["jobs"]
        .take()
}

fn jobs_command(gateway: &Gateway, args: &[&str]) -> Output {
    gateway.folder().run(&[&["jobs", "--admin", &gateway.admin.to_string()], args].concat())
}

async fn confirms(browser: &Browser, label: &str, result: &str) {
    browser.choose("dialog[open]", label).await;
    browser.sees("#result", result).await;
}

#[tokio::test]
async fn a_job_in_review_shows_what_it_sent_and_got_and_keeps_that() {
    let provider = doubtful().await;
    let gateway = Gateway::start(&provider.config("")).await;
    let call =
        gateway.post("/api/orders?shop=7&api_key=s3cret", r#"{"sku": 9}"#).header("paceline-mode", "job");
    let stored = call.header("authorization", "Bearer s3cret").header("paceline-order", "sku-9").await.json();
    let id = stored["id"].as_str().unwrap();

    let browser = dashboard(&gateway, "/jobs").await;
    for words in ["POST /orders?shop=7&api_key=***", r#"order sku-9 · {"sku": 9}"#, "502 server error at "] {
        browser.sees(".jobs li", words).await;
    }
    browser.press(".jobs a", ENTER).await;
    browser.sees("[aria-label=Request]", "authorization\n***").await;
    browser.sees("[aria-label=Answer]", "try later").await;
    browser.sees(".attempts tbody", "502 server error").await;
    let output = jobs_command(&gateway, &["show", id, "--request", "--response"]).stdout;
    for words in [
        "server_error     502",
        "POST /orders?shop=7&api_key=***\n",
        "authorization: ***",
        r#"{"sku": 9}"#,
        "try later",
    ] {
        assert!(output.contains(words), "no `{words}` in\n{output}");
    }
    assert!(
        !output.contains("s3cret")
            && browser.evaluate("document.body.innerHTML.includes('s3cret')").await == false
    );

    browser.choose(".heading", "Resolve").await;
    browser
        .sees("#dialog-text > :first-child", "This cannot be undone. It will lose the caller's credentials")
        .await;
    confirms(&browser, "It did not happen", "1 job resolved.").await;
    browser.sees(".heading", "stopped").await;
    browser.sees("[aria-label=Request]", r#"{"sku": 9}"#).await;
    assert_eq!((provider.arrivals().len(), browser.complaints().await), (1, json!([])));
}

#[tokio::test]
async fn jobs_are_found_by_filters_that_a_link_keeps_and_settled_all_at_once() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("routes = [{ match = 'PUT /stock/{id}' }]")).await;
    store_for_later(&gateway, 0..200).await;
    job(&gateway, "PUT", "/api/stock/9", "stock-9").header("paceline-not-before", "1h").await;

    let browser = dashboard(&gateway, "/jobs?state=waiting").await;
    browser.press("[name=search]", "DER-117").await;
    browser.sees(".jobs li", "order-117").await;
    browser.command("/refresh", json!({})).await;
    browser.sees(".jobs", "order-117").await;
    assert_eq!(browser.evaluate(IDS).await, json!(["order-117"]));
    browser.go("/jobs?route=PUT+/stock/{id}&since=1h&provider=api").await;
    browser.sees(".jobs", "stock-9").await;
    assert_eq!(browser.evaluate(IDS).await, json!(["stock-9"]));

    browser.go("/jobs?state=waiting&method=POST").await;
    browser.sees("[data-key=all]", "Select all 200").await;
    browser.choose(".toolbar", "all").await;
    browser.choose(".toolbar", "Cancel").await;
    browser.sees("dialog[open] h2", "Cancel all 200 jobs that match?").await;
    store_for_later(&gateway, 200..201).await;
    confirms(&browser, "Cancel 200 jobs", "200 jobs cancelled.").await;
    assert_eq!(count(&gateway, "waiting").await, 2, "one does not match, and one was never counted");
    browser.sees(".jobs li", "order-200").await;
    assert_eq!(browser.evaluate("document.activeElement.innerText").await, "Cancel");
}

#[tokio::test]
async fn rows_stay_put_and_paging_holds_on_a_phone() {
    let route = "routes = [{ match = 'POST /stores/{store}/orders/{order}/fulfilments/confirm' }]";
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config(route)).await;
    store_for_later(&gateway, 0..51).await;
    let browser = dashboard(&gateway, "/jobs?state=waiting").await;
    browser.be_a_phone().await;
    browser.sees(".jobs li", "/fulfilments/confirm").await;
    assert_eq!(browser.evaluate("document.querySelector('.jobs .name').offsetWidth > 150").await, true);

    let places = "[...document.querySelectorAll('.jobs li')].map(it => [it.dataset.key, it.offsetTop - it.parentNode.offsetTop])";
    let before = browser.evaluate(places).await;
    store_for_later(&gateway, 51..53).await;
    gateway.admin("POST", "/v1/jobs/order-50/cancel").await;
    browser.sees(".jobs li", "cancelled").await;
    browser.sees(".paging .primary", "Refresh").await;
    assert_eq!(browser.evaluate(places).await, before);

    browser.click("[data-key=Older]", 2).await;
    until("an older page", async || {
        browser.evaluate(&format!("location.hash.includes('pages') && !{IDS}.includes('order-49')")).await
            == true
    })
    .await;
    if browser.evaluate("location.hash.includes('%2C')").await == false {
        browser.choose(".paging", "Older").await;
    }
    browser.sees(".jobs li", "order-0").await;
    browser.press(".jobs input", SPACE).await;
    browser.click(".toolbar [data-key=Cancel]", 2).await;
    browser.sees("dialog[open] h2", "Cancel order-0?").await;
    assert_eq!(shown(&gateway, "order-0").await["state"], "waiting");
    confirms(&browser, "Cancel the job", "1 job cancelled.").await;
    browser.sees(".jobs li", "cancelled").await;
    browser.choose(".paging", "Refresh").await;
    browser.sees(".jobs li", "order-25").await;
}

#[tokio::test]
async fn cancel_is_refused_for_a_job_that_was_sent_while_its_operator_thought() {
    let provider = doubtful().await;
    let gateway = Gateway::start(&provider.config("")).await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    job(&gateway, "POST", "/api/orders", "a").await;
    let browser = dashboard(&gateway, "/job?id=a").await;
    browser.choose(".heading", "Cancel").await;

    gateway.admin("POST", "/v1/providers/api/resume").await;
    until("the review", async || shown(&gateway, "a").await["state"] == "review").await;
    confirms(&browser, "Cancel the job", "it has been sent meanwhile, and is now `review`").await;
    assert_eq!(shown(&gateway, "a").await["state"], "review");

    browser.choose(".heading", "Retry").await;
    browser.sees("dialog[open]", "Retry a?").await;
    browser.go("/").await;
    until("the question to go with its page", async || browser.evaluate("dialog.open").await == false).await;
    browser.go("/job?id=a").await;
    browser.choose(".heading", "Cancel").await;
    browser.sees("dialog[open]", "It may already have happened").await;
    confirms(&browser, "Cancel the job", "1 job cancelled.").await;
    browser.sees(".heading", "in doubt").await;
}

#[tokio::test]
async fn an_action_whose_answer_is_lost_is_called_unknown() {
    let provider = Provider::scripted([Reply::hang_up()]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    job_in_review(&gateway, "a").await;
    let browser = dashboard(&gateway, "/job?id=a").await;
    let loses = "(real => (url, how) => real(url, how).then(it => how.method == 'POST' ? Promise.reject(new TypeError()) : it))";
    browser.evaluate(&format!("void (window.fetch = {loses}(fetch))")).await;

    browser.choose(".heading", "Retry").await;
    confirms(&browser, "Send it again", "The result is unknown").await;
    browser.sees(".heading", "done").await;
    browser.sees(".attempts tbody", "no answer").await;
    browser.sees(".attempts tbody tr:nth-child(2)", "200 accepted").await;
}

#[tokio::test]
async fn two_operators_on_two_gateways_retry_a_write_once() {
    let (provider, database) = (doubtful().await, Server::shared().database());
    let config = "postgres.url.env = 'DATABASE_URL'\n".to_owned() + &provider.config("");
    let start = || Launch::config(&config).env("DATABASE_URL", &database.url).start();
    let (first, second) = (start().await, start().await);
    job_in_review(&first, "a").await;
    let (one, other) =
        (dashboard(&first, "/jobs?state=review").await, dashboard(&second, "/jobs?state=review").await);

    // The slower operator has chosen the job by itself, and then by its filter.
    for (selection, attempts) in [(".jobs input", 2), ("[data-key=all]", 3)] {
        for (browser, selection) in [(&one, ".jobs input"), (&other, selection)] {
            browser.sees(".jobs li", &format!("attempt {}", attempts - 1)).await;
            browser.sees(".jobs .pill", "review").await;
            browser.press(selection, SPACE).await;
            browser.choose(".toolbar", "Retry").await;
            browser.sees("#dialog-text > :first-child", "would then happen twice").await;
        }
        confirms(&one, "Send it again", "1 job put back in line.").await;
        until("the next review", async || {
            shown(&second, "a").await["version"].as_str().unwrap().ends_with(&format!("review-{attempts}"))
        })
        .await;
        other.choose("dialog[open]", "Send it again").await;
        other
            .sees(
                "#result",
                if attempts == 2 { "1 left alone. a: " } else { "1 left alone. They have changed" },
            )
            .await;
        assert_eq!(
            (provider.arrivals().len(), &shown(&first, "a").await["state"]),
            (attempts, &json!("review"))
        );
    }
}

#[tokio::test]
async fn the_command_has_the_same_filters_and_guards() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
    store_for_later(&gateway, 0..12).await;
    let listed = jobs_command(
        &gateway,
        &["list", "--search", "order-1", "--method", "post", "--since", "1h", "--json"],
    );
    assert_eq!(serde_json::from_str::<Value>(&listed.stdout).unwrap()["jobs"].as_array().unwrap().len(), 3);
    assert_eq!(jobs_command(&gateway, &["list", "--until", "1h"]).stdout, "no jobs\n");
    assert!(
        jobs_command(&gateway, &["list", "--since", "teatime"]).stderr.contains("`since` takes a duration")
    );

    let seen = shown(&gateway, "order-1").await["version"].take();
    let with_version = |id| jobs_command(&gateway, &["cancel", id, "--if-version", seen.as_str().unwrap()]);
    assert_eq!(
        ["order-2", "order-1", "order-1"].map(|id| with_version(id).status),
        [Some(1), Some(0), Some(1)]
    );
    for misplaced in [
        "cancel?state=waiting&version=1-waiting-0",
        "cancel?state=waiting&count=true",
        "order-3/cancel?unchanged_since=2020-01-01T00:00Z",
    ] {
        assert_eq!(gateway.admin("POST", &format!("/v1/jobs/{misplaced}")).await.status, 400, "{misplaced}");
    }

    let counted = jobs_command(&gateway, &["cancel", "--state", "waiting", "--dry-run"]).stdout;
    assert!(counted.starts_with("11 match"), "{counted}");
    let as_of = counted.split("--unchanged-since ").nth(1).unwrap().split(' ').next().unwrap();
    tokio::time::sleep(crate::support::ms(5)).await;
    store_for_later(&gateway, 12..13).await;
    let changed = jobs_command(&gateway, &["cancel", "--state", "waiting", "--unchanged-since", as_of]);
    assert_eq!(
        (&*changed.stdout, count(&gateway, "waiting").await),
        ("11 changed, 0 left alone\n", json!(1))
    );
}
