//! A tool call of any harness, as the rules see it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::commands::Line;
use super::path::{Case, GLOB_MARKS, Target};
use super::tools::{SearchPatterns, Touches};
use crate::store::Layout;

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
        // Claude Code expands `~` in its file tools, as ours do.
        let expanded = |path: &str| match Path::new(path).strip_prefix("~").ok().zip(home) {
            Some((rest, home)) => home.join(rest),
            None => PathBuf::from(path),
        };
        let path =
            |keys: &[&str]| cwd.join(expanded(keys.iter().find_map(|it| text(it)).unwrap_or("")));
        let target = |keys: &[&str]| Target::of(&path(keys));
        let action = match Touches::of(tool) {
            Touches::Command => Action::Shell(Line::read(text("command").unwrap_or(""), cwd, home)),
            Touches::FileToRead => Action::Read(target(&["file_path"])),
            Touches::Folder(patterns) => {
                let pattern = match patterns {
                    SearchPatterns::None => None,
                    SearchPatterns::One => text("pattern"),
                    SearchPatterns::List => text("glob").filter(|glob| globs_in(glob).is_none()),
                };
                let folder = expanded(fixed_folder(pattern.unwrap_or("")));
                Action::Read(Target::of(&path(&["path"]).join(folder)))
            }
            Touches::FileToEdit => Action::Edit(target(&["file_path", "notebook_path"])),
            Touches::Host => {
                let url = text("url").and_then(|url| reqwest::Url::parse(url).ok());
                let host = url.as_ref().and_then(|url| url.host_str()).unwrap_or("");
                Action::Fetch(host.trim_end_matches('.').into())
            }
            Touches::Subagent => {
                Action::Agent(text("subagent_type").unwrap_or("general-purpose").into())
            }
            Touches::OwnTasks | Touches::Other => Action::Other,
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
        self.edited().iter().any(|target| target.changes(&Target::of(file), Case::ON_THIS_SYSTEM))
    }

    pub(super) fn doubt(&self) -> Option<&'static str> {
        if let Action::Shell(line) = &self.action { line.doubt } else { None }
    }

    /// Whether `target` is in the data, or in the execution, which holds the workspace and saved
    /// outputs.
    pub(super) fn is_in_execution_or_data(&self, target: &Target) -> bool {
        let holds = |folder: &Path| target.real.starts_with(Target::of(folder).real);
        let data = self.layout.data_link();
        holds(self.layout.root()) || holds(&data) || target.named.parent() == Some(&data)
    }
}

/// The patterns in the `glob` of a `Grep`, where spaces, and commas outside braces, separate them.
/// `None` for an absolute pattern, or a single one with no `!`.
pub fn globs_in(glob: &str) -> Option<Vec<&str>> {
    let mut depth = 0u32;
    let separates = |mark: char| {
        depth = (depth + u32::from(mark == '{')).saturating_sub(u32::from(mark == '}'));
        depth == 0 && (mark == ',' || mark.is_whitespace())
    };
    let patterns: Vec<_> = glob.split(separates).filter(|it| !it.is_empty()).collect();
    let is_list = patterns != [glob] || glob.starts_with('!');
    (is_list && !patterns.is_empty() && !glob.starts_with('/')).then_some(patterns)
}

/// The folders that a search's pattern names outright, with their final slash.
pub fn fixed_folder(pattern: &str) -> &str {
    let fixed = pattern.split(GLOB_MARKS).next().unwrap_or_default();
    &fixed[..fixed.rfind('/').map_or(0, |slash| slash + 1)]
}
