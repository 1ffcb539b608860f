//! What OpenAI's two APIs have in common.

use serde::Deserialize;
use serde_json::{Value, json};

use super::adapter::text_of;
use crate::model::llm::repair::AnsweredCall;
use crate::model::llm::{Document, Image};
use crate::protocol::Tokens;

pub fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

/// The API requires a file name. A fixed one is used, since the real name could carry instructions.
pub fn file(document: &Document) -> Value {
    let data = format!("data:{};base64,{}", Document::MEDIA_TYPE, document.base64);
    json!({"filename": "pages.pdf", "file_data": data})
}

/// Arguments come as JSON in a string, or from some servers as JSON.
pub fn arguments_text(arguments: Value) -> String {
    match arguments {
        Value::Null => String::new(),
        Value::String(text) => text,
        whole => whole.to_string(),
    }
}

/// Neither API has a flag for a failed call.
pub fn result_text(result: &AnsweredCall) -> String {
    match text_of(&result.content) {
        text if result.is_error => format!("Error: {text}"),
        text if text.is_empty() => "(an image)".into(),
        text => text,
    }
}

#[derive(Deserialize)]
pub struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<Cached>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Option<Cached>,
    total_tokens: Option<u64>,
    /// DeepSeek's name.
    prompt_cache_hit_tokens: Option<u64>,
    /// Moonshot's name.
    cached_tokens: Option<u64>,
    #[serde(flatten)]
    bill: crate::model::llm::bill::Bill,
}

#[derive(Deserialize, Default)]
struct Cached {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

impl Usage {
    /// Input includes cached tokens. Output includes reasoning, except at xAI and in Google's
    /// imitation, where only the total does.
    pub fn tokens(self) -> Tokens {
        let input = self.prompt_tokens.or(self.input_tokens).unwrap_or(0);
        let output = self.completion_tokens.or(self.output_tokens).unwrap_or(0);
        let cached = self.prompt_tokens_details.or(self.input_tokens_details).unwrap_or_default();
        let read = cached.cached_tokens.or(self.prompt_cache_hit_tokens).or(self.cached_tokens);
        let (read, written) = (read.unwrap_or(0), cached.cache_write_tokens.unwrap_or(0));
        Tokens {
            input_tokens: input.saturating_sub(read).saturating_sub(written),
            output_tokens: output.max(self.total_tokens.unwrap_or(0).saturating_sub(input)),
            cache_read_tokens: read,
            cache_creation_tokens: written,
            billed: self.bill.total(),
        }
    }
}
