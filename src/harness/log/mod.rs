//! The agent log: one JSON object a line, in Claude Code's stream format on every harness.
//!
//! Reading is tolerant, because the format grows with each release of Claude Code and people write
//! logs by hand for `--replay`: a field that is missing or has an unknown shape takes its default,
//! and the rest of the line still counts.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_with::{apply, skip_serializing_none};

use super::FaultKind;
use crate::protocol::{ModelUsage, Time, Tokens};
use crate::secrets;

/// Room for a tool result that holds a large PDF twice over, in base 64.
pub const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line {
    System(System),
    Assistant(Turn),
    User(Turn),
    Result(Closing),
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum System {
    Init(Init),
    CompactBoundary(Compaction),
    ApiRetry(Retry),
    /// Our own: the final usage of a reply whose `assistant` lines were written as it streamed.
    Usage(Turn),
    /// Our own: the lines that follow go on with a codon that was cut short, here or in another log.
    Resumed(Resumed),
    /// Our own: the context economy changed the size of a tool result.
    Economy(Resized),
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Init {
    pub cwd: String,
    pub session_id: String,
    pub tools: Vec<String>,
    pub model: String,
    #[serde(rename = "permissionMode")]
    pub permission_mode: String,
    #[serde(rename = "apiKeySource")]
    pub api_key_source: String,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub session_id: Option<String>,
    pub compact_metadata: Option<CompactMetadata>,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CompactMetadata {
    pub trigger: String,
    pub pre_tokens: Option<u64>,
    pub post_tokens: Option<u64>,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub attempt: u32,
    pub max_retries: u32,
    pub retry_delay_ms: f64,
    pub error_status: Option<u16>,
    pub error: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Resumed {
    /// How many prompts of the codon came before the one that they answer.
    pub turn: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Resized {
    pub bytes_before: usize,
    pub bytes_after: usize,
}

/// An `assistant` or `user` line.
#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub message: Message,
    /// The tool call that started the subagent whose line this is.
    pub parent_tool_use_id: Option<String>,
    /// Claude Code's code for the API failure that this line describes.
    pub error: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: Option<String>,
    /// `message` in an assistant line.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub role: String,
    pub model: Option<String>,
    pub content: Content,
    pub usage: Option<Usage>,
    pub stop_reason: Option<String>,
}

/// A bare string reads as one text block.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Content(pub Vec<Block>);

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let block = |value| serde_json::from_value(value).unwrap_or(Block::Other);
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::String(text) => vec![Block::Text { text }],
            Value::Array(blocks) => blocks.into_iter().map(block).collect(),
            _ => Vec::new(),
        }))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
    },
    ToolUse {
        #[serde(default)]
        id: String,
        name: String,
        #[serde(default = "empty_object")]
        input: Value,
    },
    ToolResult {
        #[serde(default)]
        tool_use_id: String,
        #[serde(default, deserialize_with = "result_text")]
        content: String,
        #[serde(default, deserialize_with = "lenient")]
        is_error: bool,
    },
    #[serde(other)]
    Other,
}

#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub cache_read_input_tokens: u64,
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cache_creation_tokens: usage.cache_creation_input_tokens,
            cache_read_tokens: usage.cache_read_input_tokens,
        }
    }
}

impl From<Tokens> for Usage {
    fn from(tokens: Tokens) -> Self {
        Self {
            input_tokens: tokens.input_tokens,
            output_tokens: tokens.output_tokens,
            cache_creation_input_tokens: tokens.cache_creation_tokens,
            cache_read_input_tokens: tokens.cache_read_tokens,
        }
    }
}

impl From<&ModelUsage> for Usage {
    fn from(usage: &ModelUsage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cache_creation_input_tokens: usage.cache_creation_input_tokens.unwrap_or(0),
            cache_read_input_tokens: usage.cache_read_input_tokens.unwrap_or(0),
        }
    }
}

/// The `result` line that closes one prompt. Its figures cover that prompt alone.
#[apply(_ => #[serde(default, deserialize_with = "lenient")])]
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Closing {
    /// `success`, or a name that starts with `error`. `success` with `is_error` is a failure.
    pub subtype: String,
    pub is_error: bool,
    pub duration_ms: u64,
    pub duration_api_ms: u64,
    pub num_turns: u64,
    pub result: String,
    pub errors: Option<Vec<String>>,
    /// `prompt_too_long` and `blocking_limit` mean a full context.
    pub terminal_reason: Option<String>,
    pub api_error_status: Option<u16>,
    /// Our own: the built-in agent knows the kind of its failure, so no reader has to guess it.
    pub fault_kind: Option<FaultKind>,
    pub session_id: Option<String>,
    pub total_cost_usd: Option<f64>,
    pub usage: Option<Usage>,
    #[serde(rename = "modelUsage")]
    pub model_usage: Option<BTreeMap<String, ModelUsage>>,
}

fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).unwrap_or_default())
}

fn empty_object() -> Value {
    Value::Object(serde_json::Map::new())
}

fn result_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let part = |block: &Value| match (block["text"].as_str(), block["type"].as_str()) {
        (Some(text), _) => text.to_owned(),
        (None, Some(kind)) => format!("[{kind}]"),
        (None, None) => block.to_string(),
    };
    Ok(match Value::deserialize(deserializer)? {
        Value::Null => String::new(),
        Value::String(text) => text,
        Value::Array(blocks) => blocks.iter().map(part).collect::<Vec<_>>().join("\n"),
        other => serde_json::to_string_pretty(&other).unwrap_or_default(),
    })
}

/// One line, both as it was written and as we understand it.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub json: Value,
    pub line: Line,
}

impl Entry {
    pub fn new(json: Value) -> Self {
        Self { line: Line::deserialize(&json).unwrap_or(Line::Other), json }
    }

    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        let object = serde_json::from_str(&text)
            .or_else(|_| serde_json::from_str(&without_lone_surrogates(&text)))?;
        let mut json = Value::Object(object);
        secrets::mask_value(&mut json);
        Ok(Self::new(json))
    }
}

/// JavaScript writes half of a character as an escape when it cuts text through an emoji.
fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let source = r"(?i)\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2})|\\)";
        Regex::new(source).expect("a fixed pattern")
    });
    ESCAPE.replace_all(json, |escape: &Captures| match escape.get(1) {
        Some(_) => char::REPLACEMENT_CHARACTER.to_string(),
        None => escape[0].to_owned(),
    })
}

#[derive(Debug)]
pub struct Writer(File);

impl Writer {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = OpenOptions::new().create(true).read(true).append(true).open(path)?;
        // A line that a crash tore must not swallow the next one.
        if let Some(last) = file.metadata()?.len().checked_sub(1) {
            let mut byte = [0];
            file.read_exact_at(&mut byte, last)?;
            if byte != *b"\n" {
                file.write_all(b"\n")?;
            }
        }
        Ok(Self(file))
    }

    /// Writes a [`Line`], or any JSON object, with the present time as its `timestamp`.
    pub fn append(&mut self, line: &impl Serialize) -> io::Result<()> {
        let mut json = serde_json::to_value(line)?;
        if let Some(object) = json.as_object_mut() {
            object.insert("timestamp".into(), Time::now().to_string().into());
        }
        let mut bytes = secrets::mask_json(json.to_string()).into_bytes();
        bytes.push(b'\n');
        self.0.write_all(&bytes)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The reader yields nothing further.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {0} is longer than {max} MiB", max = MAX_LINE_BYTES >> 20)]
    TooLong(usize),
    #[error("line {0} is not a JSON object: {1}")]
    Malformed(usize, serde_json::Error),
}

/// What can be read of a log, for those who only sum it up.
pub fn lines(path: &Path) -> impl Iterator<Item = Line> + use<> {
    Reader::open(path).into_iter().flatten().flatten().map(|entry| entry.line)
}

/// Yields each line that is not blank, holding one at a time in memory. It goes on after a bad one.
#[derive(Debug)]
pub struct Reader {
    file: Option<BufReader<File>>,
    number: usize,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: Some(BufReader::new(File::open(path)?)), number: 0 })
    }

    /// Of the line that was read last, from 1.
    pub fn line_number(&self) -> usize {
        self.number
    }

    fn read(&mut self) -> Result<Option<Entry>, ReadError> {
        let Some(file) = &mut self.file else { return Ok(None) };
        loop {
            let mut bytes = Vec::new();
            if file.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            if bytes.len() > MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
                file.skip_until(b'\n')?;
                return Err(ReadError::TooLong(self.number));
            }
            let content = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
            if !content.is_empty() {
                let entry = Entry::parse(content);
                return entry.map(Some).map_err(|error| ReadError::Malformed(self.number, error));
            }
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Entry, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = self.read();
        if matches!(item, Err(ReadError::Io(_))) {
            self.file = None;
        }
        item.transpose()
    }
}

/// Another file of the attempt whose agent log is `log`.
pub fn beside_log(log: &Path, suffix: &str) -> PathBuf {
    let name = log.file_name().unwrap_or_default().to_string_lossy();
    log.with_file_name(format!("{}-{suffix}", name.strip_suffix("-claude.log").unwrap_or(&name)))
}
