//! Prompt assembly.

pub(super) mod front_matter;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::anyhow;
use regex::{Captures, Regex};

use crate::config::Source;
use crate::protocol::PromptMetadata;
use crate::store::Layout;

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
    /// Before its variables were filled in, so the same wherever the execution lies.
    template: String,
}

impl Rendered {
    /// Of a codon's prompt together with its `system` prompt.
    pub fn digest(&self, system: Option<&Self>) -> String {
        let system = system.map_or("", |system| system.template.trim());
        crate::digest::short([self.template.trim(), system].join("\0"))
    }
}

impl Prompt {
    pub fn text(text: impl Into<String>) -> Self {
        Self(vec![Part::Text(text.into())])
    }

    pub fn render(&self, workspace: &Path) -> anyhow::Result<Rendered> {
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
        Ok(Rendered { text: expand_variables(&template, workspace), metadata, template })
    }
}

fn expand_variables(text: &str, workspace: &Path) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("<%(AGENT_ROOT|PROJECT_DIR|EXECUTION_DIR|DATA_DIR)%>").expect("it is valid")
    });
    let value = |found: &Captures<'_>| match &found[1] {
        "DATA_DIR" => workspace.join(Layout::DATA_LINK).display().to_string(),
        _ => workspace.display().to_string(),
    };
    VARIABLE.replace_all(text, value).into_owned()
}

/// Deletes each `<!-- -->` with one line break after it. Those in a fenced code block are part of
/// an example, and stay.
fn strip_comments(text: &str) -> String {
    let mut kept = String::new();
    let (mut rest, mut fences_close) = (text, true);
    while let Some(line) = rest.split_inclusive('\n').next() {
        let mut taken = line.len();
        if let Some(fence) = opening_fence(line).filter(|_| fences_close) {
            match fenced_length(rest, fence) {
                Some(length) => taken = length,
                None => {
                    fences_close = false;
                    continue;
                }
            }
        } else if line.contains("<!--") {
            match strip_from_line(rest, &mut kept) {
                Some(after) => rest = after,
                None => break,
            }
            continue;
        }
        kept += &rest[..taken];
        rest = &rest[taken..];
    }
    kept
}

/// Keeps the first line of `text` without its comments, which may run on into later lines. Returns
/// what follows, or keeps everything if a comment never closes.
fn strip_from_line<'a>(mut text: &'a str, kept: &mut String) -> Option<&'a str> {
    loop {
        let mut marks = text.match_indices(['\n', '<']);
        let next = marks.find(|(at, mark)| *mark == "\n" || text[*at..].starts_with("<!--"));
        let (before, from) = text.split_at(next.map_or(text.len(), |(at, _)| at));
        *kept += before;
        let Some(comment) = from.strip_prefix("<!--") else { return Some(from) };
        let Some((_, after)) = comment.split_once("-->") else {
            *kept += from;
            return None;
        };
        match after.strip_prefix('\n').or(after.strip_prefix("\r\n")) {
            Some(next_line) => return Some(next_line),
            None => text = after,
        }
    }
}

fn opening_fence(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let (fence, info) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    (fence.len() >= 3 && !info.contains(mark)).then_some(fence)
}

/// The length of the block that `text` starts with, both fences included.
fn fenced_length(text: &str, fence: &str) -> Option<usize> {
    let mut length = 0;
    text.split_inclusive('\n').enumerate().find_map(|(index, line)| {
        length += line.len();
        let closes = line.trim().starts_with(fence) && opening_fence(line) == Some(line.trim());
        (index > 0 && closes).then_some(length)
    })
}
