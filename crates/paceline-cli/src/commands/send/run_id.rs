//! Which run a command means, and where its record is.

use std::path::{Path, PathBuf};

use super::destination::Destination;
use super::identity::digest;
use super::recipe::Recipe;
use super::record::{Start, is_unfinished};

#[derive(clap::Args)]
pub struct Flags {
    /// Names the run. Under one name, a row that has succeeded is never sent again
    #[arg(long, value_name = "NAME", value_parser = run_id)]
    pub run_id: Option<String>,
    /// Forget what the run has sent, and send every row
    #[arg(long)]
    fresh: bool,
    /// Resume the run, and send its rows in review again, though they may have had their effect
    #[arg(long, conflicts_with = "fresh")]
    pub retry_review: bool,
}

fn run_id(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:+".contains(&byte));
    let fits = (1..=128).contains(&text.len()) && is_plain;
    fits.then(|| text.into()).ok_or("write up to 128 letters, digits and the signs - _ . : +")
}

pub struct Chosen {
    pub id: String,
    pub path: PathBuf,
    pub start: Start,
    /// An interrupted run of the same file and URL, where `--run-id` names a new one.
    pub passed_over: Option<String>,
    /// What flags with the whole URL would look for.
    alias: Option<PathBuf>,
}

impl Chosen {
    pub fn new(
        flags: &Flags,
        file: &Path,
        recipe: &Recipe,
        destination: &Destination,
    ) -> Result<Self, String> {
        let start = match &flags.run_id {
            _ if flags.fresh => Start::New,
            _ if flags.retry_review => Start::RetryReview,
            Some(_) => Start::Resume,
            None => Start::ResumeOrNew,
        };
        let id_of = |url: &str| default_id(file, recipe, url);
        let data = &destination.data.path;
        // A configuration may have a data folder of its own, and the run may have begun with flags.
        let latest_of =
            |ids: &[String]| latest(data, ids).or_else(|| latest(&destination.data_of_flags, ids));
        let other_ids: Vec<_> = destination.target.urls().iter().map(|url| id_of(url)).collect();
        let unnamed = latest_of(&[&other_ids[..], &[id_of(&recipe.url)]].concat());
        let (earlier, unnamed) = match &flags.run_id {
            Some(id) => (latest_of(std::slice::from_ref(id)), unnamed),
            None => (unnamed, None),
        };
        if let Some((id, path)) = earlier.filter(|_| !flags.fresh) {
            return Ok(Self { id, path, start, passed_over: None, alias: None });
        }
        // A mistyped id or a file that has moved would otherwise send every row a second time.
        if flags.retry_review {
            return Err(
                "--retry-review finds no earlier run; give that run's file and URL, or its --run-id".into()
            );
        }
        let id = flags.run_id.clone().unwrap_or_else(|| id_of(&recipe.url));
        let alias = other_ids.first().filter(|whole| flags.run_id.is_none() && **whole != id);
        Ok(Self {
            path: record_path(data, &id),
            passed_over: unnamed.filter(|(_, path)| !flags.fresh && is_unfinished(path)).map(|(id, _)| id),
            alias: alias.map(|whole| record_path(data, whole)),
            id,
            start,
        })
    }

    /// Flags know no provider's name, so a run that begins with a path is also linked under its whole URL.
    pub fn link_alias(&self) {
        if let Some((alias, name)) = self.alias.as_ref().zip(self.path.file_name()) {
            // The run is still worth making where there are no links.
            let _ = std::os::unix::fs::symlink(name, alias);
        }
    }
}

fn record_path(data: &Path, id: &str) -> PathBuf {
    data.join("runs").join(format!("{id}.jsonl"))
}

/// Of the `ids` that have a record, the one last written to, or among equals the last.
fn latest(data: &Path, ids: &[String]) -> Option<(String, PathBuf)> {
    let dated = ids.iter().filter_map(|id| {
        let path = record_path(data, id);
        Some((path.metadata().ok()?.modified().ok()?, id.clone(), path))
    });
    dated.max_by_key(|(modified, ..)| *modified).map(|(_, id, path)| (id, path))
}

/// The query is left out, since a key there may have been renewed.
fn default_id(file: &Path, recipe: &Recipe, url: &str) -> String {
    let file = std::fs::canonicalize(file).unwrap_or_else(|_| file.into());
    let url = url.split('?').next().unwrap_or_default();
    let hash = u128::from_be_bytes(digest([&file.to_string_lossy(), recipe.method().as_str(), url]));
    format!("run-{:012x}", hash >> 80)
}
