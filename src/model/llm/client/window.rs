//! Notices a prompt that a local server cut to fit its window. Hosted APIs refuse such a prompt, but
//! Ollama and others drop the oldest messages, the task first, and answer as if nothing were amiss.

use std::time::Duration;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::Client;
use super::lost_call::note_lost_call;
use crate::model::llm::quirks::Quirks;
use crate::model::llm::{
    Answer, Arguments, Block, Message, Part, Reply, Request, ToolResult, bounded_body,
};
use crate::protocol::{Fault, FaultKind};
use crate::support::clock::timeout;

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A count below this is a placeholder, not a window.
const SMALLEST_WINDOW: u64 = 256;
/// What a chat template adds around a message.
const TOKENS_PER_MESSAGE: u64 = 8;

#[derive(Default)]
pub struct Window {
    /// `None` inside for a server that does not tell.
    served: OnceCell<Option<u64>>,
    /// For the last request that was not truncated: its conversation, its size and the server's
    /// token count.
    last: Mutex<Option<(String, Size, u64)>>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    messages: usize,
    /// Runs of letters, and of up to three digits. Tokenizers give each a token at least.
    words: u64,
    /// An estimate that errs high.
    tokens: u64,
    /// What a template may drop later: images, and reasoning that a user's message has followed.
    droppable: usize,
}

impl Client {
    /// The window that Ollama runs the model with, which is often far below the model's own.
    pub async fn served_window(&self, idle: Duration) -> Option<u64> {
        let ask = || async { timeout(idle, self.ask_ollama(idle)).await.ok().flatten().ok_or(()) };
        match self.may_cut() {
            true => *self.window.served.get_or_try_init(ask).await.ok()?,
            false => None,
        }
    }

    /// Refuses, as a hosted API would, what the server would cut. The reply is limited too, since
    /// Ollama makes room for a long one by forgetting the start of the prompt.
    pub(super) async fn fit<'a>(
        &self,
        request: Request<'a>,
        idle: Duration,
    ) -> Result<Request<'a>, Fault> {
        let Some(window) = self.served_window(idle).await else { return Ok(request) };
        let (counted, added) = self.growth(request, Size::of(request));
        let likely = counted + added.tokens;
        // A single message may be tried, since its truncation shows in the token count afterwards.
        // A short message dropped from among several may not show.
        let judged = if request.messages.len() == 1 { added.words } else { likely };
        if judged >= window {
            return Err(self.too_long(&format!("it has about {judged} tokens")));
        }
        let output_limit = window.saturating_sub(likely).max(window / 8);
        Ok(Request {
            max_output: Some(request.max_output.unwrap_or(output_limit).min(output_limit)),
            ..request
        })
    }

    /// Fails the reply if the server truncated the prompt, since the model then answered a
    /// different task.
    pub(super) fn fail_if_truncated(&self, request: Request, mut reply: Reply) -> Answer {
        let tokens = reply.tokens;
        let read = tokens.total().saturating_sub(tokens.output_tokens);
        let window = self.window.served.get().copied().flatten();
        if window.is_some() {
            note_lost_call(request, &mut reply);
        }
        let is_counted = read >= SMALLEST_WINDOW || window.is_some() && read > 0;
        if !self.may_cut() || !is_counted {
            return Answer::Reply(reply);
        }
        let size = Size::of(request);
        // Only Ollama's counts are known to be exact enough to compare with each other.
        let (counted, added) = window.map_or((0, size), |_| self.growth(request, size));
        let least = counted + added.words * 9 / 10;
        // Ollama keeps a window's worth of a long prompt, or else half and the first few tokens.
        let is_cut_to =
            |window| read >= window || size.tokens >= window && read.abs_diff(window / 2) <= 8;
        let evidence = if read < least {
            format!("the server read only {read} tokens of at least {least}")
        } else if window.is_some_and(|window| tokens.total() > window || is_cut_to(window)) {
            "the server cut it to make room".into()
        } else {
            if let Some(conversation) = request.conversation {
                *self.window.last.lock() = Some((conversation.into(), size, read));
            }
            return Answer::Reply(reply);
        };
        Answer::Failed { fault: self.too_long(&evidence), tokens }
    }

    /// The server's count for the start of the request, if it has given one, and the size of the rest.
    fn growth(&self, request: Request, size: Size) -> (u64, Size) {
        match &*self.window.last.lock() {
            Some((conversation, earlier, counted))
                if request.conversation == Some(conversation)
                    && size.messages > earlier.messages
                    && size.words >= earlier.words
                    && size.droppable == earlier.droppable =>
            {
                let tokens = size.tokens.saturating_sub(earlier.tokens);
                (*counted, Size { words: size.words - earlier.words, tokens, ..size })
            }
            _ => (0, size),
        }
    }

    fn may_cut(&self) -> bool {
        Quirks::of(&self.model).may_cut_prompts
    }

    fn too_long(&self, evidence: &str) -> Fault {
        let model = self.model.full_id();
        let text = match self.window.served.get().copied().flatten() {
            Some(window) => format!(
                "Prompt is too long for the window of {window} tokens that Ollama gives {model}: \
                 {evidence}. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or raise the \
                 model's num_ctx."
            ),
            None => format!(
                "Prompt is too long for the server of {model}: {evidence}. Give the server a \
                 larger context window; for Ollama, start it with OLLAMA_CONTEXT_LENGTH."
            ),
        };
        Fault::new(FaultKind::ContextFull, text)
    }

    /// `None` if it is worth asking again, as when the server cannot be reached.
    async fn ask_ollama(&self, idle: Duration) -> Option<Option<u64>> {
        if !self.native("ps", None, idle).await?["models"].is_array() {
            return Some(None);
        }
        // The window is settled when the model is loaded, which a request with no prompt does.
        let id = &self.model.id;
        self.native("generate", Some(json!({"model": id})), idle).await?;
        let loaded = self.native("ps", None, idle).await?;
        let is_ours = |entry: &&Value| {
            let name = entry["name"].as_str().unwrap_or_default();
            [name, name.trim_end_matches(":latest")].iter().any(|it| it.eq_ignore_ascii_case(id))
        };
        let entry = loaded["models"].as_array()?.iter().find(is_ours);
        Some(entry.and_then(|it| it["context_length"].as_u64()).filter(|it| *it >= SMALLEST_WINDOW))
    }

    /// Ollama's own API lies beside `/v1`. An answer that is not JSON counts as null.
    async fn native(&self, path: &str, body: Option<Value>, idle: Duration) -> Option<Value> {
        let mut url = self.base_url.clone();
        let root = self.base_url.path().trim_end_matches('/').trim_end_matches("/v1");
        url.set_path(&format!("{root}/api/{path}"));
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = reqwest::Request::new(method, url);
        *request.body_mut() = body.map(|body| body.to_string().into());
        let response = self.send(request).await.ok()?;
        let chunks: Vec<_> =
            bounded_body(response, idle, MAX_ANSWER_BYTES).try_collect().await.ok()?;
        Some(serde_json::from_slice(&chunks.concat()).unwrap_or_default())
    }
}

impl Size {
    fn of(request: Request) -> Self {
        let mut size = Self { messages: request.messages.len(), ..Self::default() };
        size.tokens = size.messages as u64 * TOKENS_PER_MESSAGE;
        size.add(request.system);
        // Some templates omit the tools, so they count in `tokens` but not in the lower bound
        // `words`.
        let tools = request.tools.iter();
        let tools = tools.map(|it| it.description.len() + it.parameters.to_string().len());
        size.tokens += tools.sum::<usize>() as u64 / 3;
        let mut thoughts = 0;
        for message in request.messages {
            match message {
                Message::User { content } | Message::Tool(ToolResult { content, .. }) => {
                    if matches!(message, Message::User { .. }) {
                        size.droppable += std::mem::take(&mut thoughts);
                    }
                    content.iter().for_each(|part| match part {
                        Part::Text { text } => size.add(text),
                        _ => size.droppable += 1,
                    });
                }
                Message::Assistant { content, .. } => {
                    for block in content {
                        match block {
                            Block::Text { text, .. } => size.add(text),
                            Block::ToolCall(call) => size.add_arguments(&call.arguments),
                            _ => thoughts += 1,
                        }
                    }
                }
            }
        }
        size
    }

    fn add_arguments(&mut self, arguments: &Arguments) {
        if let Arguments::Parsed(arguments) = arguments {
            arguments.values().filter_map(Value::as_str).for_each(|text| self.add(text));
        }
    }

    fn add(&mut self, text: &str) {
        for piece in text.split_whitespace() {
            let runs = |is_in: fn(char) -> bool| piece.split(move |it| !is_in(it)).map(str::len);
            let letters = runs(char::is_alphabetic).filter(|length| *length > 0).count();
            let digits: usize = runs(|it| it.is_ascii_digit()).map(|it| it.div_ceil(3)).sum();
            self.words += (letters + digits) as u64;

            // Many open models spend a token on each digit and sign.
            let lower: usize = runs(|it| it.is_ascii_lowercase()).map(|it| it.div_ceil(6)).sum();
            let others = piece.chars().filter(|it| !it.is_alphabetic() || it.is_uppercase());
            let foreign = piece.chars().filter(|it| it.is_alphabetic() && !it.is_ascii());
            let foreign = foreign.map(char::len_utf8).sum::<usize>().div_ceil(3);
            let is_number = piece.starts_with(|it: char| it.is_ascii_digit());
            self.tokens += (lower + others.count() + foreign + usize::from(is_number)) as u64;
        }
        self.tokens += text.matches('\n').count() as u64;
    }
}
