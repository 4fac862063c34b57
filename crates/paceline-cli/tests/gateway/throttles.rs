//! Refusals: how they are recognised, how long they pause, and whom.

use paceline_stub::{Dialect, Limit, Reply, Stub};
use serde_json::json;

use crate::common::{
    HOUR, SECOND, SLOW_NETWORK, expect_problem, expect_text, gaps, gzip, gzip_reply, in_turn, json_reply,
    retry_after, statuses, throttle,
};
use crate::support::{Call, Gateway, Provider, ms};

#[tokio::test]
async fn a_fractional_wait_is_kept_and_nonsense_means_backoff() {
    for (stated, least) in [("0.503", 503), ("-1", 100), ("NaN", 100)] {
        let provider = Provider::scripted([throttle(stated)]).await;
        let gateway = Gateway::start(&provider.config("retry = { base = '100ms' }")).await;

        assert_eq!(gateway.post("/api/x", "a").await.summary(), (200, "success", 2));

        assert!(gaps(&provider)[0] >= ms(least), "{stated}: {:?}", gaps(&provider));
    }
}

#[tokio::test]
async fn a_long_wait_defers_this_call_and_the_next() {
    let provider = Provider::scripted([throttle("3600").body("come back later")]).await;
    let gateway = Gateway::start(&provider.config("")).await;

    let (refused, next) = (gateway.get("/api/a").await, gateway.get("/api/b").await);

    expect_text(&expect_problem(&refused, 429, "wait_too_long"), &["3600 s", "60 s"]);
    assert_eq!((refused.summary(), retry_after(&refused)), ((429, "defer", 1), 3600));
    assert_eq!(refused.json()["provider"]["body"], "come back later");
    assert_eq!(next.summary(), (429, "defer", 0));
    assert!(retry_after(&next) > 3500);
}

#[tokio::test]
async fn an_absurd_wait_has_a_visible_ceiling() {
    let provider = Provider::scripted([throttle(&"9".repeat(30))]).await;
    let gateway = Gateway::start(&provider.config("")).await;

    assert_eq!(gateway.get("/api/x").await.summary(), (429, "defer", 1));

    expect_text(&gateway.wait_for_log("max_pause").await, &["86400 s"]);
    assert!((86_000..=86_410).contains(&retry_after(&gateway.get("/api/x").await)));
}

#[tokio::test]
async fn nothing_leaves_during_a_pause_and_the_backlog_leaves_paced() {
    // The refusals are slow, so that all twenty calls are in flight when the first is answered.
    let refusals = std::iter::repeat_n(throttle("1").after(SECOND), 20);
    let provider = Provider::start(Stub::builder().script(refusals).limit(Limit::sliding(20, ms(400)))).await;
    let settings = format!("limits = [{{ rate = '20/400ms', pace = 'free' }}]\n{SLOW_NETWORK}");
    let gateway = Gateway::start(&provider.config(&settings)).await;
    let crowd =
        |calls| tokio::spawn(Call::all((0..calls).map(|_| gateway.get("/api/x")).collect::<Vec<_>>()));

    let first = crowd(20);
    gateway.wait_for_log("pausing").await;
    let second = crowd(30);

    assert_eq!(statuses(&first.await.unwrap()), [200; 20]);
    assert_eq!(statuses(&second.await.unwrap()), [200; 30]);
    let arrivals = provider.arrivals();
    assert!(arrivals[20].at >= arrivals[0].at + 2 * SECOND, "{:?}", gaps(&provider));
    assert_eq!((arrivals.len(), provider.refused()), (70, 0));
}

#[tokio::test]
async fn a_throttle_in_a_body_pauses_and_is_repeated() {
    let secondary = json!({ "message": "You have exceeded a secondary rate limit." });
    let graphql = json!({ "errors": [{ "type": "RATE_LIMITED" }] });
    for reply in [json_reply(403, &secondary), json_reply(200, &graphql), gzip_reply(403, &secondary)] {
        let provider = Provider::scripted([reply]).await;
        let gateway = Gateway::start(&provider.config("preset = 'github'\npenalty = '200ms'")).await;

        assert_eq!(gateway.post("/api/graphql", "{}").await.summary(), (200, "success", 2));

        assert!(gaps(&provider)[0] >= ms(200));
    }
}

#[tokio::test]
async fn an_ordinary_403_and_a_lack_of_credit_pass_through_once_unchanged() {
    let forbidden = json!({ "message": "Resource not accessible" });
    let no_credit = json!({ "error": { "type": "insufficient_quota", "code": "insufficient_quota" } });
    let provider = Provider::scripted([gzip_reply(403, &forbidden), json_reply(429, &no_credit)]).await;
    let gateway = Gateway::start(&provider.config("preset = 'openai'")).await;

    let (first, second) = (gateway.get("/api/x").await, gateway.get("/api/x").await);

    assert_eq!((first.summary(), &first.body[..]), ((403, "stop", 1), &gzip(forbidden.to_string())[..]));
    assert_eq!((second.summary(), second.json()), ((429, "stop", 1), no_credit));
    assert_eq!(gateway.get("/api/x").await.summary(), (200, "success", 1));
}

#[tokio::test]
async fn githubs_resources_run_out_separately() {
    let stub = Stub::builder().dialect(Dialect::Github).limit_on("/search", Limit::fixed(2, HOUR));
    let provider = Provider::start(stub.limit_on("/repos", Limit::fixed(5000, HOUR))).await;
    let gateway = Gateway::start(&provider.config("preset = 'github'")).await;

    assert_eq!(in_turn(&gateway, "/api/search/issues", 3).await, [200, 200, 429]);
    assert_eq!(in_turn(&gateway, "/api/repos/o/r", 3).await, [200; 3]);

    assert_eq!(provider.refused(), 0);
}

#[tokio::test]
async fn a_refusal_for_one_github_resource_pauses_no_other() {
    let spent = [("resource", "search"), ("limit", "30"), ("remaining", "0"), ("reset", "3600")];
    let spent = spent
        .into_iter()
        .fold(Reply::status(403), |it, (name, value)| it.header(&format!("x-ratelimit-{name}"), value));
    let provider = Provider::scripted([spent]).await;
    let gateway = Gateway::start(&provider.config("preset = 'github'")).await;

    assert_eq!(in_turn(&gateway, "/api/search/issues", 2).await, [429, 429]);
    assert_eq!(gateway.get("/api/repos/o/r").await.status, 200);

    assert_eq!(provider.targets(), ["/search/issues", "/repos/o/r"]);
}

#[tokio::test]
async fn only_codings_that_are_read_are_offered_where_a_success_may_hold_a_throttle() {
    let rule = "[[providers.api.dialect.rules]]\nstatus = 200\nat = 'body:/error'\nmeans = 'throttled'";
    let offers = ["gzip, deflate, br, zstd", "ZSTD;q=1, gzip;q=0.5, *", "zstd", "br,gzip"];
    let expected = [("", offers), (rule, ["gzip, deflate, br", "gzip;q=0.5", "identity", "br,gzip"])];
    for (settings, offered) in expected {
        let provider = Provider::echo().await;
        let gateway = Gateway::start(&provider.config(settings)).await;
        for offer in offers {
            gateway.get("/api/x").header("accept-encoding", offer).await;
        }
        assert_eq!(crate::common::fields(&provider, "accept-encoding"), offered);
    }
}

#[tokio::test]
async fn a_throttle_in_a_zstd_error_is_read() {
    let text = br#"{"error": {"errors": [{"reason": "rateLimitExceeded"}], "retry_after": 0.01}}"#;
    // One frame of one raw block (RFC 8878).
    let block = ((text.len() as u32) << 3 | 1).to_le_bytes();
    let frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0x20, text.len() as u8], &block[..3], text].concat();
    let provider =
        Provider::scripted([Reply::status(403).header("content-encoding", "zstd").body(frame)]).await;
    let gateway = Gateway::start(&provider.config("")).await;

    assert_eq!(gateway.post("/api/x", "order").await.summary(), (200, "success", 2));
}
