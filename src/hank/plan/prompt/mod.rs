//! Prompt assembly.

mod comments;
pub(super) mod front_matter;
#[cfg(test)]
mod tests;
pub(super) mod variables;

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};

use crate::hank::config::Source;
use crate::protocol::{Params, PromptMetadata};
pub(super) use comments::strip_comments;

/// The sources of a prompt. Files are read again at each launch, so that an author can edit one and
/// redo the codon.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prompt(pub(super) Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    Text(String),
    /// A file of a system prompt, which is sent whole.
    File(PathBuf),
    /// A file of a user prompt, which may start with front matter.
    UserFile(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rendered {
    pub text: String,
    pub metadata: Option<PromptMetadata>,
    /// The text before variables are filled in, which does not depend on the execution's path.
    template: String,
}

impl Rendered {
    /// The digest of this prompt together with the codon's `system` prompt.
    pub fn digest(&self, system: Option<&Self>) -> String {
        let system = system.map_or("", |system| system.template.trim());
        crate::support::digest::short([self.template.trim(), system].join("\0"))
    }
}

impl Prompt {
    pub fn text(text: impl Into<String>) -> Self {
        Self(vec![Part::Text(text.into())])
    }

    pub(super) fn append(&mut self, text: &str) {
        self.0.push(Part::Text(text.into()));
    }

    pub fn render(&self, workspace: &Path, params: &Params) -> anyhow::Result<Rendered> {
        let read = |path: &Path| match Source::read(path) {
            Ok(source) => Ok(source.text),
            Err(fault) => Err(anyhow!("Prompt file \"{}\" {fault}", path.display())),
        };
        let (mut texts, mut metadata) = (Vec::new(), None);
        for part in &self.0 {
            texts.push(match part {
                Part::Text(text) => text.clone(),
                Part::File(path) => read(path)?,
                Part::UserFile(path) => {
                    let text = read(path)?;
                    let (own, body) = front_matter::split(&text).map_err(|faults| {
                        anyhow!("{} (in \"{}\")", faults[0].message, path.display())
                    })?;
                    if texts.is_empty() {
                        metadata = own;
                    }
                    body.to_owned()
                }
            });
        }
        let template = strip_comments(&texts.join("\n\n"));
        // The file was emptied after the hank was loaded.
        if let Some(Part::UserFile(path)) = self.0.first().filter(|_| template.trim().is_empty()) {
            bail!("Prompt file \"{}\" is empty", path.display());
        }
        Ok(Rendered { text: variables::expand(&template, workspace, params), metadata, template })
    }
}

/// Whether a prompt of these texts says nothing.
pub(super) fn is_blank(texts: &[&str]) -> bool {
    strip_comments(&texts.join("\n\n")).trim().is_empty()
}
