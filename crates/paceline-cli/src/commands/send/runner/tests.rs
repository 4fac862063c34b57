//! The runner, the real limiter and the stub, in virtual time.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::Full;
use paceline_core::config::Settings;
use paceline_core::rules;
use paceline_core::rules::CallOptions;
use paceline_engine::{Attempt, Call, Engine, Failure, Setup, Stored, Transport, transport};
use paceline_stub::{Arrival, Limit, Reply, ReplyBody, Stub};
use serde_json::Value;
use tower_service::Service;

use super::super::direct;
use super::super::identity::Target;
use super::super::recipe::Recipe;
use super::super::record::Start;
use super::super::record::Tally;
use super::super::results::Layout;
use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const TENTH: Duration = Duration::from_millis(100);

/// Stands where the connection pool does.
struct InProcess(Stub, Bytes);

impl Transport for InProcess {
    type Body = ReplyBody;

    async fn send(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<Response<ReplyBody>, Failure> {
        if !attempt.ready().await {
            return Err(transport::called_off());
        }
        self.0
            .call(Request::from_parts(head.clone(), Full::new(self.1.clone())))
            .await
            .map_err(Failure::unknown)
    }

    fn body(&self) -> Option<&[u8]> {
        Some(&self.1)
    }

    fn can_repeat(&self) -> bool {
        true
    }
}

impl RowSender for (Arc<Engine>, Stub) {
    async fn send(&self, request: Request<Bytes>, row: &mut PendingRow) -> Result<Step, String> {
        let (mut head, body) = request.into_parts();
        let options = CallOptions { default_priority: Some("bulk".into()), ..CallOptions::default() };
        let stored = Stored {
            ticket: None,
            progress: row.progress(),
            keep_trying: 1440 * MINUTE,
            journal: Some(Arc::new(row.clone())),
        };
        let sent = async {
            let mut call = Call::classify(&self.0, rules::Request::of(&head, Some(&body)), &options)?;
            call.resume(stored)?;
            call.send(&mut head, &options, &mut InProcess(self.1.clone(), body)).await
        };
        direct::step_after(sent.await, row).await
    }

    fn stop(&self) {
        self.0.stop_waiting();
    }
}

/// Writes, one for each row, that can be started again and again on one record.
struct Job {
    folder: tempfile::TempDir,
    batch: Arc<Batch>,
    stub: Stub,
    plan: Plan,
}

impl Job {
    fn new(rows: usize, stub: paceline_stub::Builder) -> Self {
        let text = (0..rows).fold("id\n".to_owned(), |text, id| text + &format!("{id}\n"));
        let recipe = Recipe { body: Some(r#"{"id":{{id}}}"#.into()), ..Recipe::default() };
        let batch = Arc::new(Batch::of(&text, &recipe, Target::at("", "/items/{{id}}")).unwrap());
        let plan = Plan { parallel: 32, ..Plan::default() };
        Self { folder: tempfile::tempdir().unwrap(), batch, stub: stub.build(), plan }
    }

    async fn run(&self, settings: &str) -> Vec<Value> {
        self.run_with(settings, &Progress::new(Tally::of(self.batch.row_count), true)).await
    }

    async fn run_with(&self, settings: &str, progress: &Progress) -> Vec<Value> {
        let (batch, out) = (&self.batch, self.folder.path().join("out"));
        let record = Arc::new(self.open_record());
        let file = std::fs::File::create(&out).unwrap();
        let layout = Layout { json: true, ..Layout::default() };
        let results = Results::start(Arc::clone(batch), Arc::clone(&record), layout, file).unwrap();
        let rules = Settings::parse(settings).unwrap().into_rules(settings, &|_| Err(String::new())).unwrap();
        let engine = Engine::start(Setup::new(rules, None, None).unwrap(), Default::default()).unwrap();
        let sender = &(engine, self.stub.clone());
        let stopping = &CancellationToken::new();
        let runner = Runner { batch, record: &record, sender, progress, plan: self.plan, stopping };
        runner.run(&results).await.unwrap();
        results.finish().await.unwrap();
        std::fs::read_to_string(out)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// A crashed run's writer holds the lock until its thread has seen the crash.
    fn open_record(&self) -> Record {
        let start = if self.plan.retries_review { Start::RetryReview } else { Start::Resume };
        let open = || Record::open(&self.folder.path().join("run"), start, &self.batch);
        let tries = (0..6000).map(|_| open().inspect_err(|_| std::thread::sleep(Duration::from_millis(10))));
        tries.flatten().next().unwrap()
    }

    /// Drops the run a tenth of a second or two after that many calls have arrived in all.
    async fn crash_at(&self, arrivals: usize, settings: &str) {
        let crash = async {
            while self.stub.arrivals().len() < arrivals {
                sleep(TENTH).await;
            }
            sleep(TENTH).await;
        };
        tokio::select! {
            _ = self.run(settings) => panic!("the run ended before the crash"),
            () = crash => {}
        }
    }
}

fn count(results: &[Value], outcome: &str) -> usize {
    results.iter().filter(|result| result["outcome"] == outcome).count()
}

#[tokio::test(start_paused = true)]
async fn a_thousand_rows_at_sixty_a_minute_finish_in_seventeen_minutes_with_no_refusal() {
    for limit in [Limit::sliding(60, MINUTE), Limit::fixed(60, MINUTE)] {
        let job = Job::new(1000, Stub::builder().limit(limit).latency(Duration::from_millis(200)));
        let (began, progress) = (Instant::now(), Progress::new(Tally::of(1000), true));
        let forecast = async {
            sleep(2 * MINUTE).await;
            2 * MINUTE + progress.time_left().unwrap()
        };
        let (results, forecast) = tokio::join!(job.run_with("limits = ['60/min']", &progress), forecast);
        let took = began.elapsed();
        println!("took {took:?}; after two minutes the forecast was {forecast:?}");
        assert!(took <= 17 * MINUTE, "{took:?}");
        assert!(took.abs_diff(forecast) < MINUTE / 4, "{forecast:?}");
        assert_eq!((job.stub.refused(), job.stub.effects(), count(&results, "success")), (0, 1000, 1000));
        assert!((0..1000).all(|id| results[id]["input"]["id"] == id.to_string().as_str()));
    }
}

#[tokio::test(start_paused = true)]
async fn rows_wait_past_max_wait_and_leave_the_bulk_lanes_reserve() {
    let job = Job::new(40, Stub::builder().limit(Limit::sliding(20, 60 * MINUTE)));
    let began = Instant::now();
    let results = job.run("limits = ['20/hour']").await;
    assert_eq!((job.stub.refused(), count(&results, "success")), (0, 40));
    assert_eq!(job.stub.arrivals().iter().filter(|call| call.at < 60 * MINUTE).count(), 18);
    assert!(began.elapsed() < 125 * MINUTE, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_long_retry_after_is_waited_out_in_full_and_across_a_crash() {
    let job = Job::new(1, Stub::builder().script([Reply::status(429).header("retry-after", "3600")]));
    job.crash_at(1, "").await;
    let results = job.run("").await;
    assert_eq!((&results[0]["outcome"], &results[0]["attempts"]), (&"success".into(), &2.into()));
    // The record keeps the calendar's time, which stands nearly still in a test.
    assert!(job.stub.arrivals()[1].at >= 59 * MINUTE);
}

#[tokio::test(start_paused = true)]
async fn over_spreads_the_rows_evenly() {
    let mut job = Job::new(120, Stub::builder());
    job.plan.over = 60 * MINUTE;
    job.run("").await;
    let seconds: Vec<u64> = job.stub.arrivals().iter().map(|it| it.at.as_secs_f64().round() as u64).collect();
    assert_eq!(seconds, (0..120).map(|row| row * 30).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn crashes_put_only_the_writes_in_flight_in_review_and_double_none() {
    let job = Job::new(100, Stub::builder().latency(Duration::from_millis(400)));
    for crash in 1..=5 {
        job.crash_at(crash * 10, "limits = ['1/s']").await;
    }
    let results = job.run("limits = ['1/s']").await;
    assert_eq!((count(&results, "success"), count(&results, "review"), job.stub.effects()), (95, 5, 100));
}

#[tokio::test(start_paused = true)]
async fn with_a_key_that_the_provider_honours_crashes_leave_nothing_in_review() {
    let job =
        Job::new(100, Stub::builder().latency(Duration::from_millis(400)).idempotency("Idempotency-Key"));
    let settings = "limits = ['1/s']\nidempotency = { header = 'Idempotency-Key' }";
    for crash in 1..=5 {
        job.crash_at(crash * 10, settings).await;
    }
    assert_eq!((count(&job.run(settings).await, "success"), job.stub.effects()), (100, 100));
    // Each repeat first meets its own earlier attempt, which is still in progress.
    let statuses: Vec<_> = job.stub.arrivals().iter().map(|call| call.status).collect();
    assert_eq!((statuses.len(), statuses.iter().filter(|it| **it == Some(409)).count()), (110, 5));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_was_configured_after_the_crash_does_not_make_a_repeat_safe() {
    let job = Job::new(1, Stub::builder().script([Reply::never()]));
    job.crash_at(1, "").await;
    let results = job.run("idempotency = { header = 'Idempotency-Key' }").await;
    assert_eq!((count(&results, "review"), job.stub.arrivals().len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_retried_from_review_goes_once_and_leaves_it_only_by_success() {
    let replies = [Reply::never(), Reply::hang_up(), Reply::status(422), Reply::status(201)];
    let mut job = Job::new(1, Stub::builder().script(replies));
    job.crash_at(1, "").await;
    job.plan.retries_review = true;
    for (arrivals, outcome) in [(2, "review"), (3, "review"), (4, "success"), (4, "success")] {
        let results = job.run("").await;
        assert_eq!((job.stub.arrivals().len(), count(&results, outcome)), (arrivals, 1), "{results:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_retried_from_review_keeps_its_idempotency_key() {
    let settings = "idempotency = { header = 'Idempotency-Key' }\nretry = { attempts = 1 }";
    let mut job = Job::new(1, Stub::builder().script([Reply::hang_up()]));
    assert_eq!(count(&job.run(settings).await, "review"), 1);
    job.plan.retries_review = true;
    assert_eq!(count(&job.run(settings).await, "success"), 1);
    let keys: Vec<_> = job.stub.arrivals().iter().map(|it| it.headers["idempotency-key"].clone()).collect();
    assert_eq!(keys, [keys[0].clone(), keys[0].clone()]);
}

#[tokio::test(start_paused = true)]
async fn rows_outlast_an_outage_and_few_writes_are_spent_on_probing_it() {
    let idempotent = "routes = [{ match = 'POST /items/*', idempotent = true }]";
    for (settings, most_in_review) in [(idempotent, 0), ("", 15)] {
        let status = |it: &Arrival| Reply::status(if it.at < 3 * MINUTE { 503 } else { 200 });
        let job = Job::new(500, Stub::builder().respond(status));
        let began = Instant::now();
        let results = job.run(settings).await;

        let (review, arrivals) = (count(&results, "review"), job.stub.arrivals());
        assert!(review <= most_in_review && count(&results, "success") + review == 500, "{review}");
        assert!(arrivals.iter().filter(|it| it.status == Some(503)).count() < 30);
        assert!(began.elapsed() <= 3 * MINUTE + MINUTE / 2, "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn rows_that_always_fail_hold_up_no_other_and_end_after_a_day() {
    let status = |it: &Arrival| Reply::status(if it.target.ends_with('7') { 500 } else { 200 });
    let job = Job::new(500, Stub::builder().respond(status));
    let began = Instant::now();
    let results = job.run("routes = [{ match = 'POST /items/*', idempotent = true }]").await;

    assert_eq!((count(&results, "success"), count(&results, "review")), (450, 50));
    let last_success = job.stub.arrivals().into_iter().rfind(|it| it.status == Some(200)).unwrap().at;
    assert!(last_success < 2 * MINUTE, "{last_success:?}");
    assert!(began.elapsed().abs_diff(1440 * MINUTE) < 5 * MINUTE, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_block_of_rows_that_fail_is_passed_at_the_pace_of_probes() {
    let is_bad = |it: &Arrival| it.target.starts_with("/items/1") && it.target.len() == "/items/100".len();
    let job =
        Job::new(300, Stub::builder().respond(move |it| Reply::status(if is_bad(it) { 500 } else { 200 })));
    let results = job.run("routes = [{ match = 'POST /items/*', idempotent = true }]").await;

    assert_eq!(count(&results, "success"), 200);
    let last_success = job.stub.arrivals().into_iter().rfind(|it| it.status == Some(200)).unwrap().at;
    assert!(last_success < 6 * MINUTE, "{last_success:?}");
}
