//! Bytes to text, and text to lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use encoding_rs::{DecoderResult, Encoding, UTF_8};

use super::super::scratch::{Scratch, read_from};
use super::unreadable;

/// A row is held in memory whole.
pub const MAX_ROW_BYTES: usize = 256 << 20;
/// The kind of file and its header are looked for in this much of it.
const START_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// Gives a copy in UTF-8. A byte-order mark outranks `encoding`.
pub fn decode(
    input: impl Read,
    encoding: Option<&'static Encoding>,
    scratch: &Scratch,
) -> Result<File, String> {
    let mut input = BufReader::with_capacity(CHUNK_BYTES, input);
    let mut decoder = encoding.unwrap_or(UTF_8).new_decoder();
    let mut copy = scratch.file()?;
    let mut text = String::with_capacity(CHUNK_BYTES);
    let mut line = 1;
    loop {
        let bytes = input.fill_buf().map_err(unreadable)?;
        let is_last = bytes.is_empty();
        text.clear();
        let (result, count) = decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
        input.consume(count);
        line += text.bytes().filter(|byte| *byte == b'\n').count();
        copy.write_all(text.as_bytes()).map_err(|error| scratch.trouble(error))?;
        match result {
            DecoderResult::Malformed(..) => {
                return Err(format!(
                    "line {line} is not {} text; name the file's encoding with --encoding, which for Excel's \
                     plain CSV is windows-1252 in Western Europe and the Americas",
                    decoder.encoding().name()
                ));
            }
            DecoderResult::InputEmpty if is_last => return Ok(copy),
            DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
        }
    }
}

pub fn start(text: &File) -> io::Result<String> {
    let mut bytes = Vec::new();
    read_from(text, 0).take(START_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Files that were joined, or saved twice, have byte-order marks within. Old programs end a file with Ctrl-Z.
pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}' || c == '\u{1a}'
}

/// Adds the next line to `row`, with its ending, which is LF, CRLF or CR. False if there is none.
pub fn add_line(source: &mut impl BufRead, row: &mut Vec<u8>) -> io::Result<bool> {
    let length_before = row.len();
    loop {
        let bytes = source.fill_buf()?;
        if bytes.is_empty() {
            return Ok(row.len() > length_before);
        }
        let ending = bytes.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
        let count = ending.map_or(bytes.len(), |at| at + 1);
        if row.len() + count > MAX_ROW_BYTES {
            return Err(row_too_long());
        }
        row.extend_from_slice(&bytes[..count]);
        source.consume(count);
        if ending.is_some() {
            if row.ends_with(b"\r") && source.fill_buf()?.starts_with(b"\n") {
                row.push(b'\n');
                source.consume(1);
            }
            return Ok(true);
        }
    }
}

pub fn row_too_long() -> io::Error {
    io::Error::other(format!("it is over {} MiB; look for a quote that never closes", MAX_ROW_BYTES >> 20))
}
