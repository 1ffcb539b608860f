//! A conversation in no provider's terms. Sessions are stored in this form, so a field may be
//! added with a default, but never renamed or removed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::skip_serializing_none;

/// Messages can be sent in any order, because `repair` fixes whatever an API would refuse.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    User {
        content: Vec<Part>,
    },
    Assistant {
        /// `<provider>/<id>` of the writer, the only model that its [`Opaque`] fields return to.
        model: String,
        content: Vec<Block>,
    },
    /// One message a result, so that each can be saved as it comes.
    Tool(ToolResult),
}

impl Message {
    pub fn user(text: impl Into<String>) -> Self {
        Self::User { content: vec![Part::text(text)] }
    }

    /// What the model said, or nothing for a message that is not its own.
    pub(super) fn blocks(&self) -> &[Block] {
        match self {
            Self::Assistant { content, .. } => content,
            Self::User { .. } | Self::Tool(_) => &[],
        }
    }
}

/// What a user or a tool says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text { text: String },
    Image(Image),
    Document(Document),
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    pub(super) fn is_attachment(&self) -> bool {
        !matches!(self, Self::Text { .. })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: String,
    pub base64: String,
}

impl Image {
    pub fn new(media_type: impl Into<String>, bytes: &[u8]) -> Self {
        Self { media_type: media_type.into(), base64: STANDARD.encode(bytes) }
    }
}

/// Some pages of a PDF.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub base64: String,
    pub pages: u32,
    /// What stands in for it with a model or a provider that does not take it.
    pub text: String,
}

impl Document {
    pub const MEDIA_TYPE: &str = "application/pdf";
    /// Providers count both a page's text and its picture.
    pub const TOKENS_PER_PAGE: u64 = 3000;

    pub fn tokens(&self) -> u64 {
        u64::from(self.pages) * Self::TOKENS_PER_PAGE
    }
}

/// What a model says. Text may be empty where the block only carries opaque fields.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
        #[serde(default, skip_serializing_if = "Opaque::is_empty")]
        opaque: Opaque,
    },
    Thinking {
        text: String,
        #[serde(default, skip_serializing_if = "Opaque::is_empty")]
        opaque: Opaque,
    },
    ToolCall(ToolCall),
}

impl Block {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), opaque: Opaque::default() }
    }

    pub fn thinking(text: impl Into<String>) -> Self {
        Self::Thinking { text: text.into(), opaque: Opaque::default() }
    }
}

/// Fields that only the provider understands, and that it wants back unchanged.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Opaque {
    /// Vouches for the block.
    pub signature: Option<String>,
    /// Reasoning that only the provider can read.
    pub encrypted: Option<String>,
    /// The provider's name for the block.
    pub id: Option<String>,
    /// Responses: whether a text is commentary or the final answer.
    pub phase: Option<String>,
    /// Chat Completions: the key under which the reasoning came.
    pub field: Option<String>,
    /// Chat Completions: a gateway's `reasoning_details`.
    pub details: Option<Vec<Value>>,
}

impl Opaque {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// In a [`super::Reply`], never empty and unlike that of any other call in the conversation.
    pub id: String,
    pub name: String,
    pub arguments: Arguments,
    #[serde(default, skip_serializing_if = "Opaque::is_empty")]
    pub opaque: Opaque,
}

impl ToolCall {
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Arguments) -> Self {
        Self { id: id.into(), name: name.into(), arguments, opaque: Opaque::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Arguments {
    Parsed(Map<String, Value>),
    /// What the model wrote, which is not a JSON object. It is never run or sent back.
    Unparsable(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub content: Vec<Part>,
    #[serde(default)]
    pub is_error: bool,
}
