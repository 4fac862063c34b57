//! Where the rows go: from `--url` and the other flags to a gateway, or to one provider's rules.

use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use paceline_core::model::Unit;
use paceline_gateway::config::{Config, DataFolder, Provider};

use super::identity::Target;
use super::recipe::Recipe;
use crate::client::BaseUrl;
use crate::source::Source;

pub struct Destination {
    pub mode: Mode,
    pub target: Target,
    /// The upstream, or the gateway's URL.
    base: String,
    pub data: DataFolder,
    /// The data folder, had no configuration named one.
    pub data_of_flags: PathBuf,
    /// What becomes of `PACELINE_KEY`, if it is set and may be meant for the rows.
    pub key_notice: Option<String>,
}

pub enum Mode {
    Gateway(BaseUrl),
    /// With only the provider that is used, so that no other's keys need to be at hand.
    Alone(Box<Config>),
}

impl Destination {
    pub fn of(recipe: &Recipe, gateway: Option<&BaseUrl>, source: &Source) -> Result<Self, String> {
        let (origin, path) = split(recipe.url.trim())?;
        let data_of_flags = source.data_folder(None).path;
        if let Some(gateway) = gateway {
            if origin.is_some() {
                return Err(
                    "with --gateway, --url is the path that you would call on it, such as /shop/items".into(),
                );
            }
            return Ok(Self {
                mode: Mode::Gateway(gateway.clone()),
                // Without the port, since a gateway may come back on another.
                target: Target::at(gateway.host(), &path),
                base: gateway.to_string(),
                data: source.data_folder(None),
                data_of_flags,
                key_notice: None,
            });
        }

        let mut source = origin.map_or_else(|| source.clone(), |origin| source.for_url(origin, &path));
        // The gateway's keys replace a caller's, and whoever wrote a header means that one.
        let has_key = if recipe.gives_a_key() { Ok(false) } else { source.take_key() };
        let (mut config, data) = source.load()?;
        let mut names = config.providers.iter().map(|it| format!("/{}/ or {}", it.name, it.upstream));
        let unknown = format!("--url belongs to no provider; start it with {}", names.join(", "));
        let prefix_of = |it: &Provider| if config.at_root { String::new() } else { format!("/{}", it.name) };
        let below = |it: &Provider| match origin {
            Some(origin) => {
                rest_of(&format!("{}{path}", origin.to_ascii_lowercase()), &it.upstream.to_string())
            }
            None => rest_of(&path, &prefix_of(it)),
        };
        let matching = config.providers.iter().filter_map(|provider| Some((provider, below(provider)?)));
        let (provider, rest) = matching.min_by_key(|(_, rest)| rest.len()).ok_or(unknown)?;
        let target = Target::below(&provider.upstream, &prefix_of(provider), &rest);
        let base = provider.upstream.to_string();
        let key_notice = match has_key {
            Ok(true) => Some(format!("the key for {} is PACELINE_KEY", provider.upstream.host())),
            Ok(false) => None,
            Err(cause) => Some(cause.into()),
        };

        config.providers = vec![provider.clone()];
        config.admin_token = None;
        config.tls = None;
        config.callers.clear();
        config.webhooks.clear();
        Ok(Self { mode: Mode::Alone(Box::new(config)), target, base, data, data_of_flags, key_notice })
    }

    /// For showing.
    pub fn url(&self, path: &str) -> String {
        format!("{}{}", self.base, self.target.rest(path))
    }

    /// What the provider's own limits on requests allow, where they are known here.
    pub fn least_time(&self, rows: usize) -> Duration {
        let Mode::Alone(config) = &self.mode else { return Duration::ZERO };
        let times = config.providers.iter().flat_map(|provider| {
            let rules = &provider.rules;
            let each = rows.div_ceil(rules.accounts.len().max(1)) as u64;
            let groups = rules.scope_keys.iter().filter_map(|key| rules.limit_set.groups.get(&key.group));
            let limits = groups.flat_map(|group| &group.limits);
            let limits = limits.filter(|limit| limit.unit() == Unit::REQUESTS && !limit.provisional);
            limits.map(move |limit| limit.rate.time_for(each.saturating_sub(limit.capacity())))
        });
        times.max().unwrap_or_default().into()
    }
}

/// A URL's origin, if it has one, and the rest. The text is never quoted back: it may hold a key.
fn split(url: &str) -> Result<(Option<&str>, String), String> {
    if url.starts_with('/') {
        return Ok((None, url.into()));
    }
    let host_start = url.find("://").ok_or("--url must start with https://, http:// or /")? + 3;
    let (origin, rest) =
        url.split_at(url[host_start..].find(['/', '?']).map_or(url.len(), |at| host_start + at));
    if origin.contains('{') {
        return Err("a row cannot choose the host in --url; put placeholders in the path or the query".into());
    }
    Ok((Some(origin), format!("{}{rest}", if rest.starts_with('/') { "" } else { "/" })))
}

/// What follows `start`, if that ends between two segments.
fn rest_of(text: &str, start: &str) -> Option<String> {
    text.strip_prefix(start).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?'])).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_url_lets_a_row_choose_the_host() {
        let pieces = ["https://", "://", "a.test", "/", "?", "#", "@", "{{a}}", "é", "日"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let url: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let Ok((origin, path)) = split(&url) else { continue };
            assert!(path.starts_with('/') && origin.is_none_or(|origin| !origin.contains('{')), "{url}");
        }
    }
}
