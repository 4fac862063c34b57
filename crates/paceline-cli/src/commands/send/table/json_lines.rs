//! JSON Lines: one object on each line.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{Cell, Row, WHOLE_ROW, cell_error};

type Object<'a> = BTreeMap<String, &'a RawValue>;

pub(super) fn rows(text: &str, columns: &[String]) -> impl Iterator<Item = Result<Row, String>> {
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    lines.map(move |(number, line)| {
        let object: Object<'_> = serde_json::from_str(line).map_err(|error| {
            let place = error.column().max(1);
            format!("row {number}, character {place}: not a JSON object; write one whole object on each line")
        })?;
        let cell = |column: &String| {
            let json = if column == WHOLE_ROW { Some(line) } else { field(&object, column) };
            let cause = match json {
                None => "the row has no such field; add it, as null if it has no value",
                Some(json) if json.starts_with('"') && serde_json::from_str::<String>(json).is_err() => {
                    "the text holds half of a \\u escape pair; mend it"
                }
                Some(json) => return Ok(Cell::Json(json.to_owned())),
            };
            Err(cell_error(number, column, cause))
        };
        Ok(Row { number, cells: columns.iter().map(cell).collect::<Result<_, _>>()? })
    })
}

/// `a.b` is the field of that very name, or else `b` within `a`.
fn field<'a>(object: &Object<'a>, name: &str) -> Option<&'a str> {
    object.get(name).map(|value| value.get()).or_else(|| {
        let (outer, inner) = name.split_once('.')?;
        field(&serde_json::from_str(object.get(outer)?.get()).ok()?, inner)
    })
}
