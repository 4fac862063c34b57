//! The ledgers of the hosts that runs have called, in the data folder.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const FOLDER: &str = "ledgers/hosts";
/// A ledger that is older than this file has its pauses and lessons dropped when it is next opened.
const RESET_MARK: &str = "reset";
/// Longer than any limit's window.
const KEPT: Duration = Duration::from_secs(35 * 86_400);

/// `hash` tells apart names that are cut short, or have other signs replaced.
pub(super) fn ledger(data: &Path, host: &str, hash: u64) -> PathBuf {
    let name = host.replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_");
    data.join(FOLDER).join(format!("{name:.100}-{hash:08x}.jsonl"))
}

pub(super) fn reset_all(data: &Path) -> Result<(), String> {
    let folder = data.join(FOLDER);
    if !folder.exists() {
        return Ok(());
    }
    let written = std::fs::write(folder.join(RESET_MARK), "\n");
    written.map_err(|error| format!("cannot reset {}: {error}; check its permissions", folder.display()))
}

pub(super) fn is_reset(ledger: &Path) -> bool {
    last_written(ledger).is_some_and(|time| Some(time) < last_written(&ledger.with_file_name(RESET_MARK)))
}

/// A file that cannot be read or removed does no harm.
pub(super) fn remove_old(data: &Path) {
    let is_recent =
        |path: &Path| last_written(path).is_some_and(|it| it.elapsed().unwrap_or_default() < KEPT);
    for path in std::fs::read_dir(data.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path())
    {
        // A lock is never written, so it goes by its ledger.
        if !is_recent(&path) && !is_recent(&path.with_extension("")) {
            let _ = std::fs::remove_file(path);
        }
    }
}

fn last_written(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn a_ledger_and_its_lock_are_removed_once_the_ledger_is_old() {
        let data = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(data.path().join(FOLDER)).unwrap();
        let write = |path: PathBuf, age| {
            File::create(&path).unwrap().set_modified(SystemTime::now() - age).unwrap();
            path
        };
        let (old, used) = (ledger(data.path(), "[::1]:8", 1), ledger(data.path(), &"a".repeat(253), 2));
        let files = [
            write(old.with_added_extension("lock"), 2 * KEPT),
            write(old, 2 * KEPT),
            write(used.with_added_extension("lock"), 2 * KEPT),
            write(used, KEPT / 2),
        ];
        remove_old(data.path());
        assert_eq!(files.map(|file| file.exists()), [false, false, true, true]);
    }
}
