//! Keeps count of what happens in a run, in memory that does not grow with the calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use paceline_core::retry::Outcome;
use paceline_core::rules::Lanes;
use paceline_engine::Bottleneck;

use super::provider::Fate;
use super::report::{Counts, Figures, Hold, LimitUse, Named, Neighbour, Report, Setback, Spread};
use super::timeline::Timeline;
use super::work::Work;

pub struct Record {
    pub timeline: Timeline,
    /// Deferred calls that have yet to come back, by what they wait for.
    away: BTreeMap<String, u32>,
    lanes: Vec<Lane>,
    work: Vec<Entry>,
    open: u32,
    neighbour: Neighbour,
    /// By kind and identity: the latest words for it, and how long it held calls.
    holds: BTreeMap<(&'static str, String), (String, Duration)>,
}

struct Lane {
    name: String,
    /// Open calls that are not on the wire.
    waiting: u32,
}

struct Entry {
    name: String,
    lane: usize,
    tally: Tally,
    setbacks: BTreeMap<&'static str, String>,
}

struct Tally {
    counts: Counts,
    last_done: Option<Duration>,
    wait_ms: Histogram<u64>,
    took_ms: Histogram<u64>,
}

impl Record {
    pub fn new(work: &[Work], lanes: &Lanes) -> Self {
        let mut used: Vec<_> =
            lanes.iter().filter(|(name, _)| work.iter().any(|work| work.lane == *name)).collect();
        used.sort_by_key(|(_, lane)| Reverse(lane.weight));
        let entry = |work: &Work| Entry {
            name: work.name.clone(),
            lane: used.iter().position(|(name, _)| *name == work.lane).unwrap_or_default(),
            tally: Tally::new(),
            setbacks: BTreeMap::new(),
        };
        Self {
            timeline: Timeline::new(used.len()),
            away: BTreeMap::new(),
            lanes: used.iter().map(|(name, _)| Lane { name: (*name).to_owned(), waiting: 0 }).collect(),
            work: work.iter().map(entry).collect(),
            open: 0,
            neighbour: Neighbour::default(),
            holds: BTreeMap::new(),
        }
    }

    /// Returns how many calls are now open.
    pub fn opened(&mut self, kind: usize) -> u32 {
        self.work[kind].tally.counts.calls += 1;
        self.lanes[self.work[kind].lane].waiting += 1;
        self.open += 1;
        self.open
    }

    pub fn sent(&mut self, kind: usize, now: Duration) {
        let lane = self.work[kind].lane;
        self.work[kind].tally.counts.attempts += 1;
        self.lanes[lane].waiting -= 1;
        self.note_waiting(lane, now);
    }

    pub fn arrived(&mut self, kind: usize, fate: Fate, now: Duration) {
        let (entry, slice) = (&mut self.work[kind], self.timeline.at(now));
        slice.lanes[entry.lane].accepted += u64::from(fate == Fate::Accepted);
        slice.refused += u64::from(fate == Fate::Refused);
        entry.tally.counts.refusals += u64::from(fate == Fate::Refused);
    }

    pub fn returned(&mut self, kind: usize) {
        self.lanes[self.work[kind].lane].waiting += 1;
    }

    pub fn setback(&mut self, kind: usize, outcome: Outcome, why: impl FnOnce() -> Option<String>) {
        let entry = &mut self.work[kind];
        entry.tally.counts.deferrals += u64::from(outcome == Outcome::Defer);
        entry.setbacks.entry(outcome.as_str()).or_insert_with(|| why().unwrap_or_default());
    }

    pub fn went_away(&mut self, for_what: &str) {
        *self.away.entry(for_what.into()).or_default() += 1;
    }

    pub fn came_back(&mut self, for_what: &str) {
        match self.away.get_mut(for_what) {
            Some(calls @ 2..) => *calls -= 1,
            _ => drop(self.away.remove(for_what)),
        }
    }

    pub fn closed(
        &mut self,
        kind: usize,
        outcome: Outcome,
        took: Duration,
        on_the_wire: Duration,
        now: Duration,
    ) {
        let Entry { lane, tally, .. } = &mut self.work[kind];
        self.lanes[*lane].waiting -= 1;
        self.open -= 1;
        match outcome {
            Outcome::Success => {
                let wait = took.saturating_sub(on_the_wire);
                tally.done(wait, took, now);
                let longest = &mut self.timeline.at(now).lanes[*lane].longest_wait;
                *longest = Some(wait).max(*longest);
            }
            Outcome::Defer => tally.counts.given_up += 1,
            Outcome::Review => tally.counts.review += 1,
            _ => tally.counts.stopped += 1,
        }
    }

    pub fn neighbour(&mut self, fate: Fate, now: Duration) {
        self.neighbour.calls += 1;
        self.neighbour.refusals += u64::from(fate == Fate::Refused);
        self.timeline.at(now).others += u64::from(fate == Fate::Accepted);
    }

    /// Takes what holds calls now to have held them for the last `span`.
    pub fn sample(&mut self, now: Duration, span: Duration, holding: impl FnOnce() -> Vec<Bottleneck>) {
        (0..self.lanes.len()).for_each(|lane| self.note_waiting(lane, now));
        if self.lanes.iter().all(|lane| lane.waiting == 0) {
            return;
        }
        let deferred = self.away.keys().map(|what| ("deferred", format!("{what}, with calls deferred")));
        let holding = holding().into_iter().map(|bottleneck| (bottleneck.kind, bottleneck.what));
        // A learned rate's words change with its figure, and several accounts give the same words.
        let identity = |kind, what: &String| match kind {
            "learned_rate" => (kind, String::new()),
            "deferred" if !what.starts_with("the limit") => {
                (kind, what.replace(|it: char| it.is_ascii_digit() || it == '.', ""))
            }
            _ => (kind, what.clone()),
        };
        let distinct: BTreeMap<_, _> =
            holding.chain(deferred).map(|(kind, what)| (identity(kind, &what), what)).collect();
        for (identity, what) in distinct {
            let hold = self.holds.entry(identity).or_default();
            *hold = (what, hold.1 + span);
        }
    }

    fn note_waiting(&mut self, lane: usize, now: Duration) {
        let most = &mut self.timeline.at(now).lanes[lane].most_waiting;
        *most = self.lanes[lane].waiting.max(*most);
    }

    pub fn report(
        &self,
        provider: String,
        seed: u64,
        elapsed: Duration,
        finished: bool,
        limits: Vec<LimitUse>,
    ) -> Report {
        let lane = |(index, lane): (usize, &Lane)| Named {
            name: lane.name.clone(),
            figures: figures(self.work.iter().filter(|entry| entry.lane == index)),
        };
        let work = |entry: &Entry| Named { name: entry.name.clone(), figures: figures([entry].into_iter()) };
        let mut holds: Vec<_> = self.holds.iter().collect();
        holds.sort_by_key(|(_, (_, time))| Reverse(*time));
        let holds = holds.into_iter().map(|((kind, _), (what, time))| Hold {
            kind,
            what: what.clone(),
            time_percent: (time.div_duration_f64(elapsed) * 1e3).round() / 10.0,
        });
        let setbacks = self.work.iter().flat_map(|entry| {
            let setback = |(outcome, reason)| Setback { work: entry.name.clone(), outcome, reason };
            entry.setbacks.clone().into_iter().map(setback)
        });
        Report {
            provider,
            seed,
            simulated_s: seconds(elapsed),
            finished_s: finished.then(|| seconds(elapsed)),
            total: figures(self.work.iter()),
            lanes: self.lanes.iter().enumerate().map(lane).collect(),
            work: self.work.iter().map(work).collect(),
            limits,
            waiting_for: holds.collect(),
            neighbour: self.neighbour,
            setbacks: setbacks.collect(),
        }
    }
}

impl Tally {
    fn new() -> Self {
        let histogram = || Histogram::new(3).expect("three significant figures are allowed");
        Self { counts: Counts::default(), last_done: None, wait_ms: histogram(), took_ms: histogram() }
    }

    fn done(&mut self, wait: Duration, took: Duration, now: Duration) {
        self.counts.done += 1;
        self.last_done = Some(now);
        // The histograms grow to fit any value.
        self.wait_ms += wait.as_millis() as u64;
        self.took_ms += took.as_millis() as u64;
    }

    fn with(mut self, other: &Self) -> Self {
        self.counts += other.counts;
        self.wait_ms += &other.wait_ms;
        self.took_ms += &other.took_ms;
        Self { last_done: self.last_done.max(other.last_done), ..self }
    }
}

fn figures<'a>(entries: impl Iterator<Item = &'a Entry>) -> Figures {
    let Tally { counts, last_done, wait_ms, took_ms } =
        entries.map(|entry| &entry.tally).fold(Tally::new(), Tally::with);
    Figures {
        counts,
        unfinished: counts.calls - counts.done - counts.stopped - counts.review - counts.given_up,
        last_done_s: last_done.map(seconds),
        wait_s: spread(&wait_ms),
        took_s: spread(&took_ms),
    }
}

fn spread(millis: &Histogram<u64>) -> Option<Spread> {
    let at = |quantile| millis.value_at_quantile(quantile) as f64 / 1e3;
    (!millis.is_empty()).then(|| Spread { p50: at(0.5), p95: at(0.95), p99: at(0.99), max: at(1.0) })
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1e3
}
