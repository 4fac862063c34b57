//! Whatever callers and the provider do, no answer is older than its request, or is another credential's.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use paceline_stub::{Arrival, Reply};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::TWO_KEYS;
use super::rig::{Rig, field, tagged};

const PATHS: [&str; 3] = ["/a", "/b", "/c"];
const WORKERS: u64 = 10;
const STEPS: usize = 25;

/// For each path.
#[derive(Default)]
struct Versions {
    at_provider: [u32; 3],
    /// The latest that a write through the gateway has been told of.
    acknowledged: [u32; 3],
}

/// Its ETags are the same for all credentials, so a 304 would also confirm the wrong one's answer.
fn provider(versions: Arc<Mutex<Versions>>, random: Rng) -> impl Fn(&Arrival) -> Reply {
    let random = Mutex::new(random);
    move |arrival| {
        let (random, path) =
            (&mut *random.lock(), PATHS.iter().position(|it| *it == arrival.target).unwrap());
        let version = &mut versions.lock().at_provider[path];
        let reply = match random.u32(..40) {
            0 => Reply::status(503),
            1 => Reply::status(429).header("retry-after", "0.2"),
            2 => Reply::hang_up(),
            3 => Reply::status(200)
                .header("etag", &format!("W/\"{version}\""))
                .chunks(["cut"], Duration::ZERO)
                .then_cut(),
            _ if arrival.method == "PUT" => {
                *version += 1;
                Reply::status(200).body(version.to_string())
            }
            _ => tagged(
                arrival,
                &version.to_string(),
                &format!("{} {path} {version}", field(arrival, "authorization")),
            ),
        };
        let longest = if random.u32(..10) == 0 { 1500 } else { 100 };
        reply.after(Duration::from_millis(random.u64(..longest)))
    }
}

/// Returns how many answers it has checked.
async fn work(
    rig: Rig,
    versions: Arc<Mutex<Versions>>,
    mut random: Rng,
    holds_keys: bool,
    is_timed: bool,
) -> u64 {
    let mut checked = 0;
    for _ in 0..STEPS {
        sleep(Duration::from_millis(random.u64(..120))).await;
        let (path, holder) = (random.usize(..PATHS.len()), ["a", "b"][random.usize(..2)]);
        let token = format!("Bearer {holder}");
        let mut headers = vec![
            if holds_keys { ("paceline-account", holder) } else { ("authorization", &*token) },
            ("paceline-priority", ["urgent", "normal", "normal", "bulk"][random.usize(..4)]),
        ];
        match random.u32(..12) {
            0 => versions.lock().at_provider[path] += 1,
            1 => {
                let version = rig.put(PATHS[path], &headers).await.text.parse().unwrap_or(0);
                let acknowledged = &mut versions.lock().acknowledged[path];
                *acknowledged = version.max(*acknowledged);
            }
            2 => headers.push(("cache-control", "no-cache")),
            3 => headers.push(("paceline-max-wait", "100ms")),
            _ => {}
        }
        // An answer that is given without asking can miss only what was changed elsewhere.
        let asks = !is_timed || headers.iter().any(|(name, _)| *name == "cache-control");
        let least = if asks { versions.lock().at_provider[path] } else { versions.lock().acknowledged[path] };
        let mut read = rig.read(PATHS[path], &headers);
        let patience = if random.u32(..5) == 0 { random.u64(..300) } else { 600_000 };
        let Ok(got) = timeout(Duration::from_millis(patience), &mut read).await else {
            assert!(patience < 600_000, "a read has hung");
            read.abort();
            continue;
        };
        let got = got.unwrap();
        assert_ne!(got.status, 304);
        if got.status == 200 {
            let (whose, version) = got.text.rsplit_once(' ').unwrap();
            assert_eq!(whose, format!("{token} {path}"));
            assert!(version.parse::<u32>().unwrap() >= least, "{got:?} is older than {least}");
            checked += 1;
        }
    }
    checked
}

#[tokio::test(start_paused = true)]
async fn whatever_happens_no_answer_is_older_than_its_request_or_another_credentials() {
    let seeds = std::env::var("PACELINE_SEEDS").unwrap_or("0..36".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let (mut checked, mut saved) = (0, [0; 3]);
    let seeds = first.parse().unwrap()..end.parse::<u64>().unwrap();
    for seed in seeds.clone() {
        println!("seed {seed}");
        let cache = ["false", "'revalidate'", "'5s'"][seed as usize % 3];
        let limits = ["", "limits = ['12/s']", "concurrency = 2"][seed as usize / 3 % 3];
        let (holds_keys, coalesces) = (seed / 9 % 2 == 1, seed % 5 != 4);
        let keys = if holds_keys { TWO_KEYS } else { "" };
        let settings = format!(
            "coalesce = {coalesces}\ncache = {cache}\nfree_statuses = [304]\nretry.base = '50ms'\n{limits}\n{keys}"
        );
        let (mut random, versions) = (Rng::with_seed(seed), Arc::<Mutex<Versions>>::default());
        let rig = Rig::new(&settings, provider(Arc::clone(&versions), random.fork())).await;
        let worker = |_| work(rig.clone(), Arc::clone(&versions), random.fork(), holds_keys, cache == "'5s'");
        checked += (0..WORKERS).map(worker).collect::<JoinSet<_>>().join_all().await.iter().sum::<u64>();
        saved.iter_mut().zip(["shared", "cached", "free"]).for_each(|(sum, how)| *sum += rig.saved(how));
    }
    println!("{checked} answers, of which {saved:?} were shared, cached and free");
    assert!(checked > seeds.count() as u64 * 100 && saved.iter().all(|saved| *saved > checked / 50));
}
