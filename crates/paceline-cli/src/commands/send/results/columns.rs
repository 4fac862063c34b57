//! What a row's result holds, and in which order.

use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde_json::json;

use super::super::batch::Batch;
use super::super::record::Entry;
use super::super::row::{Cell, Row, json_object};
use super::extract::Extract;

const OUTCOME_COLUMNS: [&str; 6] = ["row", "outcome", "status", "attempts", "reason", "body"];
const INPUT: &str = "input";

pub struct Columns<'a> {
    /// Of CSV or a workbook.
    pub header: Vec<String>,
    batch: &'a Batch,
    extracts: &'a [Extract],
}

impl<'a> Columns<'a> {
    pub fn new(batch: &'a Batch, extracts: &'a [Extract]) -> Result<Self, String> {
        let mut taken: HashSet<String> = OUTCOME_COLUMNS.map(String::from).into();
        for Extract { name, .. } in extracts {
            if name.split('.').next() == Some(INPUT) || !taken.insert(name.clone()) {
                return Err(format!(
                    "--extract: the results have a column `{name}` already; choose another name"
                ));
            }
        }
        let extracted = extracts.iter().map(|extract| extract.name.clone());
        let outcome = OUTCOME_COLUMNS.map(String::from).into_iter();
        let header = match &batch.kept {
            // The user's own sheet comes first, with the new columns beside it.
            Some(kept) => {
                let own = kept.iter().map(|name| unlike(name, &mut taken));
                own.chain(extracted).chain(outcome).collect()
            }
            None => {
                let inputs = batch.templates.columns.iter().map(|name| format!("{INPUT}.{name}"));
                outcome.chain(inputs).chain(extracted).collect()
            }
        };
        Ok(Self { header, batch, extracts })
    }

    /// One for each column of the header. `found` has one for each extract.
    pub fn cells(&self, row: Row, entry: Entry, found: Vec<Option<Cell>>) -> Vec<Cell> {
        let body = Cell::Text(entry.body.clone().unwrap_or_default());
        let outcome = outcome(row.number, &entry).into_iter().chain([body]);
        let extracted = found.into_iter().map(|cell| cell.unwrap_or(Cell::EMPTY));
        let Some(kept) = &self.batch.kept else { return outcome.chain(row.cells).chain(extracted).collect() };
        let mut cells = vec![Cell::EMPTY; kept.len()];
        for (place, cell) in row.kept {
            cells[place] = cell;
        }
        cells.into_iter().chain(extracted).chain(outcome).collect()
    }

    pub fn json(&self, row: Row, entry: Entry, found: Vec<Option<Cell>>) -> String {
        let input = Cell::Json(match &self.batch.kept {
            Some(kept) => json_object(row.kept.iter().map(|(place, cell)| (kept[*place].as_str(), cell))),
            None => json_object(self.batch.templates.columns.iter().map(String::as_str).zip(&row.cells)),
        });
        let body = match &entry.body {
            Some(body) if serde_json::from_str::<IgnoredAny>(body).is_ok() => Cell::of_json(body),
            text => Cell::Json(json!(text).to_string()),
        };
        let outcome = outcome(row.number, &entry);
        let null = Cell::Json("null".into());
        let names = self.extracts.iter().map(|extract| extract.name.as_str());
        let extracted = names.zip(found.iter().map(|cell| cell.as_ref().unwrap_or(&null)));
        let members = OUTCOME_COLUMNS.into_iter().zip(&outcome).chain([(INPUT, &input)]);
        json_object(members.chain(extracted).chain([("body", &body)]))
    }
}

/// The outcome's columns, all but the body.
fn outcome(number: usize, entry: &Entry) -> [Cell; 5] {
    [json!(number), json!(entry.state), json!(entry.status), json!(entry.attempts), json!(entry.reason)]
        .map(|value| Cell::Json(value.to_string()))
}

/// A column of the input that has a result's name, such as `status`, becomes `input.status`.
fn unlike(name: &str, taken: &mut HashSet<String>) -> String {
    let mut name = name.to_owned();
    while !taken.insert(name.clone()) {
        name = format!("{INPUT}.{name}");
    }
    name
}
