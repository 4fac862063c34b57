//! `paceline send` and the routes for workflow tools, through the real binary and real sockets.

#![allow(clippy::unwrap_used)]

mod alone;
mod gateway;
mod resume;
#[path = "../support/mod.rs"]
mod support;
mod workflows;

use std::fs::File;
use std::process::Child;

use rustix::process::Signal;
use serde_json::Value;

use self::support::{Folder, Output, signal, until};

/// `paceline send rows.csv`, running. It is killed when dropped.
struct Sending {
    child: Child,
    output: Folder,
}

impl Sending {
    fn start(folder: &Folder, args: &[&str]) -> Self {
        let (output, mut command) = (Folder::new(), folder.paceline());
        let file = |name| File::create(output.path(name)).unwrap();
        command.args(["send", "rows.csv"]).args(args).env("TOKEN", "s3cret-token");
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), output }
    }

    async fn interrupt(&self) {
        signal(self.child.id(), Signal::INT);
        until("the signal to be seen", async || self.output.read("err").contains("stopping")).await;
    }

    async fn end(mut self) -> Output {
        until("send to end", async || self.child.try_wait().unwrap().is_some()).await;
        let status = self.child.wait().unwrap().code();
        Output { status, stdout: self.output.read("out"), stderr: self.output.read("err") }
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        // It fails only if the process has already ended.
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}

async fn send(folder: &Folder, args: &[&str]) -> Output {
    Sending::start(folder, args).end().await
}

/// A folder whose `rows.csv` has the ids from 1 to `count`.
fn rows(count: usize) -> Folder {
    let folder = Folder::new();
    folder.write("rows.csv", (1..=count).fold("id\n".to_owned(), |text, id| text + &format!("{id}\n")));
    folder
}

/// One field of each line of `--json` output.
fn column(output: &Output, name: &str) -> Vec<Value> {
    output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()[name].take()).collect()
}
