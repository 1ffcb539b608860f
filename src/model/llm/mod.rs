//! A neutral transcript, and one adapter per model API.

mod api;
mod arguments;
#[cfg_attr(not(feature = "aws"), path = "aws_absent.rs")]
mod aws;
mod bill;
mod classify;
mod client;
mod connection;
mod credentials;
mod draft;
mod events;
mod exchange;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod output_limit;
mod prompt;
mod quirks;
mod rejection;
mod repair;
mod reset;
mod retry;
mod schema;
mod search;
mod transcript;
mod usage_counter;
mod vertex;

pub use client::{Client, STREAM_LIMIT};
pub use connection::base_url;
pub use credentials::Credentials;
pub use events::bounded_body;
pub use exchange::{Answer, Reply, Request, StopReason, Tool};
pub use quirks::{input_limit, takes_documents};
pub use rejection::of_parts as fault_of_response;
pub use retry::{Patience, Retries};
pub use search::{Search, Searches};
pub use transcript::{
    Arguments, Block, Document, Image, Message, Opaque, Part, ToolCall, ToolResult,
};
pub use usage_counter::UsageCounter;

#[cfg(test)]
mod tests;
