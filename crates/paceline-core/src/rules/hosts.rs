//! The rules for a host that a program calls under `paceline run`.

use std::sync::LazyLock;
use std::time::Duration;

use super::ReadFile;
use crate::config::{AccountFrom, Flaw, HostPattern, Origin, Period, Settings, unwritten};
use crate::signal::{preset_names, preset_text};

/// A program that is run this way is a job, and would rather wait than fail.
pub const RUN_MAX_WAIT: Duration = Duration::from_secs(600);

/// Hosts that follow a preset's rules besides its upstream. Each is counted by itself.
const OTHER_HOSTS: [(&str, &str); 3] = [
    ("sellingpartnerapi-{region}.amazon.com", "amazon-sp-api"),
    ("api.etsy.com", "etsy"),
    ("api.twitter.com", "twitter"),
];

/// The built-in preset for a host, if there is one.
pub fn preset_for(origin: &Origin) -> Option<&'static str> {
    static HOSTS: LazyLock<Vec<(HostPattern, &str)>> = LazyLock::new(|| {
        let upstreams = preset_names().filter_map(|name| {
            let upstream = Settings::parse(preset_text(name)?).ok()?.upstream?;
            Some((upstream.host().parse().ok()?, name))
        });
        upstreams
            .chain(OTHER_HOSTS.iter().filter_map(|(host, name)| Some((host.parse().ok()?, *name))))
            .collect()
    });
    HOSTS.iter().find(|(pattern, _)| pattern.matches(origin)).map(|(_, name)| *name)
}

impl Settings {
    /// As [`Settings::with_preset`], with the defaults of `paceline run`.
    pub fn for_run(mut self, read_file: ReadFile<'_>) -> Result<Self, Flaw> {
        // A preset's own `max_wait` is for callers whose timeout Paceline cannot hold off.
        self.max_wait.get_or_insert(Period(RUN_MAX_WAIT));
        // A limit that the user wrote must not be multiplied by the number of keys.
        let has_limits = self.limits.is_some()
            || self.concurrency.is_some()
            || self
                .routes
                .iter()
                .any(|it| it.get_ref().limits.is_some() || it.get_ref().concurrency.is_some());
        let mut settings = self.with_preset(read_file)?;
        if !has_limits && settings.keys.as_ref().is_none_or(Vec::is_empty) {
            settings.account_from.get_or_insert(unwritten(AccountFrom::Credential));
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preset_is_found_by_its_host() {
        let cases = [
            ("https://api.openai.com", Some("openai")),
            ("https://acme.myshopify.com", Some("shopify")),
            ("https://sellingpartnerapi-eu.amazon.com", Some("amazon-sp-api")),
            ("https://api.twitter.com", Some("twitter")),
            ("https://github.com", None),
            ("https://api.openai.com.example.test", None),
        ];
        for (url, preset) in cases {
            assert_eq!(preset_for(&Origin::of(&url.parse().unwrap()).unwrap()), preset, "{url}");
        }
    }

    #[test]
    fn credentials_are_told_apart_unless_the_user_has_said_how_to_count() {
        let account_from = |text| {
            let settings = Settings::parse(text).unwrap().for_run(&|_| Err(String::new())).unwrap();
            settings.account_from.map(toml::Spanned::into_inner)
        };
        assert_eq!(account_from(""), Some(AccountFrom::Credential));
        assert_eq!(account_from("preset = 'stripe'"), Some(AccountFrom::Credential));
        assert_eq!(account_from("preset = 'telegram'"), Some(AccountFrom::Segment(0)));
        assert_eq!(account_from("limits = ['5/s']"), None);
        assert_eq!(account_from("keys = [{ env = 'KEY' }]"), None);
    }
}
