//! Who can reach the shared store and read it: passwords, TLS and encryption keys.

use std::io::{Read, Write};
use std::sync::Arc;

use paceline_jobs::State;
use paceline_jobs::store::{Action, PostgresSettings};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::postgres::{KEY, LONG, SHORT, open};
use crate::server::{Database, Server};
use crate::{answer, end, job};

const NEW_KEY: &str = "dGhpcnR5LXR3byBieXRlcyBvZiB0aGUgbmV3IGtleSE=";

fn with_keys(home: &Database, keys: &[&str]) -> PostgresSettings {
    PostgresSettings {
        encryption_keys: keys.iter().map(ToString::to_string).collect(),
        ..home.settings(SHORT)
    }
}

#[tokio::test]
async fn a_missing_or_wrong_key_is_refused_by_name() {
    let home = Server::shared().database();
    let refusal = async |keys| open(&with_keys(&home, keys)).await.err().unwrap();
    let store = home.node(LONG).await;
    assert!(refusal(&[NEW_KEY]).await.contains("a running gateway encrypts under the key"));
    store.add(job("a")).await;
    store.0.close().await;

    let id = home.sql("SELECT key_id FROM paceline.payloads");
    for (keys, has) in [(&[][..], "has none"), (&[NEW_KEY], "has only")] {
        let refusal = refusal(keys).await;
        let parts = ["stored jobs are encrypted", &id, has, "postgres.encryption_keys"];
        assert!(parts.iter().all(|part| refusal.contains(part)) && !refusal.contains(NEW_KEY), "{refusal}");
    }

    // The manual's way on from a key that is lost.
    home.sql(&format!("DELETE FROM paceline.payloads WHERE key_id = '{id}'"));
    let store = open(&with_keys(&home, &[NEW_KEY])).await.unwrap();
    assert!(
        store.claim(0).await.is_empty() && store.job("a").await.unwrap().reason.unwrap().contains("missing")
    );
    store.change("a", Action::Cancel).await.unwrap();
}

#[tokio::test]
async fn a_new_first_key_replaces_the_old_one_and_no_key() {
    for old in [&[KEY][..], &[]] {
        let home = Server::shared().database();
        let store = open(&with_keys(&home, old)).await.unwrap();
        let done = store.add(job("done")).await;
        store.record(store.claim_only("done").await.lease, end(State::Done)).await;
        store.add(job("waiting")).await;
        assert_eq!(home.dump().contains("api.shop.example"), old.is_empty());
        let old_id = home.sql("SELECT DISTINCT key_id FROM paceline.payloads");
        store.0.close().await;

        let store = open(&with_keys(&home, &[&[NEW_KEY], old].concat())).await.unwrap();
        home.until(&format!("SELECT count(*) FROM paceline.payloads WHERE key_id = '{old_id}'"), "0").await;
        store.0.close().await;
        let store = open(&with_keys(&home, &[NEW_KEY])).await.unwrap();
        assert!(store.0.answer(done.seq).await.unwrap() == Some(answer()));
        assert!(store.claim_only("waiting").await.request == job("").request);
    }
}

#[tokio::test]
async fn a_job_that_cannot_be_read_says_why_and_holds_up_no_other() {
    let home = Server::shared().database();
    let behind = home.node(LONG).await;
    let ahead = open(&with_keys(&home, &[NEW_KEY, KEY])).await.unwrap();
    ahead.add(job("new key")).await;
    for id in ["altered", "sound"] {
        behind.add(job(id)).await;
    }
    home.sql("UPDATE paceline.payloads SET content = (SELECT content FROM paceline.payloads WHERE seq = 3) WHERE seq = 2");
    behind.claim_only("sound").await;
    for (id, cause) in [("new key", "postgres.encryption_keys"), ("altered", "altered")] {
        assert!(behind.job(id).await.unwrap().reason.unwrap().contains(cause));
    }
    assert_eq!(crate::ids(&ahead.claim(60).await), ["new key"]);
}

#[tokio::test]
async fn a_user_needs_only_a_schema_of_its_own() {
    let (server, home) = (Server::shared(), Server::shared().database());
    home.sql("CREATE USER modest PASSWORD 'hunter2'");
    let url = format!("postgres://modest:hunter2@127.0.0.1:{}/{}", server.port, home.name);
    let settings = PostgresSettings { url, ..home.settings(LONG) };
    assert!(open(&settings).await.err().unwrap().contains("must own the schema"));
    home.sql("CREATE SCHEMA paceline AUTHORIZATION modest");
    open(&settings).await.unwrap().add(job("a")).await;

    let absent = PostgresSettings { url: format!("{}_typo", home.url), ..settings };
    assert!(open(&absent).await.err().unwrap().contains("create the database"));
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
async fn each_sslmode_checks_what_it_promises_and_a_password_is_never_quoted() {
    let (ours, key) = (authority("ours"), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &ours).unwrap();
    let rules = "hostssl all guarded 127.0.0.1/32 scram-sha-256\nhost all paceline 127.0.0.1/32 md5\n";
    let files =
        [("server.crt", &*certificate.pem()), ("server.key", &key.serialize_pem()), ("pg_hba.conf", rules)];
    let server = Server::start("ssl = on\nfsync = off", &files);
    let (home, folder) = (server.database(), tempfile::tempdir().unwrap());
    home.sql("SET password_encryption = 'scram-sha-256'; CREATE USER guarded SUPERUSER PASSWORD 'hunter2'");
    for (name, pem) in [("ours", ours.pem()), ("theirs", authority("theirs").pem())] {
        std::fs::write(folder.path().join(name), pem).unwrap();
    }

    for (host, query, ca_file, password, refusal) in [
        ("127.0.0.1", "", None, "hunter2", None),
        ("localhost", "sslmode=verify-full&channel_binding=require", Some("ours"), "hunter2", None),
        ("127.0.0.1", "sslmode=verify-ca", Some("ours"), "hunter2", None),
        ("127.0.0.1", "", Some("ours"), "hunter2", Some("not valid for name")),
        ("localhost", "sslmode=require", Some("theirs"), "hunter2", Some("ca_file")),
        ("localhost", "sslmode=verify-full", None, "hunter2", Some("ca_file")),
        ("localhost", "sslmode=disable", None, "hunter2", Some("pg_hba.conf")),
        ("localhost", "", None, "hunter3", Some("password authentication failed")),
    ] {
        let settings = PostgresSettings {
            url: format!(
                "postgres://guarded:hunter1@{host}:{}/{}?hostaddr=127.0.0.1&{query}",
                server.port, home.name
            ),
            password: Some(password.into()),
            ca_file: ca_file.map(|name| folder.path().join(name)),
            ..home.settings(LONG)
        };
        match (open(&settings).await, refusal) {
            (Ok(store), None) => assert!(store.0.summary().await.is_ok()),
            (Err(error), Some(cause)) => {
                assert!(error.contains(cause) && !error.contains("hunter"), "{error}")
            }
            (opened, _) => panic!("{host}?{query} with {ca_file:?}: {:?}", opened.err()),
        }
    }

    let plain = Server::shared().database();
    let insisting =
        PostgresSettings { url: format!("{}?sslmode=require", plain.url), ..plain.settings(LONG) };
    assert!(open(&insisting).await.err().unwrap().contains("does not support TLS"));
}

/// Opens the store on a server with this certificate. A case is a host, an `sslmode`, the CA file's content,
/// and part of the refusal if one is expected.
async fn expect_tls(settings: &str, certificate: &str, key: &str, cases: &[(&str, &str, &str, &str)]) {
    let files = [("server.crt", certificate), ("server.key", key)];
    let server = Server::start(&format!("ssl = on\nfsync = off\n{settings}"), &files);
    let (home, ca_file) = (server.database(), tempfile::NamedTempFile::new().unwrap());
    for &(host, mode, roots, refusal) in cases {
        std::fs::write(&ca_file, roots).unwrap();
        let settings = PostgresSettings {
            url: format!("{}?hostaddr=127.0.0.1&sslmode={mode}", home.url.replace("127.0.0.1", host)),
            ca_file: (!roots.is_empty()).then(|| ca_file.path().into()),
            ..home.settings(LONG)
        };
        match open(&settings).await {
            Ok(store) => assert!(refusal.is_empty() && store.0.summary().await.is_ok(), "{host} {mode}"),
            Err(error) => assert!(!refusal.is_empty() && error.contains(refusal), "{host} {mode}: {error}"),
        }
    }
}

/// The fixtures are for `CN=localhost`, from `openssl ca` without extensions, since rcgen makes only v3.
#[tokio::test]
async fn a_version_1_certificate_is_accepted_unless_its_issuer_must_be_checked() {
    let (certificate, issuer) = (include_str!("version-1.crt"), include_str!("version-1-ca.crt"));
    let cases = [
        ("localhost", "prefer", "", ""),
        ("localhost", "require", "", ""),
        ("localhost", "verify-full", certificate, ""),
        ("127.0.0.1", "verify-full", certificate, "subjectAltName"),
        ("localhost", "verify-ca", issuer, "X.509 v1"),
    ];
    for version in ["TLSv1.2", "TLSv1.3"] {
        let settings = format!("ssl_max_protocol_version = '{version}'");
        expect_tls(&settings, certificate, include_str!("version-1.key"), &cases).await;
    }
}

/// As `openssl req -x509` makes it: an authority, with `localhost` as its common name.
fn self_signed(alt_names: &[&str], years: [i32; 2]) -> (String, String) {
    let names: Vec<_> = alt_names.iter().map(ToString::to_string).collect();
    let (mut params, key) = (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, "localhost");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    [params.not_before, params.not_after] = years.map(|year| rcgen::date_time_ymd(year, 1, 1));
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
async fn a_self_signed_certificate_is_its_own_root_for_its_names_and_dates() {
    let ((ours, key), (lookalike, _)) = (self_signed(&[], [2020, 3000]), self_signed(&[], [2020, 3000]));
    let cases = [
        ("localhost", "verify-full", &*ours, ""),
        ("127.0.0.1", "verify-ca", &ours, ""),
        ("127.0.0.1", "verify-full", &ours, "subjectAltName"),
        ("localhost", "verify-ca", &lookalike, "self-signed"),
        ("localhost", "verify-full", "", "self-signed"),
    ];
    expect_tls("", &ours, &key, &cases).await;

    let (ours, key) = self_signed(&["127.0.0.1"], [2020, 3000]);
    let cases =
        [("127.0.0.1", "verify-full", &*ours, ""), ("localhost", "verify-full", &ours, "subjectAltName")];
    expect_tls("", &ours, &key, &cases).await;

    for (years, refusal) in [([2020, 2021], "renew"), ([2999, 3000], "NotValidYet")] {
        let (ours, key) = self_signed(&[], years);
        expect_tls("", &ours, &key, &[("localhost", "verify-ca", &ours, refusal)]).await;
    }
}

#[tokio::test]
async fn a_server_with_a_trusted_certificate_and_not_its_key_is_refused() {
    let ((certificate, _), (_, other_key)) = (self_signed(&[], [2020, 3000]), self_signed(&[], [2020, 3000]));
    let ca_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca_file, &certificate).unwrap();
    for version in [&rustls::version::TLS12, &rustls::version::TLS13] {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let key =
            provider.key_provider.load_private_key(PemObject::from_pem_slice(other_key.as_bytes()).unwrap());
        let chain = vec![PemObject::from_pem_slice(certificate.as_bytes()).unwrap()];
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key.unwrap()))));
        // PostgreSQL itself does not start with a key that is not its certificate's.
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("postgres://u@{}/jobs?sslmode=verify-ca", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            socket.read_exact(&mut [0; 8]).unwrap();
            socket.write_all(b"S").unwrap();
            rustls::ServerConnection::new(Arc::new(config)).unwrap().complete_io(&mut socket)
        });
        let home = Database { name: "jobs".into(), url };
        let settings = PostgresSettings { ca_file: Some(ca_file.path().into()), ..home.settings(LONG) };
        let refusal = open(&settings).await.err().unwrap();
        assert!(refusal.contains("BadSignature"), "{refusal}");
    }
}
