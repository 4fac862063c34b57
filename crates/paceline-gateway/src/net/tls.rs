//! Certificates: the one that the listeners present, and those that a client trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

/// How a TLS handshake begins (RFC 8446, section 5.1).
pub(crate) const HANDSHAKE: u8 = 22;

pub(crate) fn acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let (chain, key_file) = (read_certificates("tls.cert", cert)?, key.display());
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| match error {
        pem::Error::Io(error) => format!("cannot read `tls.key` {key_file}: {error}"),
        _ => format!("`tls.key` {key_file} holds no private key; give one in PEM form, with no password"),
    })?;
    let mut config = ServerConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| {
            format!("cannot use `tls`: {error}; give the key of the first certificate in `tls.cert`")
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// For a command that calls a gateway. Without `needs_tls` the platform's roots, which a bare system
/// lacks, are not read.
pub fn client_tls(needs_tls: bool, ca_file: Option<&Path>) -> Result<ClientConfig, String> {
    if needs_tls {
        return trusting(private_roots(ca_file)?);
    }
    let builder = ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
    Ok(builder.map_err(cannot_set_up)?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

pub(crate) fn private_roots(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, String> {
    ca_file.map_or(Ok(Vec::new()), |path| read_certificates("ca_file", path))
}

/// The platform's roots, and these besides.
pub(crate) fn trusting(
    private_roots: impl IntoIterator<Item = CertificateDer<'static>>,
) -> Result<ClientConfig, String> {
    let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(private_roots, cryptography());
    let verifier = Arc::new(verifier.map_err(cannot_set_up)?);
    let builder = ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
    // "Dangerous" is rustls's name for any verifier but its own. This one checks as the platform does.
    let builder = builder.map_err(cannot_set_up)?.dangerous();
    Ok(builder.with_custom_certificate_verifier(verifier).with_no_client_auth())
}

fn cannot_set_up(error: rustls::Error) -> String {
    format!("cannot set up TLS: {error}; install ca-certificates, or set `ca_file`")
}

pub(super) fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn read_certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match all {
        Ok(all) if !all.is_empty() => Ok(all),
        Err(pem::Error::Io(error)) => Err(format!("cannot read `{setting}` {}: {error}", path.display())),
        // The parser's own words could quote a line of a key.
        _ => Err(format!("`{setting}` {} holds no certificate; give one in PEM form", path.display())),
    }
}
