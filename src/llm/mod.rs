//! A neutral transcript, and one adapter per model API.

mod classify;
mod client;
mod exchange;
mod fault;
mod retry;
mod transcript;

pub use client::Client;
pub use exchange::{Answer, Reply, Request, StopReason, Tool};
pub use fault::{Fault, FaultKind};
pub use retry::Retries;
pub use transcript::{Arguments, Block, Image, Message, Opaque, Part, ToolCall, ToolResult};
