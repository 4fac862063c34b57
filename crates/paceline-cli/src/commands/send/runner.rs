//! Takes the rows of a batch through a sender, a few at a time, and records how each ends.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::batch::Batch;
use super::progress::Progress;
use super::record::{Entry, Record, State};
use super::results::Results;
use super::sender::{PendingRow, RowSender, Step, now_ms};
use super::table::Row;

/// Keeps a row that is told to come back at once from spinning.
const MIN_WAIT: Duration = Duration::from_millis(10);
/// A row that has failed may go on failing for hours, so this many wait without their places.
const MAX_SET_ASIDE: usize = 1024;
/// A wrong URL fails as an outage does, so whoever watches is told after this many failures in a row.
const FAILURES_TO_TELL: u32 = 5;
const KEEPS_TRYING: &str = "such rows are tried again until `jobs.keep_trying` (24 hours unless set); Ctrl-C stops, and the same command resumes";

pub struct Runner<'a, C> {
    pub batch: &'a Batch,
    pub record: &'a Arc<Record>,
    pub sender: &'a C,
    pub progress: &'a Progress,
    /// The most rows under way at once, those that wait included.
    pub parallel: usize,
    /// The span that the starts of the rows are spread over.
    pub over: Duration,
    /// Once cancelled, no more is sent, and the run ends when the requests in flight have.
    pub stopping: &'a CancellationToken,
}

/// What the rows of one run share.
struct Shared {
    began: Instant,
    places: Semaphore,
    /// Rows that have failed take at most half of the places, so that they cannot keep out the untried.
    second_chances: Semaphore,
    failures_in_a_row: Cell<u32>,
    has_told_of_failure: Cell<bool>,
}

impl<C: RowSender> Runner<'_, C> {
    /// An error also lets the requests in flight end, so that it puts none of them in doubt.
    pub async fn run(&self, results: &mut Results) -> Result<(), String> {
        let mut to_send = Vec::new();
        for index in 0..self.batch.identities.len() {
            let settled = self.record.index().settled(index);
            to_send.push(settled.is_none());
            if let Some(state) = settled {
                self.progress.settled_earlier(state);
                results.ended(index)?;
            }
        }
        let (began, count) = (Instant::now(), to_send.iter().filter(|is_due| **is_due).count());
        let rows = self.batch.table.rows().enumerate().filter(|(index, _)| to_send[*index]);
        let start_of = |turn: usize| began + self.over.mul_f64(turn as f64 / count as f64);
        let mut rows = rows.enumerate().map(|(turn, row)| (start_of(turn), row)).peekable();
        let shared = Shared {
            began,
            places: Semaphore::new(self.parallel),
            second_chances: Semaphore::new(self.parallel / 2),
            failures_in_a_row: Cell::new(0),
            has_told_of_failure: Cell::new(false),
        };
        self.progress.begin(self.over);

        let (mut under_way, mut trouble) = (FuturesUnordered::new(), None);
        let (mut stop, mut has_stopped) = (pin!(self.stopping.cancelled()), false);
        let mut redraw = interval(Duration::from_millis(500));
        redraw.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let has_more = !self.stopping.is_cancelled() && rows.peek().is_some();
            if !has_more && under_way.is_empty() {
                return trouble.map_or(Ok(()), Err);
            }
            let has_room = under_way.len() < self.parallel + MAX_SET_ASIDE;
            tokio::select! {
                biased;
                () = &mut stop, if !has_stopped => {
                    has_stopped = true;
                    self.sender.stop();
                }
                _ = redraw.tick() => self.progress.draw(),
                Ok(place) = shared.places.acquire(), if has_more && has_room => {
                    if let Some((start, (index, row))) = rows.next() {
                        under_way.push(self.row(index, row, start, (&shared, place)));
                    }
                }
                Some(ended) = under_way.next() => {
                    if let Err(cause) = ended.and_then(|index| index.map_or(Ok(()), |it| results.ended(it))) {
                        trouble.get_or_insert(cause);
                        self.stopping.cancel();
                    }
                }
            }
        }
    }

    /// Gives back `index` if the row has ended, and `None` if the run stopped first.
    async fn row(
        &self,
        index: usize,
        row: Result<Row, String>,
        start: Instant,
        (shared, place): (&Shared, SemaphorePermit<'_>),
    ) -> Result<Option<usize>, String> {
        let request = self.batch.request(&row?)?;
        let fresh = Entry { index, request: self.batch.identities[index].request, ..Entry::default() };
        let entry = self.record.read(index)?.filter(|entry| entry.state != State::Stop).unwrap_or(fresh);
        let mut row =
            PendingRow::new(Arc::clone(self.record), Entry { state: State::Waiting, ..entry }, shared.began);
        let (mut place, mut _second_chance) = (Some(place), None);

        let asked_for = row.entry.not_before_ms.take().map_or(0, |time| time.saturating_sub(now_ms()));
        let mut wait = Duration::from_millis(asked_for.try_into().unwrap_or(0));
        self.stopping.run_until_cancelled(sleep_until(start)).await;
        let (state, reason, answer) = loop {
            if !wait.is_zero() {
                self.progress.deferred(wait);
                // One place keeps the rows in order, so that one is never given up.
                if self.parallel > 1 && row.entry.attempts > 0 {
                    (place, _second_chance) = (None, None);
                }
                self.stopping.run_until_cancelled(sleep(wait)).await;
                if place.is_none() {
                    _second_chance = shared.second_chances.acquire().await.ok();
                    place = shared.places.acquire().await.ok();
                }
            }
            if self.stopping.is_cancelled() {
                return Ok(None);
            }
            let attempts = row.entry.attempts;
            match self.sender.send(request.clone(), &mut row).await? {
                Step::Ended { state, reason, answer } => {
                    shared.failures_in_a_row.set(0);
                    break (state, reason, answer);
                }
                Step::Later(later) => wait = later.max(MIN_WAIT),
                Step::Again(later, reason) => {
                    wait = later.max(MIN_WAIT);
                    shared.failures_in_a_row.update(|count| count.saturating_add(1));
                    let failures = shared.failures_in_a_row.get().max(row.entry.attempts);
                    if failures >= FAILURES_TO_TELL && !shared.has_told_of_failure.replace(true) {
                        self.progress.say(&format!("rows keep failing: {reason}\n{KEEPS_TRYING}"));
                    }
                }
            }
            // A wait for a turn is the limiter's to remember. One that an answer asked for is the row's.
            let wait_ms = wait.as_millis().try_into().unwrap_or(u64::MAX).saturating_add(1);
            row.entry.not_before_ms =
                (row.entry.attempts > attempts).then(|| now_ms().saturating_add_unsigned(wait_ms));
            row.write()?;
            row.entry.not_before_ms = None;
        };

        let (status, body, cut) =
            answer.map_or((None, None, None), |it| (Some(it.status), Some(it.body), it.cut));
        let reason = reason.into_iter().chain(cut).reduce(|first, second| format!("{first}; {second}"));
        self.record.write(&Entry { state, status, reason, body, ..row.entry })?;
        self.progress.ended(state);
        Ok(Some(index))
    }
}

#[cfg(test)]
mod tests;
