use paceline_stub::Reply;
use serde_json::json;

use crate::browser::{Browser, ENTER};
use crate::support::{Gateway, Launch, Provider};
use crate::{MARKUP, job_in_review, queue_up, with_quota};

async fn dashboard(gateway: &Gateway) -> Browser {
    let browser = Browser::open(&format!("http://{}/", gateway.admin)).await;
    browser.sees("#connection", "Live").await;
    browser
}

#[tokio::test]
async fn it_shows_live_figures_and_pauses_by_keyboard() {
    let provider = Provider::echo().await;
    let mut gateway = Gateway::start(&provider.config("limits = ['500/hour']\nmax_wait = '10min'")).await;
    let browser = dashboard(&gateway).await;
    browser.sees(".card header", "Idle").await;

    browser.press("[data-action=pause]", ENTER).await;
    browser.sees(".card header", "Paused").await;
    let waiting = queue_up(&gateway, "bulk", 7).await;
    browser.sees(".condition", "7 calls wait for an operator's pause").await;
    browser.sees("[data-key=Queue] .legend", "bulk 7").await;
    assert_eq!(
        browser.evaluate("document.activeElement.innerText").await,
        "Resume",
        "the focus outlasts refreshes"
    );
    assert!(provider.arrivals().is_empty());

    browser.press("[data-action=resume]", ENTER).await;
    for call in waiting {
        assert_eq!(call.await.unwrap().status, 200);
    }
    browser.sees(".meters", "7 of 500 used").await;
    let plotted = "document.querySelector('[data-key=Throughput] path.area.good') !== null";
    crate::until("a plot of the calls", async || browser.evaluate(plotted).await == true).await;
    assert_eq!(browser.complaints().await, json!([]));

    gateway.kill();
    browser.sees("#connection", "Not live").await;
}

#[tokio::test]
async fn it_resolves_retries_and_cancels_jobs() {
    let provider = Provider::scripted([Reply::hang_up(), Reply::hang_up(), Reply::hang_up()]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    let hostile = format!("a/b?c#{MARKUP}");
    for id in ["unwanted", "lost", &hostile] {
        job_in_review(&gateway, id).await;
    }
    let browser = dashboard(&gateway).await;
    browser.sees(".findings", "3 jobs wait for review").await;

    // Dismissing the question changes nothing.
    browser.press("[data-action=cancel]", ENTER).await;
    browser.press("dialog[open] button:first-child", ENTER).await;

    for (id, action, state) in
        [(&*hostile, "resolve", "done"), ("lost", "retry", "done"), ("unwanted", "cancel", "cancelled")]
    {
        browser.sees("tbody tr", id).await;
        browser.press(&format!("[data-action={action}]"), ENTER).await;
        browser.sees("dialog[open] h2", id).await;
        browser.press("dialog[open] button:last-child", ENTER).await;
        let newest = format!("/v1/jobs?state={state}");
        crate::until(action, async || {
            let page = gateway.admin("GET", &newest).await.json();
            page["jobs"].as_array().unwrap().iter().any(|job| job["id"] == id)
        })
        .await;
    }
    assert_eq!(provider.arrivals().len(), 4, "only the retry sends anything");
    browser.sees(".filters", "done 2").await;
    browser.press("[data-state=cancelled]", ENTER).await;
    browser.sees("tbody", "unwanted").await;
    assert_eq!(browser.evaluate("document.querySelector('.findings, #planted')").await, json!(null));
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn a_providers_markup_stays_text_and_fits_a_phone() {
    let refusal = Reply::status(429).header("retry-after", MARKUP);
    let provider =
        Provider::scripted([refusal, with_quota(Reply::status(200), &MARKUP.repeat(2)[..60])]).await;
    let gateway = Gateway::start(&provider.config("retry = { base = '10ms' }")).await;
    assert_eq!(gateway.get("/api/items").await.status, 200);

    let browser = dashboard(&gateway).await;
    browser.sees(".meters", MARKUP).await;
    browser.sees(".refusals", "<img id=planted").await;
    assert_eq!(browser.evaluate("document.querySelector('main img')").await, json!(null));

    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false });
    browser
        .command("/goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": phone }))
        .await;
    assert_eq!(
        browser.evaluate("[innerWidth, document.documentElement.scrollWidth <= 360]").await,
        json!([360, true])
    );
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn a_link_from_another_site_opens_the_page_but_reaches_no_data() {
    let gateway = Gateway::start(&Provider::echo().await.config("")).await;
    let linked = |method, target| gateway.admin(method, target).header("sec-fetch-site", "cross-site");
    let page = linked("GET", "/").await;
    assert_eq!(page.status, 200);
    let policy = page.header("content-security-policy");
    assert!(
        policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"),
        "{policy}"
    );
    assert!(!policy.contains("unsafe") && !policy.contains("http"), "{policy}");

    for (method, target) in [("GET", "/v1/status"), ("GET", "/metrics"), ("POST", "/v1/providers/api/pause")]
    {
        assert_eq!(linked(method, target).await.status, 403, "{target}");
    }
    assert_eq!(gateway.admin("GET", "/").header("host", "rebound.example").await.status, 403);
}

#[tokio::test]
async fn it_asks_for_the_admin_token_and_keeps_it_for_the_tab() {
    let provider = Provider::echo().await;
    let gateway = Launch::config(&provider.config("")).env("PACELINE_ADMIN_TOKEN", "root-1").start().await;
    let browser = Browser::open(&format!("http://{}/", gateway.admin)).await;
    let is_shown =
        async |id: &str| browser.evaluate(&format!("!document.getElementById('{id}').hidden")).await == true;
    crate::until("the question", async || is_shown("sign-in").await).await;
    assert!(!is_shown("wrong-token").await);

    browser.press("#token", &format!("guess{ENTER}")).await;
    crate::until("the refusal", async || is_shown("wrong-token").await).await;
    browser.press("#token", &format!("root-1{ENTER}")).await;
    browser.press("[data-action=pause]", ENTER).await;
    browser.sees(".card header", "Paused").await;

    browser.command("/refresh", json!({})).await;
    browser.sees("#connection", "Live").await;
    assert!(!is_shown("sign-in").await);
    assert_eq!(browser.evaluate("location.search + document.cookie").await, "");
}
