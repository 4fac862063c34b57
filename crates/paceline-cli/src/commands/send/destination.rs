//! Where the rows go: from `--url` and the other flags to a gateway, or to one provider's rules.

use itertools::Itertools;
use paceline_gateway::config::{Config, DataFolder, Provider};

use crate::client::BaseUrl;
use crate::source::Source;

pub struct Destination {
    pub mode: Mode,
    /// The URL's template, as a caller of the gateway would write it.
    pub path: String,
    /// What comes before a path in the request's URL, and how much of the path that replaces.
    base: (String, usize),
    pub data: DataFolder,
}

pub enum Mode {
    Gateway(BaseUrl),
    /// With only the provider that is used, so that no other's keys need to be at hand.
    Alone(Box<Config>),
}

impl Destination {
    pub fn of(url: &str, gateway: Option<&BaseUrl>, source: &Source) -> Result<Self, String> {
        let (origin, mut path) = split(url.trim())?;
        if let Some(gateway) = gateway {
            if origin.is_some() {
                return Err(
                    "with --gateway, --url is the path that you would call on it, such as /shop/items".into(),
                );
            }
            let (mode, base) = (Mode::Gateway(gateway.clone()), (gateway.to_string(), 0));
            return Ok(Self { mode, path, base, data: source.data_folder(None) });
        }

        let (mut config, data) = match origin {
            Some(origin) => source.for_url(origin, &path).load()?,
            None => source.load()?,
        };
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
        let (provider, prefix) = (provider.clone(), prefix_of(provider));
        path =
            format!("{prefix}{}{rest}", if prefix.is_empty() && !rest.starts_with('/') { "/" } else { "" });

        let base = (provider.upstream.to_string(), prefix.len());
        config.providers = vec![provider];
        config.admin_token = None;
        config.tls = None;
        config.callers.clear();
        config.webhooks.clear();
        Ok(Self { mode: Mode::Alone(Box::new(config)), path, base, data })
    }

    /// Tells a sandbox from production in a run's record. A gateway may come back on another port.
    pub fn place(&self) -> &str {
        match &self.mode {
            Mode::Gateway(gateway) => gateway.host(),
            Mode::Alone(_) => &self.base.0,
        }
    }

    /// For showing.
    pub fn url(&self, path: &str) -> String {
        format!("{}{}", self.base.0, &path[self.base.1..])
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
