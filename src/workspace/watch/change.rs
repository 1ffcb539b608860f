//! One change to a watched file.

use std::path::PathBuf;

use crate::protocol::{EventBody, FileAction, FileSource, FileUpdate, Time};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub action: FileAction,
    /// For a deletion, the hash of no bytes.
    pub sha256: String,
    pub bytes: u64,
    pub(super) modified: Time,
}

impl Change {
    pub fn event(self, source: FileSource) -> EventBody {
        EventBody::FileUpdated(FileUpdate {
            path: self.path.to_string_lossy().into(),
            filename: self.path.file_name().unwrap_or_default().to_string_lossy().into(),
            action: self.action,
            sha256: self.sha256,
            bytes: self.bytes,
            source,
        })
    }
}
