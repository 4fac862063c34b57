//! The input is a request to the stub: a line with a path and query, then the body.

#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use paceline_stub::{Dialect, Limit, Stub};
use tokio::runtime::{Builder, Runtime};
use tower_service::Service;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().start_paused(true).build().unwrap());

fuzz_target!(|input: &str| {
    let (target, body) = input.split_once('\n').unwrap_or((input, ""));
    let method = if body.is_empty() { "GET" } else { "POST" };
    let Ok(request) = http::Request::builder().method(method).uri(target).body(body.to_owned()) else {
        return;
    };
    RUNTIME.block_on(async {
        for dialect in [Dialect::Github, Dialect::Openai, Dialect::Anthropic, Dialect::ShopifyGraphql] {
            let limit = Limit::bucket(50, Duration::from_secs(1), 100).unit("tokens");
            Stub::builder().dialect(dialect).limit(limit).build().call(request.clone()).await.unwrap();
        }
    });
});
