//! A request in no dialect's terms, and the checks that every real API makes of one.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use axum::http::{HeaderMap, Uri};
use serde_json::Value;

use super::{anthropic, bedrock, chat, gemini, responses};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Anthropic,
    Chat,
    Responses,
    Gemini,
    Bedrock,
}

#[derive(Debug, Clone, Default)]
pub struct Seen {
    /// How many requests came before.
    pub number: usize,
    pub dialect: Dialect,
    /// With the query.
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub model: String,
    pub system: String,
    pub items: Vec<Item>,
    pub tools: Vec<String>,
    /// The schema for structured output.
    pub schema: Option<Value>,
    /// What the dialect's own rules found wrong.
    pub(super) flaws: Vec<String>,
}

/// One block of the conversation.
#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    User(String),
    /// Or a PDF.
    Image {
        media_type: String,
        base64: String,
    },
    Assistant(String),
    Thinking(String),
    Call {
        id: String,
        name: String,
        arguments: Value,
    },
    /// Its images follow the turn's last result. `is_error` stays false in OpenAI's dialects.
    Result {
        id: String,
        text: String,
        is_error: bool,
    },
}

impl Seen {
    pub(super) fn read(uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let body: Value = serde_json::from_slice(body).ok()?;
        let headers = headers.iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
        let (dialect, read): (_, fn(&Value, &mut Seen)) = match uri.path() {
            path if path.ends_with("/v1/messages") => (Dialect::Anthropic, anthropic::read),
            path if path.ends_with("/chat/completions") => (Dialect::Chat, chat::read),
            path if path.ends_with("/responses") => (Dialect::Responses, responses::read),
            path if path.ends_with(":streamGenerateContent") => (Dialect::Gemini, gemini::read),
            path if path.ends_with("/converse-stream") => (Dialect::Bedrock, bedrock::read),
            path if path.ends_with(bedrock::INVOKE) => (Dialect::Anthropic, bedrock::read_invoke),
            path if path.ends_with("Predict") => (Dialect::Anthropic, super::vertex::read),
            _ => return None,
        };
        let mut seen = Self {
            dialect,
            path: uri.to_string(),
            headers: headers.collect(),
            model: string(&body["model"]),
            ..Self::default()
        };
        read(&body, &mut seen);
        Some(Self { body, ..seen })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn user_texts(&self) -> Vec<&str> {
        let texts = self.items.iter().filter_map(|item| match item {
            Item::User(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    pub fn last_user_text(&self) -> &str {
        self.user_texts().pop().unwrap_or_default()
    }

    /// The text and error flag of every tool result.
    pub fn results(&self) -> Vec<(&str, bool)> {
        let results = self.items.iter().filter_map(|item| match item {
            Item::Result { text, is_error, .. } => Some((text.as_str(), *is_error)),
            _ => None,
        });
        results.collect()
    }

    /// Whether a tool's result is the newest thing that the model has not answered.
    pub fn follows_tool(&self) -> bool {
        let mut unanswered = self.items.iter().rev().take_while(|item| !item.is_models());
        unanswered.any(|item| matches!(item, Item::Result { .. }))
    }

    /// Whether `text` is in the system prompt, a message or a result.
    pub fn mentions(&self, text: &str) -> bool {
        self.system.contains(text)
            || self.items.iter().any(|item| match item {
                Item::User(said) | Item::Assistant(said) | Item::Thinking(said) => {
                    said.contains(text)
                }
                Item::Result { text: said, .. } => said.contains(text),
                Item::Call { arguments, .. } => arguments.to_string().contains(text),
                Item::Image { .. } => false,
            })
    }

    /// Whether this only appends to `earlier`, as a prompt cache needs.
    pub fn extends(&self, earlier: &Seen) -> bool {
        (&self.system, &self.tools) == (&earlier.system, &earlier.tools)
            && self.items.starts_with(&earlier.items)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if let Some(flaw) = self.flaws.first() {
            return Err(flaw.clone());
        }
        if self.items.first().is_none_or(Item::is_models) {
            return Err("the first message must be the user's".into());
        }
        let mut ids = HashSet::new();
        let mut open: Vec<&String> = Vec::new();
        let mut models_turn = false;
        for item in &self.items {
            let may_wait = matches!(item, Item::Result { .. }) || item.is_models() && models_turn;
            if !open.is_empty() && !may_wait {
                break;
            }
            match item {
                Item::Call { id, name, arguments } => {
                    if !is_plain(id) || !is_plain(name) || !ids.insert(id) {
                        return Err(format!("call {id:?} of {name:?}: bad or repeated id or name"));
                    }
                    if !arguments.is_object() {
                        return Err(format!("the arguments of call {id} are not a JSON object"));
                    }
                    open.push(id);
                }
                Item::Result { id, .. } if !open.contains(&id) => {
                    return Err(format!("result {id} answers no call of the message before"));
                }
                Item::Result { id, .. } => open.retain(|call| *call != id),
                _ => {}
            }
            models_turn = item.is_models();
        }
        open.first().map_or(Ok(()), |id| Err(format!("call {id} has no result right after it")))
    }

    /// Sixteen hex digits, which are also valid base64.
    pub(super) fn sign(&self, text: &str) -> String {
        let mut hasher = DefaultHasher::new();
        (&self.model, text).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    }

    pub(super) fn add_signed_thinking(&mut self, text: String, signature: &Value) {
        if *signature != self.sign(&text) {
            self.flaws.push("invalid signature in a thinking block".into());
        }
        self.items.push(Item::Thinking(text));
    }

    pub(super) fn add_text(&mut self, role: &Value, text: String) {
        match role.as_str() {
            Some("system" | "developer") if self.items.is_empty() => self.system.push_str(&text),
            // Claude Code puts reminders between messages.
            Some("system" | "developer") => {}
            _ if text.trim().is_empty() => self.flaws.push("a text block is blank".into()),
            Some("user") => self.items.push(Item::User(text)),
            _ => self.items.push(Item::Assistant(text)),
        }
    }

    /// Unique across the server's requests.
    pub(super) fn id(&self, prefix: &str, place: usize) -> String {
        format!("{prefix}_{:04}{place:02}", self.number)
    }
}

impl Item {
    fn is_models(&self) -> bool {
        matches!(self, Self::Assistant(_) | Self::Thinking(_) | Self::Call { .. })
    }

    pub(super) fn image(media_type: &Value, base64: &Value) -> Self {
        Self::Image { media_type: string(media_type), base64: string(base64) }
    }

    pub(super) fn image_at(url: &Value) -> Self {
        let url = string(url);
        let (media_type, base64) = url.split_once(";base64,").unwrap_or_default();
        Self::image(&media_type.trim_start_matches("data:").into(), &base64.into())
    }

    /// OpenAI's `file_data`, which it refuses without a name.
    pub(super) fn file(file: &Value) -> Option<Self> {
        Some(Self::image_at(file.get("filename").and(file.get("file_data"))?))
    }

    /// A call whose arguments are JSON in a string.
    pub(super) fn call(id: &Value, function: &Value) -> Self {
        let arguments = serde_json::from_str(&string(&function["arguments"])).unwrap_or_default();
        Self::Call { id: string(id), name: string(&function["name"]), arguments }
    }
}

pub(super) fn is_plain(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
}

pub(super) fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the texts of a list of blocks.
pub(super) fn texts(content: &Value) -> String {
    let texts = list(content).iter().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(texts).collect::<Vec<_>>().join("\n")
}

/// Content as a list of blocks, also where it is a string.
pub(super) fn blocks(content: &Value) -> Vec<Value> {
    match content {
        Value::String(text) => vec![serde_json::json!({"type": "text", "text": text})],
        other => list(other).to_vec(),
    }
}
