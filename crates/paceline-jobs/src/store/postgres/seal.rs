//! Encrypts requests and answers: a random salt, then AES-256-GCM under a key that HKDF-SHA-256 derives
//! from the salt and the configured key. Each derived key is used once, so no count of jobs wears one out.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;

use super::fault::{Fault, Result};
use crate::job::digest;

const MIN_KEY_BYTES: usize = 32;
const SALT_BYTES: usize = 32;
/// Stands in for a key's id where no key is configured.
pub(super) const NO_KEY: &str = "";

pub(super) struct Keyring(Vec<Key>);

struct Key {
    /// Safe to show and to store.
    id: String,
    secret: Vec<u8>,
}

/// What a payload belongs to. It opens as nothing else, so it cannot be moved to another caller's job.
#[derive(Clone, Copy)]
pub(super) struct Label<'a> {
    pub kind: &'a str,
    pub caller: &'a str,
    pub id: &'a str,
}

impl Keyring {
    pub fn new(keys: &[String]) -> Result<Self, String> {
        let read = |(text, number): (&String, usize)| {
            let secret = STANDARD.decode(text).ok().filter(|secret| secret.len() >= MIN_KEY_BYTES);
            let secret = secret.ok_or_else(|| {
                format!(
                    "key {number} of `postgres.encryption_keys` is not {MIN_KEY_BYTES} bytes or more in \
                     base64; make one with `openssl rand -base64 32`"
                )
            })?;
            let id =
                digest(&[b"paceline key id", &secret])[..6].iter().map(|it| format!("{it:02x}")).collect();
            Ok(Key { id, secret })
        };
        keys.iter().zip(1..).map(read).collect::<Result<_, _>>().map(Self)
    }

    /// The id of the key that encrypts.
    pub fn current(&self) -> &str {
        self.0.first().map_or(NO_KEY, |key| &key.id)
    }

    /// The ids under which a payload is worth encrypting anew.
    pub fn retired(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|key| key.id.as_str()).chain([NO_KEY]).filter(|id| *id != self.current())
    }

    pub fn knows(&self, id: &str) -> bool {
        id == NO_KEY || self.0.iter().any(|key| key.id == id)
    }

    /// Words that follow "encrypted under".
    pub fn lacking(&self, id: &str) -> String {
        let ids = self.0.iter().map(|key| &key.id).join(" and ");
        let has = if ids.is_empty() { "none".to_owned() } else { format!("only {ids}") };
        format!("the key {id}, and this gateway has {has}; add that key to `postgres.encryption_keys`")
    }

    pub fn seal(&self, label: Label<'_>, mut content: Vec<u8>) -> Result<Vec<u8>> {
        let Some(key) = self.0.first() else { return Ok(content) };
        let mut seal = || {
            let mut salt = [0; SALT_BYTES];
            aws_lc_rs::rand::fill(&mut salt)?;
            key.derive(&salt)?.seal_in_place_append_tag(only_nonce(), label.aad(), &mut content)?;
            Ok([&salt[..], &content].concat())
        };
        seal().map_err(|Unspecified| Fault::Refused("encryption failed; restart Paceline".into()))
    }

    /// The error is words that follow "the request" or "the answer".
    pub fn open(&self, label: Label<'_>, key_id: &str, sealed: &[u8]) -> Result<Vec<u8>, String> {
        if key_id == NO_KEY {
            return Ok(sealed.to_vec());
        }
        let key = self.0.iter().find(|key| key.id == key_id);
        let key = key.ok_or_else(|| format!("is encrypted under {}", self.lacking(key_id)))?;
        let open = || {
            let (salt, rest) = sealed.split_at_checked(SALT_BYTES).ok_or(Unspecified)?;
            let mut content = rest.to_vec();
            let length = key.derive(salt)?.open_in_place(only_nonce(), label.aad(), &mut content)?.len();
            content.truncate(length);
            Ok(content)
        };
        open().map_err(|Unspecified| "was damaged or altered in the database".into())
    }
}

impl Key {
    fn derive(&self, salt: &[u8]) -> Result<LessSafeKey, Unspecified> {
        let extracted = Salt::new(HKDF_SHA256, salt).extract(&self.secret);
        Ok(LessSafeKey::new(extracted.expand(&[b"paceline job 1"], &AES_256_GCM)?.into()))
    }
}

impl Label<'_> {
    fn aad(self) -> Aad<[u8; 32]> {
        Aad::from(digest(&[self.kind, self.caller, self.id].map(str::as_bytes)))
    }
}

fn only_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

#[cfg(test)]
mod tests {
    use super::*;

    const LABEL: Label<'_> = Label { kind: "request", caller: "n8n", id: "1" };

    fn keys(bytes: &[u8]) -> Keyring {
        Keyring::new(&bytes.iter().map(|byte| STANDARD.encode([*byte; 32])).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn a_payload_opens_only_whole_for_its_own_job_and_with_its_key() {
        let old = keys(&[1]);
        let (id, sealed) = (old.current(), old.seal(LABEL, b"secret".into()).unwrap());
        assert_ne!(sealed, old.seal(LABEL, b"secret".into()).unwrap());
        assert_eq!(keys(&[2, 1]).open(LABEL, id, &sealed).unwrap(), b"secret");
        assert!(keys(&[2]).open(LABEL, id, &sealed).unwrap_err().contains(id));
        for other in
            [Label { kind: "answer", ..LABEL }, Label { caller: "", ..LABEL }, Label { id: "2", ..LABEL }]
        {
            assert!(old.open(other, id, &sealed).is_err());
        }
        for at in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[at] ^= 1;
            assert!(old.open(LABEL, id, &altered).is_err() && old.open(LABEL, id, &sealed[..at]).is_err());
        }
    }

    #[test]
    fn a_short_or_unreadable_key_is_refused_without_being_quoted() {
        for key in ["c2hvcnQ=", "correct horse battery staple, and then some more"] {
            assert!(!Keyring::new(&[key.into()]).err().unwrap().contains(key));
        }
    }
}
