//! `free_statuses`.

use std::sync::Arc;
use std::time::Duration;

use paceline_stub::{Arrival, Reply};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::SECOND;
use super::rig::{Headers, Rig, all, field, tagged};

const OWN_ETAG: (&str, &str) = ("if-none-match", "W/\"1\"");
const TOKEN: (&str, &str) = ("authorization", "Bearer 1");

fn unchanging(arrival: &Arrival) -> Reply {
    tagged(arrival, "1", "same").after(SECOND / 20)
}

/// How many of 30 polls that come at once are answered, and when the last is.
async fn poll(settings: &str, headers: Headers<'_>) -> (usize, Duration) {
    let rig = Rig::new(settings, unchanging).await;
    let answers = all((0..30).map(|number| rig.read(&format!("/{number}"), headers))).await;
    let answered = answers.iter().filter(|got| got.status == 304);
    (answered.clone().count(), answered.map(|got| got.took).max().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_free_answer_is_refunded_by_every_kind_of_limit() {
    for limit in ["'5/hour'", "'5/min'", "'1/min burst 5'", "{ rate = '5/day', resets = '00:00 UTC' }"] {
        let (answered, took) = poll(&format!("limits = [{limit}]\nfree_statuses = [304]"), &[OWN_ETAG]).await;
        assert!(answered == 30 && took < 5 * SECOND, "{limit}: {answered} in {took:?}");
    }
    assert_eq!(poll("limits = ['5/hour']", &[OWN_ETAG]).await.0, 5);
}

#[tokio::test(start_paused = true)]
async fn at_github_it_needs_a_token_and_still_keeps_to_a_pace() {
    let github = "preset = 'github'\nlimits = ['5/hour', '10/s']";
    let (answered, took) = poll(github, &[OWN_ETAG, TOKEN]).await;
    assert!(answered == 30 && took > SECOND * 29 / 10, "{answered} in {took:?}");
    assert_eq!(poll(github, &[OWN_ETAG]).await.0, 5);
}

/// It allows 40 counted calls in each window of 100 s, states so, and refuses all calls once they are spent.
fn with_quota(states_it_on_a_304: bool, used_at_first: u32) -> impl Fn(&Arrival) -> Reply {
    let spent = Mutex::new((0, used_at_first));
    move |arrival| {
        let (window, used) = &mut *spent.lock();
        if *window != arrival.at.as_secs() / 100 {
            (*window, *used) = (arrival.at.as_secs() / 100, 0);
        }
        let is_free = field(arrival, "if-none-match") == OWN_ETAG.1;
        let reply = if *used == 40 { Reply::status(429) } else { unchanging(arrival) };
        if is_free && *used < 40 && !states_it_on_a_304 {
            return reply;
        }
        *used = (*used + u32::from(!is_free)).min(40);
        let quota = format!("\"core\";r={};t={}", 40 - *used, 100 - arrival.at.as_secs() % 100);
        reply.header("ratelimit-policy", "\"core\";q=40;w=100").header("ratelimit", &quota)
    }
}

#[tokio::test(start_paused = true)]
async fn free_answers_neither_spend_a_stated_quota_nor_hide_its_end() {
    // After a refusal, calls go by Paceline's own count and keep to a pace, which a free one holds until it is answered.
    for (states_it_on_a_304, used_at_first, least_paid, refusals) in
        [(true, 0, 114, 0), (false, 0, 114, 0), (true, 40, 56, 1)]
    {
        let rig = Rig::new(
            "free_statuses = [304]\nmax_wait = '5min'",
            with_quota(states_it_on_a_304, used_at_first),
        )
        .await;
        let (began, answered) = (Instant::now(), Arc::new(Mutex::new([0, 0])));
        let work = |worker: usize| {
            let (rig, answered) = (rig.clone(), Arc::clone(&answered));
            tokio::spawn(async move {
                for number in worker.. {
                    let is_paid = number % 10 == 0;
                    rig.get("/a", if is_paid { &[] } else { &[OWN_ETAG] }).await;
                    answered.lock()[usize::from(is_paid)] += 1;
                    sleep(SECOND).await;
                }
            })
        };
        let workers: Vec<_> = (0..8).map(work).collect();
        sleep(295 * SECOND - began.elapsed()).await;
        workers.iter().for_each(|worker| worker.abort());
        let ([free, paid], refused) =
            (*answered.lock(), rig.stub.arrivals().iter().filter(|it| it.status == Some(429)).count());
        assert!(
            paid >= least_paid && free >= 8 * paid && refused == refusals,
            "{free} free, {paid} paid, {refused} refused"
        );
    }
}
