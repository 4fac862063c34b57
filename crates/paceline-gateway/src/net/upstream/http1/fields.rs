//! Header fields, in a head or in the trailers.

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::error::Error::Malformed;
use super::error::{Error, Result};

/// For a head, and for the trailers.
const MAX_HEAD_BYTES: usize = 256 << 10;

pub(super) const MAX_FIELDS: usize = 100;

/// Finds the empty line that ends a head or the trailers, and looks at no byte twice.
#[derive(Default)]
pub(crate) struct Section {
    searched: usize,
}

impl Section {
    pub fn take(&mut self, received: &mut BytesMut) -> Result<Option<Bytes>> {
        let ends_empty_line =
            |end: &usize| matches!(received[..*end], [] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r']);
        let new_line_ends = memchr::memchr_iter(b'\n', &received[self.searched..]);
        let end = new_line_ends.map(|index| self.searched + index).find(ends_empty_line);
        if end.unwrap_or(received.len()) >= MAX_HEAD_BYTES {
            return Err(Malformed("its header fields are too large"));
        }
        self.searched = if end.is_some() { 0 } else { received.len() };
        Ok(end.map(|end| received.split_to(end + 1).freeze()))
    }
}

/// A proxy must drop spaces before a colon (RFC 9112, section 5.1).
pub(super) fn parser() -> httparse::ParserConfig {
    let mut config = httparse::ParserConfig::default();
    config.allow_spaces_after_header_name_in_responses(true);
    config
}

pub(crate) fn trailers(text: &Bytes) -> Result<HeaderMap> {
    // httparse is as lenient only with a whole head.
    let text = Bytes::from([b"HTTP/1.1 200\r\n", &text[..]].concat());
    let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let mut parsed = httparse::Response::new(&mut fields);
    match parser().parse_response(&mut parsed, &text)? {
        httparse::Status::Complete(_) => parsed.headers.iter().map(|parsed| field(&text, parsed)).collect(),
        httparse::Status::Partial => Err(BAD_FIELD),
    }
}

pub(super) fn field(text: &Bytes, field: &httparse::Header<'_>) -> Result<(HeaderName, HeaderValue)> {
    let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| BAD_FIELD)?;
    Ok((name, HeaderValue::from_maybe_shared(text.slice_ref(field.value)).map_err(|_| BAD_FIELD)?))
}

pub(super) const BAD_FIELD: Error = Malformed("a header field is malformed");
