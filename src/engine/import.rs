//! The facts of an execution that the reference made, worked out from its `state.json`.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use super::fact::{
    AttemptEnd, AttemptId, AttemptStart, AttemptStep, Cursor, Fact, Position, Slot, Tracking,
    Verdict,
};
use super::history::{History, InconsistentFact};
use crate::hank::harnesses::{HarnessKind, Session};
use crate::protocol::{
    BudgetLimits, CheckpointType, CodonId, CodonRecord, CodonStatus, ContinuationReason, Failure,
    FailureType, RunRecord, RunStatus, StartingConditions, StateFile, Time,
};

/// What the import needs of a plan entry's codon.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Recorded {
    name: String,
    checkpointed_files: Vec<String>,
    on_failure: String,
    model: RecordedModel,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RecordedModel {
    provider_id: String,
    model_id: String,
    harness_override: Option<String>,
}

struct Importer {
    codons: HashMap<CodonId, Recorded>,
    /// The reference plans one iteration ahead, so a loop's last plan entry is where it ended.
    last_of_loops: HashSet<CodonId>,
    history: History,
    facts: Vec<(Time, Fact)>,
}

pub fn import(state: &StateFile) -> Result<Vec<(Time, Fact)>, InconsistentFact> {
    let codons = (state.execution_plan.iter()).map(|entry| {
        (entry.codon_id.clone(), Recorded::deserialize(&*entry.codon).unwrap_or_default())
    });
    let loop_entries = state
        .execution_plan
        .iter()
        .filter_map(|entry| Some((&entry.loop_context.as_ref()?.context.loop_id, &entry.codon_id)));
    let last_of_loops = loop_entries.collect::<HashMap<_, _>>().into_values().cloned().collect();
    let mut importer = Importer {
        codons: codons.collect(),
        last_of_loops,
        history: History::default(),
        facts: Vec::new(),
    };
    for run in state.runs.iter().rev() {
        importer.run(run)?;
    }
    Ok(importer.facts)
}

impl Importer {
    fn record(&mut self, at: Time, fact: Fact) -> Result<(), InconsistentFact> {
        self.history.apply(at, &fact)?;
        self.facts.push((at, fact));
        Ok(())
    }

    fn run(&mut self, run: &RunRecord) -> Result<(), InconsistentFact> {
        let conditions = run.starting_conditions.clone();
        let position = self.position(&conditions);
        self.record(
            run.start_time,
            Fact::RunStarted {
                run: run.run_id.clone(),
                pid: run.server_pid,
                conditions,
                position,
                about: Default::default(),
            },
        )?;
        for codon in &run.codons {
            self.attempt(codon)?;
        }
        let end = match run.status {
            RunStatus::Completed => Fact::RunCompleted,
            RunStatus::Failed => Fact::RunFailed,
            RunStatus::Crashed | RunStatus::Running => Fact::RunCrashed,
        };
        let last_sign_of_life = self.facts.last().map_or(run.start_time, |(at, _)| *at);
        self.record(run.end_time.unwrap_or(last_sign_of_life), end)
    }

    fn position(&self, conditions: &StartingConditions) -> Position {
        let StartingConditions::Continuation { source, reason } = conditions else {
            return Position::default();
        };
        let owner = self.history.attempts.iter().rev().find_map(|attempt| {
            Some((
                attempt,
                attempt.checkpoints().find(|(_, sha)| **sha == source.checkpoint_sha)?.0,
            ))
        });
        match owner.filter(|_| *reason != Some(ContinuationReason::Retry)) {
            Some((attempt, CheckpointType::RigSetup)) => {
                Position { head: attempt.parent, cursor: Cursor::Prepared(attempt.id) }
            }
            Some((attempt, _)) => {
                Position { head: Some(attempt.id), cursor: Cursor::After(attempt.id) }
            }
            None => self.history.position.clone(),
        }
    }

    fn attempt(&mut self, record: &CodonRecord) -> Result<(), InconsistentFact> {
        let id = &record.codon_id;
        let base = CodonId::split(id)
            .filter(|_| record.loop_context.is_some())
            .map_or(&**id, |(base, _)| base);
        let slot =
            Slot { codon: base.into(), within: record.loop_context.clone(), outer: Vec::new() };
        let attempt = AttemptId(self.history.attempts.len());
        // The reference keeps one log for all tries of a codon, so each is imported as a first try.
        let start = AttemptStart {
            slot,
            name: self.codons.get(id).map_or_else(|| id.to_string(), |codon| codon.name.clone()),
            basis: None,
            fingerprint: None,
            inputs: None,
            resumes: None,
            log: record.claude_log_path.clone().unwrap_or_default(),
            rig_targets: Vec::new(),
            prepared_by: None,
            retries: 0,
            passed_over: None,
        };
        self.record(record.start_time, Fact::AttemptStarted(Box::new(start)))?;
        for step in self.steps(attempt, record) {
            let at = if matches!(step, AttemptStep::Ended(_) | AttemptStep::Finalized { .. }) {
                record.end_time
            } else {
                None
            };
            self.record(at.unwrap_or(record.start_time), Fact::Attempt { attempt, step })?;
        }
        Ok(())
    }

    fn steps(&self, id: AttemptId, record: &CodonRecord) -> Vec<AttemptStep> {
        let unknown = Recorded::default();
        let codon = self.codons.get(&record.codon_id).unwrap_or(&unknown);
        let attempt = &self.history[id];
        let mut steps = Vec::new();

        let added: Vec<_> =
            codon.checkpointed_files.iter().filter(|new| !attempt.patterns.contains(new)).collect();
        if !added.is_empty() {
            let patterns: Arc<[String]> = attempt.patterns.iter().chain(added).cloned().collect();
            steps.push(AttemptStep::Tracking(Tracking { patterns, baseline: attempt.tip.clone() }));
        }
        let reached = record.failed_during.or(record.skipped_during).unwrap_or(record.status);
        steps.extend((reached != CodonStatus::Preparing).then_some(AttemptStep::Starting));
        let checkpointed =
            |kind| move |sha: &_| AttemptStep::Checkpointed { kind, sha: Clone::clone(sha) };
        steps
            .extend(record.rig_setup_checkpoint.iter().map(checkpointed(CheckpointType::RigSetup)));
        if record.claude_log_path.is_some() {
            let previous_session = record.previous_session_id.clone();
            steps.push(AttemptStep::Launched { limits: BudgetLimits::default(), previous_session });
        }
        if let Some(id) = &record.claude_session_id {
            let model = &codon.model;
            let on_claude = model.harness_override.is_none()
                && (model.provider_id == "anthropic" || model.model_id.contains("anthropic."));
            let (harness, folder) = if on_claude {
                (HarnessKind::Claude, "claude-sessions")
            } else {
                (HarnessKind::Builtin, "pi-sessions")
            };
            let transcript = PathBuf::from(format!(
                ".hankweave/logs/{folder}/{}.jsonl",
                crate::protocol::file_name(id)
            ));
            steps.push(AttemptStep::SessionOpened(Session::new(id.clone(), harness, transcript)));
        }
        steps.push(AttemptStep::Counted {
            replies: record.assistant_message_count.unwrap_or(0),
            extensions: record.extension_count.unwrap_or(0),
        });
        let sentinels =
            record.sentinels.iter().flat_map(|all| all.executed.iter().chain(&all.loaded));
        steps.extend(sentinels.cloned().map(AttemptStep::Sentinels));
        steps.push(AttemptStep::Totalled {
            cost: record
                .final_cost
                .or(record.partial_cost)
                .or(record.current_cost)
                .unwrap_or_default(),
            tokens: record
                .final_tokens
                .or(record.partial_tokens)
                .or(record.current_tokens)
                .unwrap_or_default(),
        });

        let failure = || {
            record
                .failure_reason
                .clone()
                .unwrap_or_else(|| Failure::new(FailureType::Unknown, false, ""))
        };
        let was_stopped = |failure: Failure| {
            failure.message == "Server crashed" || failure.message.starts_with("Force stopped")
        };
        let (verdict, checkpoint) = match record.status {
            CodonStatus::Completed => (Verdict::Completed, &record.completion_checkpoint),
            CodonStatus::Skipped => (Verdict::Skipped, &record.skip_checkpoint),
            CodonStatus::Failed if codon.on_failure == "ignore" && !was_stopped(failure()) => {
                (Verdict::Ignored(failure()), &record.error_checkpoint)
            }
            CodonStatus::Failed => (Verdict::Failed(failure()), &record.error_checkpoint),
            _ => return steps,
        };
        steps.extend(checkpoint.iter().map(checkpointed(verdict.checkpoint_type())));
        let moved_on = !matches!(verdict, Verdict::Failed(_));
        steps.push(AttemptStep::Ended(Box::new(AttemptEnd {
            exit_code: record.exit_code.unwrap_or(-1),
            result_received: record.result_message_received.unwrap_or(false),
            budget_exceeded: record.budget_exceeded,
            ..AttemptEnd::of(verdict)
        })));
        steps.extend(moved_on.then(|| AttemptStep::Finalized {
            ended_loop: self.last_of_loops.contains(&record.codon_id),
            ended_outer_loops: 0,
        }));
        steps
    }
}
