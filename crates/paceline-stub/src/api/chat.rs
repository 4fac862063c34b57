//! Chat completions in the shapes of OpenAI and Anthropic.

use std::time::Duration;

use serde_json::{Value, json};

use crate::Reply;

/// The completion, one token to an item.
const TOKENS: [&str; 8] = ["This", " is", " an", " answer", " from", " the", " stub", "."];
const BYTES_PER_TOKEN: u64 = 4;
/// Long enough for events to reach a client one by one.
const EVENT_GAP: Duration = Duration::from_millis(10);

pub(crate) struct Chat {
    model: String,
    input_tokens: u64,
    output: &'static [&'static str],
    stream: bool,
    usage_in_own_event: bool,
}

impl Chat {
    /// Whatever is missing or unreadable gets a default: the stub judges rates, not schemas.
    pub(super) fn read(body: &[u8]) -> Self {
        let request: Value = serde_json::from_slice(body).unwrap_or_default();
        let prompt_bytes = text_bytes(&request["messages"]) + text_bytes(&request["system"]);
        let max_tokens = request["max_completion_tokens"].as_u64().or(request["max_tokens"].as_u64());
        Self {
            model: request["model"].as_str().unwrap_or("stub").to_owned(),
            input_tokens: prompt_bytes.div_ceil(BYTES_PER_TOKEN),
            output: max_tokens.and_then(|most| TOKENS.get(..usize::try_from(most).ok()?)).unwrap_or(&TOKENS),
            stream: request["stream"] == true,
            usage_in_own_event: request["stream_options"]["include_usage"] == true,
        }
    }

    pub(super) fn price(&self, unit: &str) -> u64 {
        match unit {
            "tokens" => self.input_tokens + self.output_tokens(),
            "input-tokens" => self.input_tokens,
            "output-tokens" => self.output_tokens(),
            _ => 1,
        }
    }

    pub(super) fn answer_as_openai(&self) -> Reply {
        let finish_reason = if self.is_cut_short() { "length" } else { "stop" };
        let usage = json!({
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens(),
            "total_tokens": self.price("tokens"),
        });
        let envelope = |object: &str, choices: Value, usage: Option<&Value>| {
            json!({
                "id": "chatcmpl-stub",
                "object": object,
                "created": 0,
                "model": self.model,
                "choices": choices,
                "usage": usage,
            })
        };
        if !self.stream {
            let message = json!({ "role": "assistant", "content": self.output.concat() });
            let choices = json!([{ "index": 0, "message": message, "finish_reason": finish_reason }]);
            return Reply::json(200, &envelope("chat.completion", choices, Some(&usage)));
        }

        let event =
            |choices, usage| format!("data: {}\n\n", envelope("chat.completion.chunk", choices, usage));
        let delta = |delta: Value, finish: Option<&str>| json!([{ "index": 0, "delta": delta, "finish_reason": finish }]);
        let mut events = vec![event(delta(json!({ "role": "assistant", "content": "" }), None), None)];
        events.extend(self.output.iter().map(|token| event(delta(json!({ "content": token }), None), None)));
        // An event with no choices breaks callers that did not ask for one, so theirs rides on the last.
        events
            .push(event(delta(json!({}), Some(finish_reason)), (!self.usage_in_own_event).then_some(&usage)));
        if self.usage_in_own_event {
            events.push(event(json!([]), Some(&usage)));
        }
        events.push("data: [DONE]\n\n".to_owned());
        event_stream(events)
    }

    pub(super) fn answer_as_anthropic(&self) -> Reply {
        let stop_reason = if self.is_cut_short() { "max_tokens" } else { "end_turn" };
        let text = |text: &str| json!({ "type": "text", "text": text });
        let message = |content: Value, stop_reason: Option<&str>, output_tokens: u64| {
            json!({
                "id": "msg_stub",
                "type": "message",
                "role": "assistant",
                "model": self.model,
                "content": content,
                "stop_reason": stop_reason,
                "stop_sequence": null,
                "usage": { "input_tokens": self.input_tokens, "output_tokens": output_tokens },
            })
        };
        if !self.stream {
            let content = json!([text(&self.output.concat())]);
            return Reply::json(200, &message(content, Some(stop_reason), self.output_tokens()));
        }

        let event = |name: &str, mut data: Value| {
            data["type"] = name.into();
            format!("event: {name}\ndata: {data}\n\n")
        };
        let mut events = vec![
            event("message_start", json!({ "message": message(json!([]), None, 0) })),
            event("content_block_start", json!({ "index": 0, "content_block": text("") })),
        ];
        events.extend(self.output.iter().map(|token| {
            let delta = json!({ "type": "text_delta", "text": token });
            event("content_block_delta", json!({ "index": 0, "delta": delta }))
        }));
        let ending = json!({
            "delta": { "stop_reason": stop_reason, "stop_sequence": null },
            "usage": { "output_tokens": self.output_tokens() },
        });
        events.extend([
            event("content_block_stop", json!({ "index": 0 })),
            event("message_delta", ending),
            event("message_stop", json!({})),
        ]);
        event_stream(events)
    }

    fn output_tokens(&self) -> u64 {
        self.output.len() as u64
    }

    fn is_cut_short(&self) -> bool {
        self.output.len() < TOKENS.len()
    }
}

/// The text in a string, a message, a content block or a list of them. serde_json bounds the depth.
fn text_bytes(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(_) => text_bytes(&value["content"]) + text_bytes(&value["text"]),
        _ => 0,
    }
}

fn event_stream(events: Vec<String>) -> Reply {
    Reply::status(200).header("content-type", "text/event-stream").chunks(events, EVENT_GAP)
}
