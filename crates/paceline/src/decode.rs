//! Undoes a body's `Content-Encoding` on the side, for reading. The body itself passes on unchanged.

use std::io::{self, Write};

use flate2::write::{GzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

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
