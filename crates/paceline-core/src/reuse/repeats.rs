//! Counts the reads that `coalesce` or `cache` would have saved.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use super::identity::Key;
use crate::model::{Id, Span, Time};

/// Past this many different reads, all are forgotten.
const MAX_READS: usize = 4096;
/// The counts cover one to two of these.
const PERIOD: Span = Span::secs(300);

#[derive(Debug, Default)]
pub struct Repeats {
    /// When each last ended, and its ETag then.
    last: HashMap<Key, (Time, Option<Id>), FixedState>,
    /// Of this period, and of the one before.
    counts: [Repeated; 2],
    period_began: Time,
    /// The route that has most of the repeats, if one has, and by how many it leads.
    route: (String, u64),
}

/// A read that has been answered with 200.
pub struct SeenRead {
    pub key: Key,
    pub began: Time,
    pub etag: Option<Id>,
    /// `cache` would keep its answer.
    pub may_be_kept: bool,
    /// As a `match`.
    pub route: String,
}

#[derive(Clone, Debug, Default)]
pub struct Repeated {
    pub reads: u64,
    /// Those that are in any of the counts below.
    pub repeats: u64,
    /// They began while an identical one was under way.
    pub overlapping: u64,
    /// They got the ETag of the one before.
    pub unchanged: u64,
    /// They had no ETag, and came within [`Repeats::SOON`] of the one before.
    pub soon_after: u64,
    pub route: String,
}

impl Repeats {
    pub const SOON: Span = Span::secs(30);

    pub fn note(&mut self, read: SeenRead, now: Time) {
        self.age(now);
        if self.last.len() >= MAX_READS {
            self.last.clear();
        }
        let counts = &mut self.counts[0];
        counts.reads += 1;
        let Some((ended, etag)) = self.last.insert(read.key, (now, read.etag)) else { return };
        let is_overlapping = read.began < ended;
        let is_unchanged = read.may_be_kept && etag.is_some() && etag == read.etag;
        let is_soon_after = read.may_be_kept && read.etag.is_none() && now < ended + Self::SOON;
        if !(is_overlapping || is_unchanged || is_soon_after) {
            return;
        }
        counts.repeats += 1;
        counts.overlapping += u64::from(is_overlapping);
        counts.unchanged += u64::from(is_unchanged);
        counts.soon_after += u64::from(is_soon_after);
        match &mut self.route {
            (_, 0) => self.route = (read.route, 1),
            (route, lead) if *route == read.route => *lead += 1,
            (_, lead) => *lead -= 1,
        }
    }

    /// Of the last five to ten minutes.
    pub fn recent(&mut self, now: Time) -> Repeated {
        self.age(now);
        let sum = |count: fn(&Repeated) -> u64| self.counts.iter().map(count).sum();
        Repeated {
            reads: sum(|it| it.reads),
            repeats: sum(|it| it.repeats),
            overlapping: sum(|it| it.overlapping),
            unchanged: sum(|it| it.unchanged),
            soon_after: sum(|it| it.soon_after),
            route: self.route.0.clone(),
        }
    }

    fn age(&mut self, now: Time) {
        let passed = now - self.period_began;
        if passed >= PERIOD {
            let ended = std::mem::take(&mut self.counts[0]);
            self.counts[1] = if passed < PERIOD + PERIOD { ended } else { Repeated::default() };
            self.route.1 = self.route.1.min(self.counts[1].repeats);
            self.period_began = now;
        }
    }
}
