//! A tool call of either harness, as the rules see it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::commands::Line;
use super::path::{GLOB_MARKS, Target};
use crate::store::Layout;
use crate::text::is_listed;

pub const READING_TOOLS: &str = "Read Grep Glob Index";
pub const EDITING_TOOLS: &str = "Write Edit MultiEdit NotebookEdit";

pub struct Call<'a> {
    pub(super) tool: &'a str,
    pub(super) input: &'a Value,
    pub(super) action: Action,
    pub(super) workspace: PathBuf,
    layout: &'a Layout,
}

pub(super) enum Action {
    Shell(Line),
    Read(Target),
    Edit(Target),
    /// From this host.
    Fetch(String),
    /// The subagent's type.
    Agent(String),
    Other,
}

impl<'a> Call<'a> {
    /// Relative paths start at `cwd`. It looks at the disk, to follow links.
    pub fn new(
        tool: &'a str,
        input: &'a Value,
        layout: &'a Layout,
        cwd: &Path,
        home: Option<&Path>,
    ) -> Self {
        let text = |key: &str| input[key].as_str();
        let target = |keys: &[&str]| {
            Target::of(&cwd.join(keys.iter().find_map(|it| text(it)).unwrap_or("")))
        };
        let action = match tool {
            // Claude Code's `Monitor` runs a command too.
            "Bash" | "Monitor" => {
                Action::Shell(Line::read(text("command").unwrap_or(""), cwd, home))
            }
            "Read" => Action::Read(target(&["file_path"])),
            _ if is_listed(READING_TOOLS, tool) => {
                // A pattern may lead out of the folder that is searched.
                let pattern = text(if tool == "Glob" { "pattern" } else { "glob" }).unwrap_or("");
                Action::Read(Target::of(
                    &cwd.join(text("path").unwrap_or("")).join(fixed_folder(pattern)),
                ))
            }
            _ if is_listed(EDITING_TOOLS, tool) => {
                Action::Edit(target(&["file_path", "notebook_path"]))
            }
            "WebFetch" => {
                let url = text("url").and_then(|url| reqwest::Url::parse(url).ok());
                let host = url.as_ref().and_then(|url| url.host_str()).unwrap_or("");
                Action::Fetch(host.trim_end_matches('.').into())
            }
            "Agent" | "Task" => {
                Action::Agent(text("subagent_type").unwrap_or("general-purpose").into())
            }
            _ => Action::Other,
        };
        Self { tool, input, action, workspace: layout.workspace(), layout }
    }

    pub fn edits_the_workspace(&self) -> bool {
        let workspace = Target::of(&self.workspace).real;
        matches!(&self.action, Action::Edit(target) if target.real.starts_with(workspace))
    }

    pub(super) fn read(&self) -> &[Target] {
        match &self.action {
            Action::Read(target) => std::slice::from_ref(target),
            Action::Shell(line) => &line.read,
            _ => &[],
        }
    }

    pub(super) fn edited(&self) -> &[Target] {
        match &self.action {
            Action::Edit(target) => std::slice::from_ref(target),
            Action::Shell(line) => &line.edited,
            _ => &[],
        }
    }

    pub(super) fn edits_file(&self, file: &Path) -> bool {
        self.edited().iter().any(|target| target.changes(&Target::of(file)))
    }

    pub(super) fn doubt(&self) -> Option<&'static str> {
        if let Action::Shell(line) = &self.action { line.doubt } else { None }
    }

    /// In the execution, which holds the workspace and saved outputs, or in the data.
    pub(super) fn is_at_hand(&self, target: &Target) -> bool {
        let holds = |folder: &Path| target.real.starts_with(Target::of(folder).real);
        let data = self.layout.data_link();
        holds(self.layout.root()) || holds(&data) || target.named.parent() == Some(&data)
    }
}

/// The folders that a search's pattern names outright, with their final slash.
pub fn fixed_folder(pattern: &str) -> &str {
    let fixed = pattern.split(GLOB_MARKS).next().unwrap_or_default();
    &fixed[..fixed.rfind('/').map_or(0, |slash| slash + 1)]
}
