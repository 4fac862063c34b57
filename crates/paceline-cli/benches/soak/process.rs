//! What Linux says of a process.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn resident_mib(self) -> f64 {
        self.mib("VmRSS:")
    }

    /// Without the pages of its own program and libraries, which the system can take back.
    pub fn anonymous_mib(self) -> f64 {
        self.mib("RssAnon:")
    }

    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0)).unwrap().count()
    }

    /// A thread that woke goes to sleep again, which the system counts.
    pub async fn wake_ups_a_second(self, span: Duration) -> f64 {
        let before = self.sleeps();
        tokio::time::sleep(span).await;
        let since = |(thread, sleeps): (_, u64)| sleeps - before.get(&thread).unwrap_or(&0);
        self.sleeps().into_iter().map(since).sum::<u64>() as f64 / span.as_secs_f64()
    }

    fn sleeps(self) -> HashMap<OsString, u64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0)).unwrap().flatten();
        let counted = threads.filter_map(|thread| {
            let status = fs::read_to_string(thread.path().join("status")).ok()?;
            Some((thread.file_name(), field(&status, "voluntary_ctxt_switches:")))
        });
        counted.collect()
    }

    fn mib(self, name: &str) -> f64 {
        field(&fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap(), name) as f64 / 1024.0
    }
}

fn field(status: &str, name: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    value.unwrap().parse().unwrap()
}
