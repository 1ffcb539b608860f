//! Runs the Claude Code program, one process per prompt. `docs/reference/claude-code.md` lists the
//! behaviours of Claude Code that this module handles.

mod call;
mod hooks;
mod invocation;
mod limits;
mod recovery;
mod results;
mod resume;
mod sign_in;
mod stream;
mod subagents;
#[cfg(test)]
mod tests;
mod tools;
mod transcripts;

use std::io;
use std::path::PathBuf;

use futures_util::future::BoxFuture;

use super::instructions::Instructions;
use super::outside::outage::{CallResult, OutsideProgram, run_with_retries};
use super::outside::storage;
use super::{Assignment, Harness, Opening, Reporter, Stop};
use crate::protocol::{Fault, FaultKind, Outcome};
use crate::support::blocking::blocking;
use crate::support::process::Supervisor;
use call::Call;
pub use hooks::relay as hook_relay;
use hooks::{Hooks, Messages};
use invocation::{FRESH_SYSTEM_PROMPT, Invocation};
use sign_in::SignIn;
use transcripts::Transcripts;

#[derive(Debug)]
pub struct Claude {
    program: PathBuf,
    supervisor: Supervisor,
    /// Looked up at the start, before an upgrade can replace the file.
    own_program: PathBuf,
}

impl Claude {
    /// `program` is absolute, since the child starts in the workspace.
    pub fn new(program: impl Into<PathBuf>, supervisor: Supervisor) -> Self {
        Self {
            program: program.into(),
            supervisor,
            own_program: std::env::current_exe().unwrap_or_default(),
        }
    }
}

impl OutsideProgram for Claude {
    /// Claude Code makes them itself.
    const QUICK_RETRIES: u32 = 0;

    async fn try_run(
        &self,
        assignment: &Assignment,
        reporter: &Reporter,
        stop: &Stop,
    ) -> Result<CallResult, Fault> {
        let hooks =
            Hooks::open(assignment, reporter, stop, &self.own_program).await.map_err(|error| {
                Fault::new(
                    FaultKind::Setup,
                    format!("cannot open a socket for Claude Code's hooks: {error}"),
                )
            })?;
        let mut sign_in = SignIn::open(assignment).await?;
        let invocation =
            Invocation::prepare(assignment, &sign_in, &hooks).await.map_err(storage)?;
        let transcripts = Transcripts::new(invocation.config_folder(), assignment);
        let assignment =
            &prepare_conversation(assignment, &transcripts, reporter).await.map_err(storage)?;

        // A kill may have come between a message's delivery and the record of it.
        let messages = Messages::new(assignment, &transcripts, reporter, stop);
        messages.confirm().await;

        let extras = invocation.sandbox_access(&self.program, assignment, &hooks);
        let program = extras.programs.first().unwrap_or(&self.program);
        let mut call = async |extra_args: &[&str]| {
            let mut call =
                Call::new(assignment, &transcripts, reporter, &hooks).await.map_err(storage)?;
            let command = invocation.command(program, assignment).args(extra_args);
            let command = assignment.sandbox.confine_agent(command, &extras);
            let child =
                command.and_then(|command| self.supervisor.spawn(command)).map_err(|error| {
                    let text = format!("cannot start {}: {error}", self.program.display());
                    Fault::new(FaultKind::Setup, text)
                })?;
            tokio::select! {
                () = call.follow(child, sign_in.gateway.as_mut(), stop) => {}
                never = hooks.serve(&messages) => match never {},
                never = messages.keep_confirming() => match never {},
            }
            Ok::<_, Fault>(call)
        };
        let resumes = assignment.continues.is_some();
        let mut ended = call(if resumes { &FRESH_SYSTEM_PROMPT } else { &[] }).await?;
        // Older releases lack this flag, and refresh the system prompt anyway.
        if resumes && ended.refused_option(FRESH_SYSTEM_PROMPT[0]) {
            ended = call(&[]).await?;
        }

        messages.confirm().await;
        let ended = ended.finish(sign_in.gateway).await;
        if let Some(session) = ended.session.as_ref().or(assignment.continues.as_ref()) {
            let (id, job, transcripts) =
                (session.id.clone(), assignment.clone(), transcripts.clone());
            let save = move || transcripts.save(&id).and_then(|()| recovery::end(&job));
            if let Err(error) = blocking(save).await {
                tracing::warn!("the conversation of {} was not saved: {error}", assignment.codon);
            }
        }
        Ok(ended)
    }
}

impl Harness for Claude {
    fn run(
        &self,
        assignment: Assignment,
        reporter: Reporter,
        stop: Stop,
    ) -> BoxFuture<'_, Outcome> {
        Box::pin(async move { run_with_retries(self, assignment, &reporter, &stop).await })
    }
}

pub fn opening(job: &Assignment) -> Opening {
    let own = "Claude Code adds its own system prompt before this one, its own tools, and reminders \
        of its own beside the prompt, such as the date. Hankweave cannot show those.";
    let instructions = Instructions::at_start(job, Instructions::MAX_BYTES);
    Opening {
        system: instructions.before(job.system_prompt.as_deref()),
        prompt: invocation::as_text(&job.prompt),
        tools: Vec::new(),
        notes: [own.to_owned()].into_iter().chain(instructions.notice).collect(),
    }
}

/// Repairs and restores the conversation that `assignment` continues, if any, and saves what
/// recovery will need. Returns the assignment as Claude Code is to get it.
async fn prepare_conversation(
    assignment: &Assignment,
    transcripts: &Transcripts,
    reporter: &Reporter,
) -> io::Result<Assignment> {
    if let Some(session) = assignment.continues.clone() {
        let (job, transcripts) = (assignment.clone(), transcripts.clone());
        let repair = move || recovery::repair_snapshot(&session, &job, &transcripts);
        for repaired in blocking(repair).await? {
            reporter.send(super::Report::Notice(repaired.to_string())).await;
        }
    }
    let (job, transcripts) = (assignment.clone(), transcripts.clone());
    blocking(move || {
        let mut live = None;
        if let Some(session) = &job.continues {
            transcripts.restore(session, job.resumes)?;
            live = transcripts.live(&session.id);
        }
        let prepared = resume::prepare(&job, live.as_deref()).map_err(|error| {
            io::Error::other(format!("cannot mark the start of the prompt: {error}"))
        })?;
        recovery::begin(&prepared, live.as_deref())?;
        Ok(prepared)
    })
    .await
}
