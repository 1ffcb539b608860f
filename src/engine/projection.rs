//! The history as clients see it: `state.json`, snapshots, transitions and the checkpoint list.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::attempt::Attempt;
use super::branches::BranchFact;
use super::fact::{AttemptStep, Fact, Slot, Verdict};
use super::history::History;
use super::route::Route;
use crate::hank::plan::Pool;
use crate::protocol::{
    Change, CheckpointType, CodonRecord, CodonStatus, FileAccess, LastStatus, ListedCheckpoint,
    MoveMetadata, PlanEntry, PlanLoopContext, ResultingState, RunId, RunRecord, SentinelsRecord,
    Snapshot, StateFile, StateTransition, Transition, TransitionData,
};

/// Clients expect a `claudePid`. This is above any real pid, so it can never be used to signal an
/// unrelated process.
const NO_PID: u32 = 9_999_999;

pub fn state_file(history: &History, route: &Route, execution: &Path) -> StateFile {
    let mut runs: Vec<_> = (history.runs.iter())
        .map(|run| RunRecord {
            run_id: run.id.clone(),
            run_folder: execution.join(run.id.folder()),
            git_branch: run.id.branch(),
            starting_conditions: run.conditions.clone(),
            codons: Vec::new(),
            status: run.status,
            start_time: run.started,
            server_pid: run.pid,
            end_time: run.ended,
        })
        .collect();
    for attempt in &history.attempts {
        runs[attempt.run].codons.push(record(attempt));
    }
    runs.reverse();
    StateFile {
        runs,
        current_run_id: history.current_run().map(|run| run.id.clone()),
        execution_plan: route
            .slots(history)
            .into_iter()
            .map(|slot| plan_entry(route, slot))
            .collect(),
    }
}

/// With the newest `limit` ended attempts of the current line.
pub fn snapshot(
    history: &History,
    limit: usize,
    running: Duration,
    recent_file: Option<FileAccess>,
) -> Snapshot {
    Snapshot {
        current_codon: history.head().filter(|head| head.ending.is_none()).map(record),
        completed_codons: history
            .line()
            .filter(|attempt| attempt.ending.is_some())
            .take(limit)
            .map(record)
            .collect(),
        file_tree: Vec::new(),
        total_cost: history.ledger.agents,
        total_time: running.as_millis(),
        recent_file_access: recent_file,
        is_rolling_back: false,
    }
}

/// Newest first, of one run or of all.
pub fn checkpoints(history: &History, run: Option<&RunId>) -> Vec<ListedCheckpoint> {
    let line: HashSet<_> = history.line().map(|attempt| attempt.id).collect();
    let attempts = history
        .attempts
        .iter()
        .rev()
        .filter(|attempt| run.is_none_or(|id| history.run_of(attempt).id == *id));
    attempts
        .flat_map(|attempt| {
            let rolled_back = !line.contains(&attempt.id);
            attempt.checkpoints().rev().map(move |(kind, sha)| ListedCheckpoint {
                codon_id: attempt.codon_id(),
                codon_name: attempt.start.name.clone(),
                checkpoint_type: kind,
                sha: sha.clone(),
                status: attempt.status,
                rolled_back,
                timestamp: match &attempt.ending {
                    Some((ended, _)) if kind != CheckpointType::RigSetup => *ended,
                    _ => attempt.started,
                },
            })
        })
        .collect()
}

impl History {
    /// The transition that announces `fact`, which must be the last one applied.
    pub fn transition(&self, fact: &Fact, execution: &Path) -> Option<StateTransition> {
        let run = self.runs.last()?;
        let (attempt, change) = match fact {
            Fact::RunStarted { conditions, .. } => (
                None,
                Change::RunStarted {
                    run_folder: execution.join(run.id.folder()),
                    git_branch: run.id.branch(),
                    starting_conditions: conditions.clone(),
                    server_pid: run.pid,
                },
            ),
            Fact::Message(_)
            | Fact::OutOfDate(_)
            | Fact::Concluded(_)
            | Fact::Paused(_)
            | Fact::Frozen(_)
            | Fact::Forked
            | Fact::AliveUntil(_) => {
                return None;
            }
            Fact::RunCompleted => (None, Change::RunCompleted { outcome: run.outcome.clone() }),
            Fact::RunFailed => (None, Change::RunFailed { outcome: run.outcome.clone() }),
            Fact::RunCrashed => {
                let status = self.of_current_run().next().map(|last| match last.verdict() {
                    Some(Verdict::Interrupted(_)) => last.previous_status,
                    _ => last.status,
                });
                let last_codon_status = status.map_or(LastStatus::Unknown, LastStatus::Known);
                (None, Change::RunCrashed { detected_at: run.ended?, last_codon_status })
            }
            Fact::AttemptStarted(start) => (
                self.attempts.last(),
                Change::CodonStarted { loop_context: start.slot.within.clone() },
            ),
            Fact::Attempt { attempt, step } => {
                (Some(&self[*attempt]), change(&self[*attempt], step, &run.id)?)
            }
            Fact::RollbackBegan { .. }
            | Fact::Decided(_)
            | Fact::Workspace(_)
            | Fact::OutputDirectory(_) => return None,
        };
        let codon_id = attempt.map(Attempt::codon_id);
        let current = self.current_run();
        Some(StateTransition {
            transition_type: change.name(),
            run_id: run.id.clone(),
            codon_id: codon_id.clone(),
            transition: Transition {
                name: change.name(),
                data: TransitionData { run_id: run.id.clone(), codon_id, change },
            },
            resulting_state: ResultingState {
                current_run_id: current.map(|run| run.id.clone()),
                run_count: self.runs.len(),
                total_cost: self.ledger.agents,
                current_run_cost: current.map_or(0.0, |run| run.cost),
            },
        })
    }
}

fn change(attempt: &Attempt, step: &AttemptStep, run: &RunId) -> Option<Change> {
    let moved = |metadata| Change::CodonTransitioned {
        from: attempt.previous_status,
        to: attempt.status,
        metadata: Box::new(metadata),
    };
    let checkpoint = |checkpoint_type, sha: &_| Change::CheckpointCreated {
        checkpoint_type,
        sha: Clone::clone(sha),
        branch: run.branch(),
    };
    let nothing = MoveMetadata::default();
    Some(match step {
        AttemptStep::Tracking(_)
        | AttemptStep::SessionReplaced(_)
        | AttemptStep::Printed(_)
        | AttemptStep::Answered(_)
        | AttemptStep::Verified(_)
        | AttemptStep::RepairAsked(_)
        | AttemptStep::WroteData(_)
        | AttemptStep::AwaitingQuota(_)
        | AttemptStep::SideSpent(_)
        | AttemptStep::Said(_)
        | AttemptStep::Counted { .. }
        | AttemptStep::Delivering
        | AttemptStep::Placed(_)
        | AttemptStep::DeliveryFailed(_)
        | AttemptStep::Delivered
        | AttemptStep::PromptsSent(_)
        | AttemptStep::LimitedBy(_)
        | AttemptStep::Reopened(_)
        | AttemptStep::BasisFound(_)
        | AttemptStep::Kept(_)
        | AttemptStep::KeptDespite(_)
        | AttemptStep::LoopChecked { .. }
        | AttemptStep::Finalized { .. } => return None,
        // Clients take a record with a final status to be closed.
        AttemptStep::Sentinels(_) if attempt.status.is_final() => return None,
        AttemptStep::Sentinels(states) => Change::SentinelStatesUpdated {
            sentinel_states: states.clone(),
            total_cost: sentinel_cost(attempt),
        },
        AttemptStep::DrainingSentinels => moved(MoveMetadata {
            sentinel_count: Some(attempt.sentinels.len()),
            sentinel_ids: Some(
                attempt.sentinels.iter().map(|sentinel| sentinel.id.clone()).collect(),
            ),
            ..nothing
        }),
        AttemptStep::Starting => {
            moved(MoveMetadata { checkpoint_sha: attempt.rig_checkpoint.clone(), ..nothing })
        }
        AttemptStep::Launched { previous_session, .. } => moved(MoveMetadata {
            claude_pid: Some(NO_PID),
            claude_log_path: Some(attempt.start.log.clone()),
            previous_session_id: previous_session.clone(),
            ..nothing
        }),
        AttemptStep::SessionOpened(_) | AttemptStep::WorkBegan(_) => {
            moved(MoveMetadata { claude_session_id: attempt.session_id().cloned(), ..nothing })
        }
        AttemptStep::Spent { cost, tokens, .. } => {
            Change::CostsIncremented { cost_delta: *cost, tokens_delta: *tokens }
        }
        AttemptStep::Branches(fact) => match **fact {
            BranchFact::Spent { cost, tokens, .. } => {
                Change::CostsIncremented { cost_delta: cost, tokens_delta: tokens }
            }
            _ => return None,
        },
        AttemptStep::Replied => Change::AssistantMessageCountUpdated { new_count: attempt.replies },
        AttemptStep::Totalled { cost, tokens } => {
            Change::CodonFinalCostSet { final_cost: *cost, final_tokens: *tokens }
        }
        AttemptStep::Extended => {
            Change::ExtensionCountUpdated { extension_count: attempt.progress.extensions }
        }
        AttemptStep::Checkpointed { kind, sha } => checkpoint(*kind, sha),
        AttemptStep::ExitSaved(sha) => checkpoint(CheckpointType::Skipped, sha),
        AttemptStep::Ended(ending) => {
            let during = |status| (attempt.status == status).then_some(attempt.previous_status);
            moved(MoveMetadata {
                exit_code: Some(ending.exit_code),
                result_message_received: Some(ending.result_received),
                checkpoint_sha: attempt.final_checkpoint.clone(),
                context_exceeded: Some(ending.context_exceeded),
                extension_count: Some(attempt.progress.extensions),
                budget_exceeded: ending.budget_exceeded,
                failed_during: during(CodonStatus::Failed),
                failure_reason: ending.verdict.failure().cloned(),
                skipped_during: during(CodonStatus::Skipped),
                ..nothing
            })
        }
    })
}

fn record(attempt: &Attempt) -> CodonRecord {
    let is = |status| attempt.status == status;
    let (completed, failed, skipped) =
        (is(CodonStatus::Completed), is(CodonStatus::Failed), is(CodonStatus::Skipped));
    let launched = attempt.limits.is_some();
    let in_session = attempt.session_id().is_some() || completed;
    let counting = in_session && !failed && !skipped;
    let ending = attempt.ending();
    let checkpoint = |requested: bool| attempt.final_checkpoint.clone().filter(|_| requested);
    CodonRecord {
        codon_id: attempt.codon_id(),
        start_time: attempt.started,
        status: attempt.status,
        loop_context: attempt.slot().within.clone(),
        rig_setup_checkpoint: attempt.rig_checkpoint.clone(),
        sentinels: (!attempt.sentinels.is_empty()).then(|| SentinelsRecord {
            loaded: ending.is_none().then(|| attempt.sentinels.clone()),
            executed: ending.is_some().then(|| attempt.sentinels.clone()),
            total_cost: sentinel_cost(attempt),
        }),
        claude_pid: launched.then_some(NO_PID),
        claude_log_path: launched.then(|| attempt.start.log.clone()),
        previous_session_id: attempt.previous_session.clone(),
        claude_session_id: attempt.session_id().cloned(),
        current_cost: counting.then_some(attempt.cost),
        current_tokens: counting.then_some(attempt.tokens),
        assistant_message_count: (in_session && !failed).then_some(attempt.replies),
        extension_count: (in_session && !skipped).then_some(attempt.progress.extensions),
        end_time: attempt.ending.as_ref().map(|(ended, _)| *ended),
        exit_code: ending.filter(|_| !skipped).map(|ending| ending.exit_code),
        final_cost: completed.then_some(attempt.cost),
        final_tokens: completed.then_some(attempt.tokens),
        result_message_received: ending.filter(|_| completed).map(|ending| ending.result_received),
        completion_checkpoint: checkpoint(completed),
        budget_exceeded: ending.and_then(|ending| ending.budget_exceeded),
        failed_during: failed.then_some(attempt.previous_status),
        failure_reason: attempt.verdict().and_then(Verdict::failure).cloned(),
        error_checkpoint: checkpoint(failed),
        skipped_during: skipped.then_some(attempt.previous_status),
        skip_checkpoint: checkpoint(skipped),
        partial_cost: (failed || skipped).then_some(attempt.cost),
        partial_tokens: (failed || skipped).then_some(attempt.tokens),
    }
}

fn sentinel_cost(attempt: &Attempt) -> f64 {
    attempt.sentinels.iter().map(|sentinel| sentinel.total_cost).sum()
}

fn plan_entry(route: &Route, slot: Slot) -> PlanEntry {
    let place = route.place(&slot);
    let loop_budget = place.innermost().and_then(|it| it.repeated.budget.as_ref()).map(pool_record);
    PlanEntry {
        codon: place.codon.record.clone(),
        codon_id: slot.id(),
        loop_context: slot.within.map(|context| PlanLoopContext { context, loop_budget }),
    }
}

fn pool_record(pool: &Pool) -> serde_json::Value {
    let fields = [
        ("maxDollars", json!(pool.dollars)),
        ("maxTimeSeconds", json!(pool.time.map(|time| time.as_secs_f64()))),
        ("allocation", json!(pool.allocation)),
        ("shares", json!(Some(&pool.shares).filter(|shares| !shares.is_empty()))),
        ("onExceeded", json!(pool.on_exceeded)),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
