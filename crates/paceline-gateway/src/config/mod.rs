//! The gateway's configuration file: its own settings, and a table for each provider.

mod access;
mod jobs;
mod postgres;
mod provider;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use paceline_core::config::{
    Address, ConfigError, Flaw, HostName, Secret, Settings, Size, Timeout, from_toml, unwritten,
};
use paceline_core::rules::ReadFile;
use paceline_engine::Redis;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use toml::Spanned;

pub use self::access::{Caller, Tls};
use self::access::{CallerTable, check_admin_exposure, check_exposure};
pub use self::jobs::{JobSettings, Webhook};
pub use self::postgres::Postgres;
pub use self::provider::Provider;

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    /// `None` where the file does not say, and the default port is taken only if it is free.
    pub admin: Option<SocketAddr>,
    pub proxy: Option<SocketAddr>,
    /// Under `paceline run`: the settings of each host that no provider takes.
    pub other_hosts: Option<Box<Settings>>,
    pub data: Option<PathBuf>,
    /// `-` is standard error.
    pub access_log: Option<PathBuf>,
    pub redis: Option<Redis>,
    pub postgres: Option<Postgres>,
    pub allowed_hosts: Vec<String>,
    pub callers: Vec<Caller>,
    pub admin_token: Option<Secret>,
    pub tls: Option<Tls>,
    pub caller_timeout: Duration,
    pub cache_bytes: usize,
    pub providers: Vec<Provider>,
    pub jobs: JobSettings,
    pub webhooks: BTreeMap<String, Webhook>,
    /// The only provider is served at the root path, with no name before it.
    pub at_root: bool,
}

/// The gateway's own settings as flags and variables give them. Each stands in for a key that the file lacks.
#[derive(Clone, Default)]
pub struct Given {
    pub listen: Option<Address>,
    pub admin: Option<Address>,
    pub proxy: Option<Address>,
    pub observe: bool,
    pub access_log: Option<PathBuf>,
    /// For `paceline run`: what its flags say of every host.
    pub run: Option<Settings>,
    pub allowed_hosts: Vec<HostName>,
    /// Of one caller, named `default`, who may use everything.
    pub token: Option<Secret>,
    pub admin_token: Option<Secret>,
    pub tls: Option<Tls>,
    pub redis: Option<Redis>,
    pub postgres: Option<Postgres>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Paceline configuration", extend("required" = ["providers"]))]
struct File {
    /// Where callers connect. Beyond loopback it needs callers or allowed_hosts.
    #[schemars(with = "Option<Address>", extend("default" = "127.0.0.1:8429"))]
    listen: Option<Spanned<Address>>,
    /// The dashboard, metrics and control. Default 127.0.0.1:8430, if that is free.
    #[schemars(with = "Option<Address>")]
    admin: Option<Spanned<Address>>,
    /// A port for HTTPS_PROXY, which takes calls to the providers' hosts alone. Beyond loopback it needs callers
    /// or allowed_hosts.
    #[schemars(with = "Option<Address>")]
    proxy: Option<Spanned<Address>>,
    /// For every provider that does not say: sends each call at once and once only, and reports what Paceline
    /// would have done.
    #[serde(default)]
    observe: bool,
    /// The folder for counts, renewed tokens and jobs.
    data: Option<PathBuf>,
    /// A file that gets one line of JSON for each call. "-" is standard error.
    access_log: Option<PathBuf>,
    /// Shares limits between gateways.
    redis: Option<Redis>,
    /// Shares jobs between gateways.
    postgres: Option<Postgres>,
    /// Host names that are accepted without a token, besides loopback's.
    #[serde(default)]
    allowed_hosts: Vec<HostName>,
    /// Who may call. With any caller, every call needs a token.
    #[serde(default)]
    callers: BTreeMap<String, CallerTable>,
    /// The token that the admin port asks for. Beyond loopback it needs one.
    admin_token: Option<Secret>,
    /// The certificate that every listener presents.
    tls: Option<Tls>,
    /// How long a caller may be slow or silent.
    #[schemars(extend("default" = "2min"))]
    caller_timeout: Option<Timeout>,
    /// The most memory that kept answers may take, for all providers together.
    #[schemars(extend("default" = "64MiB"))]
    cache_bytes: Option<Size>,
    /// The APIs, each served under its name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Settings>")]
    providers: BTreeMap<Spanned<String>, Settings>,
    /// Bounds on the job store.
    #[serde(default)]
    jobs: JobSettings,
    /// Where the results of jobs may go, named in Paceline-Notify.
    #[serde(default)]
    webhooks: BTreeMap<String, Webhook>,
    /// See [`Given::run`].
    #[serde(skip)]
    run: Option<Settings>,
}

impl File {
    fn or(mut self, given: Given) -> Self {
        self.listen = self.listen.or(given.listen.map(unwritten));
        self.admin = self.admin.or(given.admin.map(unwritten));
        self.proxy = self.proxy.or(given.proxy.map(unwritten));
        self.admin_token = self.admin_token.or(given.admin_token);
        self.tls = self.tls.or(given.tls);
        self.access_log = self.access_log.or(given.access_log);
        self.redis = self.redis.or(given.redis);
        self.postgres = self.postgres.or(given.postgres);
        if self.allowed_hosts.is_empty() {
            self.allowed_hosts = given.allowed_hosts;
        }
        if self.callers.is_empty() {
            self.callers.extend(given.token.map(|token| ("default".into(), token.into())));
        }
        for settings in self.providers.values_mut() {
            // The flag is for trying a configuration as it stands, so it outranks the file.
            settings.observe =
                if given.observe { Some(true) } else { settings.observe.or(self.observe.then_some(true)) };
        }
        match given.run {
            Some(flags) => {
                let observe = Some(given.observe || self.observe);
                self.for_run(Settings { observe, ..flags })
            }
            None => self,
        }
    }

    /// A run serves its own command alone, so one file can serve it and a gateway.
    fn for_run(self, flags: Settings) -> Self {
        let Self {
            admin,
            admin_token,
            data,
            access_log,
            redis,
            caller_timeout,
            cache_bytes,
            mut providers,
            ..
        } = self;
        for settings in providers.values_mut() {
            settings.listen = None;
            settings.max_wait = flags.max_wait.or(settings.max_wait);
        }
        // The program may leave an answer unread for as long as it likes.
        let caller_timeout = caller_timeout.or(Some(Timeout(Duration::from_secs(86_400))));
        Self {
            admin,
            admin_token,
            data,
            access_log,
            redis,
            caller_timeout,
            cache_bytes,
            providers,
            run: Some(flags),
            ..Self::default()
        }
    }
}

impl Config {
    pub const DEFAULT_LISTEN: SocketAddr = loopback(8429);
    pub const DEFAULT_ADMIN: SocketAddr = loopback(8430);

    /// Longer than common clients keep an idle connection, so that they close it first and never send
    /// a write into one that is closing.
    const DEFAULT_CALLER_TIMEOUT: Duration = Duration::from_secs(120);

    pub fn parse(text: &str, read_file: ReadFile<'_>) -> Result<Self, ConfigError> {
        Self::parse_with(text, Given::default(), read_file)
    }

    pub fn parse_with(text: &str, given: Given, read_file: ReadFile<'_>) -> Result<Self, ConfigError> {
        Self::check(from_toml::<File>(text).map_err(say_where_it_belongs)?.or(given), read_file)
            .map_err(|(span, message)| ConfigError::at(text, span.filter(|span| !span.is_empty()), message))
    }

    /// One provider at the root path, as the command line describes it.
    pub fn single(settings: Settings, given: Given, read_file: ReadFile<'_>) -> Result<Self, ConfigError> {
        let providers = BTreeMap::from([(unwritten("default".into()), settings)]);
        let file = File { providers, ..File::default() }.or(given);
        let config = Self::check(file, read_file).map_err(|(_, message)| ConfigError::new(message))?;
        Ok(Self { at_root: true, ..config })
    }

    /// The JSON Schema of the file, for editors.
    pub fn schema() -> Schema {
        let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
        let generator = settings.with_transform(RecursiveTransform(without_null)).into_generator();
        generator.into_root_schema_for::<File>()
    }

    /// Of every listener.
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    fn check(file: File, read_file: ReadFile<'_>) -> Result<Self, Flaw> {
        if file.providers.is_empty() && file.run.is_none() {
            let remedy = "add a table such as [providers.shop] with upstream = \"https://api.example.com\"";
            return Err((None, format!("no provider is configured; {remedy}")));
        }
        let at = |span| move |message| (Some(span), message);
        let guarded = !file.callers.is_empty() || !file.allowed_hosts.is_empty();
        let mut taken =
            vec![file.listen.as_ref().map_or(Self::DEFAULT_LISTEN, |address| address.get_ref().0)];
        if let Some(admin) = &file.admin {
            check_admin_exposure(admin.get_ref().0, file.admin_token.is_some()).map_err(at(admin.span()))?;
            take_port(&mut taken, admin.get_ref().0).map_err(at(admin.span()))?;
        }
        if let Some(proxy) = &file.proxy {
            let address = proxy.get_ref().0;
            check_exposure(address, guarded).and(take_port(&mut taken, address)).map_err(at(proxy.span()))?;
        }
        let mut providers = Vec::new();
        for (name, settings) in file.providers {
            let span = settings.listen.as_ref().map_or(name.span(), Spanned::span);
            let provider = Provider::check(&name, settings, file.run.is_some(), read_file)?;
            if let Some(address) = provider.listen {
                check_exposure(address, guarded).and(take_port(&mut taken, address)).map_err(at(span))?;
            }
            providers.push(provider);
        }
        if let Some(listen) = &file.listen {
            check_exposure(listen.get_ref().0, guarded).map_err(at(listen.span()))?;
        }
        let callers =
            file.callers.into_iter().map(|(name, table)| Caller::check(name, table, &mut providers));
        let callers = callers.collect::<Result<_, _>>()?;
        Ok(Self {
            listen: file.listen.map_or(Self::DEFAULT_LISTEN, |address| address.into_inner().0),
            admin: file.admin.map(|address| address.into_inner().0),
            proxy: file.proxy.map(|address| address.into_inner().0),
            other_hosts: file.run.map(|flags| provider::check_other_hosts(flags, read_file)).transpose()?,
            data: file.data,
            access_log: file.access_log,
            redis: file.redis,
            postgres: file.postgres,
            allowed_hosts: file.allowed_hosts.into_iter().map(|host| host.0).collect(),
            callers,
            admin_token: file.admin_token,
            tls: file.tls,
            caller_timeout: file.caller_timeout.map_or(Self::DEFAULT_CALLER_TIMEOUT, |timeout| timeout.0),
            cache_bytes: file.cache_bytes.map_or(64 << 20, |size| size.0),
            providers,
            jobs: file.jobs,
            webhooks: file.webhooks,
            at_root: false,
        })
    }
}

/// For an unknown key that another table does have, where a guess at its spelling would mislead.
fn say_where_it_belongs(mut error: ConfigError) -> ConfigError {
    let Some((key, _)) = error.message.strip_prefix("unknown key `").and_then(|rest| rest.split_once('`'))
    else {
        return error;
    };
    let schema = Config::schema().to_value();
    let own = &schema["properties"];
    let place = match (own.get(key), own["providers"]["additionalProperties"]["properties"].get(key)) {
        (Some(_), None) => "at the top of the file, before any [table]",
        (None, Some(_)) if error.message.contains("`providers`") => "under [providers.NAME]",
        _ => return error,
    };
    error.message = format!("unknown key `{key}` here; it belongs {place}");
    error
}

/// TOML has no null: an optional key is left out.
fn without_null(schema: &mut Schema) {
    for key in ["type", "enum"] {
        if let Some(choices) = schema.get_mut(key).and_then(|choices| choices.as_array_mut()) {
            choices.retain(|choice| !choice.is_null() && choice != "null");
        }
    }
}

const fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), port)
}

fn take_port(taken: &mut Vec<SocketAddr>, address: SocketAddr) -> Result<(), String> {
    if address.port() != 0 && taken.contains(&address) {
        return Err(format!("the gateway already listens on {address}; choose another port"));
    }
    taken.push(address);
    Ok(())
}

/// Where counts and renewed tokens are kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataFolder {
    pub path: PathBuf,
    /// The user chose it, so it is an error if it cannot be used. The default is given up with a warning.
    pub chosen: bool,
}
