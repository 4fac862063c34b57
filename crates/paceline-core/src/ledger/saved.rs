//! The ledger as text that outlives the process: JSON Lines, in which a later line replaces an
//! earlier one. Fields may be added with defaults; any other change needs a new format number.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Ledger;
use super::directory::Directory;
use super::meter::Meter;
use crate::limit::Latency;
use crate::model::{LimitSet, Scope, Time, WallClock};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record<'a> {
    Format(u32),
    Clock(WallClock),
    Halted(bool),
    Directory(Cow<'a, Directory>),
    Meter(Scope, Cow<'a, Meter>),
    /// Only in the copies that a fleet's nodes send one another.
    Latency(Cow<'a, Latency>),
    /// The name of this node in its fleet, whose share the next run takes.
    Member(u64),
    /// The last line of a clean stop: the lines above are exact.
    Closed,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is in format {0}, and this Paceline reads up to {FORMAT}; upgrade Paceline")]
    Newer(u32),
    #[error("line {0} is damaged; restore the file, or remove it to start with fresh counts")]
    Damaged(usize),
}

pub(super) fn write(out: &mut Vec<u8>, line: &Record<'_>) {
    // Serialising plain data into memory cannot fail.
    if serde_json::to_writer(&mut *out, line).is_ok() {
        out.push(b'\n');
    }
}

impl Ledger {
    /// Whether something was granted or learned that the saved copy does not cover.
    pub fn needs_saving(&self) -> bool {
        !self.unsaved.is_empty() || self.directory_unsaved
    }

    /// For a ledger that is kept in memory alone.
    pub fn skip_saving(&mut self) {
        self.unsaved.clear();
        self.directory_unsaved = false;
    }

    /// Lines to append. They must be written before any grant made since the last save is used.
    pub fn save_changes(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        write(&mut out, &Record::Clock(self.env.clock));
        if self.directory_unsaved {
            write(&mut out, &Record::Halted(self.halted));
            if let Some(member) = &self.member {
                write(&mut out, &Record::Member(*member));
            }
            write(&mut out, &Record::Directory(Cow::Borrowed(&self.directory)));
        }
        self.unsaved.dedup();
        for (scope, meter) in
            self.unsaved.iter().filter_map(|scope| self.meters.by_scope.get_key_value(scope))
        {
            write(&mut out, &Record::Meter(*scope, Cow::Borrowed(meter)));
        }
        self.skip_saving();
        out
    }

    /// A whole new file.
    pub fn save_all(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        write(&mut out, &Record::Format(FORMAT));
        self.directory_unsaved = true;
        self.unsaved = self.meters.by_scope.keys().copied().collect();
        out.extend(self.save_changes());
        out
    }

    /// A whole new file for a clean stop, which gives back what was written ahead.
    pub fn save_closed(&mut self, now: Time) -> Vec<u8> {
        let cx = self.env.at(now);
        let counters = self.meters.by_scope.values_mut().flat_map(|meter| &mut meter.counters);
        counters.for_each(|counter| counter.close(&cx));
        let mut out = self.save_all();
        write(&mut out, &Record::Closed);
        out
    }

    /// Reads a saved ledger. Also returns where `wall`, the present, falls on its timeline.
    pub fn restore(
        saved: &[u8],
        limit_set: Arc<LimitSet>,
        wall: Timestamp,
    ) -> Result<(Self, Time), Unreadable> {
        let mut ledger = Self::new(limit_set, WallClock::default());
        let closed = ledger.load(saved)?;
        let now = ledger.env.clock.time(wall);
        ledger.resume(closed, now);
        ledger.carry_over(None, now);
        ledger.retune(Arc::clone(&ledger.env.limit_set), now);
        Ok((ledger, now))
    }

    /// Goes on from what was loaded. Unless it was `closed`, more may have been spent.
    pub(super) fn resume(&mut self, closed: bool, now: Time) {
        if !closed {
            self.take_over(now);
        }
        self.meters.by_scope.values_mut().for_each(Meter::interrupt_pause);
    }

    /// Fills an empty ledger. Returns whether the lines end with a clean stop.
    pub(crate) fn load(&mut self, lines: &[u8]) -> Result<bool, Unreadable> {
        let mut meters = std::mem::take(&mut self.meters.by_scope);
        let closed = self.read(lines, |scope, meter| drop(meters.insert(scope, meter)));
        self.meters.by_scope = meters;
        closed
    }

    pub(super) fn read(
        &mut self,
        lines: &[u8],
        mut take: impl FnMut(Scope, Meter),
    ) -> Result<bool, Unreadable> {
        let mut closed = false;
        // A line without its end was cut short by a crash, so nothing was sent on the strength of it.
        let lines = lines.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        for (index, line) in lines.enumerate() {
            closed = false;
            match serde_json::from_slice(line).map_err(|_| Unreadable::Damaged(index + 1))? {
                Record::Format(format) if format > FORMAT => return Err(Unreadable::Newer(format)),
                Record::Format(_) => {}
                Record::Clock(clock) => self.env.clock = clock,
                Record::Halted(halted) => self.halted = halted,
                Record::Directory(directory) => self.directory = directory.into_owned(),
                Record::Meter(scope, meter) => take(scope, meter.into_owned()),
                Record::Latency(latency) => self.env.latency = latency.into_owned(),
                Record::Member(member) => self.member = Some(member),
                Record::Closed => closed = true,
            }
        }
        self.env.revise_margin();
        Ok(closed)
    }
}
