//! Confines commands and file tools to what a [`Policy`] allows. Whatever cannot be enforced is an
//! error: nothing here falls back to running unconfined.

mod execution;
mod execution_paths;
mod files;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(dead_code, reason = "only the profile's text is tested"))]
mod macos;
mod proxy;

use std::path::PathBuf;

pub use execution::{AgentAccess, Sandbox, SandboxUse, Sandboxes, check};
pub use execution_paths::ExecutionPaths;
pub use files::{Files, open_folder};
#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
use macos as system;
pub use system::launcher;

/// A policy in real paths, as the operating system is asked to enforce it on one command.
struct Confinement {
    paths: files::AccessMap,
    /// Unix sockets, and folders of them, that may be connected to.
    sockets: Vec<PathBuf>,
    local_binding: bool,
}
