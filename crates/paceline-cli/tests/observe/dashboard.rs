use paceline_stub::Reply;
use rustix::process::Signal;
use serde_json::json;

use crate::browser::{Browser, ENTER};
use crate::support::{Gateway, Launch, Provider};
use crate::{MARKUP, dashboard, job_in_review, queue_up, with_quota};

#[tokio::test]
async fn it_shows_live_figures_and_pauses_by_keyboard() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("limits = ['500/hour']\nmax_wait = '10min'")).await;
    let browser = dashboard(&gateway, "/").await;
    browser.sees("h1", "No provider needs attention").await;
    browser.press(".row a", ENTER).await;

    browser.choose(".heading", "pause").await;
    browser.choose("dialog[open]", "Pause it").await;
    browser.sees(".heading", "Paused").await;
    browser.sees(".why", "deferred once its wait is up, by default after 10 min").await;
    let waiting = queue_up(&gateway, "bulk", 7).await;
    browser.sees("[data-key=Waiting]", "7 bulk").await;
    assert_eq!(
        browser.evaluate("document.activeElement.innerText").await,
        "Resume",
        "the focus outlasts refreshes"
    );
    assert!(provider.arrivals().is_empty());

    browser.choose(".heading", "pause").await;
    browser.choose("dialog[open]", "Resume it").await;
    for call in waiting {
        assert_eq!(call.await.unwrap().status, 200);
    }
    browser.sees(".meters", "7 of 500 used").await;
    browser.sees("[data-key=accepted] .legend", "accepted 7").await;
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn a_double_click_neither_confirms_nor_undoes() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
    let browser = dashboard(&gateway, "/providers/api").await;
    // The worst case: the dialog's button comes to lie under the pointer.
    let cover = "document.querySelector('#dialog .primary')?.style.setProperty('position', 'fixed'), \
                 document.querySelector('#dialog .primary')?.style.setProperty('inset', '0')";
    browser
        .evaluate(&format!(
            "new MutationObserver(() => ({cover})).observe(dialog, {{ childList: true, subtree: true }})"
        ))
        .await;

    browser.click("[data-key=pause]", 2).await;
    browser.sees("dialog[open] h2", "Pause api?").await;
    assert_eq!(gateway.status("api").await["paused"], false);
    browser.click("dialog[open] .primary", 2).await;
    browser.sees(".heading", "Paused").await;
    assert_eq!(browser.evaluate("dialog.open").await, false);
}

#[tokio::test]
async fn it_is_not_called_live_while_the_gateway_is_frozen_or_stopping() {
    let provider = Provider::scripted([Reply::never()]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    let browser = dashboard(&gateway, "/").await;

    gateway.signal(Signal::STOP);
    browser.sees(".banner", "Not live: the gateway does not answer. These figures are from").await;
    assert_eq!(browser.evaluate("document.title").await, "Not live · Paceline");
    gateway.signal(Signal::CONT);
    browser.sees("#connection", "Live").await;

    let _in_flight = gateway.get("/api/items").spawn();
    provider.wait_for_arrivals(1).await;
    gateway.signal(Signal::TERM);
    browser.sees("#connection", "Stopping").await;
}

#[tokio::test]
async fn callers_and_providers_markup_stays_text_and_fits_a_phone() {
    let refusal = Reply::status(429).header("retry-after", MARKUP);
    let quota = with_quota(Reply::status(200), &MARKUP.repeat(2)[..60]);
    let provider = Provider::scripted([refusal, quota, Reply::status(502).body(MARKUP)]).await;
    let gateway = Gateway::start(&provider.config("retry = { base = '10ms' }")).await;
    let call = gateway.get("/api/items").header("paceline-account", MARKUP).header("paceline-tenant", MARKUP);
    assert_eq!(call.await.status, 200);
    let id = format!("a/b?c#&{MARKUP}");
    job_in_review(&gateway, &id).await;

    let browser = dashboard(&gateway, "/providers/api").await;
    browser.be_a_phone().await;
    let is_harmless = async || {
        let facts =
            "[document.querySelector('main img'), innerWidth, document.documentElement.scrollWidth <= 390]";
        assert_eq!(browser.evaluate(facts).await, json!([null, 390, true]));
    };
    for place in [".meters", "[aria-label=Refusals]", ".usage"] {
        browser.sees(place, MARKUP).await;
    }
    is_harmless().await;
    browser.go("/jobs").await;
    browser.sees(".jobs", &id).await;
    is_harmless().await;
    browser.press(".jobs a", ENTER).await;
    browser.sees("[aria-label=Answer] pre", MARKUP).await;
    browser.choose(".heading", "Cancel").await;
    browser.sees("dialog[open] h2", &id).await;
    is_harmless().await;
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn a_link_from_another_site_opens_the_page_but_reaches_no_data() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("")).await;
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
    browser.sees(".row", "Healthy").await;

    browser.command("/refresh", json!({})).await;
    browser.sees("#connection", "Live").await;
    assert!(!is_shown("sign-in").await);
    assert_eq!(browser.evaluate("location.search + location.hash + document.cookie").await, "");
}
