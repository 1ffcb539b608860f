//! Arguments, modes, wiring and exit codes. All printing happens here.

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
