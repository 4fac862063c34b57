//! Undoes a transfer coding other than `chunked`. It belongs to one connection, so it cannot be passed on.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::{GzDecoder, ZlibDecoder};

use super::error::Error::{self, Malformed};
use super::error::Result;

/// Deflate unpacks a thousandfold at most, so one step gives about a mebibyte at most.
const STEP: usize = 1 << 10;
const DAMAGED: Error = Malformed("its transfer coding is damaged");

pub(crate) struct Decoder {
    format: Format,
    /// Received, and not decoded yet.
    input: Bytes,
}

enum Format {
    Gzip(GzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

impl Decoder {
    pub fn named(coding: &[u8]) -> Option<Self> {
        let format = match &coding.to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Format::Gzip(GzDecoder::new(Vec::new())),
            b"deflate" => Format::Deflate(ZlibDecoder::new(Vec::new())),
            _ => return None,
        };
        Some(Self { format, input: Bytes::new() })
    }

    /// Call it only after [`Decoder::take`] has given `None`.
    pub fn feed(&mut self, input: Bytes) {
        self.input = input;
    }

    /// The next decoded piece. `None` once it needs more input.
    pub fn take(&mut self) -> Result<Option<Bytes>> {
        while !self.input.is_empty() {
            let step = &self.input[..self.input.len().min(STEP)];
            let output = match &mut self.format {
                Format::Gzip(decoder) => write_through(decoder, step).map(|()| decoder.get_mut()),
                Format::Deflate(decoder) => write_through(decoder, step).map(|()| decoder.get_mut()),
            };
            let output = std::mem::take(output.map_err(|_| DAMAGED)?);
            self.input.advance(step.len());
            if !output.is_empty() {
                return Ok(Some(output.into()));
            }
        }
        Ok(None)
    }

    /// Fails if the input ended before gzip's checksum.
    pub fn finish(&mut self) -> Result<()> {
        let finished = match &mut self.format {
            Format::Gzip(decoder) => decoder.try_finish(),
            Format::Deflate(decoder) => decoder.try_finish(),
        };
        finished.map_err(|_| DAMAGED)
    }
}

fn write_through(decoder: &mut impl Write, input: &[u8]) -> io::Result<()> {
    decoder.write_all(input)?;
    decoder.flush()
}
