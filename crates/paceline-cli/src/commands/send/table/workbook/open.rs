//! Opens a workbook, once it is sure that it unpacks to a size that can be held.

use std::error::Error;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use calamine::{Ods, Reader, Sheets, Xls, XlsOptions, Xlsx};
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::super::super::scratch::Scratch;

/// A million rows of twenty columns come to about this.
pub const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// What a cell counts for besides its text. An empty one between others counts too.
pub const BYTES_PER_CELL: u64 = 24;

const ZIP: &[u8] = b"PK\x03\x04";
/// An .xls, or any workbook that is encrypted.
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";

pub fn begins_with(magic: &[u8]) -> bool {
    magic == ZIP || magic == COMPOUND_FILE
}

pub fn workbook(input: impl Read, scratch: &Scratch) -> Result<Sheets<BufReader<File>>, String> {
    let mut copy = scratch.file()?;
    let size =
        io::copy(&mut input.take(MAX_UNPACKED_BYTES + 1), &mut copy).map_err(|it| scratch.trouble(it))?;
    if size > MAX_UNPACKED_BYTES {
        return Err(too_large());
    }
    copy.rewind().map_err(|error| scratch.trouble(error))?;
    let mut file = BufReader::new(copy);
    if !file.fill_buf().map_err(|error| scratch.trouble(error))?.starts_with(ZIP) {
        let mut options = XlsOptions::default();
        options.max_cells = (MAX_UNPACKED_BYTES / BYTES_PER_CELL) as usize;
        return Xls::new_with_options(file, options).map(Sheets::Xls).map_err(damaged);
    }

    let mut archive = ZipArchive::new(&mut file).map_err(damaged)?;
    check_sizes(&mut archive)?;
    if archive.index_for_name("xl/workbook.bin").is_some() {
        return Err("it is a binary workbook (.xlsb); save it as .xlsx".into());
    }
    let Some(content) = archive.index_for_name("content.xml") else {
        return Xlsx::new(file).map(Sheets::Xlsx).map_err(damaged);
    };
    let content = BufReader::new(archive.by_index(content).map_err(damaged)?);
    if size_with_repeats(content).map_err(damaged)? > MAX_UNPACKED_BYTES as f64 {
        return Err(too_large());
    }
    Ods::new(file).map(Sheets::Ods).map_err(damaged)
}

pub fn damaged(cause: impl Display) -> String {
    let cause: String = cause.to_string().replace(char::is_control, " ").chars().take(200).collect();
    format!("it cannot be read as a workbook ({cause}); save it again as .xlsx, with no password")
}

pub fn too_large() -> String {
    format!("the workbook unpacks to over {} GiB; save the sheet as CSV", MAX_UNPACKED_BYTES >> 30)
}

/// The stated sizes settle it at once. They may be false, so each part is then held to its own.
fn check_sizes(archive: &mut ZipArchive<impl Read + Seek>) -> Result<(), String> {
    let mut stated: u64 = 0;
    for index in 0..archive.len() {
        stated = stated.saturating_add(archive.by_index_raw(index).map_err(damaged)?.size());
    }
    if stated > MAX_UNPACKED_BYTES {
        return Err(too_large());
    }
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let size = part.size();
        if io::copy(&mut part.take(size + 1), &mut io::sink()).map_err(damaged)? > size {
            return Err(damaged("a part of it unpacks to more than it says"));
        }
    }
    Ok(())
}

/// An .ods stores "repeat this a million times" in a few bytes, and calamine makes every copy in memory, with
/// all the empty cells between. The sums are floats so that none can overflow.
fn size_with_repeats(content: impl BufRead) -> Result<f64, Box<dyn Error>> {
    let mut xml = quick_xml::Reader::from_reader(content);
    xml.config_mut().expand_empty_elements = true;
    let mut buffer = Vec::new();
    let mut size = 0.0;
    // Where the current row and cell end, how often each is repeated, and where the filled cells end.
    let (mut row, mut column) = (0.0, 0.0);
    let (mut rows, mut columns) = (0.0, 0.0);
    let (mut height, mut width) = (0.0, 0.0);
    let mut cell_start = 0;
    let mut is_filled = false;
    loop {
        buffer.clear();
        let offset = xml.buffer_position();
        match xml.read_event_into(&mut buffer)? {
            Event::Start(tag) if tag.local_name().as_ref() == "table-row" => {
                rows = repeats(&tag, "table:number-rows-repeated")?;
                row += rows;
                column = 0.0;
            }
            Event::Start(tag) if tag.local_name().as_ref().ends_with("table-cell") => {
                columns = repeats(&tag, "table:number-columns-repeated")?;
                column += columns;
                cell_start = offset;
                is_filled = tag
                    .attributes()
                    .flatten()
                    .any(|it| it.key.as_ref().starts_with("office:") || it.key.as_ref() == "table:formula");
            }
            Event::End(tag) if is_filled && tag.local_name().as_ref().ends_with("table-cell") => {
                size += rows * columns * (xml.buffer_position() - cell_start) as f64;
                height = row;
                width = f64::max(width, column);
            }
            Event::End(tag) if tag.local_name().as_ref() == "table" => {
                size += height * width * BYTES_PER_CELL as f64;
                (row, height, width) = (0.0, 0.0, 0.0);
            }
            Event::Eof => return Ok(size + height * width * BYTES_PER_CELL as f64),
            _ => {}
        }
    }
}

fn repeats(tag: &BytesStart<'_>, name: &str) -> Result<f64, Box<dyn Error>> {
    let Some(attribute) = tag.try_get_attribute(name)? else { return Ok(1.0) };
    Ok(attribute.value.parse::<u32>()?.into())
}
