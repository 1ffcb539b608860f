//! Runs the engine's jobs, each in a task of its own.

use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::data;
use super::data::read_only_fault;
use super::job_runner::JobRunner;
use super::message::Message;
use crate::agent::sentinel::{self, Sentinels};
use crate::engine::{
    ArchiveJob, ArchiveOwner, CheckpointJob, Done, Drain, Halt, Input, Job, JobError, Preparation,
    SentinelsRefused, Task,
};
use crate::hank::plan::{Check, Globs};
use crate::protocol::{CodonId, EventBody, Params, RigFault, SentinelState, Sha, Time};
use crate::store::Layout;
use crate::support::clock;
use crate::support::process::Environment;
use crate::workspace::checkpoint::Save;
use crate::workspace::{self, AfterFailure, Archive, Checked, Owner, Rig, RigOutcome};

const HURRIED_DRAIN: Duration = Duration::from_secs(3);

impl JobRunner {
    pub fn start(&mut self, job: Job, preparation: Preparation) -> JoinHandle<()> {
        let runner = self.clone();
        if let Job::UnloadSentinels(..) = job {
            self.sentinels = None;
        }
        tokio::spawn(async move {
            runner.prepare(preparation, &job).await;
            let reads_data = data::may_be_last_to_read(&job);
            let writes_files = reads_data || matches!(job, Job::Rig(_) | Job::Commit(_));
            let done = runner.run(job).await;
            if writes_files {
                runner.sync_files().await;
            }
            if reads_data {
                runner.watch_data().await;
            }
            runner.send(Message::Input(Input::Done(done))).await;
        })
    }

    async fn run(&self, job: Job) -> Done {
        match job {
            Job::Checkpoint(job) => {
                Done::Checkpoint(self.blocking(move |runner| runner.checkpoint(&job)).await)
            }
            Job::Decide(task, conditions) => Done::Decision(self.decide(&task, &conditions).await),
            Job::Command(task, command) => Done::Command(self.command(&task, &command).await),
            Job::Branches(job) => Done::Branches(self.branches(*job).await),
            Job::Approve(question) => {
                Done::Approval(self.ask(question, Duration::MAX, std::future::pending()).await)
            }
            Job::Rig(task) => Done::Rig(self.recording_services(&task, self.rig(&task)).await),
            Job::LoadSentinels(task) => Done::Sentinels(self.load_sentinels(&task).await),
            Job::Agent(job) => Done::Agent(self.agent(*job).await.map_err(JobError::from)),
            Job::Wait(until) => {
                self.stop.now.run_until_cancelled(wait_until(until)).await;
                Done::Wait
            }
            Job::Verify(task) => Done::Checks(self.verify(&task).await),
            Job::CheckLoop(task, command) => Done::Checks(
                self.check(&task, &[Check::Run(command)], AfterFailure::Iteration).await,
            ),
            Job::DrainSentinels(drain) => {
                Done::Sentinels(Ok(self.drain_sentinels(drain, None).await))
            }
            Job::UnloadSentinels(drain, reason) => {
                Done::Sentinels(Ok(self.drain_sentinels(drain, Some(reason)).await))
            }
            Job::Deliver(job) => Done::Deliver(self.deliver(job).await),
            Job::Archive(job) => {
                Done::Archive(self.blocking(move |runner| runner.archive(job)).await)
            }
            Job::Commit(job) => {
                Done::Commit(self.blocking(move |runner| Ok(runner.commit(&job)?)).await)
            }
            Job::Branch => Done::Branch(self.blocking(|runner| Ok(runner.make_branch()?)).await),
            Job::SaveRecovery { needed, rewind, recorded, reason } => Done::SaveRecovery(
                self.blocking(move |runner| {
                    runner.save_recovery(&needed, rewind.as_ref(), &recorded, &reason)
                })
                .await,
            ),
            Job::Restore(restore_job) => Done::Restore(
                self.blocking(move |runner| runner.restore(&restore_job).map_err(JobError::from))
                    .await,
            ),
        }
    }

    fn checkpoint(&self, job: &CheckpointJob) -> Result<Sha, JobError> {
        let globs = Globs::new(&job.patterns)?;
        let mut store = self.checkpoints();
        // A store that had to be rebuilt has lost the parent.
        let parent = job
            .parent
            .clone()
            .filter(|parent| store.contains(parent))
            .unwrap_or_else(|| store.initial());
        let save = Save {
            reference: &job.reference,
            parent: &parent,
            globs: &globs,
            unignored: &self.files_that_git_tracks(),
            message: &job.message,
        };
        Ok(store.save(save)?)
    }

    async fn rig(&self, task: &Task) -> Result<(), Halt<RigFault>> {
        let rig = Rig {
            codon_name: &task.codon.name,
            steps: &task.codon.rig,
            hank_dir: &self.context.hank_dir,
            ignore_failures: self.settings.ignore_rig_failures,
        };
        // If the repair fails, the agent's job tries again and reports the error.
        let _ = self.repair_data().await;
        let (mut context, events) = self.command_context(task, "rig");
        context.sandbox = context.sandbox.for_rig();
        let disk = context.full_disk.clone();
        let outcome = self
            .forwarding_events(events, async move { workspace::run_rig(rig, &context).await })
            .await;
        if disk.was_seen() || disk.was_reported() {
            self.stop_for_full_disk("rig", task).await;
        }
        match outcome {
            RigOutcome::Done => self.repair_data_after_rig(task).await.map_err(Halt::Failed),
            RigOutcome::Cancelled => Err(Halt::Stopped),
            RigOutcome::Failed(failure) => Err(Halt::Failed(failure)),
        }
    }

    /// Never returns. The step's result is not recorded, so it fails no codon and is done again.
    pub(super) async fn stop_for_full_disk(&self, step: &str, task: &Task) {
        let cause = format!("No space left on device during the {step} of codon {}", task.id);
        self.break_off(anyhow!(cause)).await
    }

    pub(super) async fn check(
        &self,
        task: &Task,
        checks: &[Check],
        follows: AfterFailure,
    ) -> Result<Vec<String>, Halt<JobError>> {
        self.repair_data().await.map_err(|error| Halt::Failed(error.into()))?;
        let (context, events) = self.command_context(task, "checks");
        let disk = context.full_disk.clone();
        let work = async move { workspace::run_checks(checks, follows, &context).await };
        let checked = self.forwarding_events(events, work).await;
        // A "no space" message alone proves nothing here, since a program's tests may print one.
        if disk.was_seen() {
            self.stop_for_full_disk("checks", task).await;
        }
        match checked {
            Checked::Ran(mut failures) => {
                let written =
                    self.repair_data().await.map_err(|error| Halt::Failed(error.into()))?;
                let fault = written.map(|path| read_only_fault("A check", &path));
                match fault {
                    // Nobody would hear why such a check keeps saying no.
                    Some(fault) if follows != AfterFailure::Repair => {
                        return Err(Halt::Failed(anyhow!(fault).into()));
                    }
                    fault => failures.extend(fault),
                }
                Ok(failures)
            }
            Checked::Broken(error) => Err(Halt::Failed(anyhow!(error).into())),
            Checked::Cancelled => Err(Halt::Stopped),
        }
    }

    /// The outputs are looked for last, since a check may be what makes them.
    async fn verify(&self, task: &Task) -> Result<Vec<String>, Halt<JobError>> {
        let mut failures = self.check(task, &task.codon.checks, AfterFailure::Repair).await?;
        if self.context.destination.is_some() {
            let (codon, context) = (task.codon.clone(), self.command_context(task, "checks").0);
            let missing = self
                .blocking(move |_| workspace::missing_outputs(&codon.outputs_to_check(), &context));
            failures.extend(missing.await.map_err(|error| Halt::Failed(error.into()))?);
        }
        Ok(failures)
    }

    pub(super) fn command_context(
        &self,
        task: &Task,
        source: &'static str,
    ) -> (workspace::CommandContext, mpsc::Receiver<EventBody>) {
        let (events, received) = mpsc::channel(64);
        let agent_log = task.log.to_string_lossy();
        let log = format!("{}-{source}.log", agent_log.trim_end_matches("-claude.log"));
        let context = workspace::CommandContext {
            layout: self.context.layout.clone(),
            codon: task.id.clone(),
            source,
            env: with_position(&task.codon.command_env, task, &self.context.layout),
            supervisor: self.context.supervisor.clone(),
            sandbox: self.context.sandboxes.of(task.codon.sandbox.as_ref()),
            log: self.context.layout.root().join(log),
            events,
            cancel: self.stop.now.clone(),
            full_disk: Default::default(),
        };
        (context, received)
    }

    /// Runs `work` and emits its events. `work` owns the sender, so the events end when it does.
    pub async fn forwarding_events<T>(
        &self,
        mut events: mpsc::Receiver<EventBody>,
        work: impl Future<Output = T>,
    ) -> T {
        let relay = async {
            while let Some(event) = events.recv().await {
                self.emit(event).await;
            }
        };
        tokio::join!(work, relay).0
    }

    fn archive(&self, ArchiveJob { owner, globs, checkpoint }: ArchiveJob) -> Result<(), JobError> {
        let (codon_id, owner) = match owner {
            ArchiveOwner::Codon { id, within } => {
                (id.clone(), Owner::Codon { id, in_loop: within })
            }
            ArchiveOwner::Loop(id) => (CodonId::from(&*id), Owner::Loop(id)),
        };
        let checkpoint = checkpoint.unwrap_or_else(|| "orphan".into());
        let moved =
            Archive::new(&self.context.layout).store(&owner, &globs, &checkpoint, Time::now());
        let archived_paths = moved.paths;
        if !moved.failed.is_empty() {
            self.emit_blocking(EventBody::ArchivePartial {
                codon_id,
                archived_paths,
                failed_paths: moved.failed,
            });
        } else if !archived_paths.is_empty() {
            self.emit_blocking(EventBody::ArchiveCompleted { codon_id, archived_paths });
        }
        moved.disk_full_error.map_or(Ok(()), |cause| Err(anyhow!(cause).into()))
    }

    async fn load_sentinels(&self, task: &Task) -> Result<Vec<SentinelState>, SentinelsRefused> {
        let context = sentinel::Context {
            codon_id: task.id.clone(),
            codon_name: task.codon.name.clone(),
            codon_description: task.codon.keys.description.clone(),
            layout: self.context.layout.clone(),
            settings: self.settings.sentinel,
            ceiling_reached: self.ceiling_reached.clone(),
            reports: self.sentinel_outbox.clone(),
        };
        match self
            .stop
            .now
            .run_until_cancelled(Sentinels::load(&task.codon.sentinels, context))
            .await
        {
            None => Ok(Vec::new()),
            Some(Ok(sentinels)) => {
                let states = sentinels.states();
                if !states.is_empty() {
                    self.send(Message::SentinelsLoaded(sentinels)).await;
                }
                Ok(states)
            }
            Some(Err(refused)) => {
                let (refs, reasons): (_, Vec<_>) =
                    refused.into_iter().map(|one| (one.reference, one.reason)).unzip();
                Err(SentinelsRefused { refs, reasons: reasons.join("; ") })
            }
        }
    }

    async fn drain_sentinels(
        &self,
        drain: Drain,
        unload: Option<crate::protocol::UnloadReason>,
    ) -> Vec<SentinelState> {
        let Some(sentinels) = &self.sentinels else { return Vec::new() };
        let full = self.settings.sentinel.drain_timeout;
        let limit = if drain == Drain::Hurried { full.min(HURRIED_DRAIN) } else { full };
        self.stop.now.run_until_cancelled(sentinels.drain(limit)).await;
        if let Some(reason) = unload {
            sentinels.unload(reason).await;
        }
        sentinels.states()
    }
}

/// Tells a child process where in the run it is.
pub(super) fn with_position(env: &Environment, task: &Task, layout: &Layout) -> Environment {
    // Those of a run that started this one are not this hank's.
    let own = env.filtered(|name| !name.starts_with(&Params::variable("")));
    let mut env =
        own.with(task.codon.params.variables().map(|(name, text)| (name, text.into_owned())));
    env.keep_git_below(layout.root());
    env.set("HANKWEAVE_CODON_ID", &*task.id);
    env.set("HANKWEAVE_RUN_ID", &*task.run);
    match task.iteration {
        Some(iteration) => env.set("HANKWEAVE_ITERATION", iteration.to_string()),
        None => env.remove("HANKWEAVE_ITERATION"),
    }
    env
}

/// Polls the wall clock, since a timer stops while the machine sleeps and the provider's clock does
/// not.
async fn wait_until(until: Time) {
    while Time::now() < until {
        clock::sleep(until.since(Time::now()).min(Duration::from_secs(10))).await;
    }
}
