#![allow(clippy::unwrap_used)]

use std::os::unix::fs::PermissionsExt;

use super::super::identity::Target;
use super::super::recipe::Recipe;
use super::*;
use paceline_core::model::AccountId;

const VERSION_1: &str = include_str!("../../../../tests/send/record-v1.jsonl");
/// Its rows went to `/shop/orders`, of a provider whose upstream has a base path.
const VERSION_1_CONFIGURED: &str = include_str!("../../../../tests/send/record-v1-configured.jsonl");
const ROWS: &str = "id\n1\n2\n3\n4\n";

fn batch(rows: &str, prefix: &str) -> Batch {
    let recipe = Recipe { body: Some("id={{id}}".into()), ..Recipe::default() };
    Batch::of(rows, &recipe, Target::below(&"https://api.example.com".parse().unwrap(), prefix, "/orders"))
        .unwrap()
}

fn open(content: &str, rows: &str, start: Start) -> Result<(Record, tempfile::TempDir), String> {
    open_for(content, &batch(rows, ""), start)
}

fn open_for(content: &str, batch: &Batch, start: Start) -> Result<(Record, tempfile::TempDir), String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("run"), content).unwrap();
    Record::open(&folder.path().join("run"), start, batch).map(|record| (record, folder))
}

fn states(record: &Record) -> Vec<Option<State>> {
    (0..4).map(|row| record.read(row).unwrap().map(|entry| entry.state)).collect()
}

#[test]
fn a_record_of_version_1_gives_its_states_and_its_keys() {
    for prefix in ["", "/shop"] {
        let (record, _folder) = open_for(VERSION_1, &batch(ROWS, prefix), Start::ResumeOrNew).unwrap();
        assert_eq!(states(&record), [Some(State::Success), Some(State::Stop), Some(State::Sending), None]);
        let sending = record.read(2).unwrap().unwrap();
        assert_eq!(
            sending.doubt,
            Some(Doubt { since_ms: 1_772_366_402_000, account: AccountId::DEFAULT, keyed: true })
        );
        assert_eq!(record.key(&sending), "6ac76208-0b56-41db-9b08-65e6e0d52a94");
    }
}

#[test]
fn a_record_that_has_the_providers_name_in_its_hashes_is_resumed_at_that_upstream_alone() {
    let open_at = |upstream: &str| {
        let recipe = Recipe { body: Some("id={{id}}".into()), ..Recipe::default() };
        let target = Target::below(&upstream.parse().unwrap(), "/shop", "/orders");
        open_for(VERSION_1_CONFIGURED, &Batch::of(ROWS, &recipe, target).unwrap(), Start::ResumeOrNew)
    };
    let (record, _folder) = open_at("http://127.0.0.1:8499/v1").unwrap();
    assert_eq!(states(&record), [Some(State::Success), Some(State::Success), Some(State::Waiting), None]);
    assert!(open_at("http://127.0.0.1:8499/v2").err().unwrap().contains("a different request"));
}

#[test]
fn a_crash_at_any_byte_leaves_a_record_that_can_be_resumed_and_written_to() {
    let request = open(VERSION_1, ROWS, Start::Resume).unwrap().0.read(0).unwrap().unwrap().request;
    let entry = Entry { request, state: State::Review, ..Entry::default() };
    for length in (0..VERSION_1.len()).step_by(7) {
        let (record, folder) = open(&VERSION_1[..length], ROWS, Start::Resume).unwrap();
        record.write(&entry).unwrap();
        let written = std::fs::read_to_string(folder.path().join("run")).unwrap();
        assert_eq!(open(&written, ROWS, Start::Resume).unwrap().0.read(0).unwrap().as_ref(), Some(&entry));
    }
}

#[test]
fn only_rows_that_have_had_no_effect_may_change() {
    let (record, _folder) = open(VERSION_1, "id\n1\nmended\n3\nother\nmore\n", Start::Resume).unwrap();
    assert_eq!(states(&record), [Some(State::Success), None, Some(State::Sending), None]);
    for (rows, expected) in
        [("id\n9\n2\n3\n", "sent row 2"), ("id\n1\n2\n9\n", "sent row 4"), ("id\n1\n", "gone")]
    {
        let error = open(VERSION_1, rows, Start::Resume).err().unwrap();
        assert!(error.contains(expected) && error.contains("--fresh"), "{error}");
    }
}

#[test]
fn a_row_in_doubt_may_be_mended_only_to_be_sent_again_on_request() {
    let (record, _folder) = open(VERSION_1, "id\n1\n2\nmended\n", Start::RetryReview).unwrap();
    assert_eq!(states(&record), [Some(State::Success), Some(State::Stop), None, None]);
    assert!(open(VERSION_1, "id\n9\n2\n3\n", Start::RetryReview).err().unwrap().contains("sent row 2"));
}

#[test]
fn a_damaged_or_newer_record_is_refused_until_it_is_forgotten() {
    let newer = VERSION_1.replace("\"version\":1", "\"version\":2");
    for (content, expected) in
        [(newer, "newer Paceline"), (VERSION_1.replace("success", "#"), "damaged in line 3")]
    {
        assert!(open(&content, ROWS, Start::ResumeOrNew).err().unwrap().contains(expected));
        assert_eq!(states(&open(&content, ROWS, Start::New).unwrap().0), [None; 4]);
    }
}

#[test]
fn a_record_is_its_owners_alone_and_open_in_one_place_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("runs/a.jsonl");
    let _held = Record::open(&path, Start::Resume, &batch(ROWS, "")).unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));
    assert!(Record::open(&path, Start::New, &batch(ROWS, "")).err().unwrap().contains("another process"));
}

#[test]
fn a_record_with_any_damage_is_refused_or_can_be_read() {
    let splices = ["", "9", "-", "18446744073709551615", "null", "\"", "\n", "{\"finished\":true}\n"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (mut text, start) = (VERSION_1.to_owned(), random.usize(..VERSION_1.len() - 3));
        text.replace_range(start..start + random.usize(..3), splices[random.usize(..splices.len())]);
        match open(&text, ROWS, Start::Resume) {
            Ok((record, _folder)) => assert!(states(&record)[3].is_none(), "{text}"),
            Err(error) => assert!(error.contains("--fresh"), "{error}"),
        }
    }
}
