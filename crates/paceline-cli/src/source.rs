//! Where a gateway's configuration comes from: a file, or flags for one provider.

use std::path::{Path, PathBuf};

use paceline_core::config::{Address, Config, Count, KeySource, Secret, Settings, Upstream};
use paceline_core::limit::Rate;
use paceline_gateway::DataFolder;

pub const USUAL_FILE: &str = "paceline.toml";

#[derive(clap::Args, Clone)]
pub struct Source {
    /// The configuration file [default: paceline.toml]
    #[arg(long, short, value_name = "FILE", conflicts_with = "single")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    single: Single,
    /// Where counts and renewed tokens are kept [default: the file's `data`, else $PACELINE_DATA, else
    /// the platform's data folder]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
}

#[derive(clap::Args, Clone)]
#[group(id = "single")]
#[command(next_help_heading = "Without a file, one provider at the root path")]
struct Single {
    /// The API's base URL
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// A provider's known rules: a name such as github, or a .toml file
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// A limit, such as 60/min; may be given more than once
    #[arg(long, value_name = "RATE")]
    limit: Vec<Rate>,
    /// The most calls in flight at once
    #[arg(long, value_name = "CALLS", value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: Option<u32>,
    /// A private CA to trust besides the platform's, in PEM form
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Where callers connect [default: 127.0.0.1:8429]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<Address>,
    /// The admin port [default: 127.0.0.1:8430]
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<Address>,
}

impl Source {
    pub fn load(&self) -> Result<(Config, DataFolder), String> {
        let Single { upstream, preset, limit, concurrency, ca_file, listen, admin } = &self.single;
        let is_single = upstream.is_some() || preset.is_some();
        let has_flags = !limit.is_empty()
            || concurrency.is_some()
            || ca_file.is_some()
            || listen.is_some()
            || admin.is_some();
        let config = match &self.config {
            Some(path) => read_file(path)?,
            None if is_single => self.single.config()?,
            None if !has_flags && Path::new(USUAL_FILE).exists() => read_file(Path::new(USUAL_FILE))?,
            None => return Err("say what to serve: --upstream URL, --preset NAME, or --config FILE".into()),
        };
        let data = self.data_folder(config.data.clone());
        Ok((config, data))
    }

    /// Takes the upstream from a URL where no flag names one. A preset's routes lie below its base path.
    pub fn for_url(&self, origin: &str, path: &str) -> Self {
        let mut source = self.clone();
        if self.config.is_none() && self.single.upstream.is_none() {
            let preset = self.single.config().ok().and_then(|mut config| config.providers.pop());
            let base =
                preset.map(|it| it.upstream.base_path).filter(|base| path.starts_with(&format!("{base}/")));
            source.single.upstream = Some(format!("{origin}{}", base.unwrap_or_default()));
        }
        source
    }

    pub fn data_folder(&self, configured: Option<PathBuf>) -> DataFolder {
        // An image sets the variable for everyone, so the user's own file outranks it.
        let from_variable =
            || std::env::var_os("PACELINE_DATA").filter(|path| !path.is_empty()).map(PathBuf::from);
        let chosen = self.data.clone().or(configured).or_else(from_variable);
        let usual = || {
            dirs::data_local_dir().map_or_else(|| "paceline-data".into(), |folder| folder.join("paceline"))
        };
        DataFolder { chosen: chosen.is_some(), path: chosen.unwrap_or_else(usual) }
    }
}

impl Single {
    fn config(&self) -> Result<Config, String> {
        let mut settings = Settings {
            // Parsed here and not by clap, which would print a URL with a password in it.
            upstream: self.upstream.as_deref().map(str::parse::<Upstream>).transpose()?,
            limits: (!self.limit.is_empty()).then(|| self.limit.iter().map(|rate| (*rate).into()).collect()),
            concurrency: self.concurrency.map(Count),
            ca_file: self.ca_file.clone(),
            ..Settings::default()
        };
        self.preset.as_deref().inspect(|name| settings.set_preset(name));
        Config::single(settings, self.listen, self.admin, &|path| read(Path::new(path)))
            .map_err(|error| error.to_string())
    }
}

pub fn read(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => format!("{} is not UTF-8 text; save it as UTF-8", path.display()),
        _ => format!("cannot read {}: {error}", path.display()),
    })
}

/// Paths in the file are relative to its folder, so it means the same from wherever it is run.
pub fn read_file(path: &Path) -> Result<Config, String> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let parsed = Config::parse(&read(path)?, &|name| read(&folder.join(name)));
    let mut config = parsed.map_err(|error| format!("{}, {error}", path.display()))?;
    let mut paths: Vec<&mut PathBuf> = config.data.iter_mut().collect();
    let mut secrets: Vec<&mut Secret> = config.callers.iter_mut().map(|caller| &mut caller.token).collect();
    for rules in config.providers.iter_mut().map(|provider| &mut provider.rules) {
        paths.extend(&mut rules.ca_file);
        for key in &mut rules.keys {
            match &mut key.source {
                KeySource::Fixed(secret) => secrets.push(secret),
                KeySource::OAuth(client) => {
                    secrets.extend(client.client_secret.iter_mut().chain(&mut client.refresh_token))
                }
                KeySource::Command { program, .. } => {
                    // A bare name is looked up in PATH.
                    if let Some(name) = program.first_mut().filter(|name| name.contains('/')) {
                        *name = folder.join(&*name).to_string_lossy().into_owned();
                    }
                }
            }
        }
    }
    for webhook in config.webhooks.values_mut() {
        paths.extend(&mut webhook.ca_file);
        secrets.push(&mut webhook.secret);
    }
    paths.extend(secrets.into_iter().filter_map(|secret| match secret {
        Secret::File(path) => Some(path),
        Secret::Env(_) => None,
    }));
    paths.into_iter().for_each(|path| *path = folder.join(&*path));
    Ok(config)
}
