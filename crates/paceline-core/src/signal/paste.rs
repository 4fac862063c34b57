//! Recovers a response from text that somebody copied out of a terminal or a log.

use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;

use super::response::{Response, clipped};
use super::{Dialect, Reset, read, time};

/// Far above any real response, and far below the size at which a `HeaderMap` panics.
const MAX_HEADER_LINES: usize = 1000;

/// What `curl -v` appends to a body that does not end its last line.
const CURL_CLOSING_REMARKS: [&str; 2] = ["* Connection #", "* Closing connection"];

#[derive(Clone, Debug, PartialEq)]
pub enum Paste {
    Response(PastedResponse),
    /// Nothing but a moment or a length of time.
    Time(Reset),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PastedResponse {
    /// `None` where the status line was not copied.
    pub status: Option<u16>,
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PasteError {
    #[error("the input is empty; give a response as `curl -i` prints it")]
    Empty,
    #[error(
        "the input has no status line, header or time; give a response as `curl -i` prints it, as UTF-8 text"
    )]
    NoResponse,
    #[error(
        "line {line} is not a header: {text:?}; write it as `Name: value`, or put an empty line before the body"
    )]
    NotAHeader { line: usize, text: String },
    #[error("the response has over {MAX_HEADER_LINES} header lines; put an empty line before the body")]
    TooManyHeaders,
}

impl Paste {
    /// Takes the output of `curl -i` or `curl -v`, header lines or a JSON body alone, or one value.
    pub fn parse(text: &str, now: Timestamp) -> Result<Self, PasteError> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Err(PasteError::Empty);
        }
        if let Some(paste) = lone_value(text.trim(), now) {
            return Ok(paste);
        }
        let ending = if text.trim_end().contains('\n') { '\n' } else { '\r' };
        let lines = text.split(ending).zip(1..).map(|(text, number)| Line { number, text: text.trim_end() });
        let mut lines: Vec<_> = lines.filter(|line| !line.text.starts_with("```")).collect();
        if is_verbose(&lines) {
            lines = received_lines(&lines);
        }
        last_response(&lines).map(Self::Response)
    }
}

impl PastedResponse {
    /// The provider's clock, if the response shows it.
    pub fn date(&self, now: Timestamp) -> Option<Timestamp> {
        Response::new(0, &self.headers, &[], &|| now).date()
    }
}

#[derive(Clone, Copy)]
struct Line<'a> {
    number: usize,
    text: &'a str,
}

/// A time, or the value of a field that can be recognised without its name.
fn lone_value(text: &str, now: Timestamp) -> Option<Paste> {
    if text.contains(['\n', '\r']) {
        return None;
    }
    if let Some(reset) = time::reset(text.trim_matches('"'), time::SECOND, &|| now) {
        return Some(Paste::Time(reset));
    }
    ["ratelimit", "ratelimit-policy"].into_iter().find_map(|name| {
        let headers =
            HeaderMap::from_iter([(HeaderName::from_static(name), HeaderValue::from_str(text).ok()?)]);
        let states_quota = !read(200, &headers, &[], &Dialect::default(), || now).quotas.is_empty();
        states_quota.then(|| Paste::Response(PastedResponse { headers, ..PastedResponse::default() }))
    })
}

/// Whether this is the output of `curl -v`, or some header lines out of it.
fn is_verbose(lines: &[Line<'_>]) -> bool {
    let first =
        without_leading_blanks(lines).first().and_then(|line| line.text.trim_start().strip_prefix("< "));
    first.and_then(header).is_some() || lines.iter().any(|line| is_received_status(line.text))
}

fn is_received_status(text: &str) -> bool {
    status_line(text).is_some_and(|(before, _)| before.ends_with('<'))
}

/// Reduces the output of `curl -v` to that of `curl -i`.
fn received_lines<'a>(lines: &[Line<'a>]) -> Vec<Line<'a>> {
    let mut received = Vec::new();
    let mut is_in_body = false;
    for &Line { number, text } in lines {
        let marked = text.trim_start();
        let kept = if is_received_status(text) {
            is_in_body = false;
            Some(text)
        } else if is_in_body {
            let is_remark = ["* ", "> ", "{ [", "} ["].iter().any(|mark| marked.starts_with(mark));
            let end = CURL_CLOSING_REMARKS.iter().find_map(|remark| text.find(remark)).unwrap_or(text.len());
            (!is_remark && marked != ">" && !is_progress_meter(text)).then(|| &text[..end])
        } else {
            is_in_body = marked == "<";
            marked.strip_prefix("< ").or(is_in_body.then_some(""))
        };
        received.extend(kept.map(|text| Line { number, text }));
    }
    received
}

fn last_response(lines: &[Line<'_>]) -> Result<PastedResponse, PasteError> {
    let find_status = |lines: &[Line<'_>]| lines.iter().position(|line| status_line(line.text).is_some());
    let is_start = |text| header(text).is_some() || status_field(text).is_some() || starts_json(text);
    let find_start = || lines.iter().position(|line| is_start(line.text));
    let mut rest = &lines[find_status(lines).or_else(find_start).ok_or(PasteError::NoResponse)?..];
    loop {
        let (mut response, after_head) = head(rest)?;
        let after_head = without_leading_blanks(after_head);
        // A 100, a redirect or a proxy's answer to CONNECT may come before the response that matters.
        match find_status(after_head) {
            Some(next) if next == 0 || matches!(response.status, Some(100..=199 | 300..=399)) => {
                rest = &after_head[next..];
            }
            _ => {
                let body: Vec<_> = after_head.iter().map(|line| line.text).collect();
                response.body = body.join("\n").trim_end().to_owned();
                return Ok(response);
            }
        }
    }
}

/// Reads a status line, if there is one, and header lines. Returns the lines that follow them.
fn head<'a, 'b>(mut lines: &'a [Line<'b>]) -> Result<(PastedResponse, &'a [Line<'b>]), PasteError> {
    let mut response = PastedResponse::default();
    if let [first, rest @ ..] = lines
        && let Some((_, status)) = status_line(first.text)
    {
        response.status = Some(status);
        lines = rest;
    }
    let mut fields: Vec<(Line<'_>, HeaderName, String)> = Vec::new();
    while let [line, rest @ ..] = lines {
        if line.text.is_empty() && continues_head(rest) {
            lines = without_leading_blanks(rest);
            continue;
        }
        let text = line.text.trim_start();
        if text.is_empty() || starts_json(text) || text.starts_with('<') || status_line(text).is_some() {
            break;
        }
        if fields.len() == MAX_HEADER_LINES {
            return Err(PasteError::TooManyHeaders);
        }
        match (header(text), fields.last_mut()) {
            _ if status_field(text).is_some() => response.status = response.status.or(status_field(text)),
            (Some((name, value)), _) => fields.push((*line, name, value.to_owned())),
            _ if is_progress_meter(text) => {}
            // A folded line, or a browser's tools putting the value under the name.
            (None, Some((_, _, value))) if value.is_empty() || text.len() < line.text.len() => {
                value.extend([" ", text]);
            }
            (None, _) => return Err(not_a_header(*line)),
        }
        lines = rest;
    }
    for (line, name, value) in fields {
        let value = HeaderValue::from_bytes(value.trim().as_bytes()).map_err(|_| not_a_header(line))?;
        response.headers.append(name, value);
    }
    Ok((response, lines))
}

/// Chat and mail programs put an empty line after every line. A body such as `Error: too fast`
/// looks like a header too, so the next few lines must show a name that prose would not have.
fn continues_head(lines: &[Line<'_>]) -> bool {
    let following = lines.iter().filter(|line| !line.text.is_empty()).take(8);
    let mut names = following.map_while(|line| header(line.text)).map(|(name, _)| name);
    names.any(|name| name.as_str().contains('-') || name == "ratelimit")
}

/// The status in a line such as `HTTP/2 429`, and whatever curl printed before it on that line.
fn status_line(text: &str) -> Option<(&str, u16)> {
    let start = text.as_bytes().windows(5).position(|word| word.eq_ignore_ascii_case(b"HTTP/"))?;
    let (before, (_version, rest)) = (text[..start].trim(), text[start..].split_once(char::is_whitespace)?);
    (matches!(before, "" | "<") || is_progress_meter(before)).then_some((before, status_code(rest)?))
}

/// The status as HTTP/2 tools and browsers show it, among the headers.
fn status_field(text: &str) -> Option<u16> {
    let (label, rest) = text.trim_start().trim_start_matches(':').split_once(':')?;
    status_code(rest)
        .filter(|_| label.eq_ignore_ascii_case("status") || label.eq_ignore_ascii_case("status code"))
}

fn status_code(text: &str) -> Option<u16> {
    text.split_whitespace().next()?.parse().ok().filter(|status| (100..=999).contains(status))
}

fn header(text: &str) -> Option<(HeaderName, &str)> {
    let (name, value) = text.split_once(':')?;
    let name = name.trim();
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic()) && !value.starts_with("//");
    Some((name.parse().ok().filter(|_| is_name)?, value.trim()))
}

fn starts_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

fn is_progress_meter(text: &str) -> bool {
    text.contains("--:--:--")
}

fn without_leading_blanks<'a, 'b>(lines: &'a [Line<'b>]) -> &'a [Line<'b>] {
    &lines[lines.iter().take_while(|line| line.text.is_empty()).count()..]
}

fn not_a_header(line: Line<'_>) -> PasteError {
    PasteError::NotAHeader { line: line.number, text: clipped(line.text).to_owned() }
}

#[cfg(test)]
mod tests;
