//! `cache`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use paceline_stub::{Arrival, Reply};
use tokio::time::sleep;

use super::rig::{Rig, field, tagged};
use super::{SECOND, TWO_KEYS};

const REVALIDATE: &str = "cache = 'revalidate'";
const TIMED: &str = "cache = '30s'";

/// A provider whose every path has this version.
fn versioned() -> (impl Fn(&Arrival) -> Reply, Arc<AtomicUsize>) {
    let version = Arc::new(AtomicUsize::new(1));
    let current = Arc::clone(&version);
    let respond = move |arrival: &Arrival| {
        let version = current.load(Ordering::Relaxed).to_string();
        tagged(arrival, &version, &version).header("x-at", &arrival.at.as_secs().to_string())
    };
    (respond, version)
}

#[tokio::test(start_paused = true)]
async fn a_304_becomes_a_whole_answer_with_the_newest_headers() {
    let (respond, version) = versioned();
    let rig = Rig::new(REVALIDATE, respond).await;
    assert_eq!(rig.get("/a", &[]).await.header("cache-status"), "");
    sleep(5 * SECOND).await;
    let got = rig.get("/a", &[]).await;
    assert_eq!(
        (got.status, &*got.text, got.header("x-at"), got.header("content-length")),
        (200, "1", "5", "1")
    );
    assert_eq!(got.header("cache-status"), "Paceline; fwd=stale; fwd-status=304");
    version.store(2, Ordering::Relaxed);
    assert_eq!([rig.get("/a", &[]).await.text, rig.get("/a", &[]).await.text], ["2", "2"]);
    assert_eq!(rig.sent("if-none-match"), ["", "W/\"1\"", "W/\"1\"", "W/\"2\""]);
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_condition_is_its_own() {
    let rig = Rig::new(TIMED, versioned().0).await;
    rig.get("/a", &[]).await;
    assert_eq!(rig.get("/a", &[("if-none-match", "W/\"1\"")]).await.status, 304);
    assert_eq!(rig.get("/a", &[("if-none-match", "\"0\"")]).await.status, 200);
    for _ in 0..2 {
        rig.get("/a", &[("if-modified-since", "Fri, 01 Jan 2027 00:00:00 GMT")]).await;
    }
    assert_eq!(rig.sent("if-none-match"), ["", "W/\"1\"", "\"0\"", "", ""]);
}

#[tokio::test(start_paused = true)]
async fn a_timed_answer_is_given_until_its_time_or_until_a_caller_asks_for_a_new_one() {
    let (respond, version) = versioned();
    let rig = Rig::new(TIMED, respond).await;
    rig.get("/a", &[]).await;
    version.store(2, Ordering::Relaxed);
    sleep(29 * SECOND).await;
    let got = rig.get("/a", &[]).await;
    assert_eq!((&*got.text, got.header("age"), got.header("cache-status")), ("1", "29", "Paceline; hit"));
    sleep(SECOND).await;
    assert_eq!(rig.get("/a", &[]).await.text, "2");

    version.store(3, Ordering::Relaxed);
    assert_eq!(rig.get("/a", &[("cache-control", "no-cache")]).await.text, "3");
    assert_eq!((&*rig.get("/a", &[]).await.text, rig.targets().len(), rig.saved("cached")), ("3", 3, 2));
    rig.pipeline.reset_cache(1 << 20);
    rig.get("/a", &[]).await;
    assert_eq!(rig.sent("if-none-match")[3], "");
}

#[tokio::test(start_paused = true)]
async fn a_write_drops_what_it_touches_for_every_credential() {
    let rig = Rig::new(TIMED, versioned().0).await;
    let paths = ["/items?page=1", "/items/7", "/items/7/parts", "/items/8", "/orders"];
    for round in 0..2 {
        for path in paths {
            let is_hit =
                rig.get(path, &[("authorization", "a")]).await.header("cache-status") == "Paceline; hit";
            assert_eq!(is_hit, round == 1 && paths[3..].contains(&path), "{path}");
        }
        rig.put("/items/7", &[("authorization", "b")]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_still_be_at_work_keeps_answers_from_being_given_for_a_while() {
    for write in [Reply::never(), Reply::status(202)] {
        let rig = Rig::new(
            TIMED,
            move |arrival| if arrival.method == "PUT" { write.clone() } else { Reply::status(200) },
        )
        .await;
        let put = rig.start(http::Method::PUT, "/a", &[], "");
        sleep(SECOND).await;
        put.abort();
        for (after, status) in [(1, ""), (5, ""), (25, ""), (1, "Paceline; hit")] {
            sleep(after * SECOND).await;
            assert_eq!(rig.get("/a", &[]).await.header("cache-status"), status);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_or_half_a_body_is_never_kept_nor_is_a_kept_answer_given_for_one() {
    let calls = AtomicUsize::new(0);
    let respond = move |arrival: &Arrival| match calls.fetch_add(1, Ordering::Relaxed) {
        0 => Reply::status(200).header("etag", "W/\"1\"").chunks(["ha"], SECOND).then_cut(),
        2 => Reply::status(500),
        4 => Reply::status(404),
        _ => tagged(arrival, "1", "whole"),
    };
    let rig = Rig::new(&format!("{REVALIDATE}\nretry.attempts = 1"), respond).await;
    for status in [0, 200, 500, 200, 404, 200] {
        assert_eq!(rig.get("/a", &[]).await.status, status);
    }
    assert_eq!(rig.sent("if-none-match"), ["", "", "W/\"1\"", "W/\"1\"", "W/\"1\"", ""]);
}

#[tokio::test(start_paused = true)]
async fn each_key_of_a_pool_has_answers_of_its_own() {
    let respond = |arrival: &Arrival| tagged(arrival, "the same for all", field(arrival, "authorization"));
    for (cache, whole_answers) in [(REVALIDATE, 2), (TIMED, 6)] {
        let rig = Rig::new(&format!("{cache}\n{TWO_KEYS}"), respond).await;
        let mut texts = Vec::new();
        for _ in 0..6 {
            texts.push(rig.get("/me", &[("cache-control", "no-cache")]).await.text);
        }
        assert_eq!(texts, rig.sent("authorization"));
        assert_eq!(rig.sent("if-none-match").iter().filter(|etag| etag.is_empty()).count(), whole_answers);
    }
}

#[tokio::test(start_paused = true)]
async fn it_keeps_to_its_bytes() {
    let respond = |arrival: &Arrival| {
        tagged(arrival, "1", &"x".repeat(if arrival.target == "/large" { 200_000 } else { 10_000 }))
    };
    let rig = Rig::new(&format!("cache_bytes = '100kB'\n[api]\n{TIMED}"), respond).await;
    let mut hits = 0;
    for path in (0..30)
        .chain((0..30).rev())
        .map(|number| format!("/{number}"))
        .chain(["/large".into(), "/large".into()])
    {
        let got = rig.get(&path, &[]).await;
        hits += u32::from(got.header("cache-status") == "Paceline; hit");
        assert!(got.text.len() >= 10_000 && (path != "/large" || got.header("cache-status").is_empty()));
    }
    assert!((1..10).contains(&hits), "{hits}");
}

/// A list of this many items in pages of two, whose ETags do not cover their links.
fn pages(items: Arc<AtomicUsize>, links_its_304: bool) -> impl Fn(&Arrival) -> Reply {
    move |arrival| {
        let (page, items): (usize, _) =
            (arrival.target.rsplit('=').next().unwrap().parse().unwrap(), items.load(Ordering::Relaxed));
        let (body, last) = (
            format!("{:?}", Vec::from_iter((2 * page - 2..2 * page).filter(|it| *it < items))),
            items.div_ceil(2),
        );
        let links =
            [("prev", page - 1, page > 1), ("next", page + 1, page < last), ("last", last, page < last)];
        let links: Vec<_> = links
            .iter()
            .filter(|it| it.2)
            .map(|(rel, page, _)| format!("<?page={page}>; rel=\"{rel}\""))
            .collect();
        let is_304 = field(arrival, "if-none-match").contains(&body);
        let reply = tagged(arrival, &body, &body);
        if links.is_empty() || is_304 && !links_its_304 {
            reply
        } else {
            reply.header("link", &links.join(", "))
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_grows_behind_a_304_is_seen_whole() {
    for links_its_304 in [true, false] {
        let items = Arc::new(AtomicUsize::new(0));
        let rig = Rig::new(
            &format!("{REVALIDATE}\nfree_statuses = [304]"),
            pages(Arc::clone(&items), links_its_304),
        )
        .await;
        let mut confirmed = 0;
        for count in [1, 1, 2, 2, 2, 3, 4, 4, 5, 7, 7, 2] {
            items.store(count, Ordering::Relaxed);
            let mut seen = Vec::<usize>::new();
            for page in 1.. {
                let got = rig.get(&format!("/list?per_page=2&page={page}"), &[]).await;
                confirmed += u64::from(got.header("cache-status").contains("304"));
                seen.extend(serde_json::from_str::<Vec<usize>>(&got.text).unwrap());
                if !got.header("link").contains("next") {
                    break;
                }
                assert!(
                    got.header("link").ends_with(&format!("={}>; rel=\"last\"", count.div_ceil(2))),
                    "{got:?}"
                );
            }
            assert_eq!(seen, Vec::from_iter(0..count), "{links_its_304}");
        }
        assert_eq!(rig.saved("free"), confirmed);
        // Once a 304 has been of no use, the page costs one call again, and not two.
        let before = rig.targets().len();
        rig.get("/list?per_page=2&page=1", &[]).await;
        assert_eq!(rig.targets().len(), before + 1);
    }
}
