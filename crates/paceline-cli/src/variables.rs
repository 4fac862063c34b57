//! The `PACELINE_*` variables that stand in for settings. An image or a unit sets them for everyone, so
//! flags and the user's own file outrank them. An empty one counts as unset, unless it is a token.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use paceline_core::config::{Secret, StoreUrl};
use paceline_engine::Redis;
use paceline_gateway::config::{Given, Postgres, Tls};

pub const TOKEN: &str = "PACELINE_TOKEN";
pub const ADMIN_TOKEN: &str = "PACELINE_ADMIN_TOKEN";
pub const CA_FILE: &str = "PACELINE_CA_FILE";

pub fn given() -> Result<Given, String> {
    let tls = match (path("PACELINE_TLS_CERT"), path("PACELINE_TLS_KEY")) {
        (Some(cert), Some(key)) => Some(Tls { cert: absolute(cert), key: absolute(key) }),
        (None, None) => None,
        _ => return Err("set both PACELINE_TLS_CERT and PACELINE_TLS_KEY, or neither".into()),
    };
    // Compose and the like leave a variable empty when its source is missing. That must not open the gateway.
    let token = |name: &str| std::env::var_os(name).map(|_| Secret::Env(name.into()));
    Ok(Given {
        listen: one("PACELINE_LISTEN")?,
        admin: one("PACELINE_ADMIN_LISTEN")?,
        proxy: one("PACELINE_PROXY")?,
        allowed_hosts: list("PACELINE_ALLOWED_HOSTS")?,
        token: token(TOKEN),
        admin_token: token(ADMIN_TOKEN),
        tls,
        access_log: path("PACELINE_ACCESS_LOG")
            .map(|file| if file == Path::new("-") { file } else { absolute(file) }),
        redis: secret("PACELINE_REDIS").map(|url| Redis::at(StoreUrl::Kept(url))),
        postgres: secret("PACELINE_POSTGRES").map(|url| Postgres {
            encryption_keys: Vec::from_iter(secret("PACELINE_ENCRYPTION_KEY")),
            ..Postgres::at(StoreUrl::Kept(url))
        }),
        ..Given::default()
    })
}

pub fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The flag comes first.
pub fn ca_file(flag: Option<&Path>) -> Option<PathBuf> {
    flag.map(Path::to_owned).or_else(|| path(CA_FILE))
}

pub fn secret(name: &str) -> Option<Secret> {
    path(name).map(|_| Secret::Env(name.into()))
}

pub fn one<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>, String> {
    path(name).map(|text| parse(name, &text.to_string_lossy())).transpose()
}

/// Separated by commas.
pub fn list<T: FromStr<Err: Display>>(name: &str) -> Result<Vec<T>, String> {
    let text: String = one(name)?.unwrap_or_default();
    text.split(',').filter(|item| !item.trim().is_empty()).map(|item| parse(name, item)).collect()
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error| format!("{name} is wrong: {error}"))
}

/// So that it is not taken to lie beside the configuration file.
fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}
