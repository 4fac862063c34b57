//! Signals for the processes that a test has started.

use std::process::Command;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

/// `name` is as for `kill -s`: `TERM`, `HUP`, `KILL`, `STOP`. After `STOP`, no thread of the process runs.
pub fn signal(pid: u32, name: &str) {
    // The shell's own `kill`, since a bare system has no such program.
    let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &pid.to_string()]).status();
    assert!(sent.unwrap().success());
    if name == "STOP" {
        // One thread takes the signal and stops the rest. On a busy machine they run on until it is scheduled.
        let child = Pid::from_raw(pid.try_into().unwrap()).unwrap();
        waitid(WaitId::Pid(child), WaitIdOptions::STOPPED).unwrap();
    }
}
