//! Arguments, modes, wiring and exit codes. All printing happens here.

mod args;
mod print;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
