//! The authority of the `proxy` port. It is saved, so that callers go on trusting it after a restart, and its
//! certificate is good for the providers' hosts alone.

use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use paceline_engine::atomic_file;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::net::authority::Authority;

const FORMAT: u32 = 1;

pub(crate) struct SavedAuthority {
    pub authority: Authority,
    folder: PathBuf,
    saved: Mutex<Saved>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Saved {
    format: u32,
    /// In PEM form, as is the certificate.
    key: String,
    domains: Vec<String>,
    certificate: String,
}

impl SavedAuthority {
    pub fn open(data: &Path, config: &Config) -> Result<Self, String> {
        let folder = data.join("proxy");
        let file = folder.join("authority.json");
        let unusable = |cause: &dyn std::fmt::Display| {
            format!(
                "cannot use {}: {cause}; restore it, or remove it and give callers the new ca.pem",
                file.display()
            )
        };
        let saved = match std::fs::read(&file) {
            // The parser's own words could quote the key.
            Ok(text) => Some(serde_json::from_slice::<Saved>(&text).map_err(|_| unusable(&"it is damaged"))?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(unusable(&error)),
        };
        if saved.as_ref().is_some_and(|saved| saved.format != FORMAT) {
            return Err(unusable(&"a later release of Paceline wrote it"));
        }
        let authority =
            Authority::new(saved.as_ref().map(|it| it.key.as_str())).map_err(|it| unusable(&it))?;
        let opened = Self { authority, folder, saved: Mutex::new(saved.unwrap_or_default()) };
        opened.cover(config)?;
        Ok(opened)
    }

    pub fn certificate(&self) -> String {
        self.saved.lock().certificate.clone()
    }

    pub fn certificate_file(&self) -> PathBuf {
        self.folder.join("ca.pem")
    }

    /// Makes a new certificate if the hosts have changed. The key stays, so the old one is still good for its hosts.
    pub fn cover(&self, config: &Config) -> Result<(), String> {
        let hosts = config.providers.iter().flat_map(|provider| &provider.hosts);
        let domains = hosts.map(|host| host.domain().to_owned()).sorted().dedup().collect_vec();
        let mut saved = self.saved.lock();
        let cannot_write =
            |error| format!("cannot write in {}: {error}; check the data folder", self.folder.display());
        if saved.domains != domains {
            let certificate = self.authority.certificate(Some(&domains))?;
            let new = Saved { format: FORMAT, key: self.authority.key(), domains, certificate };
            let text = serde_json::to_vec(&new).map_err(io::Error::other).map_err(cannot_write)?;
            atomic_file::replace(&self.folder.join("authority.json"), &text).map_err(cannot_write)?;
            let added = new.domains.iter().filter(|domain| !saved.domains.contains(domain)).join(", ");
            if !saved.domains.is_empty() && !added.is_empty() {
                tracing::warn!(
                    "callers of {added} through `proxy` need the new {}",
                    self.certificate_file().display()
                );
            }
            *saved = new;
        }
        // Written in place and readable by all, since containers mount it.
        if std::fs::read_to_string(self.certificate_file()).ok().as_ref() != Some(&saved.certificate) {
            std::fs::write(self.certificate_file(), &saved.certificate).map_err(cannot_write)?;
        }
        Ok(())
    }
}
