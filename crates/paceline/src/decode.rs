//! Undoes a body's `Content-Encoding` on the side, for reading. The body itself passes on unchanged.

use std::io::{self, Write};

use flate2::write::{GzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

/// How much of a body is read for a signal, before and after decoding.
pub(crate) const MOST_PEEKED: usize = 64 << 10;

/// Collects the decoded start of a body.
pub(crate) fn start_decoder(headers: &HeaderMap) -> Option<Decoder<Bounded<Vec<u8>>>> {
    Decoder::new(headers, Bounded { target: Vec::new(), take: Vec::extend_from_slice, room: MOST_PEEKED })
}

/// For a body that is at hand whole. Its client may have decoded it and left the header in place.
pub(crate) fn decode_start(headers: &HeaderMap, body: &[u8]) -> Vec<u8> {
    let decoded = start_decoder(headers).map(|mut decoder| {
        // What came before damage or the bound is still worth reading.
        let _ = decoder.feed(body);
        std::mem::take(&mut decoder.sink().target)
    });
    decoded.filter(|text| !text.is_empty()).unwrap_or_else(|| body[..body.len().min(MOST_PEEKED)].to_vec())
}

/// Writes what it is given to `W`, decoded.
pub(crate) enum Decoder<W: Write> {
    Plain(W),
    Gzip(Box<GzDecoder<W>>),
    Deflate(Box<ZlibDecoder<W>>),
    Brotli(Box<brotli_decompressor::DecompressorWriter<W>>),
}

impl<W: Write> Decoder<W> {
    /// `None` for an encoding that it cannot read.
    pub fn new(headers: &HeaderMap, sink: W) -> Option<Self> {
        let encoding = headers.get(CONTENT_ENCODING).map_or(&b""[..], |value| value.as_bytes());
        Some(match &encoding.to_ascii_lowercase()[..] {
            b"" | b"identity" => Self::Plain(sink),
            b"gzip" | b"x-gzip" => Self::Gzip(Box::new(GzDecoder::new(sink))),
            b"deflate" => Self::Deflate(Box::new(ZlibDecoder::new(sink))),
            b"br" => Self::Brotli(Box::new(brotli_decompressor::DecompressorWriter::new(sink, 4096))),
            _ => return None,
        })
    }

    /// Fails where the data is damaged, or the sink wants no more.
    pub fn feed(&mut self, chunk: &[u8]) -> io::Result<()> {
        let writer: &mut dyn Write = match self {
            Self::Plain(sink) => sink,
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Brotli(decoder) => decoder,
        };
        writer.write_all(chunk)?;
        writer.flush()
    }

    pub fn sink(&mut self) -> &mut W {
        match self {
            Self::Plain(sink) => sink,
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
            Self::Brotli(decoder) => decoder.get_mut(),
        }
    }
}

/// A sink that hands on at most `room` bytes, so that a small body cannot unpack without end.
pub(crate) struct Bounded<T> {
    pub target: T,
    pub take: fn(&mut T, &[u8]),
    pub room: usize,
}

impl<T> Write for Bounded<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.room == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let taken = bytes.len().min(self.room);
        (self.take)(&mut self.target, &bytes[..taken]);
        self.room -= taken;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
