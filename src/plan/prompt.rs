//! Prompt assembly.

use std::path::Path;

use crate::protocol::PromptMetadata;

/// The sources of a prompt. Files are read again at each launch, so that an author can edit one and
/// redo the codon.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prompt(String);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rendered {
    pub text: String,
    pub metadata: Option<PromptMetadata>,
}

impl Prompt {
    pub fn text(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn render(&self, workspace: &Path) -> anyhow::Result<Rendered> {
        let text = self.0.replace("<%AGENT_ROOT%>", &workspace.to_string_lossy());
        Ok(Rendered { text, metadata: None })
    }
}
