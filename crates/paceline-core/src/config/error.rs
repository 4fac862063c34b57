//! A configuration error that points at its line.

use std::ops::Range;

use toml::Spanned;

/// It never quotes the line, which could hold a secret that was pasted in by mistake.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct ConfigError {
    pub line: Option<usize>,
    pub message: String,
}

impl ConfigError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }

    pub fn at(text: &str, span: Option<Range<usize>>, message: impl Into<String>) -> Self {
        let line = span.map(|span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1);
        Self { line, message: message.into() }
    }
}

pub fn from_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, ConfigError> {
    toml::from_str(text).map_err(|error| {
        let mut message = in_plain_words(error.message());
        if message.starts_with("unknown ") {
            // serde writes: unknown field `limts`, expected one of `upstream`, `limits`, …
            let mut names = error.message().split('`').skip(1).step_by(2);
            if let Some(meant) = names.next().and_then(|written| closest(written, names)) {
                message = message.replacen(", expected", &format!(" (did you mean `{meant}`?), expected"), 1);
            }
        }
        let message =
            message.replacen("unknown field", "unknown key", 1).replacen("missing field", "missing key", 1);
        let mut error = ConfigError::at(text, error.span(), message);
        if let Some(remedy) = error.line.and_then(|line| pasted_by_mistake(text.lines().nth(line - 1)?)) {
            error.message += &format!("; {remedy}");
        }
        error
    })
}

/// What comes along from a web page or a chat, and is hard to see in an editor.
fn pasted_by_mistake(line: &str) -> Option<&'static str> {
    let marks = [
        ("\u{a0}", "the line has a no-break space: replace it with an ordinary one"),
        ("“”‘’", "the line has curly quotes: replace them with straight ones"),
        ("`", "the line has backticks: remove them"),
    ];
    marks.into_iter().find(|(marks, _)| line.contains(|c| marks.contains(c))).map(|(_, remedy)| remedy)
}

/// serde quotes a value of the wrong type, which may be a secret, and names types as Rust does.
fn in_plain_words(message: &str) -> String {
    let wrong_type = message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected "));
    let Some((found, expected)) = wrong_type else { return message.to_owned() };
    let expected = match expected {
        "a sequence" if found == "map" => {
            "a list, in [square brackets], or under a heading in [[double brackets]]"
        }
        "a sequence" => "a list, in [square brackets]",
        "a boolean" => "true or false",
        "a map" => "a table",
        "a string" | "path string" => "text in quotes",
        other => other,
    };
    format!("this is the wrong kind of value; write {expected}")
}

/// The name that `written` is most likely a slip for.
pub(crate) fn closest<'a>(written: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_ascii_lowercase();
    let likely = names.map(|name| (strsim::jaro_winkler(&written, name), name)).filter(|it| it.0 > 0.8);
    likely.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// A cause, and where in the file it lies.
pub type Flaw = (Option<Range<usize>>, String);

/// A value that has no line.
pub fn unwritten<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}
