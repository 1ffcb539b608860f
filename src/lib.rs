//! Hankweave runs long, unattended agent workflows. The product is the `hankweave` binary;
//! `docs/internals/architecture.md` maps the modules below.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod agent;
mod cli;
mod engine;
mod hank;
mod model;
mod protocol;
mod runtime;
mod store;
mod support;
mod ui;
mod workspace;

#[cfg(test)]
#[path = "../tests/support/fuzz.rs"]
mod fuzz;
#[cfg(test)]
#[path = "../tests/support/provider/mod.rs"]
mod provider;
#[cfg(test)]
#[path = "../tests/support/pty.rs"]
mod pty;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs the command line of this process and returns its exit code.
pub fn main() -> std::process::ExitCode {
    workspace::sandbox::launcher()
        .or_else(agent::harness::hook_relay)
        .or_else(agent::tools::pdf_parser)
        .unwrap_or_else(cli::main)
}
