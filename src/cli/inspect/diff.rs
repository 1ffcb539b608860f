//! `--diff`: the patch on stdout, and what is to be said about it on stderr.

use anyhow::Context;

use super::not_run;
use crate::cli::{Invocation, print};
use crate::protocol::{Changes, RunState};
use crate::runtime::read_history;
use crate::support::printable::one_line;
use crate::workspace::checkpoint::{self, Diff, FileChange};
use crate::workspace::repository::WorkingClone;

impl Invocation {
    pub(in crate::cli) fn diff_of_run(&self) -> anyhow::Result<()> {
        let layout = self.observed()?.layout;
        let (history, mut files) = (read_history(&layout)?, 0);
        let mut emit = |patch: &[u8]| {
            files += 1;
            print::patch(patch, self.wants_colour());
        };
        if let Some(clone) = WorkingClone::of(&layout)? {
            clone.write_patch(&mut emit).context("Cannot read the clone")?;
            print::err(format!("The run changed {files} file(s)."));
        } else {
            let newest = history.newest_checkpoint();
            newest.map(|it| checkpoint::write_whole_patch(&layout, it, &mut emit)).transpose()?;
            print::err(format!("The run made {files} file(s) that checkpointedFiles names."));
        }
        if history.outcome().is_none_or(|outcome| outcome.state != RunState::Completed) {
            print::err("It has not completed, so the work of its newest codon may be missing.");
        }
        Ok(())
    }

    pub(in crate::cli) fn diff(&self, codon: &str) -> anyhow::Result<()> {
        let layout = self.observed()?.layout;
        let history = read_history(&layout)?;
        let span = history.changes_of(codon).ok_or_else(|| not_run(codon, &history))?;
        let id = one_line(&span.codon);
        let Changes { from, to } = span.changes.with_context(|| {
            format!(
                "Codon {id} has no checkpoint, so its changes are only in {}",
                layout.workspace().display()
            )
        })?;
        let diff = checkpoint::diff(&layout, from.as_ref(), &to)?;
        for file in &diff.files {
            match &file.patch {
                Some(patch) => print::patch(patch, self.wants_colour()),
                None => {
                    let how = match file.change {
                        FileChange::Added => "added",
                        FileChange::Modified => "modified",
                        FileChange::Deleted => "deleted",
                    };
                    print::err(format!("Too large to show: {} ({how})", one_line(&file.path)));
                }
            }
        }
        print::err(totals(&id, &diff));
        if !span.is_final {
            print::err(
                "The codon has no final checkpoint, so this goes only as far as its last one.",
            );
        }
        Ok(())
    }
}

fn totals(codon: &str, Diff { files, unlisted }: &Diff) -> String {
    if files.is_empty() {
        return format!("Codon {codon} changed no file that checkpointedFiles names.");
    }
    let added: usize = files.iter().map(|file| file.added).sum();
    let removed: usize = files.iter().map(|file| file.removed).sum();
    let more = if *unlisted > 0 {
        format!(", and {unlisted} more that are not shown")
    } else {
        String::new()
    };
    format!("Codon {codon} changed {} file(s), +{added} -{removed}{more}.", files.len())
}
