//! Harnesses: each runs one prompt of one agent to its end.

mod contract;
pub mod log;

pub use crate::llm::{Fault, FaultKind};
pub use contract::*;
