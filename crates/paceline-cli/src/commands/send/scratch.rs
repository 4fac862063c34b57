//! Temporary files, which hold whatever grows with the rows so that memory does not.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Scratch {
    pub folder: PathBuf,
}

impl Scratch {
    /// The data folder's disk comes first, since the system's temporary folder may be held in memory, or missing.
    /// A dry run must not make that folder, so the nearest one above it stands in until it is there.
    pub fn new(data: &Path) -> Self {
        let data = std::path::absolute(data).unwrap_or_default();
        let nearest = data.ancestors().find(|folder| folder.exists());
        let usable = nearest.filter(|folder| tempfile::tempfile_in(folder).is_ok());
        Self { folder: usable.map_or_else(std::env::temp_dir, Into::into) }
    }

    /// It has no name, so nobody else can read it and no crash leaves it behind.
    pub fn file(&self) -> Result<File, String> {
        tempfile::tempfile_in(&self.folder).map_err(|error| self.trouble(error))
    }

    pub fn trouble(&self, error: impl std::fmt::Display) -> String {
        let folder = self.folder.display();
        format!("cannot use a temporary file in {folder}: {error}; make room there, or choose --data")
    }
}

/// A reader with a position of its own, so that several can share a file.
pub fn read_from(file: &File, offset: u64) -> BufReader<ReadAt<'_>> {
    BufReader::new(ReadAt { file, offset })
}

pub struct ReadAt<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
