//! HTTPS, with a certificate authority made for the occasion.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::ToSocketAddrs;
use tokio_rustls::TlsAcceptor;

use crate::server::serve_connection;
use crate::{Server, Stub};

/// How a stub speaks TLS. Clones have the same authority, so a client can trust several servers at once.
#[derive(Clone, Debug)]
#[must_use]
pub struct Tls {
    /// A failure is kept for `listen_tls`, which can report it.
    identity: Result<Identity, String>,
    http1_only: bool,
    handshake_delay: Duration,
}

#[derive(Clone, Debug)]
struct Identity {
    ca_pem: String,
    config: ServerConfig,
}

impl Tls {
    /// Makes a private authority, and a certificate from it for `localhost`, `127.0.0.1` and `::1`.
    pub fn new() -> Self {
        let identity = Identity::generate().map_err(|error| format!("cannot make a certificate: {error}"));
        Self { identity, http1_only: false, handshake_delay: Duration::ZERO }
    }

    /// Does not offer HTTP/2.
    pub fn http1_only(self) -> Self {
        Self { http1_only: true, ..self }
    }

    /// Holds up the handshake of the server's first connection, and of no other.
    pub fn handshake_delay(self, handshake_delay: Duration) -> Self {
        Self { handshake_delay, ..self }
    }
}

impl Default for Tls {
    fn default() -> Self {
        Self::new()
    }
}

impl Stub {
    /// As [`Stub::listen`], over TLS. Clients must trust [`Server::ca_pem`].
    pub async fn listen_tls(&self, addr: impl ToSocketAddrs, tls: Tls) -> io::Result<Server> {
        let Identity { ca_pem, mut config } = tls.identity.map_err(io::Error::other)?;
        let protocols: &[&[u8]] = if tls.http1_only { &[b"http/1.1"] } else { &[b"h2", b"http/1.1"] };
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let stub = self.clone();
        let mut first_delay = tls.handshake_delay;
        Server::start(addr, Some(ca_pem), move |stream| {
            let (stub, acceptor, delay) = (stub.clone(), acceptor.clone(), mem::take(&mut first_delay));
            let connection = stub.connect("https");
            async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                if let Ok(stream) = acceptor.accept(stream).await {
                    serve_connection(stub, stream, connection).await;
                }
            }
        })
        .await
    }
}

impl Identity {
    /// Key usages and the authority's key identifier are there because strict verifiers, such as Python's
    /// since 3.13, require them.
    fn generate() -> Result<Self, Box<dyn Error>> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "Paceline stub CA");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut leaf = CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from))?;
        leaf.distinguished_name.push(DnType::CommonName, "localhost");
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let leaf = leaf.signed_by(&key, &authority)?;

        // The provider is named because the program under test may link a second one.
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![leaf.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        Ok(Self { ca_pem: authority.pem(), config })
    }
}
