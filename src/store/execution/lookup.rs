//! Looks among the managed executions without opening one.

use std::fs;
use std::path::{Path, PathBuf};

use super::data::{Comparison, Contents};
use super::{ExecutionRequest, Meta, meta};
use crate::store::FactLog;
use crate::store::Layout;
use crate::support::text::shell_word;

impl ExecutionRequest {
    /// This hank's managed executions, on any data, newest first.
    pub fn managed_of_hank(&self) -> Vec<(PathBuf, Meta)> {
        meta::managed(&self.managed_root).filter(|(_, meta)| meta.is_for_hank(self)).collect()
    }

    /// The managed execution that `Execution::open` would resume.
    pub fn managed_to_resume(&self) -> Option<PathBuf> {
        let mut contents = Contents::read(self, self.earlier_execution().as_ref(), |_| ()).ok()?;
        let mut fits = |(path, meta): &(PathBuf, Meta)| {
            let layout = Layout::new(path);
            meta.has_inputs_of(self)
                && (matches!(
                    contents.compare(&layout, meta),
                    Comparison::Same | Comparison::Edited
                ) || self.outlasts_changes(&layout, meta))
        };
        self.managed_of_hank().into_iter().find(|it| fits(it)).map(|(path, _)| path)
    }
}

/// Fails if a managed execution for this data has unreadable metadata. Skipping it would start a
/// new one, and pay for its work again. A directory's name ends in the first characters of its
/// data's signature.
pub fn refuse_unreadable(
    managed_root: &Path,
    starts_signature: impl Fn(&str) -> bool,
) -> anyhow::Result<()> {
    for entry in fs::read_dir(managed_root).into_iter().flatten().flatten() {
        let layout = Layout::new(entry.path());
        let name = entry.file_name().to_string_lossy().into_owned();
        if FactLog::exists(&layout.facts())
            && !matches!(Meta::read(layout.root()), Ok(Some(_)))
            && name.rsplit_once('-').is_some_and(|(_, end)| end.len() == 6 && starts_signature(end))
        {
            anyhow::bail!(
                "{} is damaged or missing, so it is not known whether that execution is this hank's. Put it back from a backup, or add -e {} --force to go on with it.",
                layout.meta().display(),
                shell_word(layout.root())
            );
        }
    }
    Ok(())
}
