//! A gateway's life: starting, reloading and draining.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::TaskTracker;

use crate::config::{Config, DataFolder};
use crate::ingress::forward::{ForwardProxy, Mode, SavedAuthority};
use crate::ingress::{Proxy, Shared};
use crate::job_service::JobService;
use crate::net::{ConnectionLimit, Connections, Cores, Listener};
use crate::pipeline::{Boxed, ListenerKind};
use crate::registry::Registry;
use crate::telemetry::JobsLeft;
use crate::telemetry::findings::{Code, Finding};
use crate::telemetry::metrics::spans;

/// Waiting calls get this long to be sent after a stop is asked for, and calls in flight until
/// `DRAIN` to end. Both fit in the 30 seconds that Kubernetes allows before it kills.
const DRAIN_QUEUE: Duration = Duration::from_secs(15);
const DRAIN: Duration = Duration::from_secs(28);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Something that the configuration names cannot be used.
    #[error("{0}")]
    Config(String),
    #[error("cannot listen on {0}: {1}; stop what is using it, or choose another address")]
    Listen(SocketAddr, std::io::Error),
}

/// Finds what `serve` would find wrong: keys, tokens and certificates that cannot be read.
pub fn check(config: &Config) -> Result<(), String> {
    JobService::check(config)?;
    config.redis.as_ref().map(paceline_engine::check_redis).transpose()?;
    Registry::build(&Config { redis: None, ..config.clone() }, None, None).map(drop)
}

/// A running gateway.
pub struct Gateway {
    shared: Arc<Shared>,
    /// As it started, without its providers: the settings that only a restart can change.
    started_with: (Config, DataFolder),
    listener_kinds: Vec<(ListenerKind, SocketAddr)>,
    /// As they were bound, the main one first.
    ports: Vec<(ListenerKind, SocketAddr)>,
    admin: Option<SocketAddr>,
    proxy: Option<(SocketAddr, Arc<SavedAuthority>)>,
    connections: TaskTracker,
    /// Kept here, since connections outlive their listener in a drain.
    cores: Arc<Cores>,
}

impl Gateway {
    /// Serves nothing unless everything in the configuration can be used.
    pub fn start(config: &Config, data: DataFolder) -> Boxed<'_, Result<Self, StartError>> {
        Box::pin(Self::open(config, data))
    }

    async fn open(config: &Config, data: DataFolder) -> Result<Self, StartError> {
        let (callers_limit, admin_limit) = ConnectionLimit::for_callers_and_admin();
        let mut listeners = Vec::new();
        for (kind, address) in listener_kinds(config) {
            listeners.push((kind, bind(address)?));
        }
        let admin = match bind(config.admin.unwrap_or(Config::DEFAULT_ADMIN)) {
            Err(error) if config.admin.is_none() => {
                tracing::warn!("running without the admin port: {error}");
                None
            }
            admin => Some(admin?),
        };
        let proxy = match config.proxy {
            Some(address) => {
                let listener = bind(address)?;
                Some((
                    listener,
                    Arc::new(SavedAuthority::open(&data.path, config).map_err(StartError::Config)?),
                ))
            }
            None => None,
        };
        spans::start().map_err(StartError::Config)?;
        let registry = Registry::for_gateway(config, &data, None).map_err(StartError::Config)?;
        let jobs = JobService::open(config, &data).await.map_err(StartError::Config)?;
        let shared = Arc::new(Shared::new(registry, jobs));
        if let Ok(jobs) = shared.jobs.get() {
            jobs.start(Arc::clone(&shared) as _);
        }

        let gateway = Self {
            ports: listeners.iter().map(|(kind, listener)| (kind.clone(), listener.address)).collect(),
            admin: admin.as_ref().map(|listener| listener.address),
            proxy: proxy.as_ref().map(|(listener, authority)| (listener.address, Arc::clone(authority))),
            shared: Arc::clone(&shared),
            started_with: (Config { providers: Vec::new(), ..config.clone() }, data),
            listener_kinds: listener_kinds(config),
            connections: TaskTracker::new(),
            cores: Arc::new(Cores::start(callers_limit.count)),
        };
        let (stopping, open) = (shared.stopping.clone(), gateway.connections.clone());
        let latest = Arc::clone(&shared);
        let settings = move || Arc::clone(&latest.registry().connection_settings);
        let connections =
            Connections { limit: callers_limit, cores: Arc::clone(&gateway.cores), stopping, open };
        for (kind, listener) in listeners {
            let port = Proxy { shared: Arc::clone(&shared), kind };
            tokio::spawn(listener.serve(port, settings.clone(), connections.clone()));
        }
        if let Some((listener, authority)) = proxy {
            let port = ForwardProxy { shared: Arc::clone(&shared), mode: Mode::Gateway(authority) };
            tokio::spawn(listener.serve(port, settings, connections));
        }
        if let Some(listener) = admin {
            serve_admin(listener, &shared, admin_limit);
        }
        Ok(gateway)
    }

    /// The forward proxy's address, and the file of the certificate that its callers must trust.
    pub fn proxy(&self) -> Option<(SocketAddr, PathBuf)> {
        self.proxy.as_ref().map(|(address, authority)| (*address, authority.certificate_file()))
    }

    /// For each provider whose calls are only observed: what Paceline would have done, and its advice.
    pub fn observations(&self) -> Vec<(String, Finding)> {
        let registry = self.shared.registry();
        let findings =
            registry.providers().filter(|provider| provider.engine.observes).flat_map(|provider| {
                let findings = provider.telemetry.status(JobsLeft::default(), false).findings;
                findings.into_iter().map(|finding| (provider.name.clone(), finding))
            });
        findings.filter(|(_, finding)| finding.code == Code::Observing).collect()
    }

    pub fn listen(&self) -> SocketAddr {
        self.ports[0].1
    }

    /// Where a provider is served at the root path, if it has a `listen` of its own.
    pub fn own_port(&self, provider: &str) -> Option<SocketAddr> {
        let wanted = ListenerKind::Provider(provider.into());
        self.ports[1..].iter().find(|(kind, _)| *kind == wanted).map(|(_, address)| *address)
    }

    pub fn admin(&self) -> Option<SocketAddr> {
        self.admin
    }

    /// Applies a new configuration whole, or not at all. Counts, queues and connections are kept.
    pub fn reload(&self, config: &Config, data: &DataFolder) -> Result<(), String> {
        let (old, old_data) = &self.started_with;
        let fixed = [
            (self.listener_kinds != listener_kinds(config), "`listen`"),
            (old.admin != config.admin, "`admin`"),
            (old.proxy != config.proxy, "`proxy`"),
            (old.tls.is_some() != config.tls.is_some(), "whether there is `tls`"),
            (old_data != data, "`data`"),
            (old.redis != config.redis, "`redis`"),
            (old.postgres != config.postgres, "`postgres`"),
        ];
        if let Some((_, setting)) = fixed.into_iter().find(|(differs, _)| *differs) {
            return Err(format!("{setting} cannot change in a reload; restart to change it"));
        }
        self.shared.set_registry(Registry::for_gateway(config, data, Some(&self.shared.registry()))?);
        self.shared.jobs.reload(config);
        // The rest has taken effect, and the old certificate is still good for the old hosts.
        if let Some(Err(error)) = self.proxy.as_ref().map(|(_, authority)| authority.cover(config)) {
            tracing::error!("{error}");
        }
        Ok(())
    }

    /// Stops accepting, lets calls finish, and saves the counts. `hurry` cuts the wait short.
    pub async fn drain(self, hurry: impl Future<Output = ()>) {
        let registry = self.shared.registry();
        self.shared.stopping.cancel();
        self.connections.close();
        let in_time = async {
            tokio::time::sleep(DRAIN_QUEUE).await;
            registry.stop_waiting();
            tokio::time::sleep(DRAIN - DRAIN_QUEUE).await;
        };
        tokio::select! {
            _ = async { tokio::join!(self.connections.wait(), self.shared.jobs.stop()) } => {}
            () = in_time => tracing::warn!(connections = self.connections.len(), "stopping with calls still in flight"),
            () = hurry => {}
        }
        registry.close();
        registry.providers().for_each(|provider| provider.telemetry.close());
        spans::flush();
    }
}

fn listener_kinds(config: &Config) -> Vec<(ListenerKind, SocketAddr)> {
    let own =
        config.providers.iter().filter_map(|it| Some((ListenerKind::Provider(it.name.clone()), it.listen?)));
    std::iter::once((ListenerKind::main(config), config.listen)).chain(own).collect()
}

/// It serves through a drain, so that readiness can say no.
pub(crate) fn serve_admin(listener: Listener, shared: &Arc<Shared>, limit: Arc<ConnectionLimit>) {
    let (cores, stopping, open) = Default::default();
    let (router, shared) = (crate::admin::router(Arc::clone(shared)), Arc::clone(shared));
    let settings = move || Arc::clone(&shared.registry().connection_settings);
    tokio::spawn(listener.serve(router, settings, Connections { limit, cores, stopping, open }));
}

pub(crate) fn bind(address: SocketAddr) -> Result<Listener, StartError> {
    Listener::bind(address).map_err(|error| StartError::Listen(address, error))
}
