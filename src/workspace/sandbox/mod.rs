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
mod needs;
mod proxy;

pub use execution::{Sandbox, Sandboxes, check};
pub use execution_paths::ExecutionPaths;
pub use files::{Files, open_folder};
#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
use macos as system;
use needs::Confinement;
pub use needs::{AgentAccess, SandboxUse};
pub use system::launcher;
