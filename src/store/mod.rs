//! The execution directory: its layout, its lock, the log and the log's projections.

mod layout;

pub use layout::{Layout, replace_file};
