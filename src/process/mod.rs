//! The only code that starts and ends child processes.

mod environment;

pub use environment::Environment;
