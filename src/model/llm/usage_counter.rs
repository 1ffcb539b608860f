//! Counts the tokens of a reply that is on its way to another program.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::bytes::Bytes;

use super::StopReason;
use super::api::adapter;
use super::draft::{Draft, Kind, Progress, stop_reason};
use super::events::{Event, Events};
use crate::model::catalog::Api;
use crate::protocol::{Fault, FaultKind, Tokens};

/// On Bedrock it reads `InvokeModel`, which wraps Anthropic's own events.
pub struct UsageCounter {
    api: Api,
    unread: Arc<Mutex<VecDeque<Bytes>>>,
    events: Events,
    draft: Draft,
    fault: Option<Fault>,
}

impl UsageCounter {
    pub fn new(api: Api) -> Self {
        let unread = Arc::<Mutex<VecDeque<_>>>::default();
        let source = unread.clone();
        // It needs no waker, because it is polled again whenever a piece is added.
        let pieces = stream::poll_fn(move |_| match source.lock().pop_front() {
            Some(piece) => Poll::Ready(Some(Ok(piece))),
            None => Poll::Pending,
        });
        let events = adapter(api).events(pieces.boxed()).fuse().boxed();
        Self { api, unread, events, draft: Draft::default(), fault: None }
    }

    /// The next piece of a stream. What cannot be read is left for the other program to judge.
    pub fn add_piece(&mut self, piece: Bytes) {
        self.unread.lock().push_back(piece);
        while let Some(Some(Ok(event))) = self.events.next().now_or_never() {
            match self.api {
                Api::Bedrock => unwrapped(&event).into_iter().for_each(|data| self.read(data)),
                api => {
                    let read = adapter(api).read(&event, &mut self.draft);
                    self.fault = self.fault.take().or(read.err());
                }
            }
        }
    }

    /// A reply that was not streamed.
    pub fn add_document(&mut self, body: &[u8]) {
        let Ok(reply) = serde_json::from_slice::<Value>(body) else { return };
        let as_event = match self.api {
            Api::Anthropic | Api::Bedrock => json!({"type": "message_start", "message": reply}),
            Api::OpenaiResponses => json!({"type": "response.completed", "response": reply}),
            Api::OpenaiChat | Api::Gemini => reply,
        };
        self.read(as_event.to_string());
    }

    fn read(&mut self, data: String) {
        let api = if self.api == Api::Bedrock { Api::Anthropic } else { self.api };
        _ = adapter(api).read(&Event { name: String::new(), data }, &mut self.draft);
    }

    /// Every block has come, and only usage may follow.
    pub fn is_whole(&self) -> bool {
        self.draft.progress >= Progress::Whole
    }

    /// What went wrong with a stream that is over.
    pub fn fault(&self) -> Option<Fault> {
        let broke_off = || Fault::new(FaultKind::Transport, "The reply broke off before its end");
        (!self.is_whole()).then(|| self.fault.clone().unwrap_or_else(broke_off))
    }

    /// `None` unless the reply was seen to its end.
    pub fn stop_reason(&self) -> Option<StopReason> {
        let Draft { stop, pieces, .. } = &self.draft;
        let has_calls = pieces.iter().any(|piece| piece.kind == Kind::Call);
        (self.is_whole() || stop.is_some()).then(|| stop_reason(*stop, has_calls))
    }

    pub fn has_ended(&self) -> bool {
        self.draft.progress == Progress::Ended
    }

    pub fn id(&self) -> Option<&str> {
        self.draft.id.as_deref()
    }

    /// The provider's latest running total.
    pub fn tokens(&self) -> Option<Tokens> {
        self.draft.tokens
    }
}

fn unwrapped(chunk: &Event) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(chunk.parse::<Value>().ok()?["bytes"].as_str()?).ok()?;
    String::from_utf8(bytes).ok()
}
