//! Reads the URL. No error quotes any of it, since a mistyped password can land in any part.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::PostgresSettings;
use super::tls::{self, Trust};

/// For each host, so that a dead one leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

const FORM: &str = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any @, / or ? in the user, \
    password or parameters percent-encoded; docs/jobs.md lists the parameters";

pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    pub fn new(settings: &PostgresSettings) -> Result<Self, String> {
        let (mut config, trust) = parse(&settings.url, settings.ca_file.clone())
            .map_err(|remedy| format!("the `postgres` URL cannot be used; {remedy}"))?;
        if let Some(password) = &settings.password {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("paceline");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        // Of several hosts, only the primary will do.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(Self { config, tls: tls::connector(&trust)? })
    }
}

/// The driver knows neither `sslrootcert` nor the modes that verify, so both are taken out for it.
fn parse(url: &str, mut ca_file: Option<PathBuf>) -> Result<(Config, Trust), &'static str> {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://")).ok_or(FORM)?;
    if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
        return Err(FORM);
    }
    let (place, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut mode, mut others, mut names_roots) = (None, Vec::new(), ca_file.is_some());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sslmode", value)) => mode = Some(value),
            Some(("sslrootcert", value)) => {
                names_roots = true;
                if ca_file.is_none() && value != "system" {
                    ca_file = Some(percent_decode_str(value).decode_utf8_lossy().into_owned().into());
                }
            }
            _ => others.push(pair),
        }
    }
    let mut config: Config = format!("{place}?{}", others.join("&")).parse().map_err(|_| FORM)?;
    if config.get_hosts().is_empty() {
        return Err(FORM);
    }
    let (mode, trust) = match (mode, ca_file) {
        (Some("disable"), _) => (SslMode::Disable, Trust::Anyone),
        (None | Some("prefer"), _) if !names_roots => (SslMode::Prefer, Trust::Anyone),
        (Some("require"), _) if !names_roots => (SslMode::Require, Trust::Anyone),
        (Some("require" | "verify-ca"), Some(path)) => (SslMode::Require, Trust::Issuer(path)),
        (Some("verify-ca"), None) => return Err("`sslmode=verify-ca` needs `postgres.ca_file`"),
        (None | Some("prefer" | "require" | "verify-full"), path) => {
            (SslMode::Require, path.map_or(Trust::Platform, Trust::IssuerAndName))
        }
        _ => return Err("write an `sslmode` of disable, prefer, require, verify-ca or verify-full"),
    };
    config.ssl_mode(mode);
    Ok((config, trust))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_authority_is_never_ignored_unless_tls_is_off() {
        let ca = || PathBuf::from("my ca.pem");
        for (query, ca_file, expected) in [
            ("", None, (SslMode::Prefer, Trust::Anyone)),
            ("sslmode=require", None, (SslMode::Require, Trust::Anyone)),
            ("sslmode=verify-full", None, (SslMode::Require, Trust::Platform)),
            ("sslmode=require&sslrootcert=system", None, (SslMode::Require, Trust::Platform)),
            ("", Some(ca()), (SslMode::Require, Trust::IssuerAndName(ca()))),
            ("sslmode=prefer", Some(ca()), (SslMode::Require, Trust::IssuerAndName(ca()))),
            ("sslrootcert=my%20ca.pem&sslmode=require", None, (SslMode::Require, Trust::Issuer(ca()))),
            ("sslmode=disable", Some(ca()), (SslMode::Disable, Trust::Anyone)),
        ] {
            let (config, trust) = parse(&format!("postgres://u@db/jobs?{query}"), ca_file).unwrap();
            assert_eq!((config.get_ssl_mode(), trust), expected, "{query}");
        }
    }

    #[test]
    fn the_rest_of_the_url_reaches_the_driver() {
        let url = "postgresql://u:p%40ss@a:1,b:2/jobs?sslmode=verify-full&application_name=shop";
        let (config, _) = parse(url, None).unwrap();
        assert_eq!((config.get_password(), config.get_ports()), (Some(&b"p@ss"[..]), &[1, 2][..]));
        assert_eq!(config.get_application_name(), Some("shop"));
    }

    #[test]
    fn a_url_whose_password_could_be_taken_for_another_part_is_refused() {
        for url in [
            "postgres://u:se@cret@db/jobs",
            "postgres://u:se/cret@db/jobs",
            "postgres://db/jobs?password=se@cret",
            "postgres://u:secret/jobs",
            "postgres://db/jobs?secret=1",
            "postgres://db/jobs?sslmode=secret",
            "postgres://",
            "mysql://u:secret@db/jobs",
        ] {
            assert!(parse(url, None).is_err(), "{url}");
        }
    }
}
