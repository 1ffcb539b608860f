//! The client against the scripted server, over real HTTP.

mod argument_repair;
#[cfg(feature = "aws")]
mod aws;
mod contract;
mod dialects;
mod failures;
#[cfg(feature = "live-tests")]
mod live;
mod network;
mod refused;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::model::catalog::{Api, Model};
use crate::protocol::Tokens;
use crate::protocol::{Fault, FaultKind};
use crate::provider::{self, Item, Seen, Server, Usage, error, raw, reply};
use crate::support::process::Environment;

const APIS: &[Api] =
    &[Api::Anthropic, Api::OpenaiChat, Api::OpenaiResponses, Api::Gemini, Api::Bedrock];
const KEY: &str = "made-up-key-123";

/// Long enough never to trip on a loaded machine.
const PATIENT: Duration = Duration::from_secs(120);

fn model(api: Api, server: &Server) -> Model {
    let (provider, id, base_url) = match api {
        Api::Anthropic => ("anthropic", "claude-haiku-4-5", server.url()),
        Api::OpenaiChat => ("local", "qwen3", server.url_v1()),
        Api::OpenaiResponses => ("openai", "gpt-5.6-sol", server.url_v1()),
        Api::Gemini => ("google", "gemini-3.8-flash", server.url()),
        Api::Bedrock => ("amazon-bedrock", "us.anthropic.claude-haiku-4-5-v1:0", server.url()),
    };
    let mut model = Model { id: id.into(), ..Model::sample() };
    model.provider.id = provider.into();
    model.provider.api = api;
    model.provider.base_url = base_url;
    model.provider.key_variable = Some("KEY".into());
    model
}

fn env(variables: &[(&str, &str)]) -> Environment {
    [("AWS_EC2_METADATA_DISABLED", "true")].iter().chain(variables).copied().collect()
}

fn client(model: Model) -> Client {
    Client::new(Arc::new(model), &env(&[("KEY", KEY)])).unwrap()
}

fn serve(api: Api, script: impl IntoIterator<Item = provider::Reply>) -> (Server, Client) {
    let server = Server::start(script);
    let client = client(model(api, &server));
    (server, client)
}

async fn ask(client: &Client, request: Request<'_>) -> Answer {
    client.stream(request, PATIENT, &CancellationToken::new()).await
}

async fn hello(client: &Client) -> Answer {
    ask(client, Request { messages: &[Message::user("hello")], ..Request::default() }).await
}

/// A request as an agent makes it.
async fn work(client: &Client, messages: &[Message]) -> Reply {
    let parameters = json!({"type": "object", "properties": {"path": {"type": "string"}}});
    let tools = &[Tool { name: "Read".into(), description: "Reads".into(), parameters }];
    let conversation = Some("session-1");
    let request = Request {
        system: "Be brief.",
        messages,
        tools,
        think: true,
        conversation,
        ..Request::default()
    };
    replied(ask(client, request).await)
}

#[track_caller]
fn replied(answer: Answer) -> Reply {
    match answer {
        Answer::Reply(reply) => reply,
        other => panic!("expected a reply, got {other:?}"),
    }
}

#[track_caller]
fn failed(answer: Answer) -> Fault {
    match answer {
        Answer::Failed { fault, .. } => fault,
        other => panic!("expected a fault, got {other:?}"),
    }
}

fn result(call: &ToolCall, content: Vec<Part>, is_error: bool) -> Message {
    Message::Tool(ToolResult { call_id: call.id.clone(), content, is_error })
}

fn last(server: &Server) -> Seen {
    server.requests().pop().unwrap()
}

fn usage(tokens: Tokens) -> Usage {
    Usage {
        input: tokens.input_tokens,
        output: tokens.output_tokens,
        cache_read: tokens.cache_read_tokens,
        cache_write: tokens.cache_creation_tokens,
    }
}

/// A stream of exactly these events.
fn events(events: &[Value]) -> provider::Reply {
    let body: String = events.iter().map(|event| format!("data: {event}\r\n\r\n")).collect();
    raw(200, "text/event-stream", body)
}
