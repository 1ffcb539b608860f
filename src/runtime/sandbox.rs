//! The sandbox of a run: whether this machine can enforce it, and the paths that it needs.

use std::path::Path;

use super::{RunSpec, managed_root};
use crate::hank::config::Machine;
use crate::hank::plan::Loaded;
use crate::store::Meta;
use crate::workspace::sandbox::{self, ExecutionPaths, SandboxUse};

pub(super) fn uses(loaded: &Loaded) -> Vec<SandboxUse<'_>> {
    let codons = loaded.plan.codons();
    codons
        .filter_map(|codon| {
            let confines_agent = codon.agent().is_some_and(|it| it.harness.outside().is_some());
            Some(SandboxUse { codon: &codon.id, policy: codon.sandbox.as_ref()?, confines_agent })
        })
        .collect()
}

/// Runs before an execution is made, so a managed one gets a placeholder name.
pub(super) fn check(spec: &RunSpec, machine: Machine<'_>, loaded: &Loaded) -> anyhow::Result<()> {
    let uses = uses(loaded);
    if uses.is_empty() {
        return Ok(());
    }
    let execution = match &spec.execution {
        Some(directory) => directory.clone(),
        None => managed_root(&loaded.settings, None)?.join("new"),
    };
    let places = places(spec, machine, loaded, &execution);
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio.block_on(sandbox::check(&uses, &places, machine.env))
}

pub(super) fn places(
    spec: &RunSpec,
    machine: Machine<'_>,
    loaded: &Loaded,
    execution: &Path,
) -> ExecutionPaths {
    let mut hank_files = loaded.own_files.clone();
    hank_files.extend(spec.script.clone());
    let has_copy = spec.opening.copy || spec.data.text().is_some() || Meta::has_copy(execution);
    ExecutionPaths::new(execution, spec.data.path(), &hank_files, &machine.temp_folder())
        .editing_data(spec.opening.writable_data && !has_copy)
}
