//! Tells a GraphQL query from a mutation. A wrong "query" would repeat a write, so every doubt is a no.

use serde_json::Value;

use super::json;

pub(super) fn is_read(request: &str) -> bool {
    let [query, operation, extensions, ids @ ..] =
        json::get(request, ["query", "operationName", "extensions", "id", "documentId", "doc_id", "queryId"]);
    let persisted = json::get(extensions.unwrap_or_default(), ["persistedQuery"]);
    // With any of these the server may run a stored document in place of the text that we can see.
    if ids.iter().chain(&persisted).flatten().any(|id| *id != "null") {
        return false;
    }
    let chosen = match json::scalar(operation.unwrap_or("null")) {
        Some(Value::Null) => None,
        Some(Value::String(name)) => Some(name).filter(|name| !name.is_empty()),
        _ => return false,
    };
    let Some(Value::String(document)) = query.and_then(json::scalar) else { return false };
    runs_only_queries(&document, chosen.as_deref()).unwrap_or(false)
}

/// `None` where the document is malformed.
fn runs_only_queries(document: &str, chosen: Option<&str>) -> Option<bool> {
    let mut tokens = Tokens { rest: document };
    let mut has_query = false;
    loop {
        let (keyword, next) = match tokens.next()? {
            Token::End => return Some(has_query),
            Token::Open('{') => ("query", Token::Open('{')),
            Token::Name(keyword @ ("query" | "mutation" | "subscription" | "fragment")) => {
                (keyword, tokens.next()?)
            }
            _ => return None,
        };
        if keyword != "fragment" && chosen.is_none_or(|chosen| next == Token::Name(chosen)) {
            if keyword != "query" {
                return Some(false);
            }
            has_query = true;
        }
        skip_definition(next, &mut tokens)?;
    }
}

/// Passes the end of the selection set. Braces inside parentheses are values, and do not end it.
fn skip_definition<'a>(mut token: Token<'a>, tokens: &mut Tokens<'a>) -> Option<()> {
    let mut depth = 0_usize;
    loop {
        match token {
            Token::End => return None,
            Token::Open(_) => depth += 1,
            Token::Close('}') if depth == 1 => return Some(()),
            Token::Close(_) => depth = depth.checked_sub(1)?,
            Token::Name(_) | Token::Other => {}
        }
        token = tokens.next()?;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Name(&'a str),
    Open(char),
    Close(char),
    Other,
    End,
}

struct Tokens<'a> {
    rest: &'a str,
}

impl<'a> Tokens<'a> {
    /// `None` for a string that does not end.
    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_ignored();
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let Some(first) = self.rest.chars().next() else { return Some(Token::End) };
        let (token, length) = match first {
            '{' | '(' => (Token::Open(first), 1),
            '}' | ')' => (Token::Close(first), 1),
            '"' => (Token::Other, string_length(self.rest.as_bytes())?),
            _ if is_name(first) => {
                let length = self.rest.find(|c| !is_name(c)).unwrap_or(self.rest.len());
                (Token::Name(&self.rest[..length]), length)
            }
            _ => (Token::Other, first.len_utf8()),
        };
        self.rest = self.rest.get(length..)?;
        Some(token)
    }

    fn skip_ignored(&mut self) {
        loop {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r', ',', '\u{feff}']);
            if !self.rest.starts_with('#') {
                return;
            }
            self.rest = self.rest.trim_start_matches(|c| c != '\n' && c != '\r');
        }
    }
}

/// The length of the string or block string that `text` starts with, quotes included.
fn string_length(text: &[u8]) -> Option<usize> {
    const BLOCK: &[u8] = b"\"\"\"";
    let is_block = text.starts_with(BLOCK);
    let quote = if is_block { BLOCK } else { b"\"" };
    let mut at = quote.len();
    loop {
        at += match text.get(at..)? {
            rest if rest.starts_with(quote) => return Some(at + quote.len()),
            [b'\\', rest @ ..] if is_block && rest.starts_with(BLOCK) => 1 + BLOCK.len(),
            [b'\\', ..] if !is_block => 2,
            [b'\n' | b'\r', ..] if !is_block => return None,
            _ => 1,
        };
    }
}
