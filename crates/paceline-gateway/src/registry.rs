//! A configuration brought to life: limiters, connection pools and callers' tokens.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use paceline_core::config::{KeySource, Upstream};
use paceline_core::model::AccountId;
use paceline_engine::{Engine, Redis, Setup, Start, WhenLost};

use crate::auth::Auth;
use crate::config;
use crate::config::{Caller, Config};
use crate::jobs::Webhook;
use crate::listener::ConnectionSettings;
use crate::oauth::TokenClient;
use crate::problem::{Code, Problem};
use crate::telemetry::{Recorder, Telemetry};
use crate::upstream::{Connector, Pool};

/// Where counts and renewed tokens are kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataFolder {
    pub path: PathBuf,
    /// The user chose it, so it is an error if it cannot be used. The default is given up with a warning.
    pub chosen: bool,
}

pub(crate) struct Registry {
    pub providers: Vec<Provider>,
    pub auth: Auth,
    pub connection_settings: Arc<ConnectionSettings>,
    pub webhooks: BTreeMap<String, Webhook>,
    /// For jobs, and for the rows of `send`.
    pub keep_trying: Duration,
}

pub(crate) struct Provider {
    pub name: String,
    pub upstream: Upstream,
    /// The `Host` of every request, unless each customer has its own.
    pub origin: Option<(http::uri::Authority, HeaderValue)>,
    pub engine: Arc<Engine>,
    pub telemetry: Arc<Telemetry>,
    pub pool: Arc<Pool>,
}

/// A registry for which nothing can fail any more, and for which nothing running has been changed yet.
pub(crate) struct Prepared {
    registry: Registry,
    changes: Vec<(Arc<Engine>, Setup)>,
}

/// Finds what `serve` would find wrong: keys, tokens and certificates that cannot be read.
pub fn check(config: &Config) -> Result<(), String> {
    crate::jobs::JobService::check(config)?;
    config.redis.as_ref().map(paceline_engine::check_redis).transpose()?;
    Registry::prepare(&Config { redis: None, ..config.clone() }, None, None).map(drop)
}

impl Registry {
    pub fn prepare(
        config: &Config,
        data: Option<&DataFolder>,
        running: Option<&Self>,
    ) -> Result<Prepared, String> {
        config.redis.as_ref().map(paceline_engine::check_redis).transpose()?;
        let auth = Auth::new(config)?;
        let tls = config.tls.as_ref().map(crate::tls::acceptor).transpose()?;
        let connection_settings = Arc::new(ConnectionSettings { tls, timeout: config.caller_timeout });
        let webhooks = Webhook::all(config)?;
        let mut prepared = Prepared {
            registry: Self {
                providers: Vec::new(),
                auth,
                connection_settings,
                webhooks,
                keep_trying: config.jobs.keep_trying.0,
            },
            changes: Vec::new(),
        };
        for provider in &config.providers {
            let same_host = |it: &&Provider| it.upstream.host() == provider.upstream.host();
            let running = running.and_then(|registry| registry.provider(&provider.name)).filter(same_host);
            prepared
                .add(provider, data, config.redis.as_ref(), running)
                .map_err(|cause| format!("the provider `{}`: {cause}", provider.name))?;
        }
        if let Some(running) = running {
            running.warn_of_renames(&prepared.registry);
        }
        Ok(prepared)
    }

    /// A provider's counts go by its name and its host.
    fn warn_of_renames(&self, new: &Self) {
        for old in self.providers.iter().filter(|old| new.provider(&old.name).is_none()) {
            let is_heir = |it: &&Provider| {
                it.upstream.host() == old.upstream.host() && self.provider(&it.name).is_none()
            };
            for heir in new.providers.iter().filter(is_heir) {
                tracing::warn!(
                    provider = heir.name,
                    "counts start afresh, since those so far were kept for `{}`",
                    old.name
                );
            }
        }
    }

    pub fn provider(&self, name: &str) -> Option<&Provider> {
        self.providers.iter().find(|provider| provider.name == name)
    }

    /// The provider of that name, if there is one. It is an error if the caller may not use it.
    pub fn provider_for(&self, caller: Option<&Caller>, name: &str) -> Result<Option<&Provider>, Problem> {
        match self.provider(name) {
            Some(_) if caller.is_some_and(|caller| !caller.may_use(name)) => {
                Err(Problem::new(Code::Forbidden, format!("add `{name}` to this caller's `providers`")))
            }
            provider => Ok(provider),
        }
    }

    pub fn providers_of(&self, caller: Option<&Caller>) -> impl Iterator<Item = &Provider> {
        self.providers.iter().filter(move |provider| caller.is_none_or(|it| it.may_use(&provider.name)))
    }

    /// For the bodies of waiting calls, and as much again for those in flight.
    pub fn body_budget(&self) -> usize {
        let each = self.providers.iter().map(|provider| {
            let rules = &provider.engine.setup().rules;
            rules.queue.bytes.saturating_add(rules.queue.bytes.max(256 << 20))
        });
        each.fold(0, usize::saturating_add)
    }
}

impl Prepared {
    fn add(
        &mut self,
        provider: &config::Provider,
        data: Option<&DataFolder>,
        redis: Option<&Redis>,
        running: Option<&Provider>,
    ) -> Result<(), String> {
        let config::Provider { name, upstream, rules, .. } = provider;
        let needs_tls =
            upstream.tls || rules.keys.iter().any(|key| matches!(key.source, KeySource::OAuth(_)));
        let connector = Connector::new(needs_tls, rules.ca_file.as_deref(), rules.connect_timeout)?;
        let kept = running.map(|running| &running.pool).filter(|pool| pool.connector().is_like(&connector));
        let pool = kept.cloned().unwrap_or_else(|| Pool::new(connector));

        // The host is in the name, so that a sandbox and production never share counts.
        let stem = format!("{name}-{:08x}", u64::from(AccountId::of(upstream.host())) >> 32);
        let issuer = TokenClient::new(Arc::clone(&pool), data.map(|data| data.path.join("tokens")));
        let setup = || {
            let previous = running.map(|running| running.engine.setup());
            Setup::new(rules.clone(), Some(Arc::new(issuer.clone())), previous.as_deref())
        };
        let recorder = Arc::new(Recorder::new(name));
        let redis = redis.map(|it| Redis { when_lost: it.when_lost.or(Some(WhenLost::Share)), ..it.clone() });
        let start = Start {
            name: name.clone(),
            observer: Some(Arc::clone(&recorder) as _),
            redis,
            ..Start::default()
        };
        let mut rollups = data.map(|data| data.path.join("rollups").join(format!("{stem}.json")));
        let engine = match (running, data) {
            (Some(running), _) => {
                self.changes.push((running.engine.clone(), setup()?));
                Ok(running.engine.clone())
            }
            (None, Some(data)) => {
                let file = data.path.join("ledgers").join(format!("{stem}.jsonl"));
                match Engine::start(setup()?, Start { state_file: Some(file), ..start.clone() }) {
                    Err(error) if !data.chosen => {
                        tracing::warn!(provider = name, "counts will not survive a restart: {error}");
                        rollups = None;
                        Engine::start(setup()?, start)
                    }
                    built => built,
                }
            }
            (None, None) => Engine::start(setup()?, start),
        };
        let engine = engine?;
        let kept = running.map(|running| Arc::clone(&running.telemetry));
        self.registry.providers.push(Provider {
            name: name.clone(),
            origin: crate::upstream::origin(upstream, ""),
            upstream: upstream.clone(),
            telemetry: kept.unwrap_or_else(|| Telemetry::new(recorder, engine.clone(), rollups)),
            engine,
            pool,
        });
        Ok(())
    }

    pub fn commit(self) -> Registry {
        for (engine, setup) in self.changes {
            engine.reconfigure(setup);
        }
        self.registry.providers.iter().for_each(|provider| provider.telemetry.activate());
        self.registry
    }
}
