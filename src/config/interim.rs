//! Holds the place of the loader while it is written.

#[derive(Debug, thiserror::Error)]
#[error("Loading a hank is not built yet")]
pub struct Problems;

#[derive(Debug, Clone, Default)]
pub struct Meta {
    pub name: String,
    pub version: String,
    pub description: Option<String>,
    pub author: Option<String>,
}
