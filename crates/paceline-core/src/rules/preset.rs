//! A provider's known rules, from a built-in file or the user's own.

use itertools::Itertools;
use toml::Spanned;

use crate::config::{ConfigError, Flaw, Layer, Settings, closest, from_toml, unwritten};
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
        let text = match preset_text(&name.to_ascii_lowercase()) {
            Some(text) => text.to_owned(),
            None if name.to_ascii_lowercase().ends_with(".toml") => read_file(name)?,
            None => {
                let guess = closest(name, preset_names()).map(|meant| format!(" (did you mean `{meant}`?)"));
                let names = preset_names().join(", ");
                let guess = guess.unwrap_or_default();
                return Err(format!(
                    "there is no preset `{name}`{guess}; name a .toml file, or one of: {names}"
                ));
            }
        };
        Self::parse(&text).map_err(|error| format!("in the preset {name}, {error}"))
    }

    /// The user's settings, with the preset filling in what they leave out.
    pub(super) fn under(mut self, user: Settings) -> Settings {
        if user.limits.is_some() {
            // Whoever states their limits knows their plan better than a preset's first guess.
            self.settings.initial_limits = None;
        }
        if user.keys.is_some() {
            self.settings.account_from = None;
        }
        // The preset's places mean nothing in the user's file, so its errors point at `preset`.
        if let Some(span) = user.preset.as_ref().map(Spanned::span) {
            let routes = std::mem::take(&mut self.settings.routes).into_iter();
            self.settings.routes =
                routes.map(|route| Spanned::new(span.clone(), route.into_inner())).collect();
        }
        user.over(self.settings)
    }
}

impl Settings {
    /// Reads the keys of one provider's table, written at the top level.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        from_toml(text)
    }

    pub fn set_preset(&mut self, name: &str) {
        self.preset = Some(unwritten(name.to_owned()));
    }

    /// `text` is what the settings were read from, for the line of an error.
    pub fn into_rules(self, text: &str, read_file: ReadFile<'_>) -> Result<Rules, ConfigError> {
        let rules = self.with_preset(read_file).and_then(|settings| Rules::compile(&settings));
        rules.map_err(|(span, message)| ConfigError::at(text, span.filter(|span| !span.is_empty()), message))
    }

    pub fn with_preset(self, read_file: ReadFile<'_>) -> Result<Self, Flaw> {
        let Some(name) = &self.preset else { return Ok(self) };
        let preset =
            Preset::find(name.get_ref(), read_file).map_err(|message| (Some(name.span()), message))?;
        Ok(preset.under(self))
    }
}
