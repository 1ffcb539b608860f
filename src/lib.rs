//! Hankweave runs long, unattended agent workflows. The product is the `hankweave` binary;
//! `docs/architecture.md` maps the modules below.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod audit;
mod bundle;
mod cache;
mod catalog;
mod checkpoint;
mod cli;
mod clock;
mod config;
mod digest;
mod economy;
mod engine;
mod fault_point;
mod gateway;
mod harness;
mod http;
mod llm;
mod memory;
mod plan;
mod policy;
mod printable;
mod process;
mod protocol;
mod proxy;
mod remote;
mod runtime;
mod sandbox;
mod schema;
mod script;
mod secrets;
mod sentinel;
mod server;
mod shell;
mod store;
mod text;
mod tools;
mod trace;
mod tui;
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
    sandbox::launcher()
        .or_else(harness::hook_relay)
        .or_else(tools::pdf_parser)
        .unwrap_or_else(cli::main)
}
