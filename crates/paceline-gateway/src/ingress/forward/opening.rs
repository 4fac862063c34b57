//! The first bytes of a connection or a tunnel, which say what is spoken in it.

use bytes::{Buf, Bytes, BytesMut};
use http::uri::Authority;
use paceline_core::config::Origin;
use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;

use crate::net::Io;
use crate::net::tls::HANDSHAKE;

/// The shims begin a connection with this, a host with its port, and a line feed. It is a `CONNECT` that gets no
/// answer, so a shim can hand the socket to its client at once.
const PREAMBLE: &[u8] = b"PACELINE ";
const MAX_PREAMBLE_BYTES: usize = 300;
/// More than any client's TLS greeting.
const MAX_OPENING_BYTES: usize = 32 << 10;
const MAX_METHOD_BYTES: usize = 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Opening {
    Tls { speaks_http1: bool, server_name: Option<String> },
    Http,
    Other,
}

/// The host that a shim has named, if one has, and the bytes that follow. `None` if the connection is no good.
pub(super) async fn read_preamble(stream: &mut dyn Io) -> Option<(Option<Origin>, Bytes)> {
    let mut read = BytesMut::new();
    loop {
        read_more(stream, &mut read).await?;
        if !read.iter().zip(PREAMBLE).all(|(byte, expected)| byte == expected) {
            return Some((None, read.freeze()));
        }
        if let Some(end) = memchr::memchr(b'\n', &read) {
            let origin = Origin::new(true, &Authority::try_from(&read[PREAMBLE.len()..end]).ok()?)?;
            read.advance(end + 1);
            return Some((Some(origin), read.freeze()));
        }
        if read.len() > MAX_PREAMBLE_BYTES {
            return None;
        }
    }
}

/// Reads into `read` until it shows what is spoken. `None` if the connection ends first.
pub(super) async fn read(stream: &mut dyn Io, read: &mut BytesMut) -> Option<Opening> {
    loop {
        match recognise(read) {
            Some(opening) => return Some(opening),
            None if read.len() > MAX_OPENING_BYTES => return Some(Opening::Other),
            None => read_more(stream, read).await?,
        }
    }
}

async fn read_more(stream: &mut dyn Io, read: &mut BytesMut) -> Option<()> {
    read.reserve(2 << 10);
    matches!(stream.read_buf(read).await, Ok(1..)).then_some(())
}

/// `None` until there are enough bytes to tell.
fn recognise(mut bytes: &[u8]) -> Option<Opening> {
    if *bytes.first()? != HANDSHAKE {
        // A request with a whole URL, or a `CONNECT`, is meant for a proxy of the program's own.
        let method = bytes.iter().take(MAX_METHOD_BYTES).take_while(|it| it.is_ascii_uppercase()).count();
        return match bytes[method..] {
            [] | [b' '] => None,
            [b' ', b'/', ..] if method > 0 => Some(Opening::Http),
            _ => Some(Opening::Other),
        };
    }
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        let Ok(1..) = acceptor.read_tls(&mut bytes) else { return Some(Opening::Other) };
        let Ok(accepted) = acceptor.accept() else { return Some(Opening::Other) };
        if let Some(accepted) = accepted {
            let hello = accepted.client_hello();
            let speaks_http1 =
                hello.alpn().is_none_or(|mut names| names.any(|name| name.starts_with(b"http/1.")));
            return Some(Opening::Tls { speaks_http1, server_name: hello.server_name().map(str::to_owned) });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn greeting(protocols: &[&str]) -> Vec<u8> {
        let mut config = crate::net::tls::client_tls(false, None).unwrap();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        let mut client =
            rustls::ClientConnection::new(Arc::new(config), "shop.test".try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_greeting_is_recognised_only_when_it_is_whole() {
        for (protocols, speaks_http1) in [(&[][..], true), (&["h2", "http/1.1"], true), (&["h2"], false)] {
            let bytes = greeting(protocols);
            assert!((0..bytes.len()).all(|end| recognise(&bytes[..end]).is_none()));
            assert_eq!(
                recognise(&bytes),
                Some(Opening::Tls { speaks_http1, server_name: Some("shop.test".into()) })
            );
        }
    }

    #[test]
    fn only_a_request_for_a_path_is_http() {
        assert_eq!(recognise(b"GET "), None);
        assert_eq!(recognise(b"GET /"), Some(Opening::Http));
        for other in
            ["SSH-2.0", "PRI * HTTP/2.0", "CONNECT a.test:443", "GET http://a.test/", "\x16\x00\x00\x00\x00"]
        {
            assert_eq!(recognise(other.as_bytes()), Some(Opening::Other), "{other}");
        }
    }

    #[tokio::test]
    async fn no_preamble_panics_or_loses_a_byte() {
        for text in crate::jumble::jumbles(&["PACELINE ", "PACE", "a.test", ":443", "\n", "[", "@", "GET /"])
        {
            let mut stream = tokio::io::join(text.as_bytes(), tokio::io::sink());
            match read_preamble(&mut stream).await {
                Some((None, unread)) => assert_eq!(unread, text),
                Some((Some(_), unread)) => assert_eq!(unread, text.split_once('\n').unwrap().1),
                None => assert!(text.is_empty() || text.starts_with("PACE"), "{text}"),
            }
        }
    }
}
