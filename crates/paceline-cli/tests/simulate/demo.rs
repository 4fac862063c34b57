//! The demo, on real sockets and in real time.

use std::io::{BufRead, BufReader, Lines};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::Signal;

use crate::support::{Call, Folder, signal, until};

struct Demo {
    folder: Folder,
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Demo {
    fn start(load_for: &str) -> Self {
        let folder = Folder::new();
        let mut command = folder.paceline();
        command.args(["demo", "--for", load_for]).env("TMPDIR", folder.path("")).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        Self { folder, lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// The rest of the next line that begins with `label`.
    fn after(&mut self, label: &str) -> String {
        let rest =
            self.lines.find_map(|line| Some(line.unwrap().trim().strip_prefix(label)?.trim().to_owned()));
        rest.unwrap_or_else(|| panic!("the demo never said {label}"))
    }

    fn sides(&mut self, label: &str) -> (u32, u32) {
        let row = self.after(label);
        let (plain, paced) = row.split_once(' ').unwrap();
        (plain.parse().unwrap(), paced.trim().parse().unwrap())
    }

    fn address(&mut self, label: &str) -> SocketAddr {
        self.after(label).split('/').nth(2).unwrap().parse().unwrap()
    }

    async fn assert_ends_cleanly(&mut self) {
        until("the demo to end", async || self.process.try_wait().unwrap().is_some()).await;
        assert!(self.process.wait().unwrap().success());
        assert_eq!(self.folder.path("").read_dir().unwrap().count(), 0);
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
async fn the_demo_compares_both_sides_and_then_keeps_a_load_going() {
    let mut demo = Demo::start("8s");
    assert!(demo.after("Calls done").ends_with(" 500 of 500"));
    let (plain, paced) = demo.sides("Refused with 429");
    // A loaded machine may stall the shop for longer than the limiter's margin.
    assert!(plain >= 40 && paced < plain / 4, "{plain} against {paced}");
    let (plain, paced) = demo.sides("Duplicate orders");
    assert!(plain >= 1 && paced == 0, "{plain} against {paced}");

    let (admin, gateway) = (demo.address("Dashboard"), demo.address("Try a call"));
    let answer = Call::new(gateway, "GET", "/shop/stock/42").header("Paceline-Priority", "urgent").await;
    assert_eq!((answer.status, answer.header("paceline-outcome")), (200, "success"));
    let queued = async || {
        Call::new(admin, "GET", "/v1/status").await.json()["providers"]["shop"]["queue"]["bulk"].as_u64()
    };
    until("bulk calls to queue", async || queued().await > Some(0)).await;
    demo.assert_ends_cleanly().await;
}

#[tokio::test]
async fn two_demos_find_their_own_ports_and_an_interrupt_leaves_nothing() {
    let mut demos = [Demo::start("0s"), Demo::start("0s")];
    let [first, second] = demos.each_mut().map(|demo| demo.address("Watch it at"));
    assert_ne!(first, second);
    for (demo, interrupt) in demos.iter_mut().zip([Signal::INT, Signal::HUP]) {
        signal(demo.process.id(), interrupt);
        demo.assert_ends_cleanly().await;
    }
}
