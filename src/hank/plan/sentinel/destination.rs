//! Where a sentinel's answers are written.

use std::path::PathBuf;

use crate::store::Layout;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Destination {
    /// A file name in the sentinel's own folder.
    Managed(String),
    /// A path below the workspace, with no `..`.
    Workspace(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum BadDestination {
    #[error("Output path escapes allowed directories: \"{path}\" {why}")]
    Escapes { path: String, why: &'static str },
    #[error("Output path \"{0}\" must end in a file name")]
    NoFileName(String),
    #[error("Output path \"{path}\" must end in {endings} for structured output")]
    WrongEnding { path: String, endings: String },
}

impl Destination {
    /// `endings` are those that the name may have, or none for any.
    pub fn parse(written: &str, endings: &[&str]) -> Result<Self, BadDestination> {
        let escapes = |why| BadDestination::Escapes { path: written.into(), why };
        let mut path = PathBuf::new();
        for part in written.split('/') {
            match part {
                "" | "." => {}
                ".." if path.pop() => {}
                ".." => return Err(escapes("leaves the workspace")),
                name => path.push(name),
            }
        }
        if matches!(written.rsplit('/').next(), Some("" | "." | "..")) {
            return Err(BadDestination::NoFileName(written.into()));
        }
        if !endings.is_empty() && !endings.iter().any(|ending| written.ends_with(ending)) {
            let endings = endings.join(" or ");
            return Err(BadDestination::WrongEnding { path: written.into(), endings });
        }
        if !written.contains('/') {
            Ok(Self::Managed(written.into()))
        } else if path.starts_with(Layout::DATA_LINK) {
            Err(escapes("is in the data source"))
        } else {
            Ok(Self::Workspace(path))
        }
    }
}
