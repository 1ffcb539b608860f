//! The notes of `autoMemory`: handing them to a run, and listing, approving and restoring them.

use std::path::Path;

use anyhow::{Context, ensure};

use super::{Invocation, print};
use crate::memory::{Note, Notebook};
use crate::plan::{Access, Loaded};
use crate::printable::one_line;
use crate::runtime::Memory;

#[derive(Debug, Clone, PartialEq)]
pub enum NotesAction {
    List,
    Approve(String),
    Restore(String),
}

impl Invocation {
    pub(super) fn notes(&self, action: NotesAction) -> anyhow::Result<()> {
        let hank = self.absolute(&self.hank(&self.data()?)?);
        ensure!(hank.is_file(), "Hank file not found: {}", hank.display());
        let notebook = self.notebook(&hank)?;
        match action {
            NotesAction::List => print::out(list(&notebook)?),
            NotesAction::Approve(id) => {
                let in_run = self.env.get("HANKWEAVE_CODON_ID").is_some();
                ensure!(
                    !in_run,
                    "Only a person approves notes, and this command is part of a run."
                );
                let Note(text) = notebook.approve(&id)?;
                print::out(format!("Now a standing instruction: {}", one_line(&text)));
            }
            NotesAction::Restore(archive) => {
                print::out(format!("Restored {} note(s).", notebook.restore(&archive)?));
            }
        }
        Ok(())
    }

    /// `None` unless `autoMemory` is on. The notes are read once, so no agent can instruct the next.
    pub(super) fn memory(&self, loaded: &Loaded, access: Access) -> anyhow::Result<Option<Memory>> {
        let context = loaded.settings.context.resolve(None);
        let Some(pace) = context.and_then(|context| context.memory) else { return Ok(None) };
        let notebook = self.notebook(&loaded.hank_path)?;
        Ok(Some(Memory {
            approved: notebook.approved()?.into_iter().map(|Note(text)| text).collect(),
            recollection: notebook.recollection()?,
            pace: (access == Access::Live).then_some(pace),
            notebook,
        }))
    }

    fn notebook(&self, hank: &Path) -> anyhow::Result<Notebook> {
        let home =
            self.env.get("HOME").context("HOME is not set, and a hank's notes are kept there")?;
        Ok(Notebook::of_hank(&self.cwd.join(home), hank))
    }
}

fn list(notebook: &Notebook) -> anyhow::Result<String> {
    let lines = |notes: Vec<Note>| {
        notes.iter().map(|note| format!("{}  {}", note.id(), note.0)).collect::<Vec<_>>()
    };
    let sections = [
        ("Approved, and given as instructions", lines(notebook.approved()?)),
        ("Not approved, and given as hints (--approve-note ID)", lines(notebook.unapproved()?)),
        ("Archives (--restore-notes NAME)", notebook.archives()),
    ];
    let mut text = format!("Notes in {}", notebook.folder().display());
    for (heading, lines) in sections {
        text += &format!("\n\n{heading}:{}", if lines.is_empty() { " none" } else { "" });
        text.extend(lines.iter().map(|line| format!("\n  {}", one_line(line))));
    }
    Ok(text)
}
