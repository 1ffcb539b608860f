//! The tools of all harnesses: what the rules look at in a call, and when a codon has the tool.

use self::Availability::{Basic, Implied, OptIn, OutsideOnly};

#[rustfmt::skip]
pub const TOOLS: &[KnownTool] = &[
    row("Bash",         Touches::Command,                      Basic),
    row("Read",         Touches::FileToRead,                   Basic),
    row("Write",        Touches::FileToEdit,                   Basic),
    row("Edit",         Touches::FileToEdit,                   Basic),
    row("Grep",         Touches::Folder(SearchPatterns::List), Basic),
    row("Glob",         Touches::Folder(SearchPatterns::One),  Basic),
    row("TaskStop",     Touches::OwnTasks,                     Implied),
    row("Index",        Touches::Folder(SearchPatterns::None), Implied),
    row("WebFetch",     Touches::Host,                         OptIn),
    row("Agent",        Touches::Subagent,                     OptIn),
    row("WebSearch",    Touches::Other,                        OptIn),
    row("Monitor",      Touches::Command,                      OutsideOnly),
    row("MultiEdit",    Touches::FileToEdit,                   OutsideOnly),
    row("NotebookEdit", Touches::FileToEdit,                   OutsideOnly),
    row("Task",         Touches::Subagent,                     OutsideOnly),
    row("ToolSearch",   Touches::OwnTasks,                     OutsideOnly),
    row("TodoWrite",    Touches::OwnTasks,                     OutsideOnly),
    row("TaskCreate",   Touches::OwnTasks,                     OutsideOnly),
    row("TaskUpdate",   Touches::OwnTasks,                     OutsideOnly),
    row("TaskList",     Touches::OwnTasks,                     OutsideOnly),
    row("TaskOutput",   Touches::OwnTasks,                     OutsideOnly),
    row("TaskGet",      Touches::OwnTasks,                     OutsideOnly),
];

pub struct KnownTool {
    pub name: &'static str,
    pub touches: Touches,
    pub availability: Availability,
}

/// What a call acts on, which says where in its arguments the rules look.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Touches {
    /// The shell script in `command`.
    Command,
    /// `file_path`.
    FileToRead,
    /// `file_path` or `notebook_path`.
    FileToEdit,
    /// It reads the files under `path`.
    Folder(SearchPatterns),
    /// That of `url`.
    Host,
    /// One of the type in `subagent_type`.
    Subagent,
    /// Only the agent's own tools, tasks or list of them, so it needs no allow rule.
    OwnTasks,
    /// Rules go by the tool's name and its arguments' values.
    Other,
}

/// The patterns by which a search chooses files. One may lead out of the folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SearchPatterns {
    None,
    /// In `pattern`.
    One,
    /// In `glob`.
    List,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    /// On, unless the codon's `tools` names only others of this kind.
    Basic,
    /// The built-in agent has it only where `tools` names it.
    OptIn,
    /// It comes with another tool or a setting, and `tools` cannot name it.
    Implied,
    /// Only outside agents have it. They have more, and gain some with each release.
    OutsideOnly,
}

const fn row(name: &'static str, touches: Touches, availability: Availability) -> KnownTool {
    KnownTool { name, touches, availability }
}

impl Touches {
    pub fn of(tool: &str) -> Self {
        TOOLS.iter().find(|row| row.name == tool).map_or(Self::Other, |row| row.touches)
    }

    pub fn is_reading(self) -> bool {
        matches!(self, Self::FileToRead | Self::Folder(_))
    }
}

impl Availability {
    pub fn of(tool: &str) -> Option<Self> {
        TOOLS.iter().find(|row| row.name == tool).map(|row| row.availability)
    }

    pub fn tools(self) -> impl Iterator<Item = &'static str> {
        TOOLS.iter().filter(move |row| row.availability == self).map(|row| row.name)
    }
}

/// The tools that a codon's `tools` may name.
pub fn listable_tools() -> impl Iterator<Item = &'static str> {
    Basic.tools().chain(OptIn.tools())
}
