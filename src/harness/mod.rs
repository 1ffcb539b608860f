//! Harnesses: each runs one prompt of one agent to its end.

mod contract;
mod fault;

pub use contract::*;
pub use fault::{Fault, FaultKind};
