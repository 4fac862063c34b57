//! What a JSON request body says about the call's cost and safety.

mod graphql;
mod tokens;

use serde_json::Value;

/// A parsed request body. Its size is proportional to the body's, which the caller bounds.
#[derive(Clone, Debug)]
pub struct RequestFacts {
    /// `None` for a body that is not JSON.
    json: Option<Value>,
    body_len: usize,
}

impl RequestFacts {
    /// Never fails: a body that is not JSON has no fields, and is estimated by its length.
    pub fn parse(json_body: &[u8]) -> Self {
        let unmarked = json_body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json_body);
        Self { json: serde_json::from_slice(unmarked).ok(), body_len: json_body.len() }
    }

    /// A string, number or boolean, by its name or by a path such as `metadata.user` or `items.0.id`.
    pub fn field(&self, name_or_dotted_path: &str) -> Option<String> {
        match self.member(name_or_dotted_path)? {
            Value::String(text) => Some(text.clone()),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Some(scalar.to_string()),
            _ => None,
        }
    }

    /// An estimate of a language model's input, good enough to hold until the usage is reported.
    pub fn input_tokens(&self) -> u64 {
        self.json.as_ref().map_or_else(|| tokens::of_ascii(self.body_len), tokens::of_request)
    }

    /// The most output that the request allows, over all the answers that it asks for.
    pub fn max_output_tokens(&self) -> Option<u64> {
        let first_of = |paths: &[&str]| paths.iter().find_map(|path| self.member(path)?.as_u64());
        let each = first_of(&[
            "max_completion_tokens",
            "max_output_tokens",
            "max_tokens",
            "generationConfig.maxOutputTokens",
            "generation_config.max_output_tokens",
        ])?;
        let answers =
            first_of(&["n", "generationConfig.candidateCount", "generation_config.candidate_count"]);
        Some(each.saturating_mul(answers.unwrap_or(1).max(1)))
    }

    /// True only if everything that this GraphQL request will run is surely a query.
    pub fn is_graphql_read(&self) -> bool {
        match &self.json {
            Some(Value::Array(batch)) => !batch.is_empty() && batch.iter().all(graphql::is_read),
            Some(request) => graphql::is_read(request),
            None => false,
        }
    }

    fn member(&self, path: &str) -> Option<&Value> {
        let root = self.json.as_ref()?;
        root.get(path).or_else(|| {
            path.split('.').try_fold(root, |value, step| match value {
                Value::Array(items) => items.get(step.parse::<usize>().ok()?),
                _ => value.get(step),
            })
        })
    }
}

#[cfg(test)]
mod tests;
