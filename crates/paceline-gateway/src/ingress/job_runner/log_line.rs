//! A job's line in the access log: one for each time that it is taken up and sent.

use std::sync::Arc;

use http::HeaderValue;
use paceline_jobs::Run;

use crate::pipeline::{Request, Sent};
use crate::telemetry::access_log::{AccessLog, Entry, Told, new_request_id};

pub(super) struct LogLine {
    id: HeaderValue,
    entry: Arc<Entry>,
    /// False for a job that only goes back to its store, which is no call.
    was_sent: bool,
}

impl LogLine {
    pub fn begin(log: &AccessLog, run: &Run, request: &mut Request) -> Self {
        let (id, options) = (new_request_id(), &request.options);
        let entry = log.begin(&id, &request.head.method);
        entry.routed(&request.provider.telemetry, options.caller.as_deref(), options.tenant.as_deref());
        entry.is_of_job(&run.job.id);
        request.entry = Some(Arc::clone(&entry));
        Self { id, entry, was_sent: false }
    }

    pub fn end(mut self, run: &Run, sent: &Sent) {
        let (report, answer) = match sent {
            Ok((response, report)) => (report, Some((response.status(), response.headers()))),
            Err(error) => (&error.report, error.response.as_ref().map(|it| (it.status(), it.headers()))),
        };
        self.was_sent = report.progress.attempts > run.progress.attempts;
        let told = Told {
            outcome: Some(report.outcome.as_str()),
            status: answer.map(|(status, _)| status.as_u16()),
            attempts: report.progress.attempts.into(),
            waited_ms: report.waited.as_millis() as u64,
            headers: answer.map(|(_, headers)| headers),
        };
        self.entry.answered(&self.id, told);
    }
}

impl Drop for LogLine {
    fn drop(&mut self) {
        if !self.was_sent {
            self.entry.discard();
        }
    }
}
