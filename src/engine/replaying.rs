//! What a replay takes from its recording, since it runs no command.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::attempt::{Attempt, Spending};
use super::fact::{Slot, Verification};
use super::history::History;
use super::{Engine, Halt, JobError};
use crate::protocol::CodonId;

/// The results of the checks on the current line of an execution.
#[derive(Debug, Clone, Default)]
pub struct RecordedChecks {
    /// For each try of a codon, by its number: one result after each prompt that was checked.
    codons: HashMap<(CodonId, u32), Vec<Verification>>,
    /// Whether the command of each loop succeeded after this codon.
    loops: HashMap<CodonId, BTreeMap<usize, bool>>,
    /// For each try of a step with no agent: what it printed last, or why it failed.
    steps: HashMap<(CodonId, u32), Result<String, String>>,
    /// What the branches of each such try spent.
    spendings: HashMap<(CodonId, u32), Vec<Spending>>,
    /// Why each codon or loop was passed over.
    objections: HashMap<CodonId, String>,
}

impl RecordedChecks {
    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty() || !self.objections.is_empty()
    }
}

impl History {
    pub fn checks_to_replay(&self) -> RecordedChecks {
        let mut recorded = RecordedChecks::default();
        let mut last_tries = HashMap::new();
        for attempt in self.line().filter(|attempt| attempt.session_id().is_some()) {
            last_tries.entry(attempt.codon_id()).or_insert(attempt.id);
        }
        for attempt in last_tries.into_values().flat_map(|last| self.tries(last)) {
            // A retry that went on inside the conversation is replayed as part of the same try.
            let anew = |it: &&Attempt| it.start.retries > 0 && it.start.resumes.is_none();
            let key = (attempt.codon_id(), self.tries(attempt.id).filter(anew).count() as u32);
            if attempt.work_id.is_some() {
                recorded
                    .spendings
                    .entry(key.clone())
                    .or_default()
                    .extend(attempt.spendings.clone());
                recorded.steps.entry(key.clone()).or_insert_with(|| {
                    match attempt.progress.answer {
                        Some(_) => Ok(attempt.progress.printed.clone().unwrap_or_default()),
                        None => Err(attempt.cause().unwrap_or_default()),
                    }
                });
            }
            recorded.codons.entry(key).or_insert_with(|| attempt.progress.verifications.clone());
        }
        for attempt in self.line() {
            if !attempt.loop_checks.is_empty() {
                recorded.loops.entry(attempt.codon_id()).or_insert(attempt.loop_checks.clone());
            }
            recorded
                .objections
                .extend(attempt.passed_over().map(|it| (it.step.clone(), it.reason.clone())));
        }
        recorded
    }
}

impl Engine {
    /// `None` if the recording was not checked at this point.
    pub(super) fn recorded_verification(&self, attempt: &Attempt) -> Option<Verification> {
        let key = (attempt.codon_id(), attempt.start.retries);
        let results = self.options.recorded_checks.codons.get(&key)?;
        results.get(attempt.progress.repairs as usize).cloned()
    }

    pub(super) fn recorded_objection(&self, step: &CodonId) -> Option<String> {
        self.options.recorded_checks.objections.get(step).cloned()
    }

    pub(super) fn recorded_work(
        &self,
        attempt: &Attempt,
    ) -> (Vec<Spending>, Result<String, Halt<JobError>>) {
        let key = (attempt.codon_id(), attempt.start.retries);
        let recorded = self.options.recorded_checks.steps.get(&key).cloned();
        let result = recorded.unwrap_or_else(|| Err("the recorded run did not get here".into()));
        let spendings =
            self.options.recorded_checks.spendings.get(&key).cloned().unwrap_or_default();
        (
            spendings,
            result.map_err(|cause| Halt::Failed(anyhow::anyhow!("[REPLAY] {cause}").into())),
        )
    }

    pub(super) fn recorded_loop_check(
        &self,
        slot: &Slot,
        outward: usize,
    ) -> Result<Vec<String>, Halt<JobError>> {
        match self.options.recorded_checks.loops.get(&slot.id()).and_then(|it| it.get(&outward)) {
            Some(true) => Ok(Vec::new()),
            Some(false) => Ok(vec!["[REPLAY] It failed in the recording.".into()]),
            None => Err(Halt::Failed(
                anyhow::anyhow!("[REPLAY] the recorded run did not get past it").into(),
            )),
        }
    }
}

impl History {
    /// For each codon on the current line, its last try and that try's automatic predecessors, each
    /// as its agent logs: one, and one more for each resume. All are oldest first, and relative to
    /// the execution directory.
    pub fn logs_to_replay(&self) -> HashMap<CodonId, Vec<Vec<PathBuf>>> {
        let mut logs = HashMap::new();
        for attempt in self.line().filter(|attempt| attempt.session.is_some()) {
            logs.entry(attempt.codon_id()).or_insert_with(|| {
                let mut attempts: Vec<_> =
                    self.tries(attempt.id).filter(|earlier| earlier.session.is_some()).collect();
                attempts.reverse();
                let tries = attempts.chunk_by(|_, later| later.start.resumes.is_some());
                tries.map(|one| one.iter().map(|part| part.start.log.clone()).collect()).collect()
            });
        }
        logs
    }
}
