//! What the user wrote, and what it means. Nothing here runs a hank.

pub mod bundle;
pub mod config;
pub mod harnesses;
pub mod javascript;
pub mod plan;
pub mod policy;
pub mod remote;
pub mod schema;
