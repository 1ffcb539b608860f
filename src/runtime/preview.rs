//! What a codon's agent would be sent first. It calls no model, needs no key and changes no file.

use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;

use super::assignment::{Composed, compose};
use super::memory_update::Memory;
use super::{RunSpec, read_history, sandbox};
use crate::agent::harness::{self, Opening};
use crate::engine::{Engine, History, Named, OpeningJob, Options};
use crate::hank::config::Machine;
use crate::protocol::{CodonId, Time};
use crate::store::{Layout, resolve};
use crate::support::secrets;
use crate::workspace::sandbox::Sandboxes;

/// Stands for the name of a managed execution that does not exist yet.
const NEW_EXECUTION: &str = "<new execution>";

/// Its fields are those of `--show-prompt --json`.
#[derive(Serialize)]
pub struct Preview {
    pub codon: CodonId,
    pub model: String,
    pub harness: String,
    #[serde(flatten)]
    pub opening: Opening,
}

/// For the execution that `spec` would run in, as it is now.
pub fn preview(mut spec: RunSpec, machine: Machine<'_>, name: &str) -> anyhow::Result<Preview> {
    spec.settings.skip_credentials = true;
    let loaded = spec.load(machine, spec.access())?;
    secrets::remember(secrets::in_dotenv_files(spec.data.path()));
    let request = spec.execution_request(machine, Some(&loaded))?;
    let resumes = !spec.opening.start_new;
    let directory =
        (spec.execution.clone()).or_else(|| resumes.then(|| request.managed_to_resume())?);
    let root = directory.clone().unwrap_or_else(|| request.managed_root.join(NEW_EXECUTION));
    let layout = Layout::new(resolve(&root));
    let (mut plan, mut is_in_a_branch) = (loaded.plan.clone(), false);
    while Named::in_plan(&plan, name).is_err()
        && let Some((_, body)) = plan.branch_with(CodonId::without_iteration(name))
    {
        (plan.items, is_in_a_branch) = (body.items.clone(), true);
    }
    let has_history = resumes && !is_in_a_branch && layout.private().is_dir();
    let history = if has_history { read_history(&layout)? } else { History::default() };

    let engine = Engine::new(Arc::new(plan), history, Options::default(), Time::now());
    let OpeningJob { job, is_reached } = engine.opening_job(name).context("--show-prompt")?;
    let places = sandbox::places(&spec, machine, &loaded, layout.root());
    let sandboxes = Sandboxes::for_reading(places, &loaded.env)?;
    let memory = Memory::open(&spec, machine, &loaded)?;
    let Composed { assignment, kind, .. } = compose(
        &job,
        &loaded.settings,
        &layout,
        &sandboxes,
        memory.as_ref(),
        &mut Default::default(),
    )?;
    let data = harness::DataAccess::new(spec.clones_data(&loaded), spec.opening.writable_data);
    let mut opening = harness::opening(kind, &assignment, data);

    let codon = &job.task.codon;
    let notes = [
        directory.is_none().then(|| {
            format!("{NEW_EXECUTION} stands for a name that is chosen when the run starts.")
        }),
        is_in_a_branch.then(|| {
            "It runs in a branch, which has a workspace of its own, and there its item or its caller's values fill the variables that are left.".into()
        }),
        codon.continues_previous.then(|| {
            "The prompt follows the conversation of the codon before, which --transcript shows."
                .into()
        }),
        (!is_reached || !codon.rig.is_empty()).then(|| {
            "Instruction files, such as AGENTS.md, are those that the workspace has now. Rigs and earlier codons may add some.".into()
        }),
        (!is_reached && codon.context.is_some() && !codon.continues_previous).then(|| {
            "The digest before the prompt will also tell of the codons that have yet to run.".into()
        }),
    ];
    opening.notes.extend(notes.into_iter().flatten());
    let (model, harness) = (assignment.model.full_id(), kind.to_string());
    Ok(Preview { codon: job.task.id.clone(), model, harness, opening })
}
