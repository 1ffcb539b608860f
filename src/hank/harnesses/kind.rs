//! The names of harnesses, as hanks, flags and logs write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr,
)]
pub enum HarnessKind {
    Builtin,
    Claude,
    Codex,
    /// An agent that speaks the Agent Client Protocol.
    Acp(AgentName),
}

/// The value of a `harness` key or flag.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum HarnessChoice {
    #[default]
    Auto,
    Named(HarnessKind),
}

/// A key of the `agents` setting. It is held inline, so that a [`HarnessKind`] can be copied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct AgentName([u8; AgentName::MAX_BYTES]);

#[derive(Debug, thiserror::Error)]
pub enum BadHarness {
    #[error("must be auto, builtin, claude, codex or acp:NAME")]
    Unknown,
    #[error("an agent's name has 1 to 32 small letters, digits, - and _")]
    Name,
}

impl HarnessKind {
    /// Those that need no name of the user's.
    pub const FIXED: [Self; 3] = [Self::Builtin, Self::Claude, Self::Codex];
}

impl AgentName {
    const MAX_BYTES: usize = 32;
    const PATTERN: &str = "[a-z0-9_-]{1,32}";

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}

impl FromStr for AgentName {
    type Err = BadHarness;

    fn from_str(text: &str) -> Result<Self, BadHarness> {
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        if !(1..=Self::MAX_BYTES).contains(&text.len()) || !text.bytes().all(is_plain) {
            return Err(BadHarness::Name);
        }
        let mut bytes = [0; Self::MAX_BYTES];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        Ok(Self(bytes))
    }
}

impl FromStr for HarnessKind {
    type Err = BadHarness;

    fn from_str(text: &str) -> Result<Self, BadHarness> {
        if let Some(name) = text.strip_prefix("acp:") {
            return name.parse().map(Self::Acp);
        }
        Self::FIXED.into_iter().find(|kind| kind.to_string() == text).ok_or(BadHarness::Unknown)
    }
}

impl FromStr for HarnessChoice {
    type Err = BadHarness;

    fn from_str(text: &str) -> Result<Self, BadHarness> {
        if text == "auto" { Ok(Self::Auto) } else { text.parse().map(Self::Named) }
    }
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for HarnessKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin => f.write_str("builtin"),
            Self::Claude => f.write_str("claude"),
            Self::Codex => f.write_str("codex"),
            Self::Acp(name) => write!(f, "acp:{name}"),
        }
    }
}

impl fmt::Display for HarnessChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Named(kind) => kind.fmt(f),
        }
    }
}

impl JsonSchema for AgentName {
    fn schema_name() -> Cow<'static, str> {
        "AgentName".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": format!("^{}$", Self::PATTERN)})
    }
}

impl JsonSchema for HarnessKind {
    fn schema_name() -> Cow<'static, str> {
        "HarnessKind".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = format!("^(builtin|claude|codex|acp:{})$", AgentName::PATTERN);
        json_schema!({"type": "string", "pattern": pattern})
    }
}

impl JsonSchema for HarnessChoice {
    fn schema_name() -> Cow<'static, str> {
        "HarnessChoice".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Which agent runs a codon. acp:NAME is one that speaks the Agent Client Protocol.",
            "type": "string",
            "pattern": format!("^(auto|builtin|claude|codex|acp:{})$", AgentName::PATTERN),
            "examples": ["auto", "builtin", "claude", "codex", "acp:gemini", "acp:opencode"],
        })
    }
}
