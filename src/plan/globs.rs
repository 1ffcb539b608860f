//! The glob language of `checkpointedFiles`, `outputFiles` and `archiveOnSuccess`.

/// A compiled list of patterns, relative to the workspace.
#[derive(Debug, Clone, Default)]
pub struct Globs {
    patterns: Vec<String>,
}

impl Globs {
    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }
}
