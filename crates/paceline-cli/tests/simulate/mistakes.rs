//! A bad scenario is refused with its line and a remedy.

use crate::{Folder, folder};

#[track_caller]
fn assert_refused(scenario: &str, place: &str, remedy: &str) {
    let output = folder("limits = ['10/s']", scenario).run(&["simulate", "scenario.toml"]);
    assert_eq!((output.status, &*output.stdout), (Some(2), ""), "{scenario}: {output:?}");
    assert!(output.stderr.contains(place) && output.stderr.contains(remedy), "{scenario}: {output:?}");
}

#[test]
fn a_mistake_in_the_provider_names_its_line() {
    let cases = [
        ("limts = ['1/s']", 2, "did you mean `limits`"),
        ("limits = ['fast']", 2, "such as 10/s"),
        ("name = 'other'", 2, "one of: api"),
        ("dialect = 'klingon'", 2, "retry-after"),
        ("algorithm = 'leaky'", 2, "bucket"),
        ("latency = '2s..1s'", 2, "5ms..25ms"),
        ("errors = '200%'", 2, "\"100%\""),
        ("neighbour = '1e12/s'", 2, "a lower rate"),
        ("outages = [{ at = '2s', until = '1s' }]", 2, "`until` after `at`"),
        ("routes = [{ match = 'nowhere', limits = ['1/s'] }]", 2, "/"),
        ("routes = [{ match = '/a' }]", 2, "add `limits`"),
        ("limits = ['1/s']\nalgorithm = 'fixed'\nburst = 5", 1, "only a bucket"),
    ];
    for (keys, line, remedy) in cases {
        assert_refused(
            &format!("[provider]\n{keys}\n[[work]]\ncalls = 1"),
            &format!("scenario.toml, line {line}:"),
            remedy,
        );
    }
}

#[test]
fn a_mistake_in_the_work_names_its_line() {
    let cases = [
        ("name = 'idle'", 2, "`calls`, `rate` or `workers`"),
        ("rate = '1/s'", 2, "never ends"),
        ("calls = 1\nevery = '1h'", 2, "never ends"),
        ("rate = '1/s'\nworkers = 1", 2, "keep one"),
        ("calls = 1\nthink = '1s'", 2, "goes with `workers`"),
        ("calls = 1\nevery = '0s'", 2, "at least 1ms"),
        ("calls = 1\nat = '2s'\nuntil = '1s'", 2, "never begins"),
        ("calls = 1\nworkers = 4000000000", 2, "at most 250000"),
        ("calls = 0", 3, "1 or more"),
        ("calls = 1\npriority = 'asap'", 4, "bulk, normal, urgent"),
        ("calls = 1\ncost = 11", 4, "split the call"),
        ("calls = 1\nrequest = 'GET items'", 4, "POST /orders"),
    ];
    for (keys, line, remedy) in cases {
        assert_refused(
            &format!("[provider]\n[[work]]\n{keys}"),
            &format!("scenario.toml, line {line}:"),
            remedy,
        );
    }
}

#[test]
fn a_mistake_in_the_whole_says_what_to_write() {
    assert_refused("", "scenario.toml", "add a [provider] table");
    assert_refused("[provider]", "scenario.toml", "add a [[work]] table");
    assert_refused("duration = '2000 days'\n[provider]", "line 1", "366 days");
    assert_refused("start = 'noon'", "line 1", "2026-01-05T09:00:00Z");
}

#[test]
fn too_many_open_calls_end_the_run_with_a_remedy() {
    assert_refused("[provider]\n[[work]]\ncalls = 4000000000", "over 250000 calls are open", "`workers`");
}

#[test]
fn a_missing_configuration_is_asked_for() {
    let folder = Folder::new();
    folder.write("scenario.toml", "");
    let output = folder.run(&["simulate", "scenario.toml"]);
    assert!(output.status == Some(2) && output.stderr.contains("give --config FILE"), "{output:?}");
}
