//! Processes, HTTP, clocks, secrets, shell syntax and text. It knows no hanks.

pub mod allocator;
pub mod blocking;
pub mod cache;
pub mod clock;
pub mod digest;
pub mod durable;
pub mod fault_point;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod http;
pub mod paths;
pub mod printable;
pub mod process;
pub mod secrets;
pub mod shell;
pub mod text;
pub mod tokens;
