//! Cuts a response's body into events, within limits on silence and size.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::Response;
use serde::de::DeserializeOwned;
use sse_stream::SseByteStream;
use tokio_util::bytes::Bytes;

use crate::protocol::{Fault, FaultKind};
use crate::support::clock;
use crate::support::http::causes;

pub struct Event {
    pub name: String,
    pub data: String,
}

impl Event {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_str(&self.data).map_err(malformed)
    }
}

pub type Events = BoxStream<'static, Result<Event, Fault>>;

/// The body, which fails once it is silent for `idle` or longer than `limit` bytes.
pub fn bounded_body(
    response: Response,
    idle: Duration,
    limit: usize,
) -> impl Stream<Item = Result<Bytes, Fault>> + Send + 'static {
    body_within(response, idle, idle, limit)
}

/// Like [`bounded_body`], with one limit on silence before its first byte and another after.
pub fn body_within(
    response: Response,
    first: Duration,
    later: Duration,
    limit: usize,
) -> impl Stream<Item = Result<Bytes, Fault>> + Send + 'static {
    futures_util::stream::try_unfold((response, 0), move |(mut response, size)| async move {
        let idle = if size == 0 { first } else { later };
        let chunk = clock::timeout(idle, response.chunk()).await.map_err(|_| silent(idle))?;
        let chunk = chunk.map_err(|error| {
            let text = format!("The connection closed during the reply: {}", causes(&error));
            Fault::new(FaultKind::Transport, text)
        })?;
        let Some(chunk) = chunk else { return Ok(None) };
        let size = size + chunk.len();
        if size > limit {
            let text = format!("The reply's stream is longer than {} MiB", limit >> 20);
            return Err(Fault::new(FaultKind::Unusable, text));
        }
        Ok(Some((chunk, (response, size))))
    })
}

/// Server-sent events, less those that only keep the connection alive.
pub fn server_sent(body: impl Stream<Item = Result<Bytes, Fault>> + Send + 'static) -> Events {
    SseByteStream::new(body)
        .map_err(|error| match error {
            sse_stream::Error::Body(cause) => cause.downcast().map_or_else(malformed, |own| *own),
            other => malformed(other),
        })
        .try_filter_map(|event| async move {
            let name = event.event.unwrap_or_default();
            let data = event.data.filter(|data| !data.trim().is_empty());
            let keeps_alive = matches!(name.as_str(), "ping" | "keepalive");
            Ok(data.filter(|_| !keeps_alive).map(|data| Event { name, data }))
        })
        .boxed()
}

pub fn silent(limit: Duration) -> Fault {
    let text = format!("Idle timeout: no events received for {}ms", limit.as_millis());
    Fault::new(FaultKind::Timeout, text)
}

pub fn malformed(cause: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Server, format!("The reply's stream is malformed: {cause:.200}"))
}
