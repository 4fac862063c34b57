//! A table and its templates: the requests of a run, every one checked before any is sent.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Method, Request};
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

use super::escape::{Decimal, Place};
use super::table::{Row, Table, cell_error};
use super::template::{Language, Secrets, Template};

pub const MAX_ROWS: usize = 10_000_000;
const MAX_FLAWS_SHOWN: usize = 10;

/// How a row becomes a request, as the command line says it.
#[derive(clap::Args, Clone, Default)]
pub struct Recipe {
    /// A URL with {{column}} placeholders; or a path, as a caller of the gateway would write it
    #[arg(long, value_name = "TEMPLATE")]
    pub url: String,
    /// [default: POST with a body, otherwise GET]
    #[arg(long, short = 'X', value_parser = |text: &str| text.to_ascii_uppercase().parse::<Method>())]
    pub method: Option<Method>,
    /// Such as 'Authorization: Bearer {{env:TOKEN}}'; may be given more than once
    #[arg(long, short = 'H', value_name = "TEMPLATE")]
    pub header: Vec<String>,
    /// JSON, XML or a form, with placeholders; @FILE reads it from a file
    #[arg(long, value_name = "TEMPLATE")]
    pub body: Option<String>,
    /// What separates the columns: one character, or tab [default: found from the header]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// The decimal mark of CSV values that are sent as JSON numbers [default: point]
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Decimal>,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("write one character, such as ';', or the word tab"),
    }
}

impl Recipe {
    pub fn method(&self) -> Method {
        self.method.clone().unwrap_or(if self.body.is_some() { Method::POST } else { Method::GET })
    }
}

pub struct Batch {
    pub table: Table,
    pub method: Method,
    path: Template,
    headers: Vec<(HeaderName, Template)>,
    body: Option<(Template, Language)>,
    decimal: Decimal,
    /// For each row, its number and a hash of its request, by which a later run knows it again.
    pub identities: Vec<Identity>,
}

#[derive(Clone, Copy)]
pub struct Identity {
    pub number: usize,
    pub request: u64,
}

/// One row's templates, filled in.
pub struct Filled {
    pub path: String,
    pub headers: Vec<(HeaderName, String)>,
    pub body: Option<String>,
}

impl Batch {
    /// `path` is the URL's template without its origin, and `place` names where requests go.
    pub fn new(text: String, recipe: &Recipe, path: &str, place: &str) -> Result<Self, String> {
        let mut columns = Vec::new();
        let path = Template::parse(path, Language::Url, &mut columns).map_err(|it| format!("--url: {it}"))?;
        let mut headers = recipe.header.iter().map(|line| header(line)).collect::<Result<Vec<_>, _>>()?;
        let mut or_usual = |name: HeaderName, usual: &str| match headers.iter().find(|it| it.0 == name) {
            Some((_, given)) => given.to_ascii_lowercase(),
            None => {
                headers.push((name, usual.into()));
                usual.to_owned()
            }
        };
        // Some providers, such as GitHub, refuse a call without one.
        or_usual(USER_AGENT, concat!("paceline/", env!("CARGO_PKG_VERSION")));
        let body = recipe.body.as_deref().map(|written| {
            let text = body_text(written)?;
            let language = language_of(&or_usual(CONTENT_TYPE, usual_media_type(&text)), &text)?;
            Ok((Template::parse(&text, language, &mut columns)?, language))
        });
        let body = body.transpose().map_err(|cause: String| format!("--body: {cause}"))?;
        let headers = headers.into_iter().map(|(name, value)| {
            let template = Template::parse(&value, Language::All(Place::Header), &mut columns);
            template.map(|it| (name.clone(), it)).map_err(|cause| format!("the header {name}: {cause}"))
        });
        let headers = headers.collect::<Result<_, _>>()?;
        if columns.is_empty() {
            return Err(
                "no template names a column, so every row would be the same call; write {{column}}".into()
            );
        }

        let table = Table::new(text, columns, recipe.delimiter)?;
        let usual = if table.hints_at_decimal_comma() { Decimal::Unsure } else { Decimal::Point };
        let (method, decimal) = (recipe.method(), recipe.decimal.unwrap_or(usual));
        let mut batch = Self { table, method, path, headers, body, decimal, identities: Vec::new() };
        batch.identities = batch.check_rows(place)?;
        Ok(batch)
    }

    fn check_rows(&self, place: &str) -> Result<Vec<Identity>, String> {
        let (mut identities, mut flaws, mut flawed) = (Vec::new(), Vec::new(), 0);
        for row in self.table.rows() {
            match row.and_then(|row| self.request(&row).and_then(|_| self.identity(&row, place))) {
                Ok(_) if identities.len() == MAX_ROWS => {
                    return Err(format!("the file has over {MAX_ROWS} rows; split it"));
                }
                Ok(identity) => identities.push(identity),
                Err(flaw) => {
                    flawed += 1;
                    flaws.extend((flawed <= MAX_FLAWS_SHOWN).then_some(flaw));
                }
            }
        }
        if flawed > MAX_FLAWS_SHOWN {
            flaws.push(format!("and {} more rows", flawed - MAX_FLAWS_SHOWN));
        }
        if flawed == 0 { Ok(identities) } else { Err(format!("nothing was sent:\n  {}", flaws.join("\n  "))) }
    }

    /// Secrets and fixed headers are left out, so that a run can go on with a renewed token.
    fn identity(&self, row: &Row, place: &str) -> Result<Identity, String> {
        let Filled { path, headers, body } = self.fill(row, Secrets::Hidden)?;
        let varying =
            headers.iter().zip(&self.headers).filter(|(_, (_, template))| template.names_a_column());
        let parts = [place, self.method.as_str(), &path, body.as_deref().unwrap_or_default()];
        let digest = digest(parts.into_iter().chain(varying.map(|((_, value), _)| value.as_str())));
        Ok(Identity { number: row.number, request: (u128::from_be_bytes(digest) >> 64) as u64 })
    }

    pub fn fill(&self, row: &Row, secrets: Secrets) -> Result<Filled, String> {
        let fill = |template: &Template| {
            let filled = template.fill(&row.cells, self.decimal, secrets);
            filled.map_err(|(column, cause)| cell_error(row.number, &self.table.columns[column], cause))
        };
        let headers = self.headers.iter().map(|(name, template)| Ok((name.clone(), fill(template)?)));
        Ok(Filled {
            path: fill(&self.path)?,
            headers: headers.collect::<Result<_, String>>()?,
            body: self.body.as_ref().map(|(template, _)| fill(template)).transpose()?,
        })
    }

    /// As a caller of the gateway would send it.
    pub fn request(&self, row: &Row) -> Result<Request<Bytes>, String> {
        let flaw = |cause: String| format!("row {}: {cause}", row.number);
        let Filled { path, headers, body } = self.fill(row, Secrets::Filled)?;
        let body = body.unwrap_or_default();
        if matches!(self.body, Some((_, Language::Json))) {
            serde_json::from_str::<IgnoredAny>(&body)
                .map_err(|error| flaw(format!("the body is not JSON ({error}); mend --body")))?;
        }
        let mut request = Request::new(Bytes::from(body));
        *request.method_mut() = self.method.clone();
        let path = PathAndQuery::try_from(path).map_err(|error| flaw(format!("{error}; mend the URL")))?;
        *request.uri_mut() = path.into();
        for (name, value) in headers {
            let value = HeaderValue::from_bytes(value.trim().as_bytes())
                .map_err(|_| flaw(format!("the header {name} holds a control character; remove it")))?;
            request.headers_mut().append(name, value);
        }
        // Without it, some servers answer an empty POST with 411.
        if !self.method.is_safe() || !request.body().is_empty() {
            let length = request.body().len().into();
            request.headers_mut().insert(CONTENT_LENGTH, length);
        }
        Ok(request)
    }
}

/// Records hold values of this hash, so it is part of their format.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> [u8; 16] {
    // Text never holds this byte, so it keeps the parts apart.
    let hash =
        parts.into_iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0xff]));
    let hash = hash.finalize();
    std::array::from_fn(|index| hash[index])
}

fn header(line: &str) -> Result<(HeaderName, String), String> {
    let parsed = line.split_once(':').and_then(|(name, value)| Some((name.trim().parse().ok()?, value)));
    let (name, value): (HeaderName, _) = parsed.ok_or("a header is wrong; write --header 'Name: value'")?;
    match name.as_str() {
        "host" | "content-length" | "transfer-encoding" | "accept-encoding" | "paceline-mode" => {
            Err(format!("`send` looks after the header {name} itself; leave it out"))
        }
        _ => Ok((name, value.trim().into())),
    }
}

fn body_text(written: &str) -> Result<String, String> {
    let Some(path) = written.strip_prefix('@') else { return Ok(written.into()) };
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

fn usual_media_type(body: &str) -> &'static str {
    match body.trim_start().chars().next() {
        Some('{' | '[') => "application/json",
        Some('<') => "application/xml",
        _ => "application/x-www-form-urlencoded",
    }
}

fn language_of(media_type: &str, body: &str) -> Result<Language, String> {
    match media_type.split(';').next().unwrap_or_default().trim() {
        json if json.ends_with("/json") || json.ends_with("+json") || json.contains("amz-json") => {
            Ok(Language::Json)
        }
        xml if xml.ends_with("xml") || xml == "text/html" => Ok(Language::All(Place::Xml)),
        "application/x-www-form-urlencoded" => Ok(Language::All(Place::Query)),
        other if other == "text/plain" || !body.contains("{{") => Ok(Language::All(Place::PlainText)),
        other => Err(format!("values cannot be escaped for {other}; send JSON, XML, a form or text/plain")),
    }
}

#[cfg(test)]
mod tests;
