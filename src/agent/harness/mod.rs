//! Harnesses: each runs one prompt of one agent to its end.

mod builtin;
mod claude;
mod contract;
mod gate;
mod instructions;
pub mod log;
mod meter;
mod repetition;
mod replay;
mod translate;

pub use crate::model::llm::{Fault, FaultKind};
pub use builtin::{Builtin, check_script};
pub use claude::{Claude, hook_relay};
pub use contract::*;
pub use replay::Replay;
