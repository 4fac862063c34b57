//! The certificate authority with which a forward proxy stands in for the hosts that its callers name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, PublicKeyData,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use sha2::{Digest, Sha256};
use time::{Duration, OffsetDateTime};
use tokio_rustls::TlsAcceptor;

use super::tls::cryptography;

const AUTHORITY_LIFE: Duration = Duration::days(3650);
/// Each connection gets a new one.
const HOST_LIFE: Duration = Duration::days(7);
/// For a caller whose clock is behind.
const BACKDATED: Duration = Duration::days(1);

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// One key serves all hosts, since making keys is the slow part.
    host_key: KeyPair,
    host_signer: Arc<dyn SigningKey>,
}

impl Authority {
    /// `key` is in PEM form. Without one, a key is made, which leaves memory only through [`Authority::key`].
    pub fn new(key: Option<&str>) -> Result<Self, String> {
        let key = key.map_or_else(KeyPair::generate, KeyPair::from_pem).map_err(cannot_sign)?;
        let host_key = KeyPair::generate().map_err(cannot_sign)?;
        let secret = PrivatePkcs8KeyDer::from(host_key.serialize_der()).into();
        let host_signer = cryptography().key_provider.load_private_key(secret).map_err(cannot_sign)?;
        Ok(Self { issuer: Issuer::new(own_params(&key), key), host_key, host_signer })
    }

    pub fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// For callers to trust, in PEM form. With `domains`, it is good for those, their subdomains, and no other host.
    pub fn certificate(&self, domains: Option<&[String]>) -> Result<String, String> {
        let mut params = own_params(self.issuer.key());
        params.name_constraints = domains.map(constraints);
        Ok(params.self_signed(self.issuer.key()).map_err(cannot_sign)?.pem())
    }

    /// For one connection. It offers HTTP/1.1 alone.
    pub fn acceptor(&self, host: &str) -> Result<TlsAcceptor, String> {
        let mut params = CertificateParams::new([host.to_owned()]).map_err(cannot_sign)?;
        describe(&mut params, "Paceline", HOST_LIFE);
        // Python has required these since 3.13.
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&self.host_key, &self.issuer).map_err(cannot_sign)?;

        let identity = CertifiedKey::new(vec![certificate.into()], Arc::clone(&self.host_signer));
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .map_err(cannot_sign)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Arc::new(config).into())
    }
}

/// The name follows from the key. So a saved key keeps its name, and two authorities that one client trusts differ.
fn own_params(key: &KeyPair) -> CertificateParams {
    let hash = Sha256::digest(key.der_bytes());
    let name = format!("Paceline authority {:08x}", u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]));
    let mut params = CertificateParams::default();
    describe(&mut params, &name, AUTHORITY_LIFE);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn describe(params: &mut CertificateParams, name: &str, life: Duration) {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // By default it follows from the key, and some clients reject two certificates with one number.
    params.serial_number = Some(fastrand::u64(1..).into());
    let now = OffsetDateTime::from(std::time::SystemTime::now());
    (params.not_before, params.not_after) = (now - BACKDATED, now + life);
}

/// A kind of name that the constraints do not mention is not constrained (RFC 5280, section 4.2.1.10).
fn constraints(domains: &[String]) -> NameConstraints {
    let subnet = |address, bits| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits));
    let subtree = |domain: &String| match domain.parse::<IpAddr>() {
        Ok(address) => subnet(address, if address.is_ipv4() { 32 } else { 128 }),
        Err(_) => GeneralSubtree::DnsName(domain.clone()),
    };
    let mut permitted_subtrees: Vec<_> = domains.iter().map(subtree).collect();
    let mut excluded_subtrees = Vec::new();
    if !permitted_subtrees.iter().any(|it| matches!(it, GeneralSubtree::IpAddress(_))) {
        excluded_subtrees =
            vec![subnet(Ipv4Addr::UNSPECIFIED.into(), 0), subnet(Ipv6Addr::UNSPECIFIED.into(), 0)];
    }
    if !permitted_subtrees.iter().any(|it| matches!(it, GeneralSubtree::DnsName(_))) {
        permitted_subtrees.push(GeneralSubtree::DnsName("invalid".into()));
    }
    NameConstraints { permitted_subtrees, excluded_subtrees }
}

fn cannot_sign(error: impl std::fmt::Display) -> String {
    format!("cannot make a certificate: {error}")
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use rustls::{ClientConfig, RootCertStore};

    use super::*;

    async fn is_trusted(authority: &Authority, certificate: &str, host: &str) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()).unwrap();
        let config =
            ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
        let client = tokio_rustls::TlsConnector::from(Arc::new(
            config.unwrap().with_root_certificates(roots).with_no_client_auth(),
        ));
        let (near, far) = tokio::io::duplex(1 << 16);
        let connected = client.connect(host.to_owned().try_into().unwrap(), near);
        tokio::join!(connected, authority.acceptor(host).unwrap().accept(far)).0.is_ok()
    }

    #[tokio::test]
    async fn a_constrained_certificate_vouches_for_no_other_host() {
        let authority = Authority::new(None).unwrap();
        let hosts = ["shop.test", "a.shop.test", "bank.test", "10.0.0.1", "10.0.0.2", "::1"];
        let cases: [(&[&str], _); 3] = [
            (&["shop.test"], [true, true, false, false, false, false]),
            (&["10.0.0.1"], [false, false, false, true, false, false]),
            (&["bank.test", "::1"], [false, false, true, false, false, true]),
        ];
        for (domains, expected) in cases {
            let domains: Vec<_> = domains.iter().map(ToString::to_string).collect();
            let certificate = authority.certificate(Some(&domains)).unwrap();
            for (host, expected) in hosts.into_iter().zip(expected) {
                assert_eq!(is_trusted(&authority, &certificate, host).await, expected, "{host} {domains:?}");
            }
        }
    }

    #[tokio::test]
    async fn a_saved_key_goes_on_under_the_old_certificate() {
        let first = Authority::new(None).unwrap();
        let certificate = first.certificate(None).unwrap();
        assert!(is_trusted(&Authority::new(Some(&first.key())).unwrap(), &certificate, "shop.test").await);
        assert!(!is_trusted(&Authority::new(None).unwrap(), &certificate, "shop.test").await);
    }
}
