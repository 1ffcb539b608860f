//! Refuses a repository whose clone would lack files, or whose commits would be wrong.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use git2::{FileMode, Index};

use super::{Source, is_ours, path_of};

const ATTRIBUTES: &str = ".gitattributes";

impl Source {
    pub fn check_can_be_cloned(&self) -> Result<()> {
        let (repository, shown) = (&self.repository, self.path.display());
        let mut is_partial = false;
        repository.config()?.entries(Some(r"^remote\..*\.promisor$"))?.for_each(|entry| {
            is_partial |= entry.value().is_ok_and(|value| value != "false");
        })?;
        ensure!(
            !is_partial,
            "{shown} is a partial clone, which lacks part of its history. Clone it without --filter; --depth is fine."
        );

        let mut files = Index::new()?;
        if repository.is_bare() {
            files.read_tree(&repository.find_commit(self.head)?.tree()?)?;
        } else {
            files = repository.index()?;
        }
        ensure!(!files.has_conflicts(), "{shown} has unresolved conflicts. Resolve them first.");
        for entry in files.iter() {
            let path = path_of(&entry.path);
            ensure!(
                entry.mode != u32::from(FileMode::Commit),
                "{shown} has a submodule, {}, and submodules are not supported with a branch.",
                path.display()
            );
            ensure!(!is_ours(path), "{shown} tracks {}, a name of the runtime's.", path.display());
            if path.ends_with(ATTRIBUTES) {
                self.check_attributes(path, repository.find_blob(entry.id)?.content())?;
            }
        }
        let uncommitted = self.changes.files.iter().filter(|path| path.ends_with(ATTRIBUTES));
        let local: PathBuf = repository.commondir().join("info/attributes");
        for path in uncommitted.chain([&local]) {
            self.check_attributes(path, &fs::read(self.path.join(path)).unwrap_or_default())?;
        }
        Ok(())
    }

    /// No filter is ever run, so files that need one would be checked out and committed wrongly.
    fn check_attributes(&self, file: &Path, text: &[u8]) -> Result<()> {
        let (config, text) = (self.repository.config()?, String::from_utf8_lossy(text));
        let rules = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        // Git itself passes over a filter that is not set up.
        let is_set_up = |filter: &str| {
            let keys = ["clean", "smudge", "process"];
            keys.iter().any(|key| config.get_entry(&format!("filter.{filter}.{key}")).is_ok())
        };
        for attribute in rules.flat_map(|line| line.split_whitespace().skip(1)) {
            let what = match attribute.split_once('=') {
                Some(("filter", "lfs")) => "Git LFS".to_owned(),
                Some(("filter", name)) if is_set_up(name) => format!("the git filter {name}"),
                Some((name @ "working-tree-encoding", _)) => name.to_owned(),
                _ => continue,
            };
            bail!(
                "{} uses {what} (see {}), which is not supported with a branch.",
                self.path.display(),
                file.display()
            );
        }
        Ok(())
    }
}
