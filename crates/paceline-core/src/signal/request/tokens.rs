//! Estimates a prompt's tokens without a tokeniser, since each model has its own.

use serde_json::{Map, Value};

/// The usual figure for English text and for code.
const ASCII_BYTES_PER_TOKEN: usize = 4;

/// An image, recording or file. Its encoded length says little: providers scale images down, and
/// charge roughly this for a large one.
const TOKENS_PER_ATTACHMENT: u64 = 1000;

/// The members of a request that reach the model. The others are settings.
const PROMPT_MEMBERS: &[&str] = &[
    "messages",
    "input",
    "prompt",
    "instructions",
    "system",
    "tools",
    "functions",
    "response_format",
    "text",
    "contents",
    "content",
    "systemInstruction",
    "system_instruction",
    "requests",
];

/// Values of `type` that mark a part as an attachment. `base64` is the source of a document.
const ATTACHMENT_TYPES: &[&str] =
    &["image", "image_url", "input_image", "input_audio", "file", "input_file", "base64"];
const ATTACHMENT_MEMBERS: &[&str] = &["inlineData", "inline_data", "fileData", "file_data"];

/// Earlier reasoning, handed back in encrypted form.
const OPAQUE_MEMBERS: &[&str] = &["signature", "encrypted_content", "thoughtSignature", "thought_signature"];

pub(super) fn of_request(request: &Value) -> u64 {
    PROMPT_MEMBERS.iter().filter_map(|name| request.get(name)).map(of_value).sum()
}

pub(super) fn of_ascii(bytes: usize) -> u64 {
    bytes.div_ceil(ASCII_BYTES_PER_TOKEN) as u64
}

/// The recursion is bounded by serde_json, which refuses more than 128 levels.
fn of_value(value: &Value) -> u64 {
    match value {
        Value::Null => 0,
        // A prompt may be given as token numbers.
        Value::Bool(_) | Value::Number(_) => 1,
        Value::String(text) => of_text(text),
        Value::Array(items) => items.iter().map(of_value).sum(),
        Value::Object(members) => of_object(members),
    }
}

fn of_object(members: &Map<String, Value>) -> u64 {
    if members.get("type").and_then(Value::as_str).is_some_and(|kind| ATTACHMENT_TYPES.contains(&kind)) {
        return TOKENS_PER_ATTACHMENT;
    }
    let of_member = |(name, value): (&String, &Value)| match name.as_str() {
        name if ATTACHMENT_MEMBERS.contains(&name) => TOKENS_PER_ATTACHMENT,
        name if OPAQUE_MEMBERS.contains(&name) => 0,
        // The one stands for the markup around a message, or the name of a tool's parameter.
        _ => 1 + of_value(value),
    };
    members.iter().map(of_member).sum()
}

fn of_text(text: &str) -> u64 {
    let is_data_url =
        text.starts_with("data:") && text.split_once(',').is_some_and(|(kind, _)| kind.ends_with(";base64"));
    if is_data_url {
        return TOKENS_PER_ATTACHMENT;
    }
    // Chinese and Japanese take about a token a character, and alphabets such as Cyrillic about half.
    let weight = |c: char| match c.len_utf8() {
        1 => 1,
        2 => ASCII_BYTES_PER_TOKEN / 2,
        _ => ASCII_BYTES_PER_TOKEN,
    };
    of_ascii(if text.is_ascii() { text.len() } else { text.chars().map(weight).sum() })
}
