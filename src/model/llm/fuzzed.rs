//! Fuzz targets for what providers and MCP servers send.

use std::collections::HashSet;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{self, Header, Message};
use futures_util::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use tokio_util::bytes::Bytes;

use super::api::adapter;
use super::draft::Draft;
use super::events::server_sent;
use super::quirks::Quirks;
use super::{Arguments, Request, StopReason, Tool, UsageCounter, rejection, reset, schema};
use crate::model::catalog::{Api, Model};
use crate::support::fuzz::{fuzz_target, halves, pieces};

// Bedrock's events come as server-sent ones too, since its own frames have checksums.
fuzz_target!(fuzz_replies, rounds = 200, |bytes: &[u8]| {
    let body = Bytes::copy_from_slice(bytes);
    let mut arriving = server_sent(stream::iter([Ok(body.clone())]).chain(stream::pending()));
    let events = Vec::from_iter(std::iter::from_fn(|| arriving.next().now_or_never()??.ok()));
    for api in [Api::Anthropic, Api::OpenaiChat, Api::OpenaiResponses, Api::Gemini, Api::Bedrock] {
        let (mut draft, mut counter) = (Draft::default(), UsageCounter::new(api));
        events.iter().for_each(|event| _ = adapter(api).read(event, &mut draft));
        if api != Api::Bedrock {
            counter.add_piece(body.clone());
            assert_eq!(counter.tokens(), draft.tokens);
        }
        counter.add_document(bytes);

        let reply = draft.finish("model".into(), Request::default());
        let mut ids = HashSet::new();
        assert!(reply.calls().all(|call| !call.id.is_empty() && ids.insert(&call.id)));
        assert!(ids.is_empty() || reply.stop != StopReason::EndTurn);
        for tokens in counter.tokens().into_iter().chain([reply.tokens]) {
            assert!(Model::sample().cost(tokens).is_finite());
            assert!(tokens.total() >= tokens.output_tokens);
        }
    }
});

// A frame on each line: headers as `:name=value`, and then the payload. The checksums are added here.
fuzz_target!(fuzz_bedrock_frames, |text: &str| {
    let (mut body, mut expected) = (Vec::<u8>::new(), Vec::new());
    for line in text.lines() {
        let (head, payload) = line.split_at(line.find('{').unwrap_or(line.len()));
        let words = head.split(' ').filter(|word| word.starts_with(':'));
        let headers: Vec<_> = words.filter_map(|word| word.split_once('=')).collect();
        let mut frame = Message::new(payload.to_owned());
        for &(name, value) in &headers {
            let value = event_stream::HeaderValue::String(value.to_owned().into());
            frame = frame.add_header(Header::new(name.to_owned(), value));
        }
        if write_message_to(&frame, &mut body).is_err() {
            return;
        }
        let header = |name: &str| headers.iter().find(|it| it.0 == name).map(|it| it.1);
        let is_error = header(":exception-type").or(header(":error-code")).is_some();
        let name = header(":event-type").unwrap_or_default();
        expected.push((!is_error).then(|| (name.to_owned(), payload.to_owned())));
        if is_error {
            break;
        }
    }
    let chunks: Vec<_> = pieces(&body).map(Bytes::copy_from_slice).collect();
    let events = adapter(Api::Bedrock).events(stream::iter(chunks).map(Ok).boxed());
    let found = events.map(|event| event.ok().map(|it| (it.name, it.data)));
    assert_eq!(found.collect::<Vec<_>>().now_or_never(), Some(expected));
});

fuzz_target!(fuzz_arguments, |text: &str| {
    let Arguments::Parsed(object) = Arguments::parse(text) else { return };
    // No repair may turn a call that was cut short into one that runs.
    let whole = Value::Object(object).to_string();
    for end in [whole.len() / 2, whole.len() - 1] {
        let cut = &whole[..whole.floor_char_boundary(end)];
        assert_eq!(Arguments::parse(cut), Arguments::Unparsable(cut.into()));
    }
});

// Headers, an empty line, and a body.
fuzz_target!(fuzz_errors, |text: &str| {
    let (head, body) = halves(text);
    let header = |line: &str| {
        let (name, value) = line.split_once(": ")?;
        Some((name.parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?))
    };
    let headers: HeaderMap = head.lines().filter_map(header).collect();
    let fault = rejection::of_parts(StatusCode::TOO_MANY_REQUESTS, &headers, body.as_bytes());
    assert!(!fault.text.is_empty() && fault.failure().message.ends_with(&fault.text));
    reset::in_text(body, Timestamp::from_second(1_900_000_000).unwrap());
});

fuzz_target!(fuzz_tool_schemas, |text: &str| {
    let Ok(parameters) = serde_json::from_str(text) else { return };
    let tool = Tool { name: "tool".into(), description: String::new(), parameters };
    let quirks = Quirks { plain_argument_names: true, ..Quirks::of(&Model::sample()) };
    let root = schema::fitted(&tool, &quirks).parameters;
    assert_eq!(root["type"], "object");
    assert!(root["properties"].as_object().unwrap().keys().all(|name| name.is_ascii()));
    for key in ["$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not", "if"] {
        assert_eq!(root.get(key), None);
    }
    schema::for_claude(&schema::for_gemini(&tool.parameters));
});
