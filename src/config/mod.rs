//! What the user wrote: `hank.json`, the five layers of settings, and their diagnostics.

mod interim;
pub mod sentinel;
mod settings;

pub use interim::{Meta, Problems};
pub use settings::{Ceiling, Flags, HarnessChoice, Layer, SentinelSettings, Settings};
