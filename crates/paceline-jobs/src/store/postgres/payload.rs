//! Requests and answers as bytes: a list of parts, each after its length in eight bytes.

use bytes::{Buf, Bytes};
use http::StatusCode;
use tokio_postgres::Row;

use super::fault::Result;
use super::seal::{Keyring, Label};
use crate::job::{Answer, Request};
use crate::store::fields;

pub(super) trait Payload: Sized {
    fn to_bytes(&self) -> Vec<u8>;

    fn from_bytes(bytes: Bytes) -> Option<Self>;

    fn seal(&self, keys: &Keyring, kind: &str, caller: &str, id: &str) -> Result<Vec<u8>> {
        keys.seal(Label { kind, caller, id }, self.to_bytes())
    }

    /// From `caller`, `id`, and the payload's `kind`, `key_id` and `content`, whose names may have a
    /// `prefix`. The inner error follows "the request" or "the answer".
    fn open(keys: &Keyring, row: &Row, prefix: &str) -> Result<Result<Self, String>> {
        let [kind, key_id, content] = ["kind", "key_id", "content"].map(|name| format!("{prefix}{name}"));
        let label =
            Label { kind: row.try_get(&*kind)?, caller: row.try_get("caller")?, id: row.try_get("id")? };
        let opened = keys.open(label, row.try_get(&*key_id)?, row.try_get(&*content)?);
        Ok(opened
            .and_then(|bytes| Self::from_bytes(bytes.into()).ok_or_else(|| "is missing or damaged".into())))
    }
}

impl Payload for Request {
    fn to_bytes(&self) -> Vec<u8> {
        let Self { upstream, target, at_root, headers, body } = self;
        join(&[upstream.as_bytes(), target.as_bytes(), &[u8::from(*at_root)], &fields::write(headers), body])
    }

    fn from_bytes(bytes: Bytes) -> Option<Self> {
        let [upstream, target, at_root, headers, body] = split(bytes)?;
        Some(Self {
            upstream: str::from_utf8(&upstream).ok()?.into(),
            target: str::from_utf8(&target).ok()?.into(),
            at_root: at_root[..] == [1],
            headers: fields::read(&headers)?,
            body,
        })
    }
}

impl Payload for Answer {
    fn to_bytes(&self) -> Vec<u8> {
        let (has_body, body) = (u8::from(self.body.is_some()), self.body.as_deref().unwrap_or_default());
        join(&[self.status.as_str().as_bytes(), &fields::write(&self.headers), &[has_body], body])
    }

    fn from_bytes(bytes: Bytes) -> Option<Self> {
        let [status, headers, has_body, body] = split(bytes)?;
        Some(Self {
            status: StatusCode::from_bytes(&status).ok()?,
            headers: fields::read(&headers)?,
            body: (has_body[..] == [1]).then_some(body),
        })
    }
}

fn join(parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for part in parts {
        bytes.extend((part.len() as u64).to_be_bytes());
        bytes.extend_from_slice(part);
    }
    bytes
}

fn split<const N: usize>(mut bytes: Bytes) -> Option<[Bytes; N]> {
    let mut parts = [const { Bytes::new() }; N];
    for part in &mut parts {
        let length = usize::try_from(bytes.try_get_u64().ok()?).ok().filter(|it| *it <= bytes.len())?;
        *part = bytes.split_to(length);
    }
    Some(parts)
}
