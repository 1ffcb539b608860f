//! The sandbox of a run: whether this machine can enforce it, and where things lie for it.

use std::path::Path;

use super::Invocation;
use crate::plan::{HarnessKind, Loaded};
use crate::sandbox::{self, Places, Use};
use crate::store::{Data, Meta};

pub(super) fn uses(loaded: &Loaded) -> Vec<Use<'_>> {
    let codons = loaded.plan.items.iter().flat_map(|item| item.codons());
    codons
        .filter_map(|codon| {
            let confines_agent = codon.harness == HarnessKind::Claude;
            Some(Use { codon: &codon.id, policy: codon.sandbox.as_ref()?, confines_agent })
        })
        .collect()
}

impl Invocation {
    /// It is done before an execution is made, so a managed one has no name yet.
    pub(super) fn check_sandbox(&self, loaded: &Loaded, data: &Data) -> anyhow::Result<()> {
        let uses = uses(loaded);
        if uses.is_empty() {
            return Ok(());
        }
        let execution = match self.execution_directory() {
            Some(directory) => directory,
            None => self.managed_root(&loaded.settings)?.join("new"),
        };
        let places = self.sandbox_places(loaded, data, &execution);
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        tokio.block_on(sandbox::check(&uses, &places, &self.env))
    }

    pub(super) fn sandbox_places(&self, loaded: &Loaded, data: &Data, execution: &Path) -> Places {
        let mut hank_files = loaded.own_files.clone();
        hank_files.extend(self.args.script.as_deref().map(|folder| self.absolute(folder)));
        let temp_root = self.absolute(self.env.get("TMPDIR").unwrap_or("/tmp").as_ref());
        let has_copy = self.args.copy || data.text().is_some() || Meta::has_copy(execution);
        Places::new(execution, data.path(), &hank_files, &temp_root)
            .editing_data(self.args.writable_data && !has_copy)
    }
}
