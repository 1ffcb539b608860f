//! Arguments, modes, wiring and exit codes. All printing happens here.

mod args;
mod ask;
mod cleanup;
mod init;
mod journal;
mod models;
mod print;
mod report;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
