//! Replaces a file so that a crash leaves either the old one or the new one, whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// Returns once the new contents are on the disk under `path`. Only its owner can read the file.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    draft(path, |file| file.write_all(contents))?.persist(path)?;
    // The new name is on the disk only once its folder is.
    File::open(folder(path))?.sync_all()
}

/// The first half of [`replace`]: the new contents on the disk, beside `path`. Dropping it removes it.
pub(crate) fn draft(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder(path))?;
    let mut draft = NamedTempFile::new_in(folder(path))?;
    write(draft.as_file_mut())?;
    draft.as_file().sync_data()?;
    Ok(draft)
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
