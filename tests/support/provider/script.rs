//! Replies in no dialect's terms.

use std::time::Duration;

use serde_json::Value;

#[derive(Debug, Clone, Default)]
pub struct Reply {
    pub(super) blocks: Vec<Block>,
    pub(super) usage: Usage,
    pub(super) ending: Ending,
    pub(super) code: Option<String>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) delay: Duration,
    pub(super) pace: Duration,
    pub(super) repeats: bool,
}

#[derive(Debug, Clone)]
pub(super) enum Block {
    Text(String),
    Thinking(String),
    Redacted,
    Call { name: String, arguments: String },
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Ending {
    #[default]
    Done,
    MaxTokens,
    Refusal,
    Cut,
    Reset,
    Stall,
    KeepAlive,
    StreamError(u16, String),
    HttpError(u16, String),
    Raw(u16, String),
}

/// `input` excludes both kinds of cached tokens, and `output` includes reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Usage {
    /// At these dollars per million tokens.
    pub fn cost(self, input: f64, output: f64, cache_read: f64, cache_write: f64) -> f64 {
        (self.input as f64 * input
            + self.output as f64 * output
            + self.cache_read as f64 * cache_read
            + self.cache_write as f64 * cache_write)
            / 1e6
    }

    pub(super) fn prompt(self) -> u64 {
        self.input + self.cache_read + self.cache_write
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            input: sum.input + next.input,
            output: sum.output + next.output,
            cache_read: sum.cache_read + next.cache_read,
            cache_write: sum.cache_write + next.cache_write,
        })
    }
}

/// An empty reply of 100 input and 20 output tokens.
pub fn reply() -> Reply {
    Reply::default().usage(100, 20)
}

/// An HTTP error, with the code that the dialect gives this status.
pub fn error(status: u16, message: impl Into<String>) -> Reply {
    Reply::default().ending(Ending::HttpError(status, message.into()))
}

pub fn too_long() -> Reply {
    error(400, "prompt is too long: 250000 tokens > 200000 maximum")
}

/// Exactly this body, whatever the dialect.
pub fn raw(status: u16, content_type: &str, body: impl Into<String>) -> Reply {
    Reply::default().ending(Ending::Raw(status, body.into())).header("content-type", content_type)
}

/// Not even a status line.
pub fn silence() -> Reply {
    reply().delay(Duration::from_secs(86_400))
}

impl Reply {
    pub fn text(self, text: impl Into<String>) -> Self {
        self.block(Block::Text(text.into()))
    }

    /// Signed, in the dialects that sign.
    pub fn thinking(self, text: impl Into<String>) -> Self {
        self.block(Block::Thinking(text.into()))
    }

    pub fn redacted_thinking(self) -> Self {
        self.block(Block::Redacted)
    }

    pub fn tool(self, name: &str, arguments: Value) -> Self {
        self.raw_tool(name, arguments.to_string())
    }

    /// A call whose arguments need not be JSON.
    pub fn raw_tool(self, name: &str, arguments: impl Into<String>) -> Self {
        self.block(Block::Call { name: name.into(), arguments: arguments.into() })
    }

    pub fn usage(mut self, input: u64, output: u64) -> Self {
        self.usage = Usage { input, output, ..self.usage };
        self
    }

    /// Gemini has no cache writes, and counts them as input.
    pub fn cached(mut self, cache_read: u64, cache_write: u64) -> Self {
        self.usage = Usage { cache_read, cache_write, ..self.usage };
        self
    }

    pub fn max_tokens(self) -> Self {
        self.ending(Ending::MaxTokens)
    }

    pub fn refusal(self) -> Self {
        self.ending(Ending::Refusal)
    }

    /// The body ends inside the last block. As with every broken stream, only Anthropic's has
    /// reported usage by then: the input, and 1 output token.
    pub fn cut(self) -> Self {
        self.ending(Ending::Cut)
    }

    /// The connection breaks inside the last block.
    pub fn reset(self) -> Self {
        self.ending(Ending::Reset)
    }

    /// The stream goes silent inside the last block, and stays open.
    pub fn stall(self) -> Self {
        self.ending(Ending::Stall)
    }

    /// Like [`Self::stall`], with a keep-alive every 10 ms.
    pub fn keep_alive(self) -> Self {
        self.ending(Ending::KeepAlive)
    }

    /// An error event inside the last block of a 200 stream.
    pub fn then_error(self, status: u16, message: impl Into<String>) -> Self {
        self.ending(Ending::StreamError(status, message.into()))
    }

    /// Replaces the error's code.
    pub fn code(self, code: &str) -> Self {
        Self { code: Some(code.into()), ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The wait before the status line.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// The wait before each event.
    pub fn pace(self, pace: Duration) -> Self {
        Self { pace, ..self }
    }

    /// Stays at the head of its script.
    pub fn forever(self) -> Self {
        Self { repeats: true, ..self }
    }

    fn block(mut self, block: Block) -> Self {
        self.blocks.push(block);
        self
    }

    fn ending(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }

    pub(super) fn has_calls(&self) -> bool {
        self.blocks.iter().any(|block| matches!(block, Block::Call { .. }))
    }

    /// The dialect's word for why the reply stops.
    pub(super) fn stop<'a>(&self, [done, calls, max_tokens, refusal]: [&'a str; 4]) -> &'a str {
        match self.ending {
            Ending::MaxTokens => max_tokens,
            Ending::Refusal => refusal,
            _ if self.has_calls() => calls,
            _ => done,
        }
    }
}
