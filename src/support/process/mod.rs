//! The only code that starts and ends child processes.

mod child;
mod command;
mod connections;
mod environment;
mod finish;
mod supervisor;
mod survivors;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod tree;
mod unattended;

pub use child::{Child, Exit, Output};
pub use command::Command;
pub use connections::{ConnectionEndpoints, OwnersOnly, is_owner};
pub use environment::{Environment, is_executable};
pub use rustix::process::Signal;
pub use supervisor::Supervisor;
pub use survivors::Survivors;
#[cfg(target_os = "linux")]
pub use table::pids;
