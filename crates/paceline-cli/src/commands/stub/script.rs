//! A stub's script: one reply to a line, as JSON.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use paceline_core::model::parse_duration;
use paceline_stub::Reply;
use serde::Deserialize;
use serde_json::Value;

const MAX_BYTES: u64 = 64 << 20;
const MAX_HEADERS: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"status": 429}"#)]
struct Line {
    status: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<Value>,
    chunks: Option<Vec<String>>,
    gap: Option<String>,
    after: Option<String>,
    fault: Option<Fault>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Fault {
    Cut,
    Stall,
    HangUp,
    Never,
}

pub(super) fn load(path: &Path) -> Result<Vec<Reply>, String> {
    let name = path.display();
    let text =
        File::open(path).and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1))).map_err(|error| {
            format!("cannot read the script {name}: {error}; give --script a JSON Lines file")
        })?;
    if text.len() as u64 > MAX_BYTES {
        return Err(format!("the script {name} is over 64 MiB; shorten it"));
    }
    parse(&text).map_err(|error| format!("{name}, {error}"))
}

pub fn parse(text: &str) -> Result<Vec<Reply>, String> {
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    lines.map(|(line, number)| reply(line).map_err(|error| format!("line {number}: {error}"))).collect()
}

fn reply(line: &str) -> Result<Reply, String> {
    // Each line is parsed alone, so serde's own line number is always 1.
    let line: Line =
        serde_json::from_str(line).map_err(|error| error.to_string().replace(" line 1 ", " "))?;
    let after = duration(line.after.as_deref())?;
    let reply = match line.fault {
        Some(Fault::HangUp) => Reply::hang_up(),
        Some(Fault::Never) => Reply::never(),
        Some(Fault::Cut) => line.answer()?.then_cut(),
        Some(Fault::Stall) => line.answer()?.then_stall(),
        None => line.answer()?,
    };
    Ok(reply.after(after))
}

impl Line {
    fn answer(self) -> Result<Reply, String> {
        let mut reply = match self.status.unwrap_or(200) {
            status @ 200..=999 => Reply::status(status),
            status => return Err(format!("cannot send status {status}; use one from 200 to 999")),
        };
        if self.headers.len() > MAX_HEADERS {
            return Err(format!("too many headers; give at most {MAX_HEADERS}"));
        }
        for (name, value) in &self.headers {
            if HeaderName::try_from(name).is_err() || HeaderValue::try_from(value).is_err() {
                return Err(format!(
                    "cannot send the header {name:?}; use a token for the name, and no control characters"
                ));
            }
            reply = reply.header(name, value);
        }
        let has_type = self.headers.keys().any(|name| name.eq_ignore_ascii_case("content-type"));
        Ok(match (self.body, self.chunks) {
            (Some(_), Some(_)) => return Err("give `body` or `chunks`, not both".into()),
            (None, Some(chunks)) => reply.chunks(chunks, duration(self.gap.as_deref())?),
            (None, None) => reply,
            (Some(Value::String(text)), None) => reply.body(text),
            (Some(json), None) if has_type => reply.body(json.to_string()),
            (Some(json), None) => reply.header("content-type", "application/json").body(json.to_string()),
        })
    }
}

fn duration(text: Option<&str>) -> Result<Duration, String> {
    text.map_or(Ok(Duration::ZERO), parse_duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_becomes_the_reply_that_it_describes() {
        let script = r#"{"status": 429, "headers": {"Retry-After": "2"}, "body": {"a": 1}}

            {"chunks": ["a", "b"], "gap": "2s", "fault": "cut"}
            {"fault": "hang-up", "after": "1s"}"#;
        let expected = [
            Reply::status(429)
                .header("retry-after", "2")
                .header("content-type", "application/json")
                .body(r#"{"a":1}"#),
            Reply::status(200).chunks(["a", "b"], Duration::from_secs(2)).then_cut(),
            Reply::hang_up().after(Duration::from_secs(1)),
        ];
        assert_eq!(format!("{:?}", parse(script).unwrap()), format!("{expected:?}"));
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        let mistakes = [
            (r#"{"status": 99}"#, "cannot send status 99"),
            (r#"{"code": 200}"#, "unknown field `code`"),
            (r#"{"headers": {"a b": "c"}}"#, "cannot send the header \"a b\""),
            (r#"{"after": "soon"}"#, "`soon` is not a duration"),
            (r#"{"body": "a", "chunks": []}"#, "give `body` or `chunks`"),
        ];
        for (line, expected) in mistakes {
            let error = parse(&format!("{{}}\n\n{line}")).unwrap_err();
            assert!(error.starts_with(&format!("line 3: {expected}")), "{error}");
        }
    }
}
