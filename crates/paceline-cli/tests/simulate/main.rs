//! `paceline simulate` and `paceline demo`, through the real binary.

#![allow(clippy::unwrap_used)]

mod demo;
mod examples;
mod mistakes;
mod output;
mod scenarios;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use support::{Folder, Output};

/// A folder with a configuration of one provider that has `settings`, and with `scenario.toml`.
fn folder(settings: &str, scenario: &str) -> Folder {
    let folder = Folder::new();
    folder.write("paceline.toml", format!("[providers.api]\nupstream = 'http://127.0.0.1:8499'\n{settings}"));
    folder.write("scenario.toml", scenario);
    folder
}

fn simulate(settings: &str, scenario: &str) -> Report {
    Report::of(folder(settings, scenario).run(&["simulate", "scenario.toml", "--json"]))
}

struct Report(Value);

impl Report {
    fn of(output: Output) -> Self {
        assert_eq!(output.status, Some(0), "{}", output.stderr);
        Self(serde_json::from_str(&output.stdout).unwrap())
    }

    #[track_caller]
    fn number(&self, pointer: &str) -> f64 {
        self.0
            .pointer(pointer)
            .and_then(Value::as_f64)
            .unwrap_or_else(|| panic!("no {pointer} in {:#}", self.0))
    }

    #[track_caller]
    fn within(&self, pointer: &str, range: impl std::ops::RangeBounds<f64> + std::fmt::Debug) -> &Self {
        assert!(range.contains(&self.number(pointer)), "{pointer} is not in {range:?}: {:#}", self.0);
        self
    }

    #[track_caller]
    fn is(&self, pointer: &str, expected: impl Into<Value>) -> &Self {
        assert_eq!(self.0.pointer(pointer), Some(&expected.into()), "{pointer} in {:#}", self.0);
        self
    }
}
