//! Structured logs on standard error.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Logging {
    /// One of off, error, warn, info and debug
    #[arg(long, value_name = "LEVEL", env = "PACELINE_LOG", default_value = "info")]
    log_level: LevelFilter,
    /// How each line is written
    #[arg(long, value_name = "FORMAT", env = "PACELINE_LOG_FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn is_off(&self) -> bool {
        self.log_level == LevelFilter::OFF
    }

    pub fn start(&self) {
        // Other crates' logs stay out at every level, since they print headers and URLs.
        let ours =
            tracing_subscriber::registry().with(Targets::new().with_target("paceline", self.log_level));
        let lines = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
        match self.log_format {
            Format::Text => ours.with(lines.with_ansi(stderr().is_terminal())).init(),
            Format::Json => ours.with(lines.json().flatten_event(true)).init(),
        }
    }
}
