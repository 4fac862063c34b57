//! `paceline send` and the routes for workflow tools, through the real binary and real sockets.

#![allow(clippy::unwrap_used)]

mod alone;
mod early_stop;
mod files;
mod gateway;
mod results;
mod resume;
#[path = "../support/mod.rs"]
mod support;
mod upgrade;
mod workflows;

use std::fs::File;
use std::process::{Child, Command};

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
        Self::start_with(folder.paceline(), args)
    }

    fn start_with(mut command: Command, args: &[&str]) -> Self {
        let output = Folder::new();
        let file = |name| File::create(output.path(name)).unwrap();
        command.args(["send", "rows.csv"]).args(args).env("TOKEN", "s3cret-token");
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), output }
    }

    async fn interrupt(&self) {
        signal(self.child.id(), Signal::INT);
        until("the signal to be seen", async || self.output.read("err").contains("stopping")).await;
    }

    async fn end(mut self) -> Output {
        let status = self.wait().await;
        Output { status, stdout: self.output.read("out"), stderr: self.output.read("err") }
    }

    async fn wait(&mut self) -> Option<i32> {
        until("send to end", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap().code()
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
