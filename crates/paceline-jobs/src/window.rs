//! Which line's jobs to take into memory next. It decides only: time is an argument.
//!
//! A line keeps a few jobs queued at its limiter, enough never to miss a turn. Lanes and pauses are the
//! limiter's business, so all that matters here is that every line has a job there to speak for it.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use crate::job::{Line, later};
use crate::store::Room;

/// The jobs that a line keeps queued. While the window is crowded, it keeps one.
const QUEUED_IN_A_LINE: usize = 16;
const CROWDED_JOBS: usize = 1024;
const CROWDED_BYTES: usize = 32 << 20;
/// Past either of these, only a line with nothing in flight takes more.
const SENDING_IN_A_LINE: usize = 256;
const SENDING_IN_ALL: usize = 512;
/// Nothing is claimed past this.
const MOST_BYTES: usize = 256 << 20;
const BYTES_IN_A_CLAIM: usize = 1 << 20;
const CLAIMS_AT_ONCE: usize = 16;

/// Past these, an account's further routes share a line with their kind, and then a lane's further accounts do.
const LINES_IN_AN_ACCOUNT: usize = 256;
const MOST_LINES: usize = 10_000;

/// A line that got no turn asks again at least this often, since limits can change.
const LONGEST_STALL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Window {
    lines: HashMap<Line, Standing>,
    lines_in_account: HashMap<(i64, i64), usize>,
    /// The lines that have room, by the time at which to claim for them.
    agenda: BTreeSet<(Timestamp, Line)>,
    queued: usize,
    sending: usize,
    bytes: usize,
    claims: usize,
}

#[derive(Default)]
struct Standing {
    /// When the store next has a job for it. This may be too early, and is never too late.
    due: Option<Timestamp>,
    /// Its last job got no turn, so one job at a time asks, and not before this.
    stalled: Option<Timestamp>,
    /// Its entry in the agenda.
    planned: Option<Timestamp>,
    is_claiming: bool,
    /// Jobs on their way into the store.
    arriving: usize,
    queued: usize,
    sending: usize,
}

impl Window {
    /// The line for a new job, which is kept until [`Window::arrived`].
    pub fn expect(&mut self, wanted: Line) -> Line {
        let siblings = self.lines_in_account.get(&(wanted.lane, wanted.account)).copied().unwrap_or(0);
        let line = match self.lines.len() {
            _ if self.lines.contains_key(&wanted) => wanted,
            MOST_LINES.. => Line { account: 0, route: 0, ..wanted },
            _ if siblings >= LINES_IN_AN_ACCOUNT => wanted.shared_by_its_kind(),
            _ => wanted,
        };
        self.change(line, |standing| standing.arriving += 1);
        line
    }

    pub fn arrived(&mut self, line: Line, due: Option<Timestamp>) {
        self.change(line, |standing| {
            standing.arriving -= 1;
            standing.due = earlier(standing.due, due);
        });
    }

    /// The store has a job for this line at `due`.
    pub fn wake(&mut self, line: Line, due: Timestamp) {
        self.change(line, |standing| standing.due = earlier(standing.due, Some(due)));
    }

    /// Lets every stalled line ask again at once.
    pub fn unstall(&mut self) {
        for line in self.lines.keys().copied().collect::<Vec<_>>() {
            self.change(line, |standing| standing.stalled = standing.stalled.map(|_| Timestamp::MIN));
        }
    }

    /// The next claim to make, or else when to ask again if nothing happens before.
    pub fn next_claim(&mut self, now: Timestamp) -> Result<(Line, Room), Option<Timestamp>> {
        let has_room = self.claims < CLAIMS_AT_ONCE && self.bytes < MOST_BYTES;
        let (time, line) = *self.agenda.first().filter(|_| has_room).ok_or(None)?;
        if time > now {
            return Err(Some(time));
        }
        let jobs = self.lines.get(&line).map_or(1, |standing| self.room(standing).max(1));
        self.claims += 1;
        self.change(line, |standing| (standing.is_claiming, standing.due) = (true, None));
        Ok((line, Room { jobs, bytes: BYTES_IN_A_CLAIM }))
    }

    pub fn claimed(&mut self, line: Line, jobs: usize, bytes: usize, next: Option<Timestamp>) {
        self.claims -= 1;
        self.queued += jobs;
        self.bytes += bytes;
        self.change(line, |standing| {
            standing.is_claiming = false;
            standing.queued += jobs;
            standing.due = earlier(standing.due, next);
        });
    }

    /// A job has got its turn.
    pub fn began(&mut self, line: Line) {
        self.queued -= 1;
        self.sending += 1;
        self.change(line, |standing| {
            standing.queued -= 1;
            standing.sending += 1;
            standing.stalled = None;
        });
    }

    /// A job got no turn, and expects none before `until`.
    pub fn stall(&mut self, line: Line, until: Timestamp, now: Timestamp) {
        let until = until.min(later(now, LONGEST_STALL));
        self.change(line, |standing| {
            standing.stalled = earlier(standing.stalled.filter(|time| *time > now), Some(until));
        });
    }

    pub fn left(&mut self, line: Line, began: bool, bytes: usize) {
        *(if began { &mut self.sending } else { &mut self.queued }) -= 1;
        self.bytes -= bytes;
        self.change(line, |standing| {
            *(if began { &mut standing.sending } else { &mut standing.queued }) -= 1
        });
    }

    /// It is zero only for a line with a job in memory, whose leaving has the line looked at again.
    fn room(&self, standing: &Standing) -> usize {
        let is_busy = standing.sending >= SENDING_IN_A_LINE || self.sending >= SENDING_IN_ALL;
        let is_crowded = self.queued >= CROWDED_JOBS || self.bytes >= CROWDED_BYTES;
        let share = match is_busy || is_crowded || standing.stalled.is_some() {
            true if is_busy && standing.sending > 0 => 0,
            true => 1,
            false => QUEUED_IN_A_LINE,
        };
        // Topping up only from half makes fewer and fuller claims.
        if standing.queued > share / 2 { 0 } else { share - standing.queued }
    }

    /// The only way to a line's standing, so that the agenda always agrees with it.
    fn change(&mut self, line: Line, change: impl FnOnce(&mut Standing)) {
        let known = self.lines.remove(&line);
        let siblings = self.lines_in_account.remove(&(line.lane, line.account)).unwrap_or(0);
        let mut siblings = siblings - usize::from(known.is_some());
        let mut standing = known.unwrap_or_default();
        change(&mut standing);

        if let Some(time) = standing.planned {
            self.agenda.remove(&(time, line));
        }
        let can_claim = !standing.is_claiming && self.room(&standing) > 0;
        standing.planned =
            standing.due.filter(|_| can_claim).map(|due| standing.stalled.unwrap_or(due).max(due));
        self.agenda.extend(standing.planned.map(|time| (time, line)));

        let jobs = standing.arriving + standing.queued + standing.sending;
        if jobs > 0 || standing.is_claiming || standing.due.is_some() {
            self.lines.insert(line, standing);
            siblings += 1;
        }
        if siblings > 0 {
            self.lines_in_account.insert((line.lane, line.account), siblings);
        }
    }
}

fn earlier(one: Option<Timestamp>, other: Option<Timestamp>) -> Option<Timestamp> {
    one.into_iter().chain(other).min()
}

#[cfg(test)]
mod tests;
