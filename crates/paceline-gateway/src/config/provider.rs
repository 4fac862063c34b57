//! One provider of a configuration, or of a host that a program has called.

use std::net::SocketAddr;
use std::time::Duration;

use paceline_core::config::{Flaw, HostPattern, Origin, Settings, Timeout, Upstream};
use paceline_core::rules::{ReadFile, Rules, preset_for};
use toml::Spanned;

#[derive(Clone, Debug)]
pub struct Provider {
    pub name: String,
    pub upstream: Upstream,
    pub listen: Option<SocketAddr>,
    /// Those whose calls it takes as a proxy. It is never empty.
    pub hosts: Vec<HostPattern>,
    /// Such a call goes to the host that it names, and not to the upstream.
    pub follows_host: bool,
    pub rules: Rules,
}

impl Provider {
    pub(super) fn check(
        name: &Spanned<String>,
        mut settings: Settings,
        is_for_run: bool,
        read_file: ReadFile<'_>,
    ) -> Result<Self, Flaw> {
        let here = |message: String| (Some(name.span()), message);
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !name.get_ref().starts_with(|c: char| c.is_ascii_alphanumeric())
            || !name.get_ref().bytes().all(is_plain)
        {
            let message = "a provider's name is part of a URL; use letters, digits, `-`, `_` and `.`";
            return Err(here(message.into()));
        }
        // A preset's upstream must not get the calls, or the keys, that are meant for the user's own hosts.
        let own_host = settings.hosts.iter().flatten().next().filter(|_| settings.upstream.is_none());
        let follows_host = own_host.is_some();
        if let Some(host) = own_host {
            settings.upstream = Some(host.to_upstream().map_err(here)?);
        }
        let settings =
            if is_for_run { settings.for_run(read_file) } else { settings.with_preset(read_file) }?;
        let rules =
            Rules::compile(&settings).map_err(|(span, message)| (span.or(Some(name.span())), message))?;
        let remedy = "give one, such as \"https://api.example.com\"";
        let missing = || here(format!("the provider `{name}` has no upstream; {remedy}"));
        let upstream = settings.upstream.ok_or_else(missing)?;
        let hosts = settings.hosts.filter(|hosts| !hosts.is_empty());
        Ok(Self {
            name: name.get_ref().clone(),
            listen: settings.listen.map(|address| address.into_inner().0),
            hosts: hosts.unwrap_or_else(|| vec![HostPattern::of_upstream(&upstream)]),
            follows_host,
            upstream,
            rules,
        })
    }

    /// For a host that no configured provider takes. `settings` are [`Config::other_hosts`](super::Config).
    pub(crate) fn of_host(origin: &Origin, settings: &Settings) -> Result<Self, String> {
        let upstream: Upstream = format!("https://{}", origin.authority).parse()?;
        let mut settings = Settings { upstream: Some(upstream.clone()), ..settings.clone() };
        if let Some(preset) = preset_for(origin).filter(|_| settings.preset.is_none()) {
            settings.set_preset(preset);
        }
        // The program has timeouts of its own, and its long poll or quiet stream worked without Paceline.
        let day = Timeout(Duration::from_secs(86_400));
        settings.response_timeout.get_or_insert(day);
        settings.idle_timeout.get_or_insert(day);
        let is_unknown_host = settings.preset.is_none();
        let rules = settings.for_run(&|_| Err(String::new())).and_then(|settings| Rules::compile(&settings));
        let mut rules = rules.map_err(|(_, message)| message)?;
        rules.is_unknown_host = is_unknown_host;
        Ok(Self {
            name: origin.authority.to_string(),
            listen: None,
            hosts: vec![HostPattern::of_upstream(&upstream)],
            follows_host: true,
            upstream,
            rules,
        })
    }
}

/// Finds any mistake before the command starts, and reads a preset's file once for all hosts.
pub(super) fn check_other_hosts(mut flags: Settings, read_file: ReadFile<'_>) -> Result<Box<Settings>, Flaw> {
    if flags.preset.is_some() {
        flags = flags.for_run(read_file)?;
        flags.set_preset("generic");
    }
    Rules::compile(&flags)?;
    Ok(Box::new(flags))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Given};

    fn of_host(url: &str, preset: Option<&str>) -> Provider {
        let mut flags = Settings::default();
        preset.iter().for_each(|name| flags.set_preset(name));
        let given = Given { run: Some(flags), ..Given::default() };
        let config = Config::parse_with("", given, &|_| Err(String::new())).unwrap();
        Provider::of_host(&Origin::of(&url.parse().unwrap()).unwrap(), &config.other_hosts.unwrap()).unwrap()
    }

    #[test]
    fn a_host_gets_its_own_preset_unless_a_flag_names_one() {
        assert!(of_host("https://api.stripe.com", None).rules.idempotency.is_some());
        assert!(of_host("https://api.shop.test", None).rules.idempotency.is_none());
        let rules = of_host("https://api.stripe.com", Some("aws")).rules;
        assert_eq!((rules.review_status, rules.idempotency.is_none()), (Some(422), true));
    }

    #[test]
    fn every_preset_suits_a_host_that_is_made_on_demand() {
        for name in paceline_core::signal::preset_names() {
            let provider = of_host("https://api.shop.test:8443", Some(name));
            assert_eq!(provider.upstream.to_string(), "https://api.shop.test:8443");
        }
    }

    #[test]
    fn a_presets_upstream_never_gets_the_calls_of_the_users_own_hosts() {
        let text = "[providers.git]\npreset = 'github'\nhosts = ['git.corp.test']";
        let provider = Config::parse(text, &|_| Err(String::new())).unwrap().providers.remove(0);
        assert_eq!((provider.upstream.host(), provider.follows_host), ("git.corp.test", true));
    }
}
