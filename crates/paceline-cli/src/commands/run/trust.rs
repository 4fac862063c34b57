//! The certificates that the command would have trusted without Paceline. It goes on trusting them, and Paceline
//! checks hosts against them in its place.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

use crate::variables;

/// Each names a file of roots that some client trusts in the place of the system's.
pub const REPLACING: [&str; 11] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "NIX_SSL_CERT_FILE",
    "DENO_CERT",
];
/// Node trusts these besides its own.
pub const ADDING: &str = "NODE_EXTRA_CA_CERTS";

pub struct Trust {
    system: Vec<CertificateDer<'static>>,
    /// Those that the user's variables name.
    named: Vec<CertificateDer<'static>>,
}

impl Trust {
    /// A variable that names no certificate is its client's to complain of.
    pub fn read(ca_file: Option<&Path>) -> Result<Self, String> {
        let paths = REPLACING.into_iter().chain([ADDING]).filter_map(variables::path).unique();
        let mut named = paths.flat_map(|path| certificates_at(&path)).collect_vec();
        if let Some(file) = ca_file {
            file.metadata().map_err(|error| format!("cannot read --ca-file {}: {error}", file.display()))?;
            let own = certificates_at(file);
            if own.is_empty() {
                return Err(format!(
                    "--ca-file {} holds no certificate; give a file in PEM form",
                    file.display()
                ));
            }
            named.extend(own);
        }
        Ok(Self { system: load_native_certs().certs, named: named.into_iter().unique().collect() })
    }

    /// Those that the system lacks, and that can serve as roots.
    pub fn own_roots(&self) -> Vec<CertificateDer<'static>> {
        let is_usable = |it: &CertificateDer<'static>| RootCertStore::empty().add(it.clone()).is_ok();
        self.named.iter().filter(|it| !self.system.contains(it) && is_usable(it)).cloned().collect()
    }

    /// For a variable in [`REPLACING`], in PEM form.
    pub fn all(&self) -> String {
        pem(self.system.iter().chain(&self.named).unique())
    }

    /// For [`ADDING`], in PEM form.
    pub fn named(&self) -> String {
        pem(self.named.iter())
    }
}

fn certificates_at(path: &Path) -> Vec<CertificateDer<'static>> {
    let (file, folder) = if path.is_dir() { (None, Some(path)) } else { (Some(path), None) };
    load_certs_from_paths(file, folder).certs
}

fn pem<'a>(certificates: impl Iterator<Item = &'a CertificateDer<'static>>) -> String {
    let block = |certificate: &CertificateDer<'_>| {
        let lines = certificate.chunks(48).map(|line| STANDARD.encode(line)).join("\n");
        format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n")
    };
    certificates.map(block).collect()
}
