//! A provider's known rules, from a built-in file or the user's own.

use itertools::Itertools;
use toml::Spanned;

use crate::config::{ConfigError, Flaw, KeyHeader, Layer, Settings, closest, from_toml, unwritten};
use crate::rules::Rules;
use crate::signal::{preset_names, preset_text};

/// Reads a file that the configuration names. The core cannot do that itself.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Result<String, String>;

#[derive(Clone, Debug)]
pub struct Preset {
    settings: Settings,
    pub rules: Rules,
}

impl Preset {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let settings: Settings = from_toml(text)?;
        if let Some(preset) = &settings.preset {
            let message = "a preset cannot name another; remove `preset`";
            return Err(ConfigError::at(text, Some(preset.span()), message));
        }
        let rules =
            Rules::compile(&settings).map_err(|(span, message)| ConfigError::at(text, span, message))?;
        Ok(Self { settings, rules })
    }

    /// Finds a built-in preset by its name, or reads one whose name ends in `.toml`.
    pub fn find(name: &str, read_file: ReadFile<'_>) -> Result<Self, String> {
        let is_file = name.to_ascii_lowercase().ends_with(".toml");
        let text = if is_file { read_file(name)? } else { Self::built_in(name)?.to_owned() };
        Self::parse(&text).map_err(|error| format!("in the preset {name}, {error}"))
    }

    /// The text of a built-in preset.
    pub fn built_in(name: &str) -> Result<&'static str, String> {
        preset_text(&name.to_ascii_lowercase()).ok_or_else(|| {
            let guess = closest(name, preset_names()).map(|meant| format!(" (did you mean `{meant}`?)"));
            let (guess, names) = (guess.unwrap_or_default(), preset_names().join(", "));
            format!("there is no preset `{name}`{guess}; name a .toml file, or one of: {names}")
        })
    }

    /// The user's settings, with the preset filling in what they leave out.
    pub(super) fn under(mut self, mut user: Settings) -> Settings {
        if user.limits.is_some() {
            // Whoever states their limits knows their plan better than a preset's first guess.
            self.settings.initial_limits = None;
        }
        if user.upstream.is_some() {
            // Their calls would be sent to the user's upstream.
            self.settings.hosts = None;
        }
        let has_limits = user.limits.is_some() || user.initial_limits.is_some() || user.concurrency.is_some();
        for route in self.settings.routes.iter_mut().map(Spanned::get_mut) {
            route.is_from_preset = true;
            // What the user sets for the whole provider holds on the preset's routes too.
            route.exempt.take_if(|_| has_limits);
            route.rewrite_bodies.take_if(|_| user.rewrite_bodies.is_some());
            // Where a preset turns reuse off, it knows of a harm.
            route.coalesce.take_if(|is_on| *is_on && user.coalesce.is_some());
            route.cache.take_if(|cache| cache.0.is_some() && user.cache.is_some());
        }
        user.dialect = user.dialect.map(|ours| ours.over(self.settings.dialect.take().unwrap_or_default()));
        // The preset's places mean nothing in the user's file, so its errors point at `preset`.
        if let Some(span) = user.preset.as_ref().map(Spanned::span) {
            let routes = std::mem::take(&mut self.settings.routes).into_iter();
            self.settings.routes =
                routes.map(|route| Spanned::new(span.clone(), route.into_inner())).collect();
        }
        let is_account_from_written = user.account_from.is_some();
        let mut settings = user.over(self.settings);
        if !is_account_from_written {
            settings.fit_account_from_to_keys();
        }
        settings
    }
}

impl Settings {
    /// Reads the keys of one provider's table, written at the top level.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        from_toml(text)
    }

    /// Never empty. The first is the one that a key is sent in.
    pub(super) fn key_headers(&self) -> Vec<KeyHeader> {
        let written = self.key_header.as_ref().filter(|list| !list.is_empty());
        written.map_or_else(|| vec![KeyHeader::default()], |list| list.to_vec())
    }

    /// Whether `account_from` names a header that a held key replaces.
    pub(super) fn takes_account_from_key(&self) -> bool {
        let (Some(place), Some([_, ..])) = (&self.account_from, self.keys.as_deref()) else { return false };
        self.key_headers().iter().any(|header| place.get_ref().is_header(&header.name))
    }

    /// For a preset's `account_from`, which the user may not know of.
    fn fit_account_from_to_keys(&mut self) {
        if self.takes_account_from_key() {
            self.account_from = None;
        }
        let keys = self.keys.as_deref_mut().unwrap_or_default();
        // One name for all keys only says that they share their limits. It need not be a value that calls bring.
        let has_label = self.upstream.as_ref().is_some_and(|upstream| upstream.has_label());
        if self.account_from.is_some() && !has_label && keys.iter().map(|key| &key.account).all_equal() {
            keys.iter_mut().for_each(|key| key.is_bound = false);
        }
    }

    pub fn set_preset(&mut self, name: &str) {
        self.preset = Some(unwritten(name.to_owned()));
    }

    /// `text` is what the settings were read from, for the line of an error.
    pub fn into_rules(self, text: &str, read_file: ReadFile<'_>) -> Result<Rules, ConfigError> {
        let rules = self.with_preset(read_file).and_then(|settings| Rules::compile(&settings));
        rules.map_err(|(span, message)| ConfigError::at(text, span.filter(|span| !span.is_empty()), message))
    }

    pub fn with_preset(mut self, read_file: ReadFile<'_>) -> Result<Self, Flaw> {
        if let Some(name) = &self.preset {
            let preset =
                Preset::find(name.get_ref(), read_file).map_err(|message| (Some(name.span()), message))?;
            self = preset.under(self);
        }
        self.take_upstream_from_keys();
        Ok(self)
    }
}
