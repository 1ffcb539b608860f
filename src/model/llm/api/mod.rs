//! One adapter per wire format. An adapter does no I/O: it writes a body and reads events.

mod anthropic;
mod bedrock;
mod chat;
mod claude;
mod gemini;
mod openai;
mod responses;

use futures_util::stream::BoxStream;
use reqwest::Url;
use serde_json::Value;
use tokio_util::bytes::Bytes;

use super::Part;
use super::draft::Draft;
use super::events::{Event, Events, server_sent};
use super::prompt::Prompt;
use crate::model::catalog::{Api, Model};
use crate::protocol::Fault;

pub trait Adapter: Sync {
    /// Turns the provider's base URL into the one to post to.
    fn route(&self, model: &Model, url: &mut Url);

    fn body(&self, prompt: &Prompt) -> Value;

    fn events(&self, body: BoxStream<'static, Result<Bytes, Fault>>) -> Events {
        server_sent(body)
    }

    /// Adds one event to the draft. Events and blocks of unknown types are skipped, because
    /// providers add them without notice.
    fn read(&self, event: &Event, draft: &mut Draft) -> Result<(), Fault>;
}

pub fn adapter(api: Api) -> &'static dyn Adapter {
    match api {
        Api::Anthropic => &anthropic::Messages,
        Api::OpenaiChat => &chat::ChatCompletions,
        Api::OpenaiResponses => &responses::Responses,
        Api::Gemini => &gemini::Gemini,
        Api::Bedrock => &bedrock::Converse,
    }
}

fn extend_path(url: &mut Url, segments: &[&str]) {
    url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
}

/// The object without its null members, so that `json!` can take optional ones.
fn without_nulls(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, member| !member.is_null());
    }
    object
}

fn non_empty<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

fn text_of(parts: &[Part]) -> String {
    let texts = parts.iter().filter_map(|part| match part {
        Part::Text { text } => Some(text.as_str()),
        Part::Image(_) | Part::Document(_) => None,
    });
    texts.collect::<Vec<_>>().join("\n\n")
}

fn is_attachment(part: &Part) -> bool {
    !matches!(part, Part::Text { .. })
}
