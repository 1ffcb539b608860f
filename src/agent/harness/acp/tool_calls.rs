//! What an agent has told of a tool call over several updates, and the call that this is in the
//! terms of our own tools.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::agent::harness::rpc::{Action, ToolCall};
use crate::support::text::shell_word;

/// Any field but the id may be left out, and then keeps its value.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallUpdate {
    pub tool_call_id: String,
    title: Option<String>,
    kind: Option<Kind>,
    pub status: Option<Status>,
    content: Option<Vec<Content>>,
    locations: Option<Vec<Location>>,
    raw_input: Option<Value>,
    raw_output: Option<Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Execute,
    Read,
    #[serde(alias = "delete", alias = "move")]
    Edit,
    Search,
    Fetch,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Completed,
    Failed,
    #[serde(other)]
    Open,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Content {
    #[serde(rename = "content")]
    Block {
        content: Value,
    },
    Diff {
        path: PathBuf,
        old_text: Option<String>,
        new_text: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Debug, Deserialize)]
struct Location {
    path: PathBuf,
}

#[derive(Debug, Default)]
pub struct CallReport {
    pub id: String,
    pub kind: Kind,
    pub title: String,
    pub first_title: String,
    pub input: Map<String, Value>,
    /// The text that the first update showed, and the newest.
    pub first_text: String,
    pub text: String,
    pub exit_code: Option<i64>,
    pub was_asked: bool,
    /// Every file that any update has named, so that a later one cannot hide one from the rules.
    paths: Vec<PathBuf>,
    /// For the files that have a diff.
    edits: Vec<(PathBuf, Action)>,
}

impl CallReport {
    pub fn merge(&mut self, update: CallUpdate) {
        let is_first = self.id.is_empty();
        self.id = update.tool_call_id;
        self.kind = update.kind.filter(|kind| *kind != Kind::Other).unwrap_or(self.kind);
        self.title = update.title.unwrap_or(std::mem::take(&mut self.title));
        if let Some(Value::Object(input)) = update.raw_input {
            self.input.extend(input);
        }
        let output = update.raw_output.unwrap_or_default();
        self.exit_code = output["metadata"]["exit"].as_i64().or(self.exit_code);

        let mut named: Vec<_> = update.locations.into_iter().flatten().map(|it| it.path).collect();
        let mut texts = Vec::new();
        if update.content.is_some() || update.status.is_some_and(|it| it != Status::Open) {
            self.text.clear();
        }
        for content in update.content.into_iter().flatten() {
            match content {
                Content::Block { content } => {
                    texts.extend(content["text"].as_str().map(String::from))
                }
                Content::Diff { path, old_text, new_text } => {
                    named.push(path.clone());
                    self.edits.push((path.clone(), edit(path, old_text, new_text)));
                }
                Content::Other => {}
            }
        }
        self.text += &texts.join("\n");
        for path in named {
            if !self.paths.contains(&path) {
                self.paths.push(path);
            }
        }
        if is_first {
            (self.first_title, self.first_text) = (self.title.clone(), self.text.clone());
        }
    }

    pub fn call(&self) -> ToolCall {
        let text = |keys: &[&str]| keys.iter().find_map(|key| self.input.get(*key)?.as_str());
        let mut cwd = None;
        let actions: Vec<_> = match self.kind {
            Kind::Execute => {
                cwd = text(&["workdir", "cwd"]).map(PathBuf::from);
                Vec::from_iter(self.command().map(|it| Action::new("Bash", json!({"command": it}))))
            }
            Kind::Read => {
                self.paths.iter().map(|it| Action::new("Read", json!({"file_path": it}))).collect()
            }
            Kind::Edit => self.paths.iter().map(|path| self.edit_of(path)).collect(),
            Kind::Search => Vec::from_iter(text(&["pattern"]).map(|pattern| {
                let folder = text(&["path"]).map(PathBuf::from).or(self.paths.first().cloned());
                Action::new("Grep", json!({"pattern": pattern, "path": folder}))
            })),
            Kind::Fetch => {
                Vec::from_iter(text(&["url"]).map(|it| Action::new("WebFetch", json!({"url": it}))))
            }
            Kind::Other => Vec::new(),
        };
        match actions.is_empty() {
            true => ToolCall { is_known: false, ..self.unknown_call() },
            false => ToolCall { id: self.id.clone(), actions, cwd, is_known: true },
        }
    }

    fn unknown_call(&self) -> ToolCall {
        let tool = match self.kind {
            Kind::Execute => "Bash",
            Kind::Read => "Read",
            Kind::Edit => "Edit",
            Kind::Search => "Grep",
            Kind::Fetch => "WebFetch",
            Kind::Other => "Other",
        };
        let mut input = self.input.clone();
        input.insert("title".into(), self.first_title.clone().into());
        ToolCall::of(&self.id, tool, input.into())
    }

    /// A script, or a program and its arguments.
    fn command(&self) -> Option<String> {
        match self.input.get("command")? {
            Value::Array(words) => {
                let words = words.iter().map(|word| word.as_str().map(shell_word));
                Some(words.collect::<Option<Vec<_>>>()?.join(" "))
            }
            script => script.as_str().map(String::from),
        }
    }

    fn edit_of(&self, path: &PathBuf) -> Action {
        let shown = self.edits.iter().rfind(|(edited, _)| edited == path);
        shown.map(|(_, action)| action.clone()).unwrap_or_else(|| {
            let mut input = self.input.clone();
            input.insert("file_path".into(), json!(path));
            Action::new(if input.contains_key("content") { "Write" } else { "Edit" }, input.into())
        })
    }
}

fn edit(path: PathBuf, old: Option<String>, new: String) -> Action {
    match old.filter(|old| !old.is_empty()) {
        Some(old) => {
            Action::new("Edit", json!({"file_path": path, "old_string": old, "new_string": new}))
        }
        None => Action::new("Write", json!({"file_path": path, "content": new})),
    }
}
