//! A tool's result.

use std::io;
use std::path::PathBuf;

use super::excerpt::add_note;
use super::state::Change;
use crate::model::llm::Document;

#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    pub text: String,
    pub image: Option<Image>,
    pub document: Option<Document>,
    pub is_error: bool,
    pub command: Option<CommandRun>,
    /// To be saved with the result.
    pub changes: Vec<Change>,
}

impl Output {
    pub fn text(text: String) -> Self {
        Self {
            text,
            image: None,
            document: None,
            is_error: false,
            command: None,
            changes: Vec::new(),
        }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text.into()) }
    }

    pub(super) fn note(&mut self, note: &str) {
        add_note(&mut self.text, note);
    }
}

/// What the output governor needs to know of a shell command.
#[derive(Debug, Clone, PartialEq)]
pub struct CommandRun {
    /// How much of the text the command printed. Its status follows.
    pub printed_bytes: usize,
    /// The file that has all of it, if the text is an excerpt.
    pub saved: Option<PathBuf>,
    /// The end of stderr, where the two streams were kept apart.
    pub errors: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Image {
    pub media_type: &'static str,
    pub bytes: Vec<u8>,
}

/// Converts a remote call's result into a tool result. `None` means that a stop cancelled the call.
pub fn remote_result(answer: Option<anyhow::Result<Output>>) -> io::Result<Output> {
    let answer =
        answer.ok_or_else(|| io::Error::other("the run was stopped while it was under way"))?;
    answer.map_err(|error| io::Error::other(format!("{error:#}")))
}
