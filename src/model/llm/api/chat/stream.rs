//! Reads a Chat Completions stream.

use serde::Deserialize;
use serde_json::Value;

use crate::model::llm::api::openai::{Usage, arguments_text};
use crate::model::llm::draft::{Draft, Kind, Piece, Progress};
use crate::model::llm::events::Event;
use crate::model::llm::{StopReason, rejection};
use crate::protocol::{Fault, FaultKind};

pub fn read(event: &Event, draft: &mut Draft) -> Result<(), Fault> {
    if event.data.trim() == "[DONE]" {
        // A gateway sends this even when the provider behind it broke off.
        draft.is_closed = true;
        if draft.progress == Progress::Whole {
            draft.progress = Progress::Ended;
        }
        return Ok(());
    }
    let chunk: Chunk = event.parse()?;
    let mut choice = chunk.choices.into_iter().flatten().next().unwrap_or_default();
    if let Some(usage) = chunk.usage.or(choice.usage.take()) {
        draft.tokens = Some(usage.tokens());
    }
    if let Some(error) = chunk.error.or(choice.error) {
        draft.progress = Progress::Partial;
        return Err(rejection::of_json(&error, None, None));
    }
    draft.id = draft.id.take().filter(|id| !id.is_empty()).or(chunk.id);
    if let Some(delta) = choice.delta {
        add(delta, draft)?;
    }
    if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
        let fault = |kind| Some(Fault::new(kind, format!("The reply stopped with {reason}")));
        match reason.to_ascii_lowercase().as_str() {
            "length" | "max_tokens" | "continuation" => draft.stop = Some(StopReason::MaxTokens),
            "tool_calls" => draft.stop = Some(StopReason::ToolUse),
            "content_filter" | "sensitive" => draft.stop = Some(StopReason::Refusal),
            "model_length" | "model_context_window_exceeded" => {
                draft.pending_fault = fault(FaultKind::ContextFull);
            }
            "error" | "abort" | "network_error" | "insufficient_system_resource" => {
                draft.pending_fault = fault(FaultKind::Server);
            }
            _ => {}
        }
        draft.progress = Progress::Whole;
    }
    Ok(())
}

/// The message's single text or reasoning piece, however their deltas interleave.
fn only(kind: Kind, draft: &mut Draft) -> Result<&mut Piece, Fault> {
    draft.find_or_open(kind, None, |_| true)
}

fn append(kind: Kind, text: &str, draft: &mut Draft) -> Result<(), Fault> {
    if !text.is_empty() {
        only(kind, draft)?.text.push_str(text);
    }
    Ok(())
}

fn add(delta: Delta, draft: &mut Draft) -> Result<(), Fault> {
    // A server that sends both keys puts the same text in each.
    let reasoning =
        [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
    if let Some((field, Some(text))) =
        reasoning.into_iter().find(|(_, text)| text.as_ref().is_some_and(|text| !text.is_empty()))
    {
        let piece = only(Kind::Thinking, draft)?;
        piece.text.push_str(&text);
        piece.opaque.field = Some(field.into());
    }
    for detail in delta.reasoning_details.into_iter().flatten() {
        add_detail(only(Kind::Thinking, draft)?.opaque.details.get_or_insert_default(), detail);
    }
    match delta.content {
        Some(Content::Text(text)) => append(Kind::Text, &text, draft)?,
        Some(Content::Parts(parts)) => {
            for part in parts {
                for thought in part.thinking {
                    append(Kind::Thinking, &thought.text, draft)?;
                }
                append(Kind::Text, &part.text, draft)?;
            }
        }
        None => {}
    }
    if let Some(refusal) = delta.refusal.filter(|text| !text.is_empty()) {
        append(Kind::Text, &refusal, draft)?;
        draft.stop = Some(StopReason::Refusal);
    }
    delta.tool_calls.into_iter().flatten().try_for_each(|call| add_call(call, draft))
}

/// OpenRouter streams a signed thought in fragments, and wants it back whole.
fn add_detail(details: &mut Vec<Value>, detail: Value) {
    let continues = |last: &&mut Value| {
        last["type"] == detail["type"]
            && last["index"] == detail["index"]
            && detail.get("data").is_none()
    };
    let last = details.last_mut().filter(continues).and_then(Value::as_object_mut);
    match (last, detail) {
        (Some(last), Value::Object(more)) => {
            for (key, value) in more.into_iter().filter(|(_, value)| !value.is_null()) {
                match (last.get_mut(&key), value.as_str()) {
                    (Some(Value::String(text)), Some(more))
                        if key == "text" || key == "summary" =>
                    {
                        text.push_str(more);
                    }
                    _ => drop(last.insert(key, value)),
                }
            }
        }
        (_, detail) => details.push(detail),
    }
}

/// Servers leave out the index, the id or both, or give every call index 0. A delta begins a new
/// call if it has a new id, or a name when the call before is already whole.
fn add_call(delta: CallDelta, draft: &mut Draft) -> Result<(), Fault> {
    let function = delta.function.unwrap_or_default();
    let (id, name) = (delta.id.unwrap_or_default(), function.name.unwrap_or_default());
    let arguments = arguments_text(function.arguments);
    let continues = |piece: &Piece| {
        let is_whole = || serde_json::from_str::<serde::de::IgnoredAny>(&piece.text).is_ok();
        (delta.index.is_none() || delta.index == piece.index)
            && match (id.is_empty() || piece.call_id.is_empty(), name.is_empty()) {
                (_, true) if delta.index.is_some() => true,
                (false, _) => id == piece.call_id,
                (true, true) => true,
                (true, false) => delta.index.is_some() && !is_whole(),
            }
    };
    let piece = draft.find_or_open(Kind::Call, delta.index, continues)?;
    for (known, new) in [(&mut piece.call_id, id), (&mut piece.name, name)] {
        if known.is_empty() {
            *known = new;
        }
    }
    piece.text.push_str(&arguments);
    if let Some(signature) = delta.extra_content["google"]["thought_signature"].as_str() {
        piece.opaque.signature = Some(signature.into());
    }
    Ok(())
}

#[derive(Deserialize)]
struct Chunk {
    id: Option<String>,
    choices: Option<Vec<Choice>>,
    usage: Option<Usage>,
    error: Option<Value>,
}

#[derive(Deserialize, Default)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
    /// Where Moonshot puts it.
    usage: Option<Usage>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<Content>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Value>>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    /// Mistral's form, for a reasoning model.
    Parts(Vec<ContentPart>),
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ContentPart {
    text: String,
    thinking: Vec<ContentPart>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<u64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
    #[serde(default)]
    extra_content: Value,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct FunctionDelta {
    name: Option<String>,
    arguments: Value,
}
