//! The embedded store: the contract, and its file.

use paceline_jobs::State;
use paceline_jobs::store::Sqlite;
use tempfile::TempDir;

use crate::{Bench, Home, answer, doubted, end, ids, job};

crate::contract::suite!(TempDir::new().unwrap());

impl Home for TempDir {
    async fn open(&self) -> Bench {
        Bench(Box::new(Sqlite::open(self.path()).unwrap()))
    }
}

fn holding(sql: &str) -> TempDir {
    let home = TempDir::new().unwrap();
    rusqlite::Connection::open(home.path().join("jobs.sqlite")).unwrap().execute_batch(sql).unwrap();
    home
}

#[tokio::test]
async fn a_store_of_the_first_format_is_read() {
    let home = holding(include_str!("format-1.sql"));
    let store = home.open().await;
    let done = store.job("done").await.unwrap();
    assert!(done.state == State::Done && store.0.answer(done.seq).await.unwrap() == Some(answer()));

    let sending = store.claim_only("sending").await;
    assert!(sending.request == job("").request && sending.progress == doubted());
    store.record(sending.lease, end(State::Done)).await;
    store.claim_only("behind").await;
    assert_eq!(ids(&store.claim(60).await), ["later"]);
}

#[tokio::test]
async fn a_store_of_the_second_format_is_read() {
    crate::contract::expect_format_2(&holding(include_str!("format-2.sql"))).await;
}

#[tokio::test]
async fn a_store_of_the_third_format_is_read() {
    crate::replacing::expect_format_3(&holding(include_str!("format-3.sql"))).await;
}

#[tokio::test]
async fn a_store_of_the_fourth_format_is_read() {
    crate::operating::expect_format_4(&holding(include_str!("format-4.sql"))).await;
}

#[test]
fn a_newer_format_is_refused_and_left_as_it_is() {
    let home = holding("PRAGMA user_version = 999; CREATE TABLE future (x)");
    let file = || std::fs::read(home.path().join("jobs.sqlite")).unwrap();
    let before = file();
    assert!(Sqlite::open(home.path()).err().unwrap().to_string().contains("upgrade Paceline"));
    assert_eq!(file(), before);
}

#[test]
fn a_damaged_file_is_refused_and_left_as_it_is() {
    let (home, content) = (TempDir::new().unwrap(), "not a database ".repeat(100));
    std::fs::write(home.path().join("jobs.sqlite"), &content).unwrap();
    assert!(Sqlite::open(home.path()).err().unwrap().to_string().contains("not a database"));
    assert_eq!(std::fs::read_to_string(home.path().join("jobs.sqlite")).unwrap(), content);
}

#[tokio::test]
async fn a_file_that_was_emptied_cut_or_zeroed_is_refused_by_name() {
    let harms: [fn(&mut Vec<u8>); 8] = [
        |file| file.clear(),
        |file| file.truncate(1),
        |file| file.truncate(4096),
        |file| file.truncate(file.len() / 2),
        |file| file.truncate(file.len() - 512),
        |file| file.truncate(file.len() - 1),
        |file| file.fill(0),
        |file| file[4096..].fill(0),
    ];
    for (number, harm) in harms.iter().enumerate() {
        let home = TempDir::new().unwrap();
        home.open().await.add(job("a")).await;
        let path = home.path().join("jobs.sqlite");
        let mut file = std::fs::read(&path).unwrap();
        harm(&mut file);
        std::fs::write(&path, file).unwrap();
        // A supervisor's restart must not get past it either.
        for _ in 0..2 {
            let refusal = Sqlite::open(home.path()).err().map(|it| it.to_string()).unwrap_or_default();
            let parts = [home.path().to_str().unwrap(), "jobs.sqlite is damaged", "backup"];
            assert!(parts.iter().all(|part| refusal.contains(part)), "{number}: {refusal}");
        }
    }
}

#[tokio::test]
async fn a_first_start_that_was_cut_short_is_finished_by_the_next() {
    for sql in ["", "PRAGMA journal_mode = WAL"] {
        let home = holding(sql);
        std::fs::write(home.path().join("lock"), "").unwrap();
        home.open().await.add(job("a")).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_store_opens_on_a_full_disk_and_works_once_there_is_room() {
    use std::process::Command;

    use paceline_jobs::store::StoreError;

    // A limit on the size of files binds a whole process, so the test runs in one of its own.
    if std::env::var_os("IS_ALONE").is_none() {
        let name = "sqlite::a_store_opens_on_a_full_disk_and_works_once_there_is_room";
        let mut alone = Command::new("env");
        alone.args(["--ignore-signal=XFSZ", "IS_ALONE=1"]).arg(std::env::current_exe().unwrap());
        let output = alone.args(["--exact", name]).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("1 passed"), "{report}");
        return;
    }
    let limit_files = |bytes: &str| {
        let args = [format!("--pid={}", std::process::id()), format!("--fsize={bytes}:")];
        assert!(Command::new("prlimit").args(args).status().unwrap().success());
    };
    for bytes in ["0", "1000", "5000", "20000"] {
        let home = TempDir::new().unwrap();
        // The first start, and then a restart.
        for (id, stored) in [("first", 1), ("second", 2)] {
            limit_files(bytes);
            let store = home.open().await;
            let refusal = store.0.insert(job(id), u64::MAX, crate::at(0)).await;
            assert!(matches!(refusal, Err(StoreError::Full(_))), "{bytes}: {refusal:?}");
            limit_files("unlimited");
            store.add(job(id)).await;
            assert_eq!(store.0.summary().await.unwrap()[0].jobs, stored);
        }
    }
}

#[tokio::test]
async fn a_checkpoint_that_stopped_within_a_page_loses_nothing() {
    let (running, crashed) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    running.open().await.add(job("a")).await;
    // This connection's change stays in the log, since it is never closed or checkpointed before the copy.
    let db = rusqlite::Connection::open(running.path().join("jobs.sqlite")).unwrap();
    db.execute_batch("CREATE TABLE grown (x)").unwrap();
    for name in ["lock", "jobs.sqlite", "jobs.sqlite-wal"] {
        std::fs::copy(running.path().join(name), crashed.path().join(name)).unwrap();
    }
    let file = std::fs::File::options().write(true).open(crashed.path().join("jobs.sqlite")).unwrap();
    file.set_len(file.metadata().unwrap().len() + 100).unwrap();
    crashed.open().await.claim_only("a").await;
}
