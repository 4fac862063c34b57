//! The state file.

use std::time::Duration;

use http::Method;
use paceline::Options;

use crate::builder;

#[tokio::test(start_paused = true)]
async fn counts_outlive_the_limiter_and_its_file_serves_one_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let open = || builder("limits = ['2/day']").state_file(folder.path().join("state.jsonl")).build();
    let first = open().unwrap();
    drop(first.acquire().await.unwrap());
    assert!(open().unwrap_err().to_string().contains("another Paceline is using it"));
    drop(first);

    let second = open().unwrap();
    assert!(second.acquire().await.is_ok() && second.acquire().await.is_err());
}

/// The fixture was left by a crash. It must open, whole, in every later release.
#[tokio::test(start_paused = true)]
async fn format_1_still_opens() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.jsonl");
    std::fs::write(&file, include_bytes!("../data/ledger-format-1.jsonl")).unwrap();
    let later = std::time::UNIX_EPOCH + Duration::from_secs(1_790_234_880 + 60);
    let limiter =
        builder(include_str!("../data/ledger-format-1.toml")).clock(later).state_file(&file).build().unwrap();

    let scopes = limiter.status().scopes;
    let used = |scope: &paceline_core::ledger::ScopeStatus| {
        scope.limits.iter().map(|limit| limit.used).collect::<Vec<_>>()
    };
    assert!(
        scopes.iter().any(|scope| used(scope) == [4, 4, 4]),
        "a window, a bucket and a calendar quota: {scopes:?}"
    );
    assert!(scopes.iter().any(|scope| scope.learned_rate_per_s.is_some()));
    assert!(scopes.iter().any(|scope| scope.learned_concurrency == Some(2)));
    for (account, path, least_wait_s) in [("paused", "/", 3500), ("searcher", "/search/code", 1700)] {
        let error =
            limiter.acquire_for(&Method::GET, path, &Options::new().account(account)).await.unwrap_err();
        assert!(error.report().retry_after().unwrap().as_secs() > least_wait_s, "{error}");
    }
}
