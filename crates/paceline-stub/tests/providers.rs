//! The default answers that imitate real APIs.
#![allow(clippy::unwrap_used)]

mod support;

use paceline_stub::{Dialect, Limit, Stub};
use serde_json::{Value, json};
use support::*;

fn events(stream: &str) -> Vec<Value> {
    stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

fn text_at(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

/// Ten tokens of input.
fn chat(stream: bool, max_tokens: u64) -> Value {
    let messages = json!([{ "role": "user", "content": [{ "type": "text", "text": "x".repeat(40) }] }]);
    json!({ "model": "m", "stream": stream, "max_tokens": max_tokens, "messages": messages })
}

#[tokio::test(start_paused = true)]
async fn openai_charges_tokens_by_the_usage_that_it_reports() {
    let stub = Stub::builder()
        .dialect(Dialect::Openai)
        .limit(Limit::sliding(10, 60 * SECOND))
        .limit(Limit::sliding(30, 60 * SECOND).unit("tokens"))
        .build();
    let first = send(&stub, post("/v1/chat/completions", chat(false, 100))).await;
    assert_eq!(
        json(&first)["usage"],
        json!({ "prompt_tokens": 10, "completion_tokens": 8, "total_tokens": 18 })
    );
    assert_eq!(first.headers()["x-ratelimit-remaining-tokens"], "12");

    let second = send(&stub, post("/v1/chat/completions", chat(false, 3))).await;
    assert_eq!(json(&second)["error"]["type"], "tokens");
    assert_eq!(second.headers()["x-ratelimit-remaining-requests"], "9");
    assert_eq!(status(&stub, post("/v1/chat/completions", chat(false, 2))).await, 200);
}

#[tokio::test(start_paused = true)]
async fn openai_streams_a_completion_that_ends_with_its_usage() {
    let stub = Stub::builder().dialect(Dialect::Openai).build();
    let response = send(&stub, post("/v1/chat/completions", chat(true, 100))).await;
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    assert!(response.body().ends_with("data: [DONE]\n\n"));
    let events = events(response.body());
    assert_eq!(text_at(&events, "/choices/0/delta/content"), "This is an answer from the stub.");
    assert_eq!(events.last().unwrap()["usage"]["total_tokens"], 18);
}

#[tokio::test(start_paused = true)]
async fn anthropic_streams_a_message_and_counts_output_apart() {
    let limit = Limit::bucket(100, 60 * SECOND, 100).unit("output-tokens");
    let stub = Stub::builder().dialect(Dialect::Anthropic).limit(limit).build();
    let response = send(&stub, post("/v1/messages", chat(true, 2))).await;
    assert_eq!(response.headers()["anthropic-ratelimit-output-tokens-remaining"], "98");
    let events = events(response.body());
    assert_eq!(events[0]["message"]["usage"]["input_tokens"], 10);
    assert_eq!(text_at(&events, "/delta/text"), "This is");
    assert_eq!(text_at(&events, "/delta/stop_reason"), "max_tokens");
}

#[tokio::test]
async fn github_lists_three_pages_under_the_callers_host() {
    let stub = Stub::builder().dialect(Dialect::Github).build();
    let mut next = Some("http://api.test/repos/o/r/issues?per_page=2".to_owned());
    let mut urls = Vec::new();
    while let Some(url) = next {
        let page = send(&stub, get(&url)).await;
        urls.extend(json(&page).as_array().unwrap().iter().map(|issue| issue["url"].clone()));
        let mut links = page.headers()["link"].to_str().unwrap().split(", ");
        next =
            links.find_map(|link| Some(link.strip_prefix('<')?.strip_suffix(">; rel=\"next\"")?.to_owned()));
    }
    assert_eq!(urls, (1..=6).map(|n| format!("http://api.test/repos/o/r/issues/{n}")).collect::<Vec<_>>());
    assert_eq!(stub.arrivals()[2].target, "/repos/o/r/issues?per_page=2&page=3");
}

#[tokio::test]
async fn github_creates_an_issue_and_names_the_resource_of_a_path() {
    let stub = Stub::builder().dialect(Dialect::Github).limit_on("/search/", Limit::fixed(5, SECOND)).build();
    let created = send(&stub, with(post("/repos/o/r/issues", json!({ "title": "t" })), "host", "h:1")).await;
    assert_eq!((created.status().as_u16(), &json(&created)["title"]), (201, &json!("t")));
    assert_eq!(created.headers()["location"], "http://h:1/repos/o/r/issues/301");
    assert_eq!(send(&stub, get("/search/code")).await.headers()["x-ratelimit-resource"], "search");
}

#[tokio::test(start_paused = true)]
async fn shopify_refuses_a_costly_query_with_points_left() {
    let stub = Stub::builder().dialect(Dialect::ShopifyGraphql).limit(Limit::bucket(50, SECOND, 150)).build();
    let query = || post("/graphql.json", json!({ "query": "{ products(first: 98) { nodes { id } } }" }));
    let cost = |actual: Option<u64>| {
        let status = json!({ "maximumAvailable": 150.0, "currentlyAvailable": 50, "restoreRate": 50.0 });
        json!({ "requestedQueryCost": 100, "actualQueryCost": actual, "throttleStatus": status })
    };
    assert_eq!(json(&send(&stub, query()).await)["extensions"]["cost"], cost(Some(100)));
    assert_eq!(json(&send(&stub, query()).await)["extensions"]["cost"], cost(None));
    assert_eq!((stub.accepted(), stub.refused()), (1, 1));
}
