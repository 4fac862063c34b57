//! JSON objects: one on each line, or all in one array.

use std::cell::Cell as Counter;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserializer as _;
use serde::de::{Error as _, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::super::row::{Cell, Row, WHOLE_ROW, about_cell, shown};
use super::super::scratch::read_from;
use super::Sink;
use super::kept::Kept;
use super::text::{MAX_ROW_BYTES, add_line, is_blank, row_too_long};

type Object<'a> = IndexMap<String, &'a RawValue>;

pub fn starts_array(text: &str) -> bool {
    text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', ']']))
}

/// An object that is spread over many lines, as an API's answer is.
pub fn starts_document(text: &str) -> bool {
    text.lines().next().is_some_and(|line| line.starts_with('{') && line.trim_end().ends_with(['{', '[']))
}

/// A stray line above the objects is then reported as one, and not taken for a CSV header.
pub fn starts_lines(text: &str) -> bool {
    let is_object = |line: &str| line.starts_with('{') && serde_json::from_str::<IgnoredAny>(line).is_ok();
    text.starts_with('{') || text.lines().take(3).any(is_object)
}

pub fn read_lines(text: &File, columns: &[String], kept: &mut Kept, sink: Sink<'_>) -> Result<(), String> {
    let mut source = read_from(text, 0);
    for number in 1.. {
        let mut line = Vec::new();
        if !add_line(&mut source, &mut line).map_err(|error| format!("row {number}: {error}"))? {
            break;
        }
        let line = String::from_utf8_lossy(&line);
        let json = line.trim_matches(is_blank);
        if !json.is_empty() {
            sink(row(number, json, columns, kept))?;
        }
    }
    Ok(())
}

pub fn read_array(text: &File, columns: &[String], kept: &mut Kept, sink: Sink<'_>) -> Result<(), String> {
    let row_bytes = Counter::new(0);
    let source = BufReader::new(Counted { source: read_from(text, 0), row_bytes: &row_bytes });
    let mut number = 0;
    let mut sink_error = None;
    let items = Items(|json: &str| {
        number += 1;
        row_bytes.set(0);
        sink_error = sink(row(number, json, columns, kept)).err();
        sink_error.is_none()
    });
    let mut parser = serde_json::Deserializer::from_reader(source);
    let parsed = parser.deserialize_seq(items).and_then(|()| parser.end());
    match (sink_error, parsed) {
        (Some(error), _) => Err(error),
        (None, Err(error)) => Err(format!("the JSON array breaks off after row {number}: {error}; mend it")),
        (None, Ok(())) => Ok(()),
    }
}

/// Hands over an array's items one by one, for as long as it gets `true`.
struct Items<F>(F);

impl<'de, F: FnMut(&str) -> bool> Visitor<'de> for Items<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            if !(self.0)(item.get()) {
                return Err(A::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

/// Keeps one item of an array from filling memory.
struct Counted<'a, R> {
    source: R,
    row_bytes: &'a Counter<usize>,
}

impl<R: BufRead> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.row_bytes.get() > MAX_ROW_BYTES {
            return Err(row_too_long());
        }
        let count = self.source.read(buffer)?;
        self.row_bytes.update(|bytes| bytes + count);
        Ok(count)
    }
}

fn row(number: usize, json: &str, columns: &[String], kept: &mut Kept) -> Result<Row, String> {
    let object: Object<'_> = serde_json::from_str(json).map_err(|error| {
        // Only a word is shown, since the rest of the line may hold a secret.
        let from_there = json.get(error.column().saturating_sub(1)..).unwrap_or_default();
        let remedy = match ["NaN", "Infinity"].into_iter().find(|word| from_there.starts_with(word)) {
            Some(word) => &format!("JSON has no {word}, so write null"),
            None if json.replace(' ', "").ends_with(",}") || json.ends_with("},") => "remove the last comma",
            None => "write one whole object on each line, or one array of objects",
        };
        format!("row {number}, character {}: not a JSON object; {remedy}", error.column().max(1))
    })?;
    let cell = |column: &String| {
        let value = if column == WHOLE_ROW { Some(json) } else { field(&object, column) };
        let Some(value) = value else {
            return Err(about_cell(
                number,
                column,
                "the row",
                "has no such field; add it, as null if it is empty",
            ));
        };
        if value.starts_with('"') && serde_json::from_str::<String>(value).is_err() {
            return Err(about_cell(
                number,
                column,
                &shown(column, value),
                "holds half of a \\u pair; mend it",
            ));
        }
        Ok(Cell::of_json(value))
    };
    Ok(Row {
        number,
        cells: columns.iter().map(cell).collect::<Result<_, _>>()?,
        kept: kept.keep(object.iter().map(|(name, value)| (name, Cell::of_json(value.get()))))?,
        warnings: Vec::new(),
    })
}

/// `a.b` is the field of that very name, or else `b` within `a`.
fn field<'a>(object: &Object<'a>, name: &str) -> Option<&'a str> {
    member(object, name).or_else(|| {
        let (outer, inner) = name.split_once('.')?;
        field(&serde_json::from_str(member(object, outer)?).ok()?, inner)
    })
}

/// Letter case counts only where it tells two members apart.
fn member<'a>(object: &Object<'a>, name: &str) -> Option<&'a str> {
    let in_any_case = || {
        let alike = object.iter().filter(|(other, _)| other.to_lowercase() == name.to_lowercase());
        alike.map(|(_, value)| value).exactly_one().ok()
    };
    object.get(name).or_else(in_any_case).map(|value| value.get())
}
