//! OpenAI Chat Completions, as the many servers that imitate it speak it.

mod request;
mod stream;

use reqwest::Url;
use serde_json::Value;

use super::adapter::{Adapter, extend_path};
use crate::model::catalog::Model;
use crate::model::llm::draft::Draft;
use crate::model::llm::events::Event;
use crate::model::llm::prompt::Prompt;
use crate::model::llm::repair::Turn;
use crate::protocol::Fault;

pub struct ChatCompletions;

impl Adapter for ChatCompletions {
    fn route(&self, _: &Model, url: &mut Url) {
        extend_path(url, &["chat", "completions"]);
    }

    fn body(&self, prompt: &Prompt) -> Value {
        request::body(prompt)
    }

    fn items(&self, turn: &Turn, _: bool, prompt: &Prompt) -> Vec<Value> {
        request::messages(turn, prompt)
    }

    fn read(&self, event: &Event, draft: &mut Draft) -> Result<(), Fault> {
        stream::read(event, draft)
    }
}
