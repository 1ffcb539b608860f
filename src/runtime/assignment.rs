//! Turns the engine's agent job into a harness's assignment. A run and `--show-prompt` share this, so
//! they cannot disagree.

use std::sync::Arc;

use anyhow::Context;

use super::briefing::{CodonDigests, briefing, context_of};
use super::jobs::with_position;
use super::memory_update::Memory;
use super::prompt::Prompts;
use crate::agent::economy;
use crate::agent::harness::{Assignment, Inbox, add_retelling};
use crate::engine::AgentJob;
use crate::hank::config::Settings;
use crate::hank::harnesses::HarnessKind;
use crate::model::catalog::Model;
use crate::model::llm::Patience;
use crate::protocol::PromptMetadata;
use crate::store::Layout;
use crate::support::clock::Instant;
use crate::support::process::Environment;
use crate::support::secrets;
use crate::workspace::sandbox::Sandboxes;

pub struct Composed {
    /// With an empty inbox.
    pub assignment: Assignment,
    pub kind: HarnessKind,
    /// These two are as in [`Prompts`].
    pub metadata: Option<PromptMetadata>,
    pub digest: Option<String>,
}

/// It blocks, and changes no file.
pub fn compose(
    job: &AgentJob,
    settings: &Settings,
    layout: &Layout,
    sandboxes: &Sandboxes,
    memory: Option<&Memory>,
    digests: &mut CodonDigests,
) -> anyhow::Result<Composed> {
    let (task, codon) = (&job.task, &job.task.codon);
    let agent = codon.working_agent();
    let (model, kind, env) = agent_for(job)?;
    let Prompts { user, system, metadata, digest } = Prompts::read(job, &layout.workspace())?;
    let context = context_of(codon, settings, memory);
    let standing = context.as_deref().and_then(economy::standing_instructions);
    let briefing = briefing(job, context.as_deref(), kind, layout, memory, digests);
    let mut assignment = Assignment {
        codon: task.id.clone(),
        model: model.clone(),
        fallbacks: agent.fallbacks.iter().map(|next| next.model.clone()).collect(),
        prompt: secrets::mask(&(briefing + &user)).into(),
        system_prompt: (system.into_iter().chain(standing))
            .reduce(|own, standing| format!("{own}\n\n{standing}"))
            .map(|text| secrets::mask(&text).into()),
        context,
        continues: job.continues.clone(),
        told_from: job.told_from.iter().map(|log| layout.root().join(log)).collect(),
        turn: job.turn,
        resumes: job.resumes,
        inbox: Inbox::default(),
        quota_wait: job.quota_wait,
        patience: Patience {
            outage: job.outage_wait,
            deadline: job.time_left.map(|left| Instant::now() + left),
        },
        headroom: job.headroom,
        retries: job.retries,
        layout: layout.clone(),
        log: layout.root().join(&task.log),
        env: with_position(env, task, layout),
        toolset: codon.toolset.clone(),
        sandbox: sandboxes.of(codon.sandbox.as_ref()),
        idle_timeout: agent.idle_timeout_on(kind),
        auto_compact: codon.auto_compacts(settings),
    };
    add_retelling(kind, &mut assignment);
    Ok(Composed { assignment, kind, metadata, digest })
}

/// A conversation stays on its harness, and the environment goes with the harness.
fn agent_for(job: &AgentJob) -> anyhow::Result<(&Arc<Model>, HarnessKind, &Environment)> {
    let agent = job.task.codon.working_agent();
    let (model, planned, env) = match job.fallback.map(|index| &agent.fallbacks[index]) {
        Some(fallback) => (&fallback.model, fallback.harness, &fallback.agent_env),
        None => (&agent.model, agent.harness, &agent.env),
    };
    let kind = job.continues.as_ref().map_or(planned, |session| session.harness);
    let env = if kind == planned { Some(env) } else { agent.envs.get(&kind) };
    let env = env.with_context(|| {
        let (title, model) = (kind.title(), model.full_id());
        format!("The conversation to continue ran on {title}, which cannot run {model}")
    })?;
    Ok((model, kind, env))
}
