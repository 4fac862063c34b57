//! The state file.

use std::path::Path;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method, StatusCode};
use paceline::{Limiter, Options};
use serde_json::{Value, json};
use tokio::time::Instant;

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

    let status = json!(limiter.status());
    let scopes = status["scopes"].as_array().unwrap();
    let used = |scope: &Value| {
        Value::from_iter(scope["limits"].as_array().unwrap().iter().map(|it| it["used"].clone()))
    };
    assert!(
        scopes.iter().any(|scope| used(scope) == json!([4, 4, 4])),
        "a window, a bucket and a calendar quota: {status}"
    );
    assert!(scopes.iter().any(|scope| scope["learned_rate_per_s"].is_number()));
    assert!(scopes.iter().any(|scope| scope["learned_concurrency"] == 2));
    for (account, path, least_wait_s) in [("paused", "/", 3500), ("searcher", "/search/code", 1700)] {
        let error =
            limiter.acquire_for(&Method::GET, path, &Options::new().account(account)).await.unwrap_err();
        assert!(error.report().retry_after().unwrap().as_secs() > least_wait_s, "{error}");
    }
}

/// What a limiter would have left of its first limit, had this one been killed just now.
fn left_after_a_kill(file: &Path, settings: &str) -> f64 {
    let copy = file.with_extension("copy");
    std::fs::copy(file, &copy).unwrap();
    let limiter = builder(settings).state_file(copy).build().unwrap();
    limiter.status().allowances().next().unwrap().remaining.unwrap()
}

/// Waits for the flusher, which runs in real time.
fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let tries = (0..6000).inspect(|_| std::thread::sleep(Duration::from_millis(10)));
    assert!(tries.into_iter().any(|_| is_so()), "{what}");
}

#[tokio::test(start_paused = true)]
async fn a_permit_is_in_the_file_before_it_is_given_and_that_takes_no_paused_time() {
    let folder = tempfile::tempdir().unwrap();
    let (file, settings, began) = (folder.path().join("state.jsonl"), "limits = ['50/day']", Instant::now());
    let limiter = builder(settings).state_file(&file).build().unwrap();
    assert!(!file.exists(), "an idle limiter writes nothing");
    for left in (0..50).rev() {
        let _permit = limiter.acquire().await.unwrap();
        assert_eq!(left_after_a_kill(&file, settings), f64::from(left));
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn calls_go_on_while_saves_fail_and_are_saved_afterwards() {
    let folder = tempfile::tempdir().unwrap();
    let (file, settings) = (folder.path().join("state.jsonl"), "limits = ['50/day']");
    let limiter = builder(settings).state_file(&file).build().unwrap();
    std::fs::create_dir(&file).unwrap();
    for _ in 0..20 {
        drop(limiter.acquire().await.unwrap());
    }
    std::fs::remove_dir(&file).unwrap();
    eventually("the failed saves are made up", || {
        std::fs::read_to_string(&file).is_ok_and(|text| text.contains("meter") && text.ends_with('\n'))
    });
    assert_eq!(left_after_a_kill(&file, settings), 30.0);
}

#[tokio::test]
async fn a_line_that_was_cut_short_does_not_spoil_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let (file, settings) = (folder.path().join("state.jsonl"), "limits = ['50/day']");
    for (damaged, left) in [("", 49.0), ("\0\0\0", 49.0), ("{\"format\":1}\n{\"meter\":[{\"acc", 49.0)] {
        std::fs::write(&file, damaged).unwrap();
        let limiter = builder(settings).state_file(&file).build().unwrap();
        let _permit = limiter.acquire().await.unwrap();
        assert_eq!(left_after_a_kill(&file, settings), left);
    }
}

#[tokio::test]
async fn compaction_loses_nothing_that_is_appended_meanwhile() {
    let folder = tempfile::tempdir().unwrap();
    let (file, settings) = (folder.path().join("state.jsonl"), "limits = ['100/day']");
    let limiter = builder(settings).state_file(&file).build().unwrap();
    for call in 0..80 * 150 {
        let options = Options::new().account(format!("a{}", call % 150));
        drop(limiter.acquire_for(&Method::GET, "/", &options).await.unwrap());
    }
    eventually("the file is compacted", || file.metadata().unwrap().len() < 2 << 20);
    let copy = file.with_extension("copy");
    std::fs::copy(&file, &copy).unwrap();
    let restarted = builder(settings).state_file(copy).build().unwrap().status();
    assert_eq!(restarted.allowances().map(|it| it.remaining).collect::<Vec<_>>(), [Some(20.0); 150]);
}

#[tokio::test]
async fn each_new_endpoint_appends_about_as_much_as_the_first() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.jsonl");
    let limiter = Limiter::builder()
        .preset("github")
        .toml("upstream = 'http://127.0.0.1:1'")
        .state_file(&file)
        .build()
        .unwrap();
    let call = async |path: &str, bucket| {
        let headers = HeaderMap::from_iter([(
            "x-ratelimit-resource".parse().unwrap(),
            HeaderValue::from_static(bucket),
        )]);
        let permit = limiter.acquire_for(&Method::GET, path, &Options::new()).await.unwrap();
        permit.complete(StatusCode::OK, &headers, b"");
    };
    call("/repos/o/first/sbom", "sbom").await;
    // Two buckets in turn, so that no endpoint can be guessed.
    for number in 0..600 {
        call(&format!("/repos/o/r{number}/issues"), if number % 2 == 0 { "core" } else { "sbom" }).await;
    }
    let text = std::fs::read_to_string(&file).unwrap();
    let directories: Vec<_> = text.lines().filter(|line| line.starts_with("{\"directory")).collect();
    assert!(directories.len() > 300 && directories.iter().all(|line| line.len() < 1000), "{text}");
}
