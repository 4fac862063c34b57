//! Signals for the processes that a test has started.

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// After `STOP`, no thread of the process runs.
pub fn signal(pid: u32, signal: Signal) {
    let child = Pid::from_raw(pid.try_into().unwrap()).unwrap();
    kill_process(child, signal).unwrap();
    if signal == Signal::STOP {
        // One thread takes the signal and stops the rest. On a busy machine they run on until it is scheduled.
        waitid(WaitId::Pid(child), WaitIdOptions::STOPPED).unwrap();
    }
}
