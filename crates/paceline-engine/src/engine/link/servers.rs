//! Connects to Redis, however it is deployed. No error repeats a URL, which may hold a password.

use std::time::Duration;

use itertools::Itertools;
use paceline_core::config::StoreUrl;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisError,
    RedisFuture, RedisResult, TlsCertificates, TlsMode, Value,
};

use super::settings::{Redis, Topology};
use crate::keys::{read_secret, read_url};

/// Longer than a wait for messages.
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(1500);

/// A sentinel is asked this often whether it has named another master. It is well within a lease.
const ASK_SENTINELS_EVERY: Duration = Duration::from_millis(250);

/// By a part of the error's text, in lower case. The first that fits is given.
const REMEDIES: [(&str, &str); 7] = [
    ("noperm", "allow the user the keys and commands that docs/fleet.md lists"),
    ("noauth", "check `username` and `password`"),
    ("authentication", "check `username` and `password`"),
    ("certificaterequired", "set `tls-auth-clients no` on the server"),
    ("certificate", "check the host's name, and give a private CA as `ca_file`"),
    ("readonly", "name the master, or its `sentinels`"),
    ("not found in sentinel", "check `master`, and that the sentinels can reach it"),
];

pub(crate) struct Servers {
    deployment: Deployment,
    /// Hosts and ports alone.
    pub addresses: String,
    /// The server of the last connection.
    master: Option<ConnectionAddr>,
}

enum Deployment {
    One(Box<Client>),
    Sentinel(Box<SentinelClient>),
    Cluster(Box<ClusterClient>),
}

#[derive(Clone)]
pub(super) enum Connection {
    One(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// What the settings add to each URL.
struct Access {
    username: Option<String>,
    password: Option<String>,
    certificates: Option<TlsCertificates>,
}

fn address(url: &StoreUrl) -> Result<ConnectionInfo, String> {
    read_url(url)?.into_connection_info().map_err(|_| {
        "a URL cannot be read; write redis://HOST:PORT, or rediss:// for TLS, and put a password in `password`".into()
    })
}

fn is_tls(server: &ConnectionInfo) -> bool {
    matches!(server.addr(), ConnectionAddr::TcpTls { .. })
}

impl Servers {
    /// Reads the secrets and files that the settings name, and connects to nothing yet.
    pub fn new(settings: &Redis) -> Result<Self, String> {
        Self::read(settings).map_err(|cause| format!("`redis`: {cause}"))
    }

    fn read(settings: &Redis) -> Result<Self, String> {
        let urls = match &settings.servers {
            Topology::One(url) => std::slice::from_ref(url),
            Topology::Sentinel { sentinels: urls, .. } | Topology::Cluster(urls) => urls,
        };
        let servers: Vec<_> = urls.iter().map(address).collect::<Result<_, _>>()?;
        let first = servers.first().cloned().ok_or("name a server")?;
        if is_tls(&first) {
            // It fails only if the program has chosen a provider already.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        } else if settings.ca_file.is_some() {
            return Err("`ca_file` is for TLS; write the URL with rediss://".into());
        }
        let read_ca = |path| {
            let pem = std::fs::read(path).map_err(|error| format!("cannot read its `ca_file`: {error}"))?;
            Ok::<_, String>(TlsCertificates { client_tls: None, root_cert: Some(pem) })
        };
        let access = Access {
            username: settings.username.clone(),
            password: settings.password.as_ref().map(read_secret).transpose()?,
            certificates: settings.ca_file.as_ref().map(read_ca).transpose()?,
        };
        let addresses = servers.iter().map(|it| it.addr().to_string()).join(", ");
        match &settings.servers {
            Topology::One(_) => access.one(first),
            Topology::Sentinel { master, .. } => access.sentinel(&servers, &first, master),
            Topology::Cluster(_) => access.cluster(servers),
        }
        .map(|deployment| Self { deployment, addresses, master: None })
        .map_err(|error| error.to_string())
    }

    /// One connection for requests, and one to wait for messages on. Sentinels are asked anew each time.
    pub(super) async fn connect(&mut self) -> RedisResult<(Connection, Connection)> {
        let client = match &mut self.deployment {
            Deployment::One(client) => Client::clone(client),
            Deployment::Sentinel(sentinels) => sentinels.async_get_client().await?,
            Deployment::Cluster(cluster) => {
                let connect = async || cluster.get_async_connection().await.map(Connection::Cluster);
                return tokio::try_join!(connect(), connect());
            }
        };
        self.master = Some(client.get_connection_info().addr().clone());
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(RESPONSE_TIMEOUT));
        let connect =
            async || client.get_multiplexed_async_connection_with_config(&config).await.map(Connection::One);
        tokio::try_join!(connect(), connect())
    }

    /// Ends when the sentinels name another master. After a planned failover the old one goes on
    /// taking writes for some seconds, while nodes that start go to the new one.
    pub(super) async fn superseded(&mut self, should_ask: impl Fn() -> bool) -> RedisError {
        let Deployment::Sentinel(sentinels) = &mut self.deployment else {
            return std::future::pending().await;
        };
        loop {
            tokio::time::sleep(ASK_SENTINELS_EVERY).await;
            if should_ask()
                && let Ok(named) = sentinels.async_get_client().await
                && self.master.as_ref() != Some(named.get_connection_info().addr())
            {
                return (ErrorKind::Client, "the sentinels have named another master").into();
            }
        }
    }

    /// What failed, on one line, and what to look at.
    pub(super) fn explain(&self, error: &RedisError) -> String {
        let cause = error.to_string().split_whitespace().join(" ");
        let known = REMEDIES.iter().find(|(sign, _)| cause.to_ascii_lowercase().contains(sign));
        let usual = "check that Redis runs there, and that the URL has rediss:// exactly if it speaks TLS";
        let remedy = known.map_or(usual, |(_, remedy)| remedy);
        format!("{}: {cause}; {remedy}", self.addresses)
    }
}

impl Access {
    fn log_in(&self, server: ConnectionInfo) -> ConnectionInfo {
        let mut login = server.redis_settings().clone();
        if let Some(name) = &self.username {
            login = login.set_username(name);
        }
        if let Some(password) = &self.password {
            login = login.set_password(password);
        }
        server.set_redis_settings(login)
    }

    fn one(self, server: ConnectionInfo) -> RedisResult<Deployment> {
        let server = self.log_in(server);
        match self.certificates {
            Some(certificates) => Client::build_with_tls(server, certificates),
            None => Client::open(server),
        }
        .map(|client| Deployment::One(Box::new(client)))
    }

    /// A sentinel's own login is in its URL.
    fn sentinel(
        self,
        all: &[ConnectionInfo],
        first: &ConnectionInfo,
        master: &str,
    ) -> RedisResult<Deployment> {
        let addresses = all.iter().map(|sentinel| sentinel.addr().clone());
        let mut builder = SentinelClientBuilder::new(addresses, master, SentinelServerType::Master)?;
        if let Some(name) = first.redis_settings().username() {
            builder = builder.set_client_to_sentinel_username(name);
        }
        if let Some(password) = first.redis_settings().password() {
            builder = builder.set_client_to_sentinel_password(password);
        }
        if let Some(name) = self.username {
            builder = builder.set_client_to_redis_username(name);
        }
        if let Some(password) = self.password {
            builder = builder.set_client_to_redis_password(password);
        }
        if is_tls(first) {
            builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
        }
        if let Some(certificates) = self.certificates {
            builder = builder.set_client_to_sentinel_certificates(certificates.clone());
            builder = builder.set_client_to_redis_certificates(certificates);
        }
        builder.build().map(|client| Deployment::Sentinel(Box::new(client)))
    }

    fn cluster(self, nodes: Vec<ConnectionInfo>) -> RedisResult<Deployment> {
        let builder = ClusterClient::builder(nodes.into_iter().map(|node| self.log_in(node)));
        // Enough to follow a slot that has moved. After a failure, a new session does better than a late request.
        let mut builder = builder.retries(2).response_timeout(RESPONSE_TIMEOUT);
        if let Some(certificates) = self.certificates {
            builder = builder.certs(certificates);
        }
        builder.build().map(|client| Deployment::Cluster(Box::new(client)))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a redis::Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::One(connection) => connection.req_packed_command(command),
            Self::Cluster(connection) => connection.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a redis::Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::One(connection) => connection.req_packed_commands(commands, offset, count),
            Self::Cluster(connection) => connection.req_packed_commands(commands, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::One(connection) => connection.get_db(),
            Self::Cluster(connection) => connection.get_db(),
        }
    }
}
