//! How far the server's certificate is checked. The levels are those of libpq's `sslmode`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use webpki::Error::UnsupportedCertVersion;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_CE_SUBJECT_ALT_NAME;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Trust {
    /// Encrypts without knowing with whom, as a server with a certificate of its own making needs.
    Anyone,
    Issuer(PathBuf),
    IssuerAndName(PathBuf),
    /// The system's authorities, and the name.
    Platform,
}

pub(super) fn connector(trust: &Trust) -> Result<MakeRustlsConnect, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let failed = |error| format!("cannot set up TLS for PostgreSQL: {error}; set `postgres.ca_file`");
    let own = |roots, checks_name| Arc::new(Verifier { roots, checks_name, algorithms });
    let verifier: Arc<dyn ServerCertVerifier> = match trust {
        Trust::Anyone => own(None, false),
        Trust::Issuer(path) => own(Some(read_roots(path)?), false),
        Trust::IssuerAndName(path) => own(Some(read_roots(path)?), true),
        Trust::Platform => {
            Arc::new(rustls_platform_verifier::Verifier::new(Arc::clone(&provider)).map_err(failed)?)
        }
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut config =
        builder.map_err(failed)?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

/// What to do about a handshake that failed.
pub(super) fn remedy(error: &Error) -> &'static str {
    use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext, Other};
    match error {
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "renew the server's certificate",
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "add the URL's host to the certificate's subjectAltName, or use `sslmode=verify-ca`"
        }
        Error::InvalidCertificate(Other(other))
            if other.0.downcast_ref() == Some(&UnsupportedCertVersion) =>
        {
            "the issuer of an X.509 v1 certificate cannot be checked, so reissue it as v3 with a \
             subjectAltName, or give the server's own certificate as `postgres.ca_file`"
        }
        _ => {
            "check the URL's host and `sslmode`, and give a private CA, or the server's self-signed \
             certificate, as `postgres.ca_file`"
        }
    }
}

fn read_roots(path: &Path) -> Result<Roots, String> {
    let place = format!("PostgreSQL's CA file {}", path.display());
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.map_err(|error| format!("cannot read {place}: {error}"))?;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates.iter().cloned());
    if store.is_empty() {
        return Err(format!("{place} holds no certificate; give one in PEM form"));
    }
    Ok(Roots { certificates, store })
}

#[derive(Debug)]
struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    store: RootCertStore,
}

#[derive(Debug)]
struct Verifier {
    roots: Option<Roots>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// A server may present a root itself, which webpki refuses. That is safe, since whoever has a root's
    /// key could issue any certificate.
    fn verify_root(
        &self,
        root: &CertificateDer<'_>,
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let fields = Certificate::from_der(root).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate;
        if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        if !self.checks_name {
            return Ok(());
        }
        if fields.extensions.iter().flatten().any(|it| it.extn_id == ID_CE_SUBJECT_ALT_NAME) {
            return verify_server_name(&ParsedCertificate::try_from(root)?, name);
        }
        // PostgreSQL's manual makes a certificate with only a common name, and libpq accepts that.
        match fields.subject.0.iter().flat_map(|part| part.0.iter()).find(|it| it.oid == COMMON_NAME) {
            Some(common) if common.value.value().eq_ignore_ascii_case(name.to_str().as_bytes()) => Ok(()),
            _ => Err(CertificateError::NotValidForName.into()),
        }
    }
}

/// Reads the certificate as a trust anchor, since webpki reads X.509 v1 in no other way.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(webpki::spki_for_anchor(&anchor))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(Roots { certificates, store }) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        if certificates.contains(certificate) {
            self.verify_root(certificate, name, now)?;
        } else {
            let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, store, intermediates, now, algorithms)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not name its curve, so it can stand for several algorithms.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        for algorithm in schemes.flat_map(|(_, algorithms)| *algorithms) {
            if key.verify_signature(*algorithm, message, signature.signature()).is_ok() {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
