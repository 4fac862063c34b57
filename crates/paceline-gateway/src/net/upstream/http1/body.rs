//! Takes a response's body out of what has been received.

use bytes::{Buf, Bytes, BytesMut};
use http_body::{Frame, SizeHint};

use super::error::Error::{self, Malformed};
use super::error::Result;
use super::fields::{Section, trailers};

/// For the line that starts a chunk, with its extensions.
const MAX_SIZE_LINE_BYTES: usize = 4 << 10;
const BAD_CHUNK: Error = Malformed("a chunk is malformed");

/// What comes next. A number is the bytes that are left, and is never zero.
pub(crate) enum Framing {
    Length(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers(Section),
    UntilClose,
    Ended,
}

impl Framing {
    /// `None` where the body has ended, or more must be received first.
    pub fn take(&mut self, received: &mut BytesMut) -> Result<Option<Frame<Bytes>>> {
        while !received.is_empty() {
            match self {
                Self::Length(left) | Self::Chunk(left) => {
                    let data = received.split_to((*left).min(received.len() as u64) as usize);
                    *left -= data.len() as u64;
                    match self {
                        Self::Length(0) => *self = Self::Ended,
                        Self::Chunk(0) => *self = Self::ChunkEnd,
                        _ => {}
                    }
                    return Ok(Some(Frame::data(data.freeze())));
                }
                Self::UntilClose => return Ok(Some(Frame::data(received.split().freeze()))),
                Self::ChunkSize => match take_size(received)? {
                    None => break,
                    Some(0) => *self = Self::Trailers(Section::default()),
                    Some(size) => *self = Self::Chunk(size),
                },
                Self::ChunkEnd => match received[..] {
                    [b'\r'] => break,
                    [b'\r', b'\n', ..] => {
                        received.advance(2);
                        *self = Self::ChunkSize;
                    }
                    _ => return Err(BAD_CHUNK),
                },
                Self::Trailers(section) => {
                    let Some(text) = section.take(received)? else { break };
                    let trailers = trailers(&text)?;
                    *self = Self::Ended;
                    return Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
                Self::Ended => break,
            }
        }
        Ok(None)
    }

    /// The provider has closed the connection, which cuts any body that has an end of its own.
    pub fn close(&mut self) -> Result<()> {
        let Self::UntilClose = self else { return Err(Error::Closed) };
        *self = Self::Ended;
        Ok(())
    }

    pub fn size_hint(&self) -> SizeHint {
        match self {
            Self::Length(left) => SizeHint::with_exact(*left),
            Self::Ended => SizeHint::with_exact(0),
            _ => SizeHint::new(),
        }
    }
}

fn take_size(received: &mut BytesMut) -> Result<Option<u64>> {
    // httparse takes a line without digits for the last chunk.
    if !received.first().is_some_and(u8::is_ascii_hexdigit) {
        return Err(BAD_CHUNK);
    }
    let line = &received[..received.len().min(MAX_SIZE_LINE_BYTES)];
    match httparse::parse_chunk_size(line).map_err(|_| BAD_CHUNK)? {
        // It also lets an extension run on past a bare line feed, where others would end the line.
        httparse::Status::Complete((length, _)) if line[..length - 1].contains(&b'\n') => Err(BAD_CHUNK),
        httparse::Status::Complete((length, size)) => {
            received.advance(length);
            Ok(Some(size))
        }
        httparse::Status::Partial if line.len() < MAX_SIZE_LINE_BYTES => Ok(None),
        httparse::Status::Partial => Err(BAD_CHUNK),
    }
}
