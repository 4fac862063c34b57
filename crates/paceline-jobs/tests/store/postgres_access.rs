//! Who can reach the shared store and read it: passwords, TLS and encryption keys.

use paceline_jobs::State;
use paceline_jobs::store::{Action, PostgresSettings};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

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
