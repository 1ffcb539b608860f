//! An attempt from its start to its agent's launch: baseline, rig and rig checkpoint.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::active_attempt::{ActiveAttempt, Interrupt, Stage, StartMode};
use super::attempt::Used;
use super::budget::{LimitHit, Limits};
use super::fact::{AttemptId, AttemptStart, AttemptStep, Cursor, Slot, Tracking};
use super::{Activity, CheckpointJob, Done, Engine, Fact, Halt, Job, Task};
use crate::hank::plan::{OnExceeded, RigAction};
use crate::protocol::{CheckpointType, EventBody, RigType, Sha, file_name};

impl Engine {
    pub(super) fn open_attempt(&mut self, slot: Slot, start_mode: StartMode) {
        let codon = self.route.place(&slot).codon.clone();
        let (earlier, retries) = match (start_mode, self.history.position.cursor) {
            (StartMode::RetryOf(failed) | StartMode::Skipping(failed), _) => {
                (Some(failed), self.history[failed].start.retries + 1)
            }
            (StartMode::Resuming(failed), _) if self.history[failed].has_failed() => {
                (Some(failed), 0)
            }
            (StartMode::Resuming(interrupted), _) => {
                (Some(interrupted), self.history[interrupted].start.retries)
            }
            (_, Cursor::Prepared(id)) if self.history[id].slot().is(&slot) => (Some(id), 0),
            _ => (None, 0),
        };
        let prepared_by = earlier.filter(|&id| self.history[id].rig_checkpoint.is_some());
        let resumes = earlier.filter(|&id| self.resumes_conversation(start_mode, id));
        let passed_over = matches!(start_mode, StartMode::PassingOver)
            .then(|| self.reason_to_pass_over(&slot))
            .flatten();
        if let Some(limit_hit) = self.pause_before(&slot, resumes).filter(|_| passed_over.is_none())
        {
            return self.pause(&slot.id(), &limit_hit);
        }
        if resumes.is_none() {
            self.carry_messages_to(&slot.id(), matches!(start_mode, StartMode::RetryOf(_)));
        }
        let skips_rig = self.options.replay
            || matches!(
                start_mode,
                StartMode::WithoutRig | StartMode::PassingOver | StartMode::Resuming(_)
            );
        let copies =
            codon.rig.iter().filter(|_| !skips_rig).filter_map(|step| match &step.action {
                RigAction::Copy { to, .. } => Some(to.clone()),
                RigAction::Command(_) => None,
            });
        let mut basis = self.basis_of(self.route.place(&slot));
        // A resumed conversation keeps the digest of the prompts that it was actually sent.
        if let Some(sent) = resumes.and_then(|id| self.history[id].basis.as_ref()) {
            basis.codon.prompts = sent.codon.prompts.clone();
        }
        let start = AttemptStart {
            name: codon.name.clone(),
            basis: Some(basis),
            fingerprint: None,
            inputs: None,
            resumes,
            log: self.unused_log_path(&slot),
            rig_targets: copies.collect(),
            prepared_by,
            retries,
            passed_over,
            slot: slot.clone(),
        };
        let id = AttemptId(self.history.attempts.len());
        self.record(Fact::AttemptStarted(Box::new(start)));
        self.last_fault = Default::default();

        let limits = Limits::before_launch(
            &self.route.plan,
            self.route.place(&slot),
            &self.history,
            self.now,
        );
        let active = Box::new(ActiveAttempt {
            id,
            task: self.task(id),
            stage: Stage::Agent,
            run_rig: !codon.rig.is_empty() && !skips_rig && prepared_by.is_none(),
            // A resumed attempt has work to finish or to check, so its limits are judged at its launch.
            limit_hit: self.limit_hit(&limits, Used::default(), 0).filter(|_| resumes.is_none()),
            limits,
            interrupt: matches!(start_mode, StartMode::Skipping(_) | StartMode::PassingOver)
                .then_some(Interrupt::Skip),
            continues: None,
            prompt_metadata: None,
            fallback: None,
            exit_code: -1,
            before_turn: Default::default(),
            lessees: Default::default(),
        });

        let tracked = &self.history[id].patterns;
        let everything = self.options.has_repository.then(|| "**".to_owned());
        let wanted =
            everything.as_ref().map_or(codon.checkpointed.patterns(), std::slice::from_ref);
        let added: Vec<_> = wanted.iter().filter(|new| !tracked.contains(new)).collect();
        if added.is_empty() {
            return self.run_rig(active);
        }
        let patterns: Arc<[String]> = tracked.iter().chain(added).cloned().collect();
        self.start_job(Job::Checkpoint(CheckpointJob {
            reference: format!("refs/hankweave/baselines/{}", id.0),
            parent: self.history[id].tip.clone(),
            patterns: patterns.clone(),
            message: format!("baseline:{}", active.task.id),
        }));
        self.wait_in(active, Stage::Baseline(patterns));
    }

    /// Panics if the attempt's codon is no longer in the plan.
    pub(super) fn task(&self, id: AttemptId) -> Task {
        let attempt = &self.history[id];
        let run = self.history.run_of(attempt).id.clone();
        Task { run, ..self.task_at(attempt.slot(), attempt.start.log.clone()) }
    }

    /// For work of the newest run. Panics if the slot is not in the plan.
    pub(super) fn task_at(&self, slot: &Slot, log: PathBuf) -> Task {
        Task {
            id: slot.id(),
            codon: self.route.place(slot).codon.clone(),
            run: self.history.runs[self.history.runs.len() - 1].id.clone(),
            iteration: slot.iteration(),
            log,
        }
    }

    pub(super) fn attempt_job_done(&mut self, mut active: Box<ActiveAttempt>, done: Done) {
        match (std::mem::replace(&mut active.stage, Stage::Agent), done) {
            (Stage::FinalCheckpoint(pending_end), Done::Checkpoint(result)) => {
                self.final_checkpoint_done(active, pending_end, result)
            }
            (_, Done::Checkpoint(Err(error))) => self.checkpoint_failed(active, &error.to_string()),
            (Stage::Baseline(patterns), Done::Checkpoint(Ok(sha))) => {
                self.record_step(
                    active.id,
                    AttemptStep::Tracking(Tracking { patterns, baseline: Some(sha) }),
                );
                self.run_rig(active);
            }
            (Stage::Rig { .. }, Done::Rig(_)) if active.interrupt.is_some() => {
                self.end_before_launch(active)
            }
            (Stage::Rig { .. }, Done::Rig(Err(Halt::Stopped))) => self.end_before_launch(active),
            (Stage::Rig { .. }, Done::Rig(Err(Halt::Failed(failure)))) => {
                self.rig_failed(active, failure)
            }
            (Stage::Rig { started }, Done::Rig(Ok(()))) => {
                self.load_sentinels(active, Some(self.now.since(started)))
            }
            (stage, Done::Sentinels(result)) => self.sentinel_job_done(active, stage, result),
            (Stage::RigCheckpoint { rig_took }, Done::Checkpoint(Ok(sha))) => {
                self.rig_checkpoint_done(active, sha, rig_took)
            }
            (Stage::Agent, Done::Agent(result)) => self.agent_done(active, result),
            (Stage::Command, Done::Command(result)) => self.command_done(active, result),
            (Stage::Branches, Done::Branches(outcome)) => self.branches_done(active, outcome),
            (Stage::AwaitingQuota, Done::Wait) => self.resume_turn(active),
            (Stage::Verifying, Done::Checks(result)) => self.verified(active, result),
            (_, done) => unreachable!("{done:?} does not answer the attempt's job"),
        }
    }

    pub(super) fn start_checkpoint(
        &mut self,
        active: &ActiveAttempt,
        label: &str,
        duration: Option<Duration>,
    ) {
        let Task { id, run, codon, .. } = &active.task;
        let name = &codon.name;
        let duration =
            duration.map(|span| format!("\nDuration: {}ms", span.as_millis())).unwrap_or_default();
        let now = self.now;
        let attempt = &self.history[active.id];
        self.start_job(Job::Checkpoint(CheckpointJob {
            reference: format!("refs/heads/{}", run.branch()),
            parent: attempt.tip.clone(),
            patterns: attempt.patterns.clone(),
            message: format!(
                "{label}:{id} [run:{run}] {name}\n\nCodon: {name}\nStatus: {label}\nTimestamp: {now}{duration}"
            ),
        }));
    }

    fn run_rig(&mut self, active: Box<ActiveAttempt>) {
        if active.interrupt.is_some() || active.limit_hit.is_some() {
            self.end_before_launch(active);
        } else if active.run_rig {
            self.start_job(Job::Rig(active.task.clone()));
            self.wait_in(active, Stage::Rig { started: self.now });
        } else {
            self.load_sentinels(active, None);
        }
    }

    /// `rig_took` is set if this attempt ran its rig.
    pub(super) fn save_rig_checkpoint(
        &mut self,
        active: Box<ActiveAttempt>,
        rig_took: Option<Duration>,
    ) {
        let Some(rig_took) = rig_took else { return self.launch(active) };
        self.start_checkpoint(&active, "rig-setup", None);
        self.wait_in(active, Stage::RigCheckpoint { rig_took });
    }

    /// The attempt waits in `stage` for the job that was just started.
    pub(super) fn wait_in(&mut self, mut active: Box<ActiveAttempt>, stage: Stage) {
        active.stage = stage;
        self.activity = Activity::Attempt(active);
    }

    fn rig_checkpoint_done(&mut self, active: Box<ActiveAttempt>, sha: Sha, took: Duration) {
        self.record_step(
            active.id,
            AttemptStep::Checkpointed { kind: CheckpointType::RigSetup, sha },
        );
        let command_count = active.task.codon.rig.len();
        self.emit(EventBody::RigSetupCompleted {
            codon_id: active.task.id.clone(),
            rig_type: if command_count == 1 { RigType::Command } else { RigType::Commands },
            command_count,
            duration_ms: took.as_millis(),
            created_checkpoint: true,
        });
        self.launch(active);
    }

    /// The limit that pauses the run before `slot` starts, if any. No attempt is recorded for such
    /// a pause, so a resume starts at the same place.
    fn pause_before(&self, slot: &Slot, resumes: Option<AttemptId>) -> Option<LimitHit> {
        let place = self.route.place(slot);
        let interrupted = resumes.map(|id| &self.history[id]);
        if interrupted.is_some_and(|attempt| attempt.progress.answer.is_some()) {
            return None;
        }
        let used = interrupted.map(|attempt| attempt.used(self.now)).unwrap_or_default();
        let limits = Limits::at(&self.route.plan, place, &self.history, used, self.now);
        self.limit_hit(&limits, used, 0)
            .filter(|limit_hit| limit_hit.action(place.codon) == OnExceeded::Pause)
    }

    fn unused_log_path(&mut self, slot: &Slot) -> PathBuf {
        let stem = file_name(&slot.id());
        let mut name = stem.clone();
        for number in 2.. {
            if self.log_names.insert(name.to_lowercase()) {
                break;
            }
            name = format!("{stem}.{number}");
        }
        self.log_path(&name)
    }

    pub(super) fn log_path(&self, name: &str) -> PathBuf {
        let run = self.history.current_run().expect("steps start inside a run");
        run.id.folder().join(format!("{name}-claude.log"))
    }
}
