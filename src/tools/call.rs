//! What a model may ask for: each tool's description, and its arguments as types.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use crate::sandbox::Sandbox;
use crate::text::start_of;

/// A tool as it is offered to a model. Every request repeats these, so each word has a price.
#[derive(Clone)]
pub struct Definition {
    pub name: Cow<'static, str>,
    pub description: Cow<'static, str>,
    /// JSON Schema of the arguments.
    pub parameters: Value,
}

impl Definition {
    pub fn new(
        name: &'static str,
        description: impl Into<Cow<'static, str>>,
        required: &[&str],
        properties: Value,
    ) -> Self {
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        Self { name: name.into(), description: description.into(), parameters }
    }

    /// With the argument by which `Bash` leaves the sandbox, if that one may be left.
    pub fn under(mut self, sandbox: &Sandbox) -> Self {
        if self.name == "Bash" && sandbox.policy().is_some_and(|it| it.allows_unconfined_calls) {
            self.parameters["properties"]["dangerouslyDisableSandbox"] = json!({
                "type": "boolean",
                "description": "Run outside the sandbox. Only after the sandbox has refused it.",
            });
        }
        self
    }
}

pub fn definitions() -> Vec<Definition> {
    let [text, number, flag] = ["string", "integer", "boolean"].map(|kind| json!({"type": kind}));
    vec![
        Definition::new(
            "Bash",
            "Run a command in a new shell in the workspace, with no stdin. It is ended after \
             timeout_seconds (default 600). Start servers with & and send their output to a file.",
            &["command"],
            json!({"command": text, "timeout_seconds": number}),
        ),
        Definition::new(
            "Read",
            "Read a text file or an image. offset is the first line (from 1), limit the number \
             of lines.",
            &["file_path"],
            json!({"file_path": text, "offset": number, "limit": number}),
        ),
        Definition::new(
            "Write",
            "Create or replace a file, with its parent folders.",
            &["file_path", "content"],
            json!({"file_path": text, "content": text}),
        ),
        Definition::new(
            "Edit",
            "Replace old_string in a file. It must match exactly, and only once unless \
             replace_all is set.",
            &["file_path", "old_string", "new_string"],
            json!({"file_path": text, "old_string": text, "new_string": text, "replace_all": flag}),
        ),
        Definition::new(
            "Grep",
            "Search files under path for a regular expression, honouring .gitignore. glob picks \
             files, context adds lines around a match, files_only lists just the paths.",
            &["pattern"],
            json!({"pattern": text, "path": text, "glob": text, "ignore_case": flag,
                   "context": number, "files_only": flag}),
        ),
        Definition::new(
            "Glob",
            "List files under path that match a pattern such as src/**/*.ts, honouring .gitignore.",
            &["pattern"],
            json!({"pattern": text, "path": text}),
        ),
    ]
}

/// The tools that a codon has only when it asks for them.
pub fn optional() -> [Definition; 3] {
    let text = json!({"type": "string"});
    [
        Definition::new(
            "Index",
            "List files under path with size, description and symbols. query keeps those that \
             mention all its words.",
            &[],
            json!({"query": text, "path": text}),
        ),
        Definition::new("WebFetch", "Fetch a URL as text.", &["url"], json!({"url": text})),
        Definition::new(
            "Agent",
            "Hand a sub-task to an agent with your tools and an empty context, and get its final \
             reply. It knows only prompt.",
            &["prompt"],
            json!({"prompt": text}),
        ),
    ]
}

#[derive(Debug)]
pub enum Call {
    Bash(Bash),
    Read(Read),
    Write(Write),
    Edit(Edit),
    Grep(Grep),
    Glob(Glob),
    Index(Index),
    WebFetch(WebFetch),
}

#[derive(Debug, Deserialize)]
pub struct Bash {
    pub command: String,
    #[serde(default, deserialize_with = "count")]
    pub timeout_seconds: Option<u64>,
    #[serde(default, deserialize_with = "flag", rename = "dangerouslyDisableSandbox")]
    pub asks_to_leave_sandbox: bool,
}

#[derive(Debug, Deserialize)]
pub struct Read {
    pub file_path: String,
    #[serde(default, deserialize_with = "count")]
    pub offset: Option<u64>,
    #[serde(default, deserialize_with = "count")]
    pub limit: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Write {
    pub file_path: String,
    pub content: String,
}

#[derive(Debug, Deserialize)]
pub struct Edit {
    pub file_path: String,
    pub old_string: String,
    pub new_string: String,
    #[serde(default, deserialize_with = "flag")]
    pub replace_all: bool,
}

#[derive(Debug, Deserialize)]
pub struct Grep {
    pub pattern: String,
    pub path: Option<String>,
    pub glob: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    pub ignore_case: bool,
    #[serde(default, deserialize_with = "count")]
    pub context: Option<u64>,
    #[serde(default, deserialize_with = "flag")]
    pub files_only: bool,
}

#[derive(Debug, Deserialize)]
pub struct Glob {
    pub pattern: String,
    pub path: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Index {
    pub query: Option<String>,
    pub path: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct WebFetch {
    pub url: String,
}

impl Call {
    /// The call and the names of the arguments that it has no use for, or what to tell the model.
    pub fn parse(
        name: &str,
        input: &Value,
        tools: &[Definition],
    ) -> Result<(Self, Vec<String>), String> {
        let Some(tool) = tools.iter().find(|tool| tool.name.eq_ignore_ascii_case(name)) else {
            return Err(unknown_tool(name, tools));
        };
        let Some(arguments) = input.as_object() else {
            return Err(format!("The arguments of {} must be a JSON object.", tool.name));
        };
        let call = match &*tool.name {
            "Bash" => typed(input).map(Self::Bash),
            "Read" => typed(input).map(Self::Read),
            "Write" => typed(input).map(Self::Write),
            "Edit" => typed(input).map(Self::Edit),
            "Grep" => typed(input).map(Self::Grep),
            "WebFetch" => typed(input).map(Self::WebFetch),
            "Index" => typed(input).map(Self::Index),
            "Glob" => typed(input).map(Self::Glob),
            _ => return Err(unknown_tool(name, tools)),
        };
        let call = call.map_err(|why| format!("Bad arguments for {}: {why}.", tool.name))?;
        Ok((call, unknown_names(arguments, tool)))
    }
}

pub fn unknown_tool(name: &str, tools: &[Definition]) -> String {
    let names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
    format!("There is no tool {:?}. The tools are {}.", start_of(name, 80), names.join(", "))
}

fn typed<T: DeserializeOwned>(input: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(input).map_err(|error| start_of(&error.to_string(), 300))
}

fn unknown_names(arguments: &Map<String, Value>, tool: &Definition) -> Vec<String> {
    arguments
        .keys()
        // Models label their calls out of habit, and expect nothing from the label.
        .filter(|name| *name != "description")
        .filter(|name| tool.parameters["properties"].get(name).is_none())
        .take(8)
        .map(|name| start_of(name, 40))
        .collect()
}

/// Models also send `"10"` and `10.0`.
fn count<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    let number = match Value::deserialize(input)? {
        Value::Null => return Ok(None),
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_f64(),
    };
    match number {
        Some(number) if number >= 0.0 => Ok(Some(number.ceil() as u64)),
        _ => Err(serde::de::Error::custom("expected a number that is not negative")),
    }
}

/// Models also send `"true"`.
fn flag<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    let flag = match Value::deserialize(input)? {
        Value::Null => Some(false),
        Value::String(text) => text.to_ascii_lowercase().parse().ok(),
        other => other.as_bool(),
    };
    flag.ok_or_else(|| serde::de::Error::custom("expected true or false"))
}
