//! `paceline demo`: the same work with and without Paceline, on loopback, and then a load to watch.

mod shop;
mod table;
mod workers;

use std::io::{IsTerminal, Write, stderr};
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use paceline_core::model::parse_duration;
use paceline_gateway::config::{Config, DataFolder};
use paceline_gateway::{Gateway, StartError};
use shop::{LIMIT, LOST_EVERY, Shop};
use tokio::signal::unix::SignalKind;
use tokio::time::{sleep, timeout};
use workers::{ATTEMPTS, CALLS, CHECKS, Crew, ORDERS, PRODUCTS, SYNC_WORKERS};

use super::simulate::text::brief;
use crate::Failure;
use crate::terminal::{listen_for, say, stop_signals};

const DEFAULT_SHOP_PORT: u16 = 8499;
/// Calls that have not ended by then count as not done.
const LONGEST_COMPARISON: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// How long to keep a load going for the dashboard, after the comparison; 0s stops there
    #[arg(long = "for", value_name = "DURATION", default_value = "10min", value_parser = parse_duration)]
    duration: Duration,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    // Closing the terminal must clear up too.
    let (mut stopped, mut hung_up) = (stop_signals()?, listen_for(SignalKind::hangup())?);
    let data = tempfile::TempDir::with_prefix("paceline-demo-").map_err(|error| {
        format!("cannot make a temporary folder: {error}; set TMPDIR to one that is writable")
    })?;
    let (plain_shop, paced_shop) = (Shop::open(0).await?, Shop::open(DEFAULT_SHOP_PORT).await?);
    let gateway = start_gateway(&paced_shop.url(), data.path()).await?;
    let through = format!("http://{}/shop", gateway.listen());
    let dashboard = gateway.admin().map(|admin| format!("http://{admin}/")).unwrap_or_default();

    let show = async {
        introduce(&dashboard);
        let (plain, paced) = (Crew::retrying(plain_shop.url()), Crew::trusting(through.clone()));
        compare(&plain, &paced).await;
        say(&table::draw([(&plain.score(), &plain_shop), (&paced.score(), &paced_shop)]));
        if !args.duration.is_zero() {
            invite(&dashboard, &through, args.duration);
            let _ = timeout(args.duration, paced.keep_busy()).await;
        }
    };
    tokio::select! {
        () = show => {}
        () = stopped() => show_progress(""),
        _ = hung_up.recv() => {}
    }
    // The callers have gone, so this is quick. After it, nothing writes to the folder that is removed next.
    gateway.drain(sleep(Duration::from_secs(1))).await;
    Ok(())
}

/// On the usual ports, or on any where one is taken.
async fn start_gateway(upstream: &str, data: &Path) -> Result<Gateway, Failure> {
    let text = format!(
        "[providers.shop]\nupstream = \"{upstream}\"\nlimits = [\"{LIMIT}/s\"]\nidempotency = {{ header = \"{}\" }}",
        shop::KEY_HEADER
    );
    let mut config =
        Config::parse(&text, &|_| Err(String::new())).map_err(|error| Failure::Work(error.to_string()))?;
    let mut addresses = [Config::DEFAULT_LISTEN, Config::DEFAULT_ADMIN];
    loop {
        config.listen = addresses[0];
        config.admin = Some(addresses[1]);
        match Gateway::start(&config, DataFolder { path: data.into(), chosen: true }).await {
            Err(StartError::Listen(taken, _)) if taken.port() != 0 && addresses.contains(&taken) => {
                addresses = addresses.map(|it| if it == taken { SocketAddr::new(it.ip(), 0) } else { it });
            }
            started => return started.map_err(|error| Failure::Work(error.to_string())),
        }
    }
}

fn introduce(dashboard: &str) {
    say(&format!(
        "Two copies of a shop's API are running on this machine. Each allows {LIMIT} calls a second,
and loses its answer to every {LOST_EVERY}th order. Both now get the same work:

  {PRODUCTS:>3} products to sync, by {SYNC_WORKERS} workers
  {ORDERS:>3} orders to place
  {CHECKS:>3} urgent stock checks, each with a customer waiting

One is called with the usual retry loop: {ATTEMPTS} attempts, backoff with jitter, Retry-After obeyed.
The other is called through Paceline, with no retry code. This takes about 20 seconds.
Watch it at {dashboard}
"
    ));
}

async fn compare(plain: &Crew, paced: &Crew) {
    let began = Instant::now();
    let progress = async {
        while began.elapsed() < LONGEST_COMPARISON {
            let bar = |crew: &Crew| {
                let done = crew.score().done;
                format!("{:·<16} {done:>3}/{CALLS}", "█".repeat((16 * done / CALLS) as usize))
            };
            show_progress(&format!("  retry loop {}   Paceline {}", bar(plain), bar(paced)));
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        _ = async { tokio::join!(plain.work(), paced.work()) } => {}
        () = progress => {}
    }
    show_progress("");
}

/// Replaces the terminal's current line.
fn show_progress(line: &str) {
    if stderr().is_terminal() {
        let _ = write!(stderr(), "\r\x1b[K{line}");
    }
}

fn invite(dashboard: &str, through: &str, duration: Duration) {
    say(&format!(
        "
Dashboard      {dashboard}
Try a call     curl -i -H 'Paceline-Priority: urgent' {through}/stock/42
Your own API   paceline serve --upstream https://api.example.com --limit 60/min

The work goes on through Paceline for {}. Ctrl-C stops it, and leaves nothing behind.",
        brief(duration.as_secs_f64())
    ));
}
