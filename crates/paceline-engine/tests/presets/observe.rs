//! Calls that are only observed.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::rig::{Provider, Rig, answer};

const SETTINGS: [&str; 6] = [
    "",
    "limits = ['2/s', '5/day']\nconcurrency = 1",
    "limits = ['1/s burst 3']\npenalty = '1min'",
    "preset = 'openai'\nlimits = ['10 tokens/min']",
    "preset = 'github'",
    "preset = 'discord'",
];
const HEADERS: [&str; 6] = [
    "retry-after: 30",
    "x-ratelimit-limit: 10",
    "x-ratelimit-remaining: 0",
    "x-ratelimit-reset: 5",
    "x-ratelimit-bucket: a",
    "ratelimit: \"day\";r=1;t=3600",
];

#[tokio::test(start_paused = true)]
async fn whatever_the_limits_and_answers_each_call_goes_at_once_and_once_only() {
    for seed in 0..30 {
        let settings = SETTINGS[seed as usize % SETTINGS.len()];
        let rig =
            Rig { latency: Duration::from_millis(100), ..Rig::new(&format!("observe = true\n{settings}")) };
        let mut random = fastrand::Rng::with_seed(seed);
        let answers = Mutex::new(random.fork());
        let provider: Provider = Arc::new(move |_, _| {
            let random = &mut *answers.lock();
            let headers: Vec<_> = HEADERS.into_iter().filter(|_| random.bool()).map(str::to_owned).collect();
            answer(random.choice([200, 200, 429, 503]).unwrap(), &headers, "{}")
        });

        let mut calls = JoinSet::new();
        for _ in 0..200 {
            sleep(Duration::from_millis(random.choice([0, 0, 10, 300, 5000]).unwrap())).await;
            let call = random.choice(["GET /items", "POST /v1/chat/completions"]).unwrap();
            let (rig, provider) = (rig.clone(), provider.clone());
            calls.spawn(async move {
                let began = Instant::now();
                let sent = rig.send(call, &[], r#"{"model": "m", "max_tokens": 50}"#, &provider).await;
                assert_eq!((sent.attempts, began.elapsed()), (1, rig.latency), "seed {seed}: {}", sent.text);
            });
        }
        calls.join_all().await;

        let status = rig.engine.status();
        assert_eq!((status.observed.unwrap().calls, status.in_flight), (200, 0));
        assert!(status.scopes.iter().all(|scope| scope.learned_rate_per_s.is_none()), "seed {seed}");
    }
}
