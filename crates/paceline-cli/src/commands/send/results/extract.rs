//! `--extract`: a value from an answer, by its JSON pointer (RFC 6901).

use std::collections::HashMap;
use std::str::FromStr;

use serde_json::value::RawValue;

use super::super::row::Cell;

#[derive(Clone)]
pub struct Extract {
    pub name: String,
    steps: Vec<String>,
}

impl FromStr for Extract {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write a name and a JSON pointer, such as label=/choices/0/message/content";
        let (name, pointer) = text.split_once('=').ok_or(FORM)?;
        if name.trim().is_empty() || !(pointer.is_empty() || pointer.starts_with('/')) {
            return Err(FORM);
        }
        let steps = pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        Ok(Self { name: name.trim().into(), steps: steps.collect() })
    }
}

impl Extract {
    /// The value stays as it was written, so that a long id keeps every digit.
    pub fn find(&self, body: &str) -> Option<Cell> {
        let mut json = serde_json::from_str::<&RawValue>(body).ok()?.get().to_owned();
        for step in &self.steps {
            json = match serde_json::from_str::<String>(&json) {
                // A model that is asked for JSON gives it as a string, and often in a code fence.
                Ok(text) => child(without_fence(&text), step)?,
                Err(_) => child(&json, step)?,
            };
        }
        Some(Cell::of_json(&json))
    }
}

fn child(json: &str, step: &str) -> Option<String> {
    let value = if json.starts_with('[') {
        *serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(step.parse::<usize>().ok()?)?
    } else {
        serde_json::from_str::<HashMap<String, &RawValue>>(json).ok()?.remove(step)?
    };
    Some(value.get().into())
}

fn without_fence(text: &str) -> &str {
    let text = text.trim();
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    fenced.map_or(text, |inner| inner.trim_start_matches("json").trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_keeps_every_digit_and_reaches_into_json_that_a_string_holds() {
        let body = r#" {"id":12345678901234567890123,"a/b":[{"c":"{\"n\":1.50}"},"```json\n[\"x\"]\n```"]} "#;
        let cases = [
            ("/id", Some("12345678901234567890123")),
            ("/a~1b/0/c", Some(r#"{"n":1.50}"#)),
            ("/a~1b/0/c/n", Some("1.50")),
            ("/a~1b/1/0", Some("x")),
            ("/a~1b/2", None),
            ("/id/0", None),
        ];
        for (pointer, expected) in cases {
            let found = format!("name={pointer}").parse::<Extract>().unwrap().find(body);
            assert_eq!(found.map(|cell| cell.text()).as_deref(), expected, "{pointer}");
        }
        for wrong in ["/id", "=/id", "id=choices.0"] {
            assert!(wrong.parse::<Extract>().is_err(), "{wrong}");
        }
    }
}
