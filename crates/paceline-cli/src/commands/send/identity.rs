//! How a later run knows a request again, and finds the record of the run that made it.
//!
//! One request can be written in several ways: as a whole URL, as a path below `--upstream`, or as a path that
//! starts with a provider's name. All are the same request, so a run may move from flags to a configuration.

use std::path::{Path, PathBuf};

use paceline_core::config::Upstream;
use sha2::{Digest, Sha256};

use super::recipe::{Filled, Recipe, Templates};

/// The URL's template, and the ways to write it.
#[derive(Clone)]
pub struct Target {
    /// As a caller of the gateway would write it.
    pub path: String,
    /// How much of `path` names the provider.
    prefix: usize,
    /// Each is a place, and what comes before the rest of the path there. New records have the first.
    /// Earlier releases recorded whichever the user had written.
    spellings: Vec<(String, String)>,
}

impl Target {
    /// `place` tells a sandbox from production.
    pub fn at(place: &str, path: &str) -> Self {
        Self { path: path.into(), prefix: 0, spellings: vec![(place.into(), String::new())] }
    }

    /// `prefix` is `/NAME` for a provider of a configuration, and otherwise empty.
    pub fn below(upstream: &Upstream, prefix: &str, rest: &str) -> Self {
        let origin = format!("{}://{}", upstream.scheme(), upstream.host());
        let spellings = vec![
            (origin, upstream.base_path.clone()),
            (upstream.to_string(), String::new()),
            (upstream.to_string(), prefix.into()),
        ];
        Self { path: join(prefix, rest), prefix: prefix.len(), spellings }
    }

    /// A filled path without the provider's name.
    pub fn rest<'a>(&self, path: &'a str) -> &'a str {
        &path[self.prefix..]
    }

    /// Secrets and fixed headers are left out, so that a run can go on with a renewed token.
    pub fn identities<'a>(
        &'a self,
        templates: &'a Templates,
        filled: &'a Filled,
    ) -> impl Iterator<Item = u64> {
        self.spellings.iter().map(|(place, start)| {
            let path = join(start, self.rest(&filled.path));
            let parts = [place, templates.method.as_str(), &path, filled.body.as_deref().unwrap_or_default()];
            let digest = digest(parts.into_iter().chain(templates.varying_headers(filled)));
            (u128::from_be_bytes(digest) >> 64) as u64
        })
    }

    /// The other values of `--url` that a run of these requests may have been started with.
    fn other_urls(&self) -> Vec<String> {
        let [(origin, base), ..] = &self.spellings[..] else { return Vec::new() };
        let rest = self.rest(&self.path);
        let whole = format!("{origin}{}", join(base, rest));
        if self.prefix == 0 { vec![whole] } else { vec![whole, join("", rest), self.path.clone()] }
    }
}

fn join(start: &str, rest: &str) -> String {
    let slash = if start.is_empty() && !rest.starts_with('/') { "/" } else { "" };
    format!("{start}{slash}{rest}")
}

pub fn record_path(data: &Path, id: &str) -> PathBuf {
    data.join("runs").join(format!("{id}.jsonl"))
}

/// The id of the latest run of this file to this URL, however the URL was written.
pub fn latest_id(data: &Path, file: &Path, recipe: &Recipe, target: &Target) -> Option<String> {
    let urls = target.other_urls().into_iter().chain([recipe.url.clone()]);
    let dated = urls.filter_map(|url| {
        let id = id_of(file, recipe, &url);
        Some((record_path(data, &id).metadata().ok()?.modified().ok()?, id))
    });
    dated.max_by_key(|(modified, _)| *modified).map(|(_, id)| id)
}

pub fn new_id(file: &Path, recipe: &Recipe) -> String {
    id_of(file, recipe, &recipe.url)
}

/// The query is left out, since a key there may have been renewed.
fn id_of(file: &Path, recipe: &Recipe, url: &str) -> String {
    let file = std::fs::canonicalize(file).unwrap_or_else(|_| file.into());
    let url = url.split('?').next().unwrap_or_default();
    let hash = u128::from_be_bytes(digest([&file.to_string_lossy(), recipe.method().as_str(), url]));
    format!("run-{:012x}", hash >> 80)
}

/// Records hold values of this hash, so it is part of their format.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> [u8; 16] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part);
        // Text never holds this byte, so it keeps the parts apart.
        hash.update([0xff]);
    }
    let hash = hash.finalize();
    std::array::from_fn(|index| hash[index])
}
