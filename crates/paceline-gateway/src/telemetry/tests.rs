//! The sampler's schedule, in virtual time.

use paceline_core::config::Settings;
use paceline_core::model::AccountId;
use paceline_core::retry::Ending;
use paceline_core::signal::Reading;
use paceline_engine::{Attempted, Observer, Setup};
use serde_json::json;
use tokio::time::sleep;

use super::series::Traffic;
use super::*;

fn start(file: Option<PathBuf>) -> Arc<Telemetry> {
    let rules = Settings::default().into_rules("", &|_| Err(String::new())).unwrap();
    let engine = Engine::start(Setup::new(rules, None, None).unwrap(), Default::default()).unwrap();
    let telemetry = Telemetry::new(
        Arc::new(Recorder::new("api")),
        engine,
        file.map(|rollups| super::Files {
            usage: rollups.with_extension("usage"),
            timeline: rollups.with_extension("timeline"),
            rollups,
        }),
    );
    telemetry.activate();
    telemetry
}

/// Ten calls a second, each after a wait of two.
async fn call_for(telemetry: &Telemetry, seconds: u64) {
    let (lane, reading) =
        (telemetry.engine.setup().rules.lanes.normal(), Reading { status: 200, ..Reading::default() });
    for _ in 0..seconds {
        for _ in 0..10 {
            let (account, ending) = (AccountId::DEFAULT, Ending::Answered(&reading));
            telemetry.recorder.waited(lane, Duration::from_secs(2), true);
            telemetry.recorder.attempted(&Attempted {
                account,
                caller: None,
                lane,
                endpoint: Default::default(),
                route: None,
                ending,
                is_local: false,
                took: Duration::ZERO,
                decision: None,
            });
            sleep(Duration::from_millis(100)).await;
        }
    }
}

fn samples(telemetry: &Telemetry) -> usize {
    telemetry.memory.lock().series.samples().len()
}

#[tokio::test(start_paused = true)]
async fn samples_are_taken_only_while_there_are_calls_or_someone_looks() {
    let telemetry = start(None);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(samples(&telemetry), 0);

    call_for(&telemetry, 10).await;
    let traffic = json!(telemetry.status(JobsLeft::default(), false).traffic);
    assert!((9.6..10.4).contains(&traffic["accepted_per_s"].as_f64().unwrap()), "{traffic}");
    assert_eq!((&traffic["wait_s"], &traffic["lane_wait_s"]), (&json!(2.0), &json!({ "normal": 2.0 })));
    sleep(Duration::from_secs(60)).await;
    assert_eq!(
        (samples(&telemetry), telemetry.status(JobsLeft::default(), false).traffic),
        (11, Traffic::default())
    );

    telemetry.status(JobsLeft::default(), true);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(samples(&telemetry), 12);
}

#[tokio::test(start_paused = true)]
async fn the_series_holds_five_minutes() {
    let telemetry = start(None);
    call_for(&telemetry, 400).await;
    assert!((299..=300).contains(&samples(&telemetry)));
}

#[tokio::test(start_paused = true)]
async fn roll_ups_are_saved_once_after_calls_end_and_read_at_the_next_start() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rollups/api.json");
    let telemetry = start(Some(file.clone()));
    call_for(&telemetry, 3).await;
    assert!(!file.exists());
    sleep(Duration::from_secs(310)).await;

    let next = start(Some(file.clone()));
    assert_eq!(next.memory.lock().history.hours().iter().map(|hour| hour.calls).sum::<u64>(), 30);
    std::fs::remove_file(&file).unwrap();
    sleep(Duration::from_secs(3600)).await;
    assert!(!file.exists());
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_file_is_kept_aside() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("api.json");
    std::fs::write(&file, r#"{"format":99}"#).unwrap();
    let telemetry = start(Some(file.clone()));
    call_for(&telemetry, 1).await;
    telemetry.close();
    assert_eq!(std::fs::read_to_string(file.with_extension("unreadable")).unwrap(), r#"{"format":99}"#);
    assert!(!stored::load(&file, History::restore).hours().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_sampler_ends_with_its_provider() {
    let recorder = Arc::downgrade(&start(None).recorder);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(recorder.strong_count(), 0);
}
