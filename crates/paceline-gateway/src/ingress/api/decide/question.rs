//! What `decide` is asked, read as loosely as workflow tools write it.
//!
//! They pass on whole items, so unknown fields are ignored, and an expression with nothing behind
//! it gives `null` or an empty string, so those count as absent. No value is quoted in an error.

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::{Map, Value};

const EXAMPLE: &str = r#"{"status": 429, "headers": {"Retry-After": "7"}, "method": "GET", "attempt": 1}"#;

pub(crate) struct Question {
    /// `None` where the call got no answer.
    pub status: Option<u16>,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub method: Method,
    pub attempt: u32,
    /// Given back as it came.
    pub job_id: Value,
    pub provider: Option<String>,
    pub path: Option<String>,
    pub idempotent: Option<bool>,
}

impl Question {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let mut fields = match serde_json::from_slice(body) {
            Ok(Value::Object(fields)) => Fields(fields),
            Ok(_) => return Err(format!("the body must be one JSON object, such as {EXAMPLE}")),
            Err(error) => return Err(format!("the body is not JSON ({error}); send one such as {EXAMPLE}")),
        };
        let status = fields.read(&["status", "statusCode"], STATUS, |text| {
            whole_number(text).filter(|status| *status == 0 || (200..1000).contains(status))
        })?;
        let status = status.ok_or_else(|| format!("`status` is missing; give {STATUS}"))?;
        let method = fields.read(&["method"], "an HTTP method, such as \"POST\"", |text| {
            text.to_ascii_uppercase().parse().ok()
        })?;
        let attempt =
            fields.read(&["attempt"], "the number of the attempt that just ended, from 1", |text| {
                whole_number(text).filter(|attempt| *attempt > 0)
            })?;
        Ok(Self {
            status: u16::try_from(status).ok().filter(|status| *status != 0),
            headers: fields.take(&["headers"]).map(headers).transpose()?.unwrap_or_default(),
            body: fields.take(&["body"]).map(text).unwrap_or_default().into_bytes(),
            // With no method the call may be any write, and guessing otherwise could double it.
            method: method.unwrap_or(Method::POST),
            attempt: attempt.unwrap_or(1),
            job_id: fields.take(&["jobId"]).unwrap_or_default(),
            provider: fields.take(&["provider"]).map(text),
            path: fields.read(&["path"], "a path below the upstream, such as \"/orders/17\"", |text| {
                text.split('?').next().filter(|path| path.starts_with('/')).map(str::to_owned)
            })?,
            idempotent: fields
                .read(&["idempotent"], "true or false", |text| text.to_ascii_lowercase().parse().ok())?,
        })
    }
}

const STATUS: &str = "the response's status, such as 429, or 0 if no answer came";

struct Fields(Map<String, Value>);

impl Fields {
    fn take(&mut self, names: &[&str]) -> Option<Value> {
        names.iter().find_map(|name| self.0.remove(*name).filter(|value| !value.is_null() && value != ""))
    }

    /// Reads a field from its text, so that `"3"` means the same as `3`.
    fn read<T>(
        &mut self,
        names: &[&str],
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let wrong = || format!("`{}` is wrong; give {expected}", names[0]);
        self.take(names).map(|value| parse(text(value).trim()).ok_or_else(wrong)).transpose()
    }
}

fn text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn whole_number(text: &str) -> Option<u32> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

/// An object of names and values, a list of `{name, value}`, or the JSON text of either.
fn headers(value: Value) -> Result<HeaderMap, String> {
    let wrong = || r#"`headers` is wrong; give an object, such as {"Retry-After": "7"}"#.to_owned();
    let value = match value {
        Value::String(text) => serde_json::from_str(&text).map_err(|_| wrong())?,
        other => other,
    };
    let pair = |mut entry: Value| Some((text(entry.get_mut("name")?.take()), entry.get_mut("value")?.take()));
    let fields: Vec<(String, Value)> = match value {
        Value::Object(fields) => fields.into_iter().collect(),
        Value::Array(entries) => entries.into_iter().map(pair).collect::<Option<_>>().ok_or_else(wrong)?,
        _ => return Err(wrong()),
    };
    let mut headers = HeaderMap::new();
    for (name, value) in fields {
        // What cannot be a header, such as HTTP/2's `:status`, says nothing about limits.
        let Ok(name) = HeaderName::try_from(name.trim()) else { continue };
        let lines = match value {
            Value::Array(lines) => lines,
            line => vec![line],
        };
        for line in lines.into_iter().filter(|line| !line.is_null()) {
            if let Ok(line) = HeaderValue::try_from(text(line).trim()) {
                headers.try_append(&name, line).map_err(|_| "`headers` has too many fields; send fewer")?;
            }
        }
    }
    Ok(headers)
}
