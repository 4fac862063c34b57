//! Where each row's last line is in the record. It is a temporary file with a slot for each row.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::entry::Entry;

/// The offset, the length, and whether the row has ended. A slot that was never written reads as zeros.
type Words = [[u8; 8]; 3];

pub struct Index {
    slots: File,
    /// No row from here on has a line.
    pub len: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub offset: u64,
    pub length: u64,
    /// Its line is its result: it is not sent again in this run.
    pub has_ended: bool,
}

impl Index {
    pub fn new(slots: File) -> Self {
        Self { slots, len: 0 }
    }

    pub fn get(&self, row: usize) -> io::Result<Option<Slot>> {
        if row >= self.len {
            return Ok(None);
        }
        let mut words = Words::default();
        self.slots.read_exact_at(words.as_flattened_mut(), place_of(row))?;
        let [offset, length, has_ended] = words.map(u64::from_le_bytes);
        Ok((length > 0).then_some(Slot { offset, length, has_ended: has_ended != 0 }))
    }

    pub fn set(&mut self, row: usize, slot: Option<Slot>) -> io::Result<()> {
        let Slot { offset, length, has_ended } = slot.unwrap_or_default();
        let words: Words = [offset, length, has_ended.into()].map(u64::to_le_bytes);
        self.slots.write_all_at(words.as_flattened(), place_of(row))?;
        self.len = self.len.max(row + 1);
        Ok(())
    }

    pub fn has_ended(&self, row: usize) -> io::Result<bool> {
        Ok(self.get(row)?.is_some_and(|slot| slot.has_ended))
    }
}

fn place_of(row: usize) -> u64 {
    row as u64 * size_of::<Words>() as u64
}

impl Slot {
    pub fn entry_in(self, record: &File) -> io::Result<Entry> {
        let mut line = vec![0; self.length as usize];
        record.read_exact_at(&mut line, self.offset)?;
        Ok(serde_json::from_slice(&line)?)
    }
}
