//! Turns a scripted reply into an HTTP response.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use serde_json::Value;

use super::script::{Ending, Reply, Usage};
use super::seen::{Dialect, Seen};
use super::{anthropic, bedrock, chat, gemini, responses};

pub type Frame = Vec<u8>;

/// A whole stream, and what a broken one keeps of it.
#[derive(Default)]
pub struct Stream {
    pub frames: Vec<Frame>,
    pub usage: Usage,
    frames_before_break: usize,
    pub usage_before_break: Usage,
}

impl Stream {
    pub fn push(&mut self, frame: Frame) {
        self.frames.push(frame);
    }

    /// A broken stream ends at the last of these marks.
    pub fn may_break_here(&mut self) {
        self.frames_before_break = self.frames.len();
    }
}

pub struct Failure<'a> {
    pub status: u16,
    pub message: &'a str,
    pub code: Option<&'a str>,
}

/// The response, and the usage that it reports.
pub fn respond(seen: &Seen, reply: &Reply) -> (Response, Usage) {
    let status = |code: &u16| StatusCode::from_u16(*code).unwrap();
    let (mut response, usage) = match &reply.ending {
        Ending::Raw(code, body) => ((status(code), body.clone()).into_response(), Usage::default()),
        Ending::HttpError(code, message) => {
            let failure = Failure { status: *code, message, code: reply.code.as_deref() };
            let body = match seen.dialect {
                Dialect::Anthropic => axum::Json(anthropic::error(&failure)).into_response(),
                Dialect::Chat | Dialect::Responses => {
                    axum::Json(chat::error(&failure)).into_response()
                }
                Dialect::Gemini => axum::Json(gemini::error(&failure)).into_response(),
                Dialect::Bedrock => bedrock::error(&failure),
            };
            ((status(code), body).into_response(), Usage::default())
        }
        // Claude Code's last try after a broken stream asks for none.
        Ending::Done | Ending::MaxTokens | Ending::Refusal
            if seen.dialect == Dialect::Anthropic
                && seen.body["stream"] != true
                && !seen.path.ends_with(bedrock::INVOKE) =>
        {
            (axum::Json(anthropic::message(seen, reply)).into_response(), reply.usage)
        }
        _ => streamed(seen, reply),
    };
    for (name, value) in &reply.headers {
        response.headers_mut().insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
    }
    (response, usage)
}

fn streamed(seen: &Seen, reply: &Reply) -> (Response, Usage) {
    let mut stream = Stream { usage: reply.usage, ..Stream::default() };
    match seen.dialect {
        Dialect::Anthropic => anthropic::write(seen, reply, &mut stream),
        Dialect::Chat => chat::write(seen, reply, &mut stream),
        Dialect::Responses => responses::write(seen, reply, &mut stream),
        Dialect::Gemini => gemini::write(seen, reply, &mut stream),
        Dialect::Bedrock => bedrock::write(seen, reply, &mut stream),
    }
    if !matches!(reply.ending, Ending::Done | Ending::MaxTokens | Ending::Refusal) {
        stream.frames.truncate(stream.frames_before_break);
        stream.usage = stream.usage_before_break;
    }
    if let Ending::StreamError(status, message) = &reply.ending {
        let failure = Failure { status: *status, message, code: reply.code.as_deref() };
        stream.push(match seen.dialect {
            Dialect::Anthropic => named(anthropic::error(&failure)),
            Dialect::Chat => unnamed(chat::error(&failure)),
            Dialect::Responses => responses::error_event(seen, &failure, stream.frames.len()),
            Dialect::Gemini => unnamed(gemini::error(&failure)),
            Dialect::Bedrock => bedrock::exception(&failure),
        });
    }
    let is_invoke = seen.path.ends_with(bedrock::INVOKE);
    if is_invoke {
        stream.frames = stream.frames.into_iter().map(bedrock::chunk).collect();
    }

    let after = |wait: Duration, item: std::io::Result<Frame>| async move {
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        item
    };
    let moment = Duration::from_millis(10);
    let tail = match reply.ending {
        Ending::Stall => stream::pending().boxed(),
        Ending::KeepAlive => {
            stream::repeat(()).then(move |()| after(moment, Ok(b": alive\n\n".into()))).boxed()
        }
        Ending::Reset => stream::once(after(moment, Err(std::io::Error::other("reset")))).boxed(),
        _ => stream::empty().boxed(),
    };
    let pace = reply.pace;
    let frames = stream::iter(stream.frames).then(move |frame| after(pace, Ok(frame)));
    let label = match is_invoke || seen.dialect == Dialect::Bedrock {
        true => "application/vnd.amazon.eventstream",
        false => "text/event-stream",
    };
    let body = Body::from_stream(frames.chain(tail));
    (([("content-type", label)], body).into_response(), stream.usage)
}

/// A server-sent event named after its `type`.
pub fn named(data: Value) -> Frame {
    format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap()).into()
}

pub fn unnamed(data: Value) -> Frame {
    format!("data: {data}\n\n").into()
}

/// Every text comes in two deltas, so that a client has to join them.
pub fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}
