//! `paceline simulate`: runs a configuration against a described provider and workload, in virtual time.
//!
//! The limiter is the real one and the provider's limits are the stub's. Only the callers and the
//! wire between them are made up here.

mod notation;
mod plot;
mod provider;
mod record;
mod report;
mod run;
mod scenario;
pub(super) mod text;
mod timeline;
mod work;

use std::path::{Path, PathBuf};

use scenario::Scenario;

use crate::source::{self, DEFAULT_FILE};
use crate::{Failure, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file that describes the provider and the work
    scenario: PathBuf,
    /// The configuration file [default: paceline.toml beside the scenario, or else in this folder]
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Another number gives other random delays, arrivals and failures
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Draw the run in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (scenario, config_path) = args.load().map_err(Failure::Usage)?;
    let (report, timeline) = run::simulate(scenario, args.seed)?;
    let text = if args.json {
        format!("{:#}\n", serde_json::json!(report))
    } else {
        text::describe(&report, &config_path)
    };
    // The plot comes first, so that a closed pipe cannot cost it; its failure does not cost the text.
    let drawn = args.plot.map_or(Ok(()), |path| {
        let written = std::fs::write(&path, plot::draw(&report, &timeline));
        written.map_err(|error| format!("cannot write {}: {error}; give --plot another path", path.display()))
    });
    drawn.and(terminal::print(text))?;
    Ok(())
}

impl Args {
    fn load(&self) -> Result<(Scenario, PathBuf), String> {
        let text = source::read(&self.scenario)?;
        let usual = [self.scenario.with_file_name(DEFAULT_FILE), DEFAULT_FILE.into()];
        let config_path =
            (self.config.clone()).or_else(|| usual.into_iter().find(|path| path.exists())).ok_or_else(
                || format!("no {DEFAULT_FILE} is beside the scenario or in this folder; give --config FILE"),
            )?;
        let plot = self.plot.as_ref().and_then(|path| path.canonicalize().ok());
        let is_plot = |input: &Path| plot.is_some() && input.canonicalize().ok() == plot;
        if is_plot(&self.scenario) || is_plot(&config_path) {
            return Err(
                "--plot names an input, which it would replace; give it a file such as run.svg".into()
            );
        }
        let scenario = Scenario::parse(&text, source::read_file(&config_path)?)
            .map_err(|error| format!("{}, {error}", self.scenario.display()))?;
        Ok((scenario, config_path))
    }
}
