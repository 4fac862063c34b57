//! Makes a limiter from code, from TOML, or from a preset.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use paceline_core::config::{Count, Period, Settings};
use paceline_engine::{Engine, Setup, Start};

use crate::event::{Adapter, Callback, Event};
use crate::limiter::Limiter;

/// Builds a [`Limiter`]. Settings made in code add to, or replace, those given as TOML.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Builder {{ preset: {preset:?}, limits: {limits:?}, .. }}")]
#[must_use]
pub struct Builder {
    toml: String,
    preset: Option<String>,
    limits: Vec<String>,
    concurrency: Option<u32>,
    max_wait: Option<Duration>,
    attempts: Option<u32>,
    #[cfg(feature = "redis")]
    redis: Option<String>,
    observer: Option<Callback>,
    start: Start,
}

/// A limiter that could not be built. Its text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BuildError(String);

impl Limiter {
    /// A builder with no limits. Such a limiter paces by what the provider's answers say.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Adds a limit, such as `"10/s"` or `"5000/hour"`.
    pub fn limit(mut self, limit: impl Into<String>) -> Self {
        self.limits.push(limit.into());
        self
    }

    /// The most calls in flight at once.
    pub fn concurrency(self, calls: u32) -> Self {
        Self { concurrency: Some(calls), ..self }
    }

    /// Starts from a provider's known rules: a built-in name such as `"github"`, or a `.toml` file.
    pub fn preset(self, name: impl Into<String>) -> Self {
        Self { preset: Some(name.into()), ..self }
    }

    /// Any of the keys of a `[providers.NAME]` table of the gateway's configuration, at the top level.
    pub fn toml(self, settings: impl Into<String>) -> Self {
        Self { toml: settings.into(), ..self }
    }

    /// The longest single wait, past which a call is deferred. The default is 60 seconds.
    pub fn max_wait(self, wait: Duration) -> Self {
        Self { max_wait: Some(wait), ..self }
    }

    /// The most attempts of one call, including the first. The default is 5.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// The name under which the limiter logs, and shares its budget through Redis.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.start.name = name.into();
        self
    }

    /// Keeps counts, pauses and learned limits in this file, so that they survive a restart or a crash.
    pub fn state_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.start.state_file = Some(path.into());
        self
    }

    /// Shares one budget with every limiter and gateway provider of the same [name](Builder::name).
    ///
    /// `setting` is a URL such as `redis://127.0.0.1:6379`, or the table of the gateway's `redis`
    /// setting in braces, such as `{ url = "rediss://cache:6380", password = { env = "REDIS_PASSWORD" } }`.
    /// While Redis is lost, a limiter with a [state file](Builder::state_file) spends its share and
    /// one without holds its calls, unless `when_lost` says otherwise.
    ///
    /// Dropping the last clone blocks until the others have been told, for half a second at most.
    /// Such a limiter goes by real time, so do not pause tokio's.
    #[cfg(feature = "redis")]
    pub fn redis(self, setting: impl Into<String>) -> Self {
        Self { redis: Some(setting.into()), ..self }
    }

    /// Calls `observer` for each wait, attempt and pause. It runs on the path of the call, so keep it quick.
    ///
    /// ```
    /// let limiter = paceline::Limiter::builder().observer(|event| {
    ///     if let paceline::Event::Attempted { refused: true, .. } = event {
    ///         eprintln!("refused");
    ///     }
    /// });
    /// ```
    pub fn observer(self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    /// For tests: the calendar reads `now` when the limiter is built, and then follows tokio's clock.
    pub fn clock(mut self, now: SystemTime) -> Self {
        self.start.wall = Some(now);
        self
    }

    /// For tests: makes jitter the same on every run.
    pub fn seed(mut self, seed: u64) -> Self {
        self.start.seed = Some(seed);
        self
    }

    /// Checks the settings, reads any keys and any saved state, and makes the limiter.
    pub fn build(mut self) -> Result<Limiter, BuildError> {
        let count = |name: &str, value: Option<u32>| match value {
            Some(0) => Err(BuildError(format!("`{name}` must be 1 or more"))),
            value => Ok(value.map(Count)),
        };
        let mut settings = Settings::parse(&self.toml).map_err(|error| BuildError(error.to_string()))?;
        for limit in &self.limits {
            settings.limits.get_or_insert_default().push(limit.parse().map_err(BuildError)?);
        }
        if let Some(name) = &self.preset {
            settings.set_preset(name);
        }
        settings.concurrency = count("concurrency", self.concurrency)?.or(settings.concurrency);
        settings.retry.attempts = count("attempts", self.attempts)?.or(settings.retry.attempts);
        settings.max_wait = self.max_wait.map(Period).or(settings.max_wait);
        let read = |path: &str| {
            std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))
        };
        let rules = settings.into_rules(&self.toml, &read).map_err(|error| BuildError(error.to_string()))?;
        #[cfg(feature = "redis")]
        if let Some(setting) = self.redis {
            self.start.redis =
                Some(setting.parse().map_err(|cause| BuildError(format!("`redis`: {cause}")))?);
        }
        self.start.observer =
            self.observer.map(|callback| Arc::new(Adapter(callback, rules.lanes.clone())) as _);
        Setup::new(rules, None, None)
            .and_then(|setup| Engine::start(setup, self.start))
            .map(Limiter::new)
            .map_err(BuildError)
    }
}
