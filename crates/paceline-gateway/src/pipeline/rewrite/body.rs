//! Rewrites, as a stream, the JSON strings that start with the provider's base URL.

use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::write::GzDecoder;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::{Body, Frame};
use paceline_engine::BoxError;

use super::Mapping;
use crate::net::PolledFrame;

/// Compressed input is unpacked in steps this small, since each can grow a thousandfold.
const UNPACK_STEP: usize = 4096;

/// Asks the provider for no encoding that the rewriter cannot read.
pub(crate) fn accept_only_gzip(request: &mut HeaderMap) {
    if let Some(accepted) = request.get_mut(ACCEPT_ENCODING) {
        let has_gzip = accepted.to_str().is_ok_and(|list| list.contains("gzip"));
        *accepted = HeaderValue::from_static(if has_gzip { "gzip" } else { "identity" });
    }
}

pub(crate) struct Rewriter {
    /// What a string starts with and what it should, as JSON may spell them: `/` or `\/`.
    spellings: [(Vec<u8>, Vec<u8>); 2],
    /// The end of the last chunk, where a match may have begun.
    held: Vec<u8>,
    /// The last byte passed on was a backslash that escapes the next.
    escaped: bool,
    gzip: Option<GzDecoder<Vec<u8>>>,
}

impl Rewriter {
    /// `None` where the body is not whole JSON that can be read. Otherwise it will leave uncompressed.
    pub fn for_response(head: &mut Parts, mapping: impl Fn() -> Option<Mapping>) -> Option<Self> {
        let is_json = head.headers.get(CONTENT_TYPE)?.to_str().ok()?.to_ascii_lowercase().contains("json");
        let is_gzip =
            head.headers.get(CONTENT_ENCODING).map_or(Some(false), |it| (it == "gzip").then_some(true))?;
        let partial_or_empty =
            [StatusCode::NO_CONTENT, StatusCode::PARTIAL_CONTENT, StatusCode::NOT_MODIFIED];
        let is_empty = head.headers.get(CONTENT_LENGTH).is_some_and(|length| length == "0");
        if !is_json || is_empty || partial_or_empty.contains(&head.status) {
            return None;
        }
        let rewriter = Self::new(&mapping()?, is_gzip);
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(CONTENT_ENCODING);
        Some(rewriter)
    }

    fn new(mapping: &Mapping, is_gzip: bool) -> Self {
        let from = format!("\"{}{}", mapping.origins[0], mapping.base_path);
        let to = format!("\"{}{}", mapping.gateway, mapping.prefix);
        let spellings =
            ["/", "\\/"].map(|slash| (from.replace('/', slash).into(), to.replace('/', slash).into()));
        let gzip = is_gzip.then(|| GzDecoder::new(Vec::new()));
        Self { spellings, held: Vec::new(), escaped: false, gzip }
    }

    pub fn wrap<B>(self, body: B) -> Rewritten<B> {
        Rewritten { body: Some(body), unread: Bytes::new(), rewriter: self }
    }

    /// Takes some of `input`, and gives what can be passed on.
    fn step(&mut self, input: &mut Bytes) -> std::io::Result<Vec<u8>> {
        let Some(gzip) = &mut self.gzip else { return Ok(self.replace(&std::mem::take(input))) };
        gzip.write_all(&input.split_to(input.len().min(UNPACK_STEP)))?;
        gzip.flush()?;
        let text = std::mem::take(gzip.get_mut());
        Ok(self.replace(&text))
    }

    fn replace(&mut self, chunk: &[u8]) -> Vec<u8> {
        let text = [&std::mem::take(&mut self.held), chunk].concat();
        let (mut out, mut rest) = (Vec::with_capacity(text.len()), &text[..]);
        while !rest.is_empty() {
            let plain = if std::mem::take(&mut self.escaped) {
                1
            } else {
                memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len())
            };
            if plain > 0 {
                out.extend_from_slice(&rest[..plain]);
                rest = &rest[plain..];
                continue;
            }
            if self.spellings.iter().any(|(from, _)| from.starts_with(rest)) {
                self.held = rest.to_vec();
                break;
            }
            // What follows must end the host or segment, or this is another name that starts alike.
            let is_match = |from: &[u8]| rest.starts_with(from) && b"/\\\"?#{".contains(&rest[from.len()]);
            let found = self.spellings.iter().find(|(from, _)| is_match(from));
            let (length, replacement) = found.map_or((1, &rest[..1]), |(from, to)| (from.len(), to));
            out.extend_from_slice(replacement);
            self.escaped = rest[0] == b'\\';
            rest = &rest[length..];
        }
        out
    }
}

pub(crate) struct Rewritten<B> {
    /// `None` once it has ended.
    body: Option<B>,
    unread: Bytes,
    rewriter: Rewriter,
}

impl<B: Body<Data = Bytes, Error = BoxError> + Unpin> Body for Rewritten<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let this = self.get_mut();
        while let Some(body) = &mut this.body {
            if this.unread.is_empty() {
                let Some(frame) = ready!(Pin::new(body).poll_frame(cx)) else {
                    this.body = None;
                    this.rewriter.gzip.as_mut().map(GzDecoder::try_finish).transpose()?;
                    let held = std::mem::take(&mut this.rewriter.held);
                    return Poll::Ready((!held.is_empty()).then(|| Ok(Frame::data(held.into()))));
                };
                this.unread = frame?.into_data().unwrap_or_default();
            }
            let out = this.rewriter.step(&mut this.unread)?;
            if !out.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(out.into()))));
            }
        }
        Poll::Ready(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::rewrite::tests::mapping;

    #[test]
    fn the_result_is_the_same_wherever_the_body_is_cut() {
        let body = r#"{"a":"https://api.example.com/v2/x","b":"https:\/\/api.example.com\/v2\/y","c":"https://api.example.com/v20",
            "d":"see https://api.example.com/v2/x or \"https://api.example.com/v2/x","e":"\\","f":"https://api.example.com/v2"}"#;
        let expected = r#"{"a":"http://gw:1/shop/x","b":"http:\/\/gw:1\/shop\/y","c":"https://api.example.com/v20",
            "d":"see https://api.example.com/v2/x or \"https://api.example.com/v2/x","e":"\\","f":"http://gw:1/shop"}"#;
        for size in 1..=body.len() {
            let mut rewriter = Rewriter::new(&mapping(), false);
            let mut out: Vec<u8> =
                body.as_bytes().chunks(size).flat_map(|chunk| rewriter.replace(chunk)).collect();
            out.extend(rewriter.held);
            assert_eq!(String::from_utf8(out).unwrap(), expected, "in chunks of {size}");
        }
    }

    #[test]
    fn any_text_is_rewritten_alike_in_pieces_and_whole() {
        let pieces =
            ["\"https://api.example.com/v2", r#""https:\/\/api.example.com\/v2"#, "\"https:", "\"", "\\"];
        for text in crate::jumble::jumbles(&pieces) {
            let [whole, by_bytes, by_sevens] = [usize::MAX, 1, 7].map(|size| {
                let mut rewriter = Rewriter::new(&mapping(), false);
                let out: Vec<u8> = text.as_bytes().chunks(size).flat_map(|it| rewriter.replace(it)).collect();
                [out, rewriter.held].concat()
            });
            assert!(whole == by_bytes && whole == by_sevens, "{text}");
        }
    }
}
