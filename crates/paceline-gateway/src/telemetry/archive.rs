//! The roll-ups' file. Trouble with it costs a finding at most, so it never stops the gateway.

use std::io;
use std::path::Path;

use crate::telemetry::findings::History;

pub(super) fn load(path: &Path) -> History {
    let cause = match std::fs::read(path).map(|saved| History::restore(&saved)) {
        Ok(Ok(history)) => return history,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return History::default(),
        Err(error) => error.to_string(),
        Ok(Err(error)) => error.to_string(),
    };
    let aside = path.with_extension("unreadable");
    let kept = std::fs::rename(path, &aside).map(|()| format!("it is kept as {}, and ", aside.display()));
    tracing::warn!("cannot use {}: {cause}; {}trends start afresh", path.display(), kept.unwrap_or_default());
    History::default()
}

pub(super) fn save(path: &Path, text: &str) {
    if let Err(error) = paceline_engine::atomic_file::replace(path, text.as_bytes()) {
        let path = path.display();
        tracing::warn!("cannot save {path}: {error}; check the data folder's space and permissions");
    }
}
