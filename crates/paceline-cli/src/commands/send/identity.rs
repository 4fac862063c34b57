//! How a later run knows a request again.
//!
//! One request can be written in several ways: as a whole URL, as a path below `--upstream`, or as a path that
//! starts with a provider's name. All are the same request, so a run may move from flags to a configuration.

use paceline_core::config::Upstream;
use sha2::{Digest, Sha256};

use super::recipe::{Filled, Templates};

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

    /// The values of `--url` that a run of these requests may have been started with. The whole URL is first.
    pub fn urls(&self) -> Vec<String> {
        // A gateway's upstream is not known.
        let [(origin, base), _, ..] = &self.spellings[..] else { return Vec::new() };
        let rest = self.rest(&self.path);
        let whole = format!("{origin}{}", join(base, rest));
        if self.prefix == 0 { vec![whole] } else { vec![whole, join("", rest), self.path.clone()] }
    }
}

fn join(start: &str, rest: &str) -> String {
    let slash = if start.is_empty() && !rest.starts_with('/') { "/" } else { "" };
    format!("{start}{slash}{rest}")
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
