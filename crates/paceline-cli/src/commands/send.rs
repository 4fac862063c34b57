//! `paceline send`: one request for each row of a file.
//!
//! A `table` reads the file, and with the templates of a `recipe` its rows make a `batch`. The `runner` hands
//! them to a `sender`, which is either `direct` or a `relay` to a gateway, and keeps a `record` that `results`
//! are read from.

mod advice;
mod batch;
mod destination;
mod direct;
mod dry_run;
mod early_stop;
mod escape;
mod identity;
mod number;
mod progress;
mod recipe;
mod record;
mod relay;
mod results;
mod row;
mod runner;
mod scratch;
mod sender;
mod table;
mod tally;
mod template;
mod warnings;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use paceline_core::model::{Seconds, parse_duration};
use paceline_gateway::Embedded;
use tokio_util::sync::CancellationToken;

use self::batch::{Batch, Input};
use self::destination::{Destination, Mode};
use self::identity::{latest_id, new_id, record_path};
use self::progress::{Progress, clock_time};
use self::recipe::Recipe;
use self::record::{Past, Record, Start, Summary};
use self::relay::Relay;
use self::results::{Layout, Results, Shortfalls};
use self::runner::{Plan, Runner};
use self::scratch::Scratch;
use self::sender::RowSender;
use self::tally::Tally;
use crate::client::BaseUrl;
use crate::log::Logging;
use crate::source::Source;
use crate::{Failure, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A workbook, CSV, JSON Lines or a JSON array; - reads standard input
    file: PathBuf,
    #[command(flatten)]
    recipe: Recipe,
    #[command(flatten)]
    reading: table::Options,
    #[command(flatten)]
    layout: Layout,
    /// Send through a running gateway, such as http://127.0.0.1:8429; a token is read from PACELINE_TOKEN
    #[arg(long, value_name = "URL", value_parser = BaseUrl::of_gateway, conflicts_with_all = ["config", "single"])]
    gateway: Option<BaseUrl>,
    /// The lane of the rows [default: bulk]
    #[arg(long, value_name = "LANE")]
    priority: Option<String>,
    /// The most rows under way at once; 1 sends them strictly in order
    #[arg(long, value_name = "ROWS", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=4096))]
    parallel: u16,
    /// Spread the rows evenly over this long, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    over: Option<Duration>,
    /// Start at a random moment within this long, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    jitter: Option<Duration>,
    /// Names the run. Under one name, a row that has succeeded is never sent again
    #[arg(long, value_name = "NAME", value_parser = run_id)]
    run_id: Option<String>,
    /// Forget what the run has sent, and send every row
    #[arg(long)]
    fresh: bool,
    /// Resume the run, and send its rows in review again, though they may have had their effect
    #[arg(long, conflicts_with = "fresh")]
    retry_review: bool,
    /// Send every row, even if all fail for one cause
    #[arg(long)]
    keep_going: bool,
    /// Check the file and show the requests, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Show no progress, and no summary unless something failed
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    logging: Logging,
}

/// Fits the flags that `send` shares with `serve`: it opens no port, and its results tell of each row.
pub fn fit_flags(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "listen" | "admin" | "proxy" | "observe" | "max_wait" => flag.hide(true),
        "log_level" => flag.default_value("warn"),
        _ => flag,
    }
}

fn run_id(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:+".contains(&byte));
    let fits = (1..=128).contains(&text.len()) && is_plain;
    fits.then(|| text.into()).ok_or("write up to 128 letters, digits and the signs - _ . : +")
}

pub async fn run(mut args: Args) -> Result<(), Failure> {
    if args.source.observe {
        return Err(Failure::Usage("`send` always paces its rows; to send none, use --dry-run".into()));
    }
    if args.layout.xlsx && !args.dry_run && io::stdout().is_terminal() {
        return Err(Failure::Usage("--xlsx writes a workbook to standard output; add > results.xlsx".into()));
    }
    args.logging.start();
    args.recipe.header.extend(args.priority.iter().map(|lane| format!("Paceline-Priority: {lane}")));
    let destination =
        Destination::of(&args.recipe, args.gateway.as_ref(), &args.source).map_err(Failure::Usage)?;
    let batch = args.batch(&destination).map_err(Failure::Usage)?;
    let (id, start) = args.run(&destination).map_err(Failure::Usage)?;
    let path = record_path(&destination.data.path, &id);
    if args.dry_run {
        let past = Past::peek(&path, start, &batch).map_err(Failure::Usage)?;
        dry_run::show(&batch, &destination, &past, args.layout.json)?;
        // Last, so that the requests do not push it out of sight.
        let progress = args.announce(&batch, &destination, &past.summary, &id);
        let rows = past.summary.ended.left();
        let time = args.plan(&destination, rows).least_time;
        let time = if time.is_zero() { String::new() } else { format!(", in at least {}", Seconds(time)) };
        progress.say(&format!("{rows} of {} rows would be sent{time}", batch.row_count));
        return Ok(());
    }

    let record = Record::open(&path, start, &batch).map_err(Failure::Usage)?;
    let run = Run {
        args: &args,
        id: &id,
        plan: args.plan(&destination, record.past.ended.left()),
        progress: args.announce(&batch, &destination, &record.past, &id),
        batch: Arc::new(batch),
        record: Arc::new(record),
    };
    let ended = match &destination.mode {
        Mode::Gateway(address) => {
            let relay = Relay::new(address.clone(), args.source.ca_file.as_deref(), args.parallel.into());
            run.through(&relay.map_err(Failure::Usage)?).await
        }
        Mode::Alone(config) => {
            let embedded = Embedded::start(config, &destination.data).map_err(Failure::Usage)?;
            run.through(&embedded).await
        }
    };
    run.progress.close();
    let summary = conclusion(run.progress.tally(), ended, &id)?;
    run.progress.say(&summary);
    Ok(())
}

impl Args {
    fn batch(&self, destination: &Destination) -> Result<Batch, String> {
        let name = self.file.to_string_lossy();
        let bytes: Box<dyn Read> = if self.file == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&self.file).map_err(|error| format!("{name}: {}", table::unreadable(error)))?)
        };
        let input = Input { name: &name, bytes, options: &self.reading };
        let batch = Batch::new(
            input,
            &self.recipe,
            destination.target.clone(),
            Scratch::new(&destination.data.path),
        )?;
        self.layout.check(&batch)?;
        Ok(batch)
    }

    /// The run's id, and what to do with the record that it may have.
    fn run(&self, destination: &Destination) -> Result<(String, Start), String> {
        let data = &destination.data.path;
        let start = match &self.run_id {
            _ if self.fresh => Start::New,
            _ if self.retry_review => Start::RetryReview,
            Some(_) => Start::Resume,
            None => Start::ResumeOrNew,
        };
        let latest =
            || latest_id(data, &self.file, &self.recipe, &destination.target).filter(|_| !self.fresh);
        let id = self.run_id.clone().or_else(latest).unwrap_or_else(|| new_id(&self.file, &self.recipe));
        // A mistyped id or a file that has moved would otherwise send every row a second time.
        if self.retry_review && !record_path(data, &id).exists() {
            return Err(
                "--retry-review finds no earlier run; give that run's file and URL, or its --run-id".into()
            );
        }
        Ok((id, start))
    }

    fn plan(&self, destination: &Destination, rows: usize) -> Plan {
        let over = self.over.unwrap_or_default();
        Plan {
            parallel: self.parallel.into(),
            over,
            least_time: destination.least_time(rows).max(over),
            retries_review: self.retry_review,
            keeps_going: self.keep_going,
        }
    }

    /// Says what is worth knowing before the first row goes.
    fn announce(&self, batch: &Batch, destination: &Destination, past: &Summary, id: &str) -> Progress {
        let progress = Progress::new(past.ended, self.quiet);
        if let Some(notice) = &destination.key_notice {
            progress.say(notice);
        }
        for warning in &batch.warnings {
            progress.say(&format!("warning: {warning}"));
        }
        warn_of_repeat(past, id);
        progress
    }
}

/// Whoever runs a file again after failures may well expect only those to be sent. A quiet run says it too.
fn warn_of_repeat(past: &Summary, id: &str) {
    if let Some(last) = past.replaced.filter(|last| last.stop + last.review > 0) {
        // With standard error closed, the run is still worth making.
        let _ = writeln!(
            io::stderr(),
            "in the last run of this file, {last}\n\
             this is a new run, which sends every row again; --run-id {id} would repeat only the rows that failed"
        );
    }
}

struct Run<'a> {
    args: &'a Args,
    id: &'a str,
    plan: Plan,
    batch: Arc<Batch>,
    record: Arc<Record>,
    progress: Progress,
}

impl Run<'_> {
    /// The first signal lets the requests in flight end, and the second does not wait for them.
    async fn through(&self, sender: &impl RowSender) -> Result<(), String> {
        let (mut signalled, stopping) = (terminal::stop_signals()?, CancellationToken::new());
        let mut signalled_twice = async || {
            loop {
                signalled().await;
                if stopping.is_cancelled() {
                    return;
                }
                self.progress
                    .say("stopping once the requests in flight have ended; signal again to stop now");
                stopping.cancel();
            }
        };
        let Self { args, batch, record, progress, .. } = self;
        let out = progress.beside(io::stdout());
        let results = Results::start(Arc::clone(batch), Arc::clone(record), args.layout.clone(), out)?;
        let ran = tokio::select! {
            ran = self.send_all(sender, &stopping, &results) => ran,
            () = signalled_twice() => Err("stopped with requests in flight".into()),
        };
        tokio::select! {
            written = results.finish() => self.warn_of(written?),
            () = signalled_twice() => return Err("stopped before all results were written".into()),
        }
        ran?;
        match progress.tally().left() {
            // Only now, so that results which could not be written can still be had without new work.
            0 => record.finish().await,
            _ => record.flush().await.and(Err("interrupted".into())),
        }
    }

    async fn send_all(
        &self,
        sender: &impl RowSender,
        stopping: &CancellationToken,
        results: &Results,
    ) -> Result<(), String> {
        let Self { args, plan, batch, record, progress, .. } = self;
        if let Some(delay) = args.jitter.map(|most| most.mul_f64(fastrand::f64())) {
            progress.say(&format!("starting at {}", clock_time(delay)));
            stopping.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        Runner { batch, record, sender, progress, plan: *plan, stopping }.run(results).await
    }

    /// The answers are on record, so the results can be had again without paying for them twice.
    fn warn_of(&self, Shortfalls { not_found, cut_cells }: Shortfalls) {
        let again = format!("with --run-id {}, no row that succeeded is sent again", self.id);
        for (name, count) in not_found {
            self.progress.say(&format!(
                "warning: `{name}` was not found in {count} of the answers; to try another pointer {again}"
            ));
        }
        if cut_cells > 0 {
            self.progress.say(&format!(
                "warning: {cut_cells} cells were cut to a workbook's 32,767 characters; --json gives them whole, \
                 and {again}"
            ));
        }
    }
}

fn conclusion(tally: Tally, ended: Result<(), String>, id: &str) -> Result<String, String> {
    if let Err(cause) = ended {
        return Err(format!("{cause}\n{tally}; run the same command again to resume"));
    }
    if tally.stop + tally.review == 0 {
        return Ok(tally.to_string());
    }
    let again = format!("run it again with --run-id {id}; without it, every row is sent again");
    let doubt = "\nrows in review may or may not have had their effect; check them at the provider, and to \
                 send them again give --retry-review";
    let doubt = if tally.review > 0 { doubt } else { "" };
    Err(format!("{tally}\nto send only the rows that failed, {again}{doubt}"))
}
