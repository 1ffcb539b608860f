//! How the terminal UI is started.

use std::io;
use std::path::Path;

/// From an execution's directory, a log in it and perhaps a tool call, to all of that output.
pub type ReadOutput = fn(&Path, &str, Option<&str>) -> io::Result<String>;

pub struct Options {
    pub port: u16,
    pub token: Option<String>,
    pub role: Role,
    pub read_output: ReadOutput,
    pub show_costs: bool,
    pub colour: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The run is this process's.
    Owner,
    /// Attached, and read-only.
    Watcher,
}
