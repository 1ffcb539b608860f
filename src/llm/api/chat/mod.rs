//! OpenAI Chat Completions, as the many servers that imitate it speak it.

mod request;
mod stream;

use reqwest::Url;
use serde_json::Value;

use super::{Adapter, extend_path};
use crate::catalog::Model;
use crate::llm::Fault;
use crate::llm::draft::Draft;
use crate::llm::events::Event;
use crate::llm::prompt::Prompt;

pub struct ChatCompletions;

impl Adapter for ChatCompletions {
    fn route(&self, _: &Model, url: &mut Url) {
        extend_path(url, &["chat", "completions"]);
    }

    fn body(&self, prompt: &Prompt) -> Value {
        request::body(prompt)
    }

    fn read(&self, event: &Event, draft: &mut Draft) -> Result<(), Fault> {
        stream::read(event, draft)
    }
}
