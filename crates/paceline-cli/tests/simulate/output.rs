//! The text and the plot.

use crate::{Folder, folder};

const BUSY: &str = "duration = '30s'
    provider = { limits = ['8/s'], errors = '5%', drops = '5%', latency = '10ms..300ms', neighbour = '1/s' }
    work = [{ rate = '4/s', random = true, tenant = 'a' }, { request = 'POST /a', workers = 5, priority = 'bulk' }]";

fn text_and_plot(folder: &Folder, seed: &str) -> (String, String) {
    let output = folder.run(&["simulate", "scenario.toml", "--seed", seed, "--plot", "run.svg"]);
    assert_eq!(output.status, Some(0), "{}", output.stderr);
    (output.stdout, folder.read("run.svg"))
}

#[test]
fn the_same_seed_gives_the_same_bytes() {
    let folder =
        folder("limits = ['10/s']\nidempotency.header = 'Key'\nkeys = [{ env = 'A' }, { env = 'B' }]", BUSY);
    let first = text_and_plot(&folder, "7");
    assert_eq!(first, text_and_plot(&folder, "7"));
    assert_ne!(first.1, text_and_plot(&folder, "8").1);
}

#[test]
fn the_text_says_when_the_work_finishes_and_what_binds() {
    let folder = folder("limits = ['10/s']", "provider.limits = ['10/s']\nwork = [{ calls = 100 }]");
    let (text, plot) = text_and_plot(&folder, "1");
    for expected in
        ["Finished after 10.", "100 of 100 calls done", "%  the limit 10/s of the account", "wait p95"]
    {
        assert!(text.contains(expected), "{expected} is not in {text}");
    }
    assert!(plot.contains(">the provider's limit<") && plot.contains(">normal<"), "{plot}");
}

#[test]
fn names_stay_text() {
    let scenario =
        "[provider]\n[[work]]\ncalls = 1\npriority = '<b>&'\nname = \"a\\u001b[2J\"\n[[work]]\ncalls = 1";
    let (text, plot) = text_and_plot(&folder("lanes.'<b>&' = 5", scenario), "1");
    assert!(text.contains("a [2J"), "{text}");
    assert!(plot.contains("&lt;b&gt;&amp;") && !plot.contains("<b>"), "{plot}");
}

#[test]
fn a_run_in_which_nothing_is_done_can_be_drawn() {
    let folder = folder("", "duration = '1s'\nprovider.latency = '1h'\nwork = [{ calls = 1 }]");
    let (text, plot) = text_and_plot(&folder, "1");
    assert!(text.contains("1 still open"), "{text}");
    assert!(!plot.contains("NaN") && !plot.contains("inf"), "{plot}");
}

#[test]
fn a_plot_never_replaces_an_input_and_its_failure_keeps_the_report() {
    let folder = folder("", BUSY);
    assert_eq!(folder.run(&["simulate", "scenario.toml", "--plot", "./scenario.toml"]).status, Some(2));
    assert_eq!(folder.read("scenario.toml"), BUSY);
    let output = folder.run(&["simulate", "scenario.toml", "--plot", "absent/run.svg"]);
    assert_eq!(output.status, Some(1));
    assert!(
        output.stderr.contains("give --plot another path") && output.stdout.contains("calls done"),
        "{output:?}"
    );
}
