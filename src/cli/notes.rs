//! The notes of `autoMemory`: listing, approving and restoring them.

use anyhow::ensure;

use super::{Invocation, print};
use crate::agent::memory::{Note, Notebook};
use crate::support::printable::one_line;

#[derive(Debug, Clone, PartialEq)]
pub enum NotesAction {
    List,
    Approve(String),
    Restore(String),
}

impl Invocation {
    pub(super) fn notes(&self, action: NotesAction) -> anyhow::Result<()> {
        let hank = self.obtain_hank(&self.data()?)?.location;
        ensure!(hank.file.is_file(), "Hank file not found: {}", hank.file.display());
        let notebook = hank.notebook(self.machine())?;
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
}

fn list(notebook: &Notebook) -> anyhow::Result<String> {
    let lines = |notes: Vec<Note>| {
        notes.iter().map(|note| format!("{}  {}", note.id(), note.0)).collect::<Vec<_>>()
    };
    let sections = [
        (
            "Approved, and given as instructions to codons with a context block",
            lines(notebook.approved()?),
        ),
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
