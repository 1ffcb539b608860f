//! How the terminal UI is started.

pub struct Options {
    pub port: u16,
    pub token: Option<String>,
    pub role: Role,
    /// Without one, the execution's name is shown.
    pub title: Option<String>,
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
