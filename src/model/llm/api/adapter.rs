//! What an adapter implements, and the helpers that adapters share.

use futures_util::stream::BoxStream;
use reqwest::Url;
use serde_json::Value;
use tokio_util::bytes::Bytes;

use crate::model::catalog::Model;
use crate::model::llm::Part;
use crate::model::llm::draft::Draft;
use crate::model::llm::events::{Event, Events, server_sent};
use crate::model::llm::prompt::Prompt;
use crate::model::llm::repair::Turn;
use crate::protocol::Fault;

pub trait Adapter: Sync {
    /// Turns the provider's base URL into the one to post to.
    fn route(&self, model: &Model, url: &mut Url);

    /// The request without the prompt's turns.
    fn body(&self, prompt: &Prompt) -> Value;

    /// The key of the body's list to which the turns are added.
    fn list_key(&self) -> &'static str {
        "messages"
    }

    /// The items of that list for one turn. They depend on the model, but not on the request.
    fn items(&self, turn: &Turn, is_cache_point: bool, prompt: &Prompt) -> Vec<Value>;

    fn events(&self, body: BoxStream<'static, Result<Bytes, Fault>>) -> Events {
        server_sent(body)
    }

    /// Adds one event to the draft. Events and blocks of unknown types are skipped, because
    /// providers add them without notice.
    fn read(&self, event: &Event, draft: &mut Draft) -> Result<(), Fault>;
}

pub fn extend_path(url: &mut Url, segments: &[&str]) {
    url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
}

/// The object without its null members, so that `json!` can take optional ones.
pub fn without_nulls(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, member| !member.is_null());
    }
    object
}

/// `json!` would copy the content, images and all.
pub fn message(role: &str, key: &str, content: Vec<Value>) -> Value {
    Value::from_iter([("role", role.into()), (key, Value::Array(content))])
}

pub fn non_empty<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

pub fn text_of(parts: &[Part]) -> String {
    let texts = parts.iter().filter_map(|part| match part {
        Part::Text { text } => Some(text.as_str()),
        Part::Image(_) | Part::Document(_) => None,
    });
    texts.collect::<Vec<_>>().join("\n\n")
}
