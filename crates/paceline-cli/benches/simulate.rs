//! Times `paceline simulate` on a day of a million calls, and on a tenth of that day for comparison.
//!
//! `cargo bench -p paceline-cli --bench simulate [-- CALLS]`

use std::error::Error;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const CALLS_A_DAY: f64 = 1e6;
const CONFIG: &str = "[providers.api]\nupstream = 'http://127.0.0.1:8499'\nlimits = ['20/s']";

struct Measured {
    calls: f64,
    took: Duration,
    /// Only where the system has `/proc`.
    peak_kib: Option<u64>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let calls = std::env::args().find_map(|arg| arg.parse::<f64>().ok()).unwrap_or(CALLS_A_DAY);
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("paceline.toml"), CONFIG)?;
    let (short, long) = (measure(folder.path(), calls / 10.0)?, measure(folder.path(), calls)?);
    let each = |run: &Measured| run.took.as_secs_f64() * 1e6 / run.calls;
    for run in [&short, &long] {
        let memory = run.peak_kib.map(|kib| format!(", {kib} KiB at most")).unwrap_or_default();
        println!("{:>8} calls in {:.2?}: {:.2} µs a call{memory}", run.calls, run.took, each(run));
    }
    println!("ten times the calls: {:.2} times the time for each", each(&long) / each(&short));
    if let Some((short, long)) = short.peak_kib.zip(long.peak_kib) {
        println!("ten times the calls: {:.2} times the memory", long as f64 / short as f64);
    }
    Ok(())
}

/// Three lanes at 58% of the limit: two random streams, and a spike every quarter of an hour.
fn scenario(calls: f64) -> String {
    let seconds = (86_400.0 * calls / CALLS_A_DAY).ceil();
    format!(
        "duration = '{seconds}s'
         provider = {{ limits = ['20/s'], latency = '50ms..150ms' }}
         work = [
             {{ priority = 'urgent', rate = '104000/day', random = true }},
             {{ rate = '800000/day', random = true }},
             {{ priority = 'bulk', calls = 1000, every = '15min', spread = '1min' }},
         ]"
    )
}

fn measure(folder: &Path, calls: f64) -> Result<Measured, Box<dyn Error>> {
    std::fs::write(folder.join("day.toml"), scenario(calls))?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    command.args(["simulate", "day.toml", "--json"]).current_dir(folder).stdout(Stdio::piped());
    let (began, mut child, mut peak_kib) = (Instant::now(), command.spawn()?, None);
    while child.try_wait()?.is_none() {
        peak_kib = peak_memory(child.id()).or(peak_kib);
        std::thread::sleep(Duration::from_millis(5));
    }
    let took = began.elapsed();
    let report: serde_json::Value = serde_json::from_slice(&child.wait_with_output()?.stdout)?;
    let calls = report["total"]["done"].as_f64().ok_or("the report counts no calls")?;
    Ok(Measured { calls, took, peak_kib })
}

fn peak_memory(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok())
}
