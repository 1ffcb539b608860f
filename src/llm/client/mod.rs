//! Sends a request and reads the stream of its reply.

mod access;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use parking_lot::{Mutex, MutexGuard};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Response, Url};
use tokio_util::sync::CancellationToken;

use super::api::{self, Adapter};
use super::credentials::Credentials;
use super::draft::{Draft, Progress};
use super::events::{bounded_body, silent};
use super::prompt::Prompt;
use super::repair::{repair, seals};
use super::{Answer, Fault, FaultKind, Message, Opaque, Request, rejection};
use crate::catalog::Model;
use crate::clock::timeout;
use crate::http::{Unusable, causes, http_client, web_url};
use crate::process::Environment;
use crate::secrets;

/// Each token comes in a few hundred bytes of JSON, so this holds the longest real reply.
pub const STREAM_LIMIT: usize = 128 << 20;

/// Keep-alives show that a provider is at work, but for no more than this many idle limits.
const KEEP_ALIVE_LIMITS: u32 = 10;

/// One model, with its credentials and a pool of connections.
#[derive(Clone)]
pub struct Client {
    model: Arc<Model>,
    adapter: &'static dyn Adapter,
    base_url: Url,
    credentials: Credentials,
    http: reqwest::Client,
    refused_seals: Arc<Mutex<HashSet<Opaque>>>,
    pub(super) stream_limit: usize,
}

impl Client {
    /// Sends nothing. Fails on a missing key, or on a URL, header, proxy or CA that cannot be used.
    pub fn new(model: Arc<Model>, env: &Environment) -> Result<Self, Fault> {
        let provider = &model.provider;
        let base_url = web_url(&provider.base_url).ok_or_else(|| {
            let id = &provider.id;
            Unusable(format!("The base URL of provider '{id}' is not an http:// or https:// URL"))
        })?;
        Ok(Self {
            adapter: api::adapter(provider.api),
            credentials: Credentials::new(provider, env)?,
            http: http_client(&base_url, env)?,
            base_url,
            model,
            refused_seals: Arc::default(),
            stream_limit: STREAM_LIMIT,
        })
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
            return Answer::Reply(draft.finish(self.model.full_id(), request));
        }
        let fault = match ending {
            None => return Answer::Cancelled { tokens },
            Some(Err(fault)) => Fault { text: self.credentials.mask(fault.text), ..fault },
            Some(Ok(())) => {
                Fault::new(FaultKind::Transport, "The connection closed before the reply ended")
            }
        };
        Answer::Failed { fault, tokens }
    }

    async fn fill(
        &self,
        draft: &mut Draft,
        request: Request<'_>,
        idle: Duration,
    ) -> Result<(), Fault> {
        let response = match self.open(request, idle).await {
            Err(fault) if self.gives_up_reasoning(request, &fault) => {
                self.open(request, idle).await
            }
            first => first,
        }?;
        let mut events =
            self.adapter.events(Box::pin(bounded_body(response, idle, self.stream_limit)));
        let patience = idle.saturating_mul(KEEP_ALIVE_LIMITS);
        while draft.progress < Progress::Ended {
            match timeout(patience, events.try_next()).await.map_err(|_| silent(patience))?? {
                Some(event) => self.adapter.read(&event, draft)?,
                None => break,
            }
        }
        Ok(())
    }

    /// A response whose body is a stream of events.
    async fn open(&self, request: Request<'_>, idle: Duration) -> Result<Response, Fault> {
        let mut url = self.base_url.clone();
        self.adapter.route(&self.model, &mut url);
        let turns = repair(request.messages, &self.model, &self.refused_seals());
        let body = self.adapter.body(&Prompt::new(&self.model, request, turns)).to_string();
        let mut post = reqwest::Request::new(Method::POST, url);
        *post.body_mut() = Some(secrets::mask_request(body).into());
        let response = timeout(idle, self.send(post)).await.map_err(|_| silent(idle))??;
        match is_stream(&response) {
            true => Ok(response),
            false => Err(rejection::of_response(response, idle).await),
        }
    }

    async fn send(&self, mut request: reqwest::Request) -> Result<Response, Fault> {
        self.credentials.add_to(&mut request).await?;
        self.http.execute(request).await.map_err(|error| {
            let server = self.base_url.origin().ascii_serialization();
            let text = format!("Unable to connect to {server}: {}", causes(&error));
            Fault::new(FaultKind::Transport, text)
        })
    }

    /// Sealed reasoning may be tied to the account, the system prompt and the messages before it, so
    /// a new key, a continued codon or a compaction can make a provider refuse it for good. The
    /// conversation then goes on without the reasoning so far.
    fn gives_up_reasoning(&self, request: Request, fault: &Fault) -> bool {
        let text = fault.text.to_lowercase();
        let words = ["signature", "thinking", "encrypted", "reasoning"];
        if fault.kind != FaultKind::InvalidRequest || !words.iter().any(|word| text.contains(word))
        {
            return false;
        }
        let replies = request.messages.iter().map(Message::blocks);
        let sent: HashSet<_> = replies.flat_map(seals).cloned().collect();
        let mut refused = self.refused_seals();
        if sent.is_subset(&refused) {
            return false;
        }
        tracing::warn!("{} refused its earlier reasoning, which is left out", self.model.full_id());
        *refused = sent;
        true
    }

    fn refused_seals(&self) -> MutexGuard<'_, HashSet<Opaque>> {
        self.refused_seals.lock()
    }
}

/// Small servers label a stream carelessly, so only a label that rules one out counts.
fn is_stream(response: &Response) -> bool {
    let label = response.headers().get(CONTENT_TYPE).map_or(&[][..], |label| label.as_bytes());
    let is_document = label.starts_with(b"application/json") || label.starts_with(b"text/html");
    response.status().is_success() && !is_document
}
