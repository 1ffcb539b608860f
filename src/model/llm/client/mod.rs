//! Sends a request and reads the stream of its reply.

mod access;
mod degrade;
mod lost_call;
mod window;
mod written;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Response, Url};
use tokio_util::bytes::Bytes;
use tokio_util::sync::CancellationToken;

use self::degrade::{Degradation, Sent};
use self::written::WrittenTurns;
use super::api::{self, Adapter};
use super::connection::base_url;
use super::credentials::Credentials;
use super::draft::{Draft, Progress};
use super::events::{body_within, silent};
use super::output_limit::Counted;
use super::prompt::Prompt;
use super::repair::repair;
use super::{Answer, Opaque, Request, rejection};
use crate::model::catalog::{Api, Model};
use crate::protocol::{Fault, FaultKind};
use crate::support::clock::timeout;
use crate::support::http::http_client;
use crate::support::process::Environment;
use crate::support::secrets;

/// Each token comes in a few hundred bytes of JSON, so this holds the longest real reply.
pub const STREAM_LIMIT: usize = 128 << 20;

/// Once a reply has begun, it may be silent for this many times the idle limit. It is already being
/// paid for, and silence then usually means thinking or a buffered tool call.
const STARTED_IDLE_FACTOR: u32 = 5;

/// A stream with only keep-alives may last this many times the idle limit.
const KEEP_ALIVE_IDLE_FACTOR: u32 = 10;

/// One model, with its credentials and a pool of connections.
#[derive(Clone)]
pub struct Client {
    model: Arc<Model>,
    adapter: &'static dyn Adapter,
    base_url: Url,
    credentials: Credentials,
    http: reqwest::Client,
    learnt: Arc<Mutex<Learnt>>,
    window: Arc<window::Window>,
    pub(super) stream_limit: usize,
}

/// What earlier requests have shown.
#[derive(Default)]
struct Learnt {
    refused_reasoning: HashSet<Opaque>,
    /// A conversation's id, and the provider's latest token count for it.
    counted: Option<(String, Counted)>,
    has_ended_a_reply: bool,
    has_left_a_reply_unended: bool,
    written: WrittenTurns,
}

impl Client {
    /// Sends nothing. Fails on a missing key, or on a URL, header, proxy or CA that cannot be used.
    pub fn new(model: Arc<Model>, env: &Environment) -> Result<Self, Fault> {
        let provider = &model.provider;
        let base_url = base_url(provider)?;
        Ok(Self {
            adapter: api::adapter(provider.api),
            credentials: Credentials::new(provider, env)?,
            http: http_client(&base_url, env)?,
            base_url,
            model,
            learnt: Arc::default(),
            window: Arc::default(),
            stream_limit: STREAM_LIMIT,
        })
    }

    /// Takes over what `earlier` has written of a conversation, if it is for the same model.
    pub fn after(self, earlier: Option<Self>) -> Self {
        if let Some(earlier) = earlier.filter(|earlier| earlier.model == self.model) {
            self.learnt.lock().written = std::mem::take(&mut earlier.learnt.lock().written);
        }
        self
    }

    /// Makes one try; [`super::Retries`] says whether to make another. It fails with a timeout once
    /// the provider has been silent for `idle`. Cancel through `cancel` and not by dropping the
    /// future, which would lose the spend.
    pub async fn stream(
        &self,
        request: Request<'_>,
        idle: Duration,
        cancel: &CancellationToken,
    ) -> Answer {
        let mut draft = Draft::default();
        let ending = cancel.run_until_cancelled(self.fill(&mut draft, request, idle)).await;
        let tokens = draft.tokens.unwrap_or_default();
        if let Some(fault) = draft.pending_fault {
            return Answer::Failed { fault, tokens };
        }
        // A whole reply is paid for, whatever became of the connection after it.
        if draft.progress >= Progress::Whole {
            self.learnt.lock().has_ended_a_reply = true;
            return self.fail_if_truncated(request, draft.finish(self.model.full_id(), request));
        }
        let fault = match ending {
            None => return Answer::Cancelled { tokens },
            Some(Err(fault)) => Fault { text: self.credentials.mask(fault.text), ..fault },
            Some(Ok(())) => self.unfinished(&draft),
        };
        Answer::Failed { fault, tokens }
    }

    async fn fill(
        &self,
        draft: &mut Draft,
        request: Request<'_>,
        idle: Duration,
    ) -> Result<(), Fault> {
        let request = self.fit(request, idle).await?;
        let (response, bytes) = self.open(request, idle).await?;
        let begun = idle.saturating_mul(STARTED_IDLE_FACTOR);
        let body = body_within(response, idle, begun, self.stream_limit);
        let mut events = self.adapter.events(Box::pin(body));
        let event_timeout = idle.saturating_mul(KEEP_ALIVE_IDLE_FACTOR);
        while draft.progress < Progress::Ended && !draft.is_closed {
            match timeout(event_timeout, events.try_next())
                .await
                .map_err(|_| silent(event_timeout))??
            {
                Some(event) => self.adapter.read(&event, draft)?,
                None => break,
            }
        }
        if !self.model.provider.sends_finish_reason && !draft.pieces.is_empty() {
            draft.progress = Progress::Ended;
        }
        let tokens = draft.tokens.map_or(0, |it| it.total().saturating_sub(it.output_tokens));
        if let Some(conversation) = request.conversation.filter(|_| tokens > 0) {
            self.learnt.lock().counted = Some((conversation.into(), Counted { bytes, tokens }));
        }
        Ok(())
    }

    /// The fault of a stream that ended before its reply did.
    fn unfinished(&self, draft: &Draft) -> Fault {
        let text = match draft.is_closed {
            true => "The stream ended with no finish reason",
            false => "The connection closed before the reply ended",
        };
        let provider = &self.model.provider;
        let may_never_send_reason = provider.api == Api::OpenaiChat
            && !draft.pieces.is_empty()
            && !self.learnt.lock().has_ended_a_reply;
        if !may_never_send_reason {
            return Fault::new(FaultKind::Transport, text);
        }
        let text = format!(
            "{text}. If this server never sends a finish reason, set \"sendsFinishReason\": false \
             for provider '{}' in hankweave.json",
            provider.id
        );
        // Once may be an outage. Twice is the server's habit, and each retry would be billed.
        let is_repeat = std::mem::replace(&mut self.learnt.lock().has_left_a_reply_unended, true);
        Fault::new(
            if draft.is_closed || is_repeat { FaultKind::Other } else { FaultKind::Transport },
            text,
        )
    }

    /// A response whose body is a stream of events, and the size of the request.
    async fn open(&self, request: Request<'_>, idle: Duration) -> Result<(Response, u64), Fault> {
        let mut degradation = self.known_degradation();
        let (mut http_request, mut sent) = self.write(request, &degradation);
        loop {
            let response =
                timeout(idle, self.send(http_request)).await.map_err(|_| silent(idle))??;
            if is_stream(&response) {
                self.remember(degradation);
                return Ok((response, sent.size));
            }
            let (fault, refused) =
                (rejection::of_response(response, idle).await, sent.text.clone());
            if !self.degrade(&mut degradation, request, &mut sent, &fault) {
                return Err(fault);
            }
            (http_request, sent) = self.write(request, &degradation);
            if sent.text == refused {
                return Err(fault);
            }
        }
    }

    fn write(&self, request: Request, degradation: &Degradation) -> (reqwest::Request, Sent) {
        let mut learnt = self.learnt.lock();
        let turns = repair(request.messages, &self.model, &learnt.refused_reasoning);
        let counted = learnt.counted.as_ref().filter(|it| request.conversation == Some(&it.0));
        let mut prompt = Prompt::new(&self.model, request, turns, counted.map(|it| it.1));
        prompt.max_output = prompt.max_output.min(degradation.max_output);
        let (mut body, key) = (self.adapter.body(&prompt), self.adapter.list_key());
        let mut items = body[key].as_array().cloned().unwrap_or_default();
        let leading = items.len();
        for (place, turn) in prompt.turns.iter().enumerate().skip(prompt.settled_turns()) {
            items.extend(self.adapter.items(turn, prompt.is_cache_point(place), &prompt));
        }
        body[key] = items.into();
        degradation.fields.iter().for_each(|field| _ = field.remove_from(&mut body));

        let mut url = self.base_url.clone();
        self.adapter.route(&self.model, &mut url);
        let mut http_request = reqwest::Request::new(Method::POST, url);
        for (name, value) in prompt.headers() {
            http_request.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        let (size, max_output) = (prompt.size, prompt.max_output);
        // A lone request, such as one for a summary, must not displace the conversation.
        let mut lone = WrittenTurns::default();
        let written = if request.conversation.is_some() { &mut learnt.written } else { &mut lone };
        let text = written.request(self.adapter, prompt, &body, leading);
        let text = Bytes::from(secrets::mask_request(text));
        *http_request.body_mut() = Some(text.clone().into());
        (http_request, Sent { body, text, size, max_output })
    }

    async fn send(&self, mut request: reqwest::Request) -> Result<Response, Fault> {
        self.credentials.add_to(&mut request).await?;
        self.http.execute(request).await.map_err(|it| Fault::of_connection(&self.base_url, &it))
    }
}

/// Small servers often send the wrong content type for a stream, so only JSON and HTML are ruled
/// out.
fn is_stream(response: &Response) -> bool {
    let label = response.headers().get(CONTENT_TYPE).map_or(&[][..], |label| label.as_bytes());
    let is_document = label.starts_with(b"application/json") || label.starts_with(b"text/html");
    response.status().is_success() && !is_document
}
