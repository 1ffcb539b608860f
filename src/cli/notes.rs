//! The notes of `autoMemory`: handing them to a run, and listing, approving and restoring them.

use anyhow::{Context, ensure};

use super::obtain::Hank;
use super::{Invocation, print};
use crate::memory::{Note, Notebook};
use crate::plan::{Access, Item, Loaded};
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
        let hank = self.obtain(&self.data()?)?;
        ensure!(hank.file.is_file(), "Hank file not found: {}", hank.file.display());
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

    /// `None` where no codon has a `context`. The notes are read once, so no agent can instruct the next.
    pub(super) fn memory(
        &self,
        hank: &Hank,
        loaded: &Loaded,
        access: Access,
    ) -> anyhow::Result<Option<Memory>> {
        let pace = loaded.settings.context.resolve(None).and_then(|context| context.memory);
        let has_context =
            loaded.plan.items.iter().flat_map(Item::codons).any(|it| it.context.is_some());
        if pace.is_none() && !(has_context && self.env.get("HOME").is_some()) {
            return Ok(None);
        }
        let notebook = self.notebook(hank)?;
        Ok(Some(Memory {
            approved: notebook.approved()?.into_iter().map(|Note(text)| text).collect(),
            recollection: if pace.is_some() { notebook.recollection()? } else { None },
            pace: pace.filter(|_| access == Access::Live),
            notebook,
        }))
    }

    /// By what the user names, since a bundle or a branch is in a new folder after each change.
    fn notebook(&self, hank: &Hank) -> anyhow::Result<Notebook> {
        let home =
            self.env.get("HOME").context("HOME is not set, and a hank's notes are kept there")?;
        Ok(Notebook::of_hank(&self.cwd.join(home), hank.argument()))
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
