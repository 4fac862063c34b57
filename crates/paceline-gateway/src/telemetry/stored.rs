//! Telemetry's files: JSON objects that name their `format`. Trouble with one never stops the gateway.

use std::io;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is in format {found}, and this version of Paceline reads format {known}")]
    Format { found: u32, known: u32 },
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

/// The format is checked first, since a newer one would otherwise pass for damage.
pub(super) fn parse<T: DeserializeOwned>(saved: &[u8], known: u32) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }

    match serde_json::from_slice::<Head>(saved)?.format {
        found if found == known => Ok(serde_json::from_slice(saved)?),
        found => Err(Unreadable::Format { found, known }),
    }
}

/// A file that cannot be read is set aside.
pub(super) fn load<T: Default>(path: &Path, restore: fn(&[u8]) -> Result<T, Unreadable>) -> T {
    let cause = match std::fs::read(path).map(|saved| restore(&saved)) {
        Ok(Ok(restored)) => return restored,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return T::default(),
        Err(error) => error.to_string(),
        Ok(Err(error)) => error.to_string(),
    };
    let aside = path.with_extension("unreadable");
    let kept = std::fs::rename(path, &aside).map(|()| format!("it is kept as {}, and ", aside.display()));
    tracing::warn!(
        "cannot use {}: {cause}; {}its figures start afresh",
        path.display(),
        kept.unwrap_or_default()
    );
    T::default()
}

pub(super) fn save(path: &Path, text: &str) {
    if let Err(error) = paceline_engine::atomic_file::replace(path, text.as_bytes()) {
        let path = path.display();
        tracing::warn!("cannot save {path}: {error}; check the data folder's space and permissions");
    }
}
