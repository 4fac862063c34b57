//! Listeners and connections: starting, reloading and draining.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use paceline::BoxError;
use paceline_core::config::Config;
use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::jobs::{JobDesk, JobSender};
use crate::metrics::spans;
use crate::proxy::{self, Budget, Entrance};
use crate::site::{DataFolder, Site};

/// Past this, or past the 100 fields that hyper allows, a request is answered 431.
const MOST_HEADER_BYTES: usize = 64 << 10;
/// For a request's head, and for an idle connection. It is longer than common clients keep theirs,
/// so they close first and never send a write into a connection that we are closing.
const CALLER_TIMEOUT: Duration = Duration::from_secs(120);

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

/// What all connections share.
pub(crate) struct Shared {
    site: RwLock<Arc<Site>>,
    pub budget: Arc<Budget>,
    pub permits: crate::api::Permits,
    pub jobs: JobDesk,
    pub stopping: CancellationToken,
}

impl Shared {
    pub fn site(&self) -> Arc<Site> {
        Arc::clone(&self.site.read())
    }
}

/// A running gateway.
pub struct Gateway {
    shared: Arc<Shared>,
    data: DataFolder,
    /// As configured, to tell whether a reload would need other listeners.
    addresses: Vec<(Entrance, SocketAddr)>,
    admin_setting: Option<SocketAddr>,
    listen: SocketAddr,
    own_ports: Vec<(Entrance, SocketAddr)>,
    admin: Option<SocketAddr>,
    connections: TaskTracker,
}

impl Gateway {
    /// Serves nothing unless everything in the configuration can be used.
    pub async fn start(config: &Config, data: DataFolder) -> Result<Self, StartError> {
        let addresses = entrances(config);
        let mut listeners = Vec::new();
        for (entrance, address) in &addresses {
            listeners.push((entrance.clone(), bind(*address)?));
        }
        let admin = match bind(config.admin.unwrap_or(Config::DEFAULT_ADMIN)) {
            Err(error) if config.admin.is_none() => {
                tracing::warn!("running without the admin port: {error}");
                None
            }
            admin => Some(admin?),
        };
        spans::start().map_err(StartError::Config)?;
        let site = Site::prepare(config, Some(&data), None).map_err(StartError::Config)?.commit();
        let jobs = JobDesk::open(config, &data).await.map_err(StartError::Config)?;
        let budget = Arc::new(Budget::new(site.body_budget()));
        let shared = Arc::new(Shared {
            site: RwLock::new(Arc::new(site)),
            budget,
            permits: Default::default(),
            jobs,
            stopping: CancellationToken::new(),
        });

        shared.jobs.start(JobSender(Arc::clone(&shared)));
        let gateway = Self {
            listen: listeners[0].1.1,
            own_ports: listeners[1..]
                .iter()
                .map(|(entrance, (_, address))| (entrance.clone(), *address))
                .collect(),
            admin: admin.as_ref().map(|(_, address)| *address),
            shared,
            data,
            addresses,
            admin_setting: config.admin,
            connections: TaskTracker::new(),
        };
        for (entrance, (listener, _)) in listeners {
            let door = Arc::new((Arc::clone(&gateway.shared), entrance));
            let service = service_fn(move |request| {
                let door = Arc::clone(&door);
                async move { Ok::<_, Infallible>(proxy::handle(&door.0, &door.1, request).await) }
            });
            tokio::spawn(accept(
                listener,
                service,
                gateway.shared.stopping.clone(),
                gateway.connections.clone(),
            ));
        }
        if let Some((listener, _)) = admin {
            // It serves through the drain, so that readiness can say no.
            let service = TowerToHyperService::new(crate::admin::router(Arc::clone(&gateway.shared)));
            tokio::spawn(accept(listener, service, CancellationToken::new(), TaskTracker::new()));
        }
        Ok(gateway)
    }

    pub fn listen(&self) -> SocketAddr {
        self.listen
    }

    /// Where a provider is served at the root path, if it has a `listen` of its own.
    pub fn own_port(&self, provider: &str) -> Option<SocketAddr> {
        let wanted = Entrance::Provider(provider.into());
        self.own_ports.iter().find(|(entrance, _)| *entrance == wanted).map(|(_, address)| *address)
    }

    pub fn admin(&self) -> Option<SocketAddr> {
        self.admin
    }

    /// Applies a new configuration whole, or not at all. Counts, queues and connections are kept.
    pub fn reload(&self, config: &Config, data: &DataFolder) -> Result<(), String> {
        if entrances(config) != self.addresses || config.admin != self.admin_setting || *data != self.data {
            return Err(
                "`listen`, `admin` and `data` cannot change in a reload; restart to change them".into()
            );
        }
        let site = Site::prepare(config, Some(data), Some(&self.shared.site()))?.commit();
        self.shared.budget.resize(site.body_budget());
        *self.shared.site.write() = Arc::new(site);
        self.shared.jobs.reload(config);
        Ok(())
    }

    /// Stops accepting, lets calls finish, and saves the counts. `hurry` cuts the wait short.
    pub async fn drain(self, hurry: impl Future<Output = ()>) {
        let site = self.shared.site();
        self.shared.stopping.cancel();
        self.connections.close();
        let in_time = async {
            tokio::time::sleep(DRAIN_QUEUE).await;
            site.providers.iter().for_each(|provider| provider.limiter.stop_waiting());
            tokio::time::sleep(DRAIN - DRAIN_QUEUE).await;
        };
        tokio::select! {
            _ = async { tokio::join!(self.connections.wait(), self.shared.jobs.stop()) } => {}
            () = in_time => tracing::warn!(connections = self.connections.len(), "stopping with calls still in flight"),
            () = hurry => {}
        }
        site.providers.iter().for_each(|provider| provider.limiter.close());
        site.providers.iter().for_each(|provider| provider.insight.close());
        spans::flush();
    }
}

fn entrances(config: &Config) -> Vec<(Entrance, SocketAddr)> {
    let main = match config.providers.first().filter(|_| config.at_root) {
        Some(only) => Entrance::Provider(only.name.clone()),
        None => Entrance::All,
    };
    let own =
        config.providers.iter().filter_map(|it| Some((Entrance::Provider(it.name.clone()), it.listen?)));
    std::iter::once((main, config.listen)).chain(own).collect()
}

fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let listen = || {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        // Held calls each keep a connection, and a batch opens thousands at once.
        let listener = socket.listen(4096)?;
        listener.local_addr().map(|address| (listener, address))
    };
    listen().map_err(|error| StartError::Listen(address, error))
}

async fn accept<S, B>(
    listener: TcpListener,
    service: S,
    stopping: CancellationToken,
    connections: TaskTracker,
) where
    S: Service<http::Request<Incoming>, Response = http::Response<B>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(CALLER_TIMEOUT).max_header_size(MOST_HEADER_BYTES);
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        let Ok((mut stream, _)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection"))
        else {
            // Out of descriptors, most likely. Calls that end will free some.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Without it a small answer can wait for an acknowledgement; failing to set it only costs that.
        let _ = stream.set_nodelay(true);
        let (http, service, stopping) = (http.clone(), service.clone(), stopping.child_token());
        connections.spawn(async move {
            {
                let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
                // A connection's errors are the caller's own doing, and it has gone.
                if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
                    connection.as_mut().graceful_shutdown();
                    let _ = connection.await;
                }
            }
            stopping.run_until_cancelled(crate::linger::close(stream)).await;
        });
    }
}
