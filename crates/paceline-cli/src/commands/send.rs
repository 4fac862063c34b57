//! `paceline send`: one request for each row of a file.
//!
//! The file and the templates make a `batch`. The `runner` hands its rows to a `sender`, which is
//! either `direct` or a `relay` to a gateway, and keeps a `record` that `results` are read from.

mod batch;
mod destination;
mod direct;
mod dry_run;
mod escape;
mod progress;
mod record;
mod relay;
mod results;
mod runner;
mod sender;
mod table;
mod tally;
mod template;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use paceline_core::model::{Seconds, parse_duration};
use paceline_gateway::Embedded;
use tokio_util::sync::CancellationToken;

use self::batch::{Batch, Recipe, digest};
use self::destination::{Destination, Mode};
use self::progress::{Progress, clock_time};
use self::record::{Index, Record, Start};
use self::relay::Relay;
use self::results::{Format, Results};
use self::runner::Runner;
use self::sender::RowSender;
use self::table::Table;
use self::tally::Tally;
use crate::client::BaseUrl;
use crate::log::Logging;
use crate::source::Source;
use crate::{Failure, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// CSV or JSON Lines; - reads standard input
    file: PathBuf,
    #[command(flatten)]
    recipe: Recipe,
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
    /// Check the file and show the requests, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Write JSON Lines and not CSV
    #[arg(long)]
    json: bool,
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
    args.logging.start();
    args.recipe.header.extend(args.priority.iter().map(|lane| format!("Paceline-Priority: {lane}")));
    let destination =
        Destination::of(&args.recipe.url, args.gateway.as_ref(), &args.source).map_err(Failure::Usage)?;
    let text = Table::read(&args.file)
        .map_err(|cause| Failure::Usage(format!("{}: {cause}", args.file.display())))?;
    let batch =
        Batch::new(text, &args.recipe, &destination.path, destination.place()).map_err(Failure::Usage)?;

    let id = args.run_id.clone().unwrap_or_else(|| default_id(&args.file, &args.recipe));
    let path = destination.data.path.join("runs").join(format!("{id}.jsonl"));
    let start = match (args.fresh, &args.run_id) {
        (true, _) => Start::New,
        (false, Some(_)) => Start::Resume,
        (false, None) => Start::ResumeOrNew,
    };
    let progress = Progress::new(batch.identities.len(), args.quiet);
    if args.dry_run {
        let record = Index::peek(&path, start, &batch.identities).map_err(Failure::Usage)?;
        warn_of_repeat(&record, &id);
        let rows = dry_run::show(&batch, &destination, &record, args.format())?;
        let time = dry_run::least_time(&destination, rows).max(args.over.unwrap_or_default());
        let time = if time.is_zero() { String::new() } else { format!(", in at least {}", Seconds(time)) };
        progress.say(&format!("{rows} of {} rows would be sent{time}", batch.identities.len()));
        return Ok(());
    }

    let record = Record::open(&path, start, &batch.identities).map_err(Failure::Usage)?;
    warn_of_repeat(&record.index(), &id);
    let run = Run { args: &args, batch: Arc::new(batch), record: Arc::new(record), progress };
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
    fn format(&self) -> Format {
        if self.json { Format::JsonLines } else { Format::Csv }
    }
}

/// The same command on the same file finds its record again. The query is left out, since a key
/// there may have been renewed.
fn default_id(file: &Path, recipe: &Recipe) -> String {
    let file = std::fs::canonicalize(file).unwrap_or_else(|_| file.into());
    let url = recipe.url.split('?').next().unwrap_or_default();
    let hash = u128::from_be_bytes(digest([&file.to_string_lossy(), recipe.method().as_str(), url]));
    format!("run-{:012x}", hash >> 80)
}

/// Whoever runs a file again after failures may well expect only those to be sent. A quiet run says it too.
fn warn_of_repeat(record: &Index, id: &str) {
    if let Some(last) = record.replaced.filter(|last| last.stop + last.review > 0) {
        // With standard error closed, the run is still worth making.
        let _ = writeln!(
            std::io::stderr(),
            "in the last run of this file, {last}\n\
             this is a new run, which sends every row again; --run-id {id} would repeat only the rows that failed"
        );
    }
}

struct Run<'a> {
    args: &'a Args,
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
        let Self { args, batch, record, progress } = self;
        let out = progress.beside(std::io::stdout());
        let mut results = Results::start(Arc::clone(batch), Arc::clone(record), args.format(), out)?;
        let ran = tokio::select! {
            ran = self.send_all(sender, &stopping, &mut results) => ran,
            () = signalled_twice() => Err("stopped with requests in flight".into()),
        };
        tokio::select! {
            written = results.finish() => written.and(ran)?,
            () = signalled_twice() => return Err("stopped before all results were written".into()),
        }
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
        results: &mut Results,
    ) -> Result<(), String> {
        let Self { args, batch, record, progress } = self;
        if let Some(delay) = args.jitter.map(|most| most.mul_f64(fastrand::f64())) {
            progress.say(&format!("starting at {}", clock_time(delay)));
            stopping.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        let (parallel, over) = (args.parallel.into(), args.over.unwrap_or_default());
        Runner { batch, record, sender, progress, parallel, over, stopping }.run(results).await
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
    let doubt = "\nrows in review may or may not have had their effect; check them at the provider";
    let doubt = if tally.review > 0 { doubt } else { "" };
    Err(format!("{tally}\nto send only the rows that failed, {again}{doubt}"))
}
