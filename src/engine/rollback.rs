//! Rolls back to a checkpoint: plans how the files are restored, and opens the run that continues
//! from there.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use super::attempt::Attempt;
use super::commands::Refusal;
use super::delivery::AfterDelivery;
use super::fact::{AttemptId, Cursor, Destination, Position};
use super::{
    Activity, Done, Engine, Exit, Fact, Job, Recovery, RestoreJob, RestoreScope, RestoreTarget,
    UndoneAttempt,
};
use crate::hank::plan::RigStep;
use crate::protocol::{
    CheckpointType, CodonId, ContinuationReason, ErrorCode, ErrorData, EventBody, IdleReason,
    Request, RunId, RunSource, Severity, Sha, StartingConditions, Time,
};

pub struct Rollback {
    destination: Destination,
    requester: Requester,
    /// Known once the workspace is saved.
    target: Option<RestoreTarget>,
}

pub enum Requester {
    Startup,
    CommandLine,
    Client { request: Request, restart: bool },
}

impl Engine {
    pub(super) fn roll_back(&mut self, destination: Destination, requester: Requester) {
        let target = self.commit_of(&destination);
        let baselines = self
            .undone(&destination)
            .filter_map(|attempt| attempt.tracking.as_ref()?.baseline.clone());
        let baselines: Vec<_> = baselines.collect();
        let rewind_plan = self.images().rewind_plan(&destination);
        let needed = match (&rewind_plan, &requester) {
            (Some(_), Requester::Startup) => Vec::new(),
            (Some(_), _) => target.iter().cloned().collect(),
            (None, _) => baselines.iter().chain(&target).cloned().collect(),
        };
        let tip = self.history.head().and_then(|head| head.tip.clone());
        let reason = match requester {
            Requester::Startup => "startup recovery",
            _ => "rollback",
        };
        self.start_job(Job::SaveRecovery {
            recorded: baselines.into_iter().chain(target).chain(tip).collect(),
            needed,
            rewind: rewind_plan.map(|rewind_plan| rewind_plan.files),
            reason: reason.into(),
        });
        self.activity = Activity::RollingBack(Rollback { destination, requester, target: None });
    }

    pub(super) fn rollback_job_done(&mut self, rollback: Rollback, done: Done) {
        match done {
            Done::SaveRecovery(Ok(recovery)) => self.restore(rollback, recovery),
            Done::SaveRecovery(Err(error)) => {
                self.rollback_refused(rollback.requester, &error.to_string())
            }
            Done::Restore(Ok(())) => self.restored(rollback),
            // The files are half restored. The rollback stays pending, and the next start finishes
            // it.
            Done::Restore(Err(error)) => self.stop_recovery(&error.to_string()),
            done => unreachable!("{done:?} does not answer a rollback's job"),
        }
    }

    pub(super) fn conditions_at(
        &self,
        cursor: Cursor,
        reason: ContinuationReason,
    ) -> StartingConditions {
        let Some(id) = cursor.attempt() else { return StartingConditions::Fresh };
        let attempt = &self.history[id];
        let source = RunSource {
            run_id: self.history.run_of(attempt).id.clone(),
            after_codon: (cursor != Cursor::Prepared(id)).then(|| attempt.codon_id()),
            checkpoint_sha: self
                .commit_of(&Destination::Checkpoint(cursor))
                .unwrap_or_else(|| "".into()),
        };
        StartingConditions::Continuation { source, reason: Some(reason) }
    }

    fn commit_of(&self, destination: &Destination) -> Option<Sha> {
        match *destination {
            Destination::Recovery(ref sha) => Some(sha.clone()),
            Destination::Checkpoint(Cursor::Prepared(id)) => {
                self.history[id].rig_checkpoint.clone()
            }
            Destination::Checkpoint(cursor) => self.history[cursor.attempt()?].files.clone(),
        }
    }

    fn position_at(&self, destination: &Destination) -> Position {
        match *destination {
            Destination::Recovery(ref requested) => {
                let recovery = self.history.recoveries.iter().rfind(|(sha, _)| sha == requested);
                recovery.map(|(_, position)| position.clone()).unwrap_or_default()
            }
            Destination::Checkpoint(cursor @ Cursor::Prepared(id)) => {
                Position { head: self.history[id].parent, cursor }
            }
            Destination::Checkpoint(cursor) => Position { head: cursor.attempt(), cursor },
        }
    }

    /// The attempts whose files stay.
    fn kept(&self, destination: &Destination) -> impl Iterator<Item = &Attempt> {
        self.history.line_from(match destination {
            Destination::Checkpoint(cursor) => cursor.attempt(),
            Destination::Recovery(_) => self.files_head(),
        })
    }

    /// The newest attempt whose work is in the workspace.
    pub(super) fn files_head(&self) -> Option<AttemptId> {
        match self.history.position.cursor {
            Cursor::Prepared(id) => Some(id),
            _ => self.history.position.head,
        }
    }

    /// Newest first. A recovery snapshot holds every file, so it needs no attempt undone.
    fn undone(&self, destination: &Destination) -> impl Iterator<Item = &Attempt> {
        let kept: HashSet<_> = self.kept(destination).map(|attempt| attempt.id).collect();
        self.history
            .line_from(self.files_head())
            .take_while(move |attempt| !kept.contains(&attempt.id))
    }

    /// When rig commands ran: those that led to `destination`, and all others.
    fn rig_times(&self, destination: &Destination) -> [Vec<Range<Time>>; 2] {
        let Position { head, cursor } = self.position_at(destination);
        let mut kept = HashSet::new();
        for id in self.history.line_from(head).map(|attempt| attempt.id).chain(cursor.attempt()) {
            kept.extend(std::iter::successors(Some(id), |&id| self.history[id].start.prepared_by));
        }
        let mut times = [Vec::new(), Vec::new()];
        for attempt in &self.history.attempts {
            let place = self.route.find(attempt.slot());
            if place.is_some_and(|place| place.codon.rig.iter().any(RigStep::is_command)) {
                // A crash leaves no record of when a rig ended.
                let next = self.history.attempts.get(attempt.id.0 + 1).map(|next| next.started);
                let ended = attempt.launched.or(next).unwrap_or(self.now);
                times[usize::from(!kept.contains(&attempt.id))].push(attempt.started..ended);
            }
        }
        times
    }

    fn restore(&mut self, mut rollback: Rollback, recovery: Recovery) {
        let destination = &rollback.destination;
        let reason = if matches!(rollback.requester, Requester::Startup) {
            "startup recovery"
        } else {
            "rollback"
        };
        self.notice(format!(
            "Recovery snapshot: work tree saved to {} ({}) before {reason}",
            recovery.branch, recovery.sha
        ));

        let target = self.restore_target(&rollback, &recovery);
        let supplied: HashSet<&PathBuf> =
            self.kept(destination).flat_map(|kept| &kept.start.rig_targets).collect();
        let is_shared = |path: &PathBuf| {
            supplied.iter().any(|kept| kept.starts_with(path) || path.starts_with(kept))
        };
        let undone: Vec<_> = (self.undone(destination))
            .map(|attempt| UndoneAttempt {
                codon: attempt.codon_id(),
                name: attempt.start.name.clone(),
                checkpoint: attempt
                    .checkpoints()
                    .next_back()
                    .map(|(kind, sha)| (kind, sha.clone())),
                rig_targets: attempt
                    .start
                    .rig_targets
                    .iter()
                    .filter(|path| !is_shared(path))
                    .cloned()
                    .collect(),
                tracking: attempt.tracking.clone(),
            })
            .collect();
        let [rigs_kept, rigs_undone] = self.rig_times(destination);
        // Going back to an attempt's rig also abandons what was archived when that attempt ended.
        let own_end = match *destination {
            Destination::Checkpoint(Cursor::Prepared(id)) => {
                self.history[id].final_checkpoint.clone()
            }
            _ => None,
        };
        let abandoned = self
            .undone(destination)
            .filter_map(|attempt| attempt.final_checkpoint.clone())
            .chain(own_end)
            .collect();

        self.record(Fact::RollbackBegan {
            recovery: recovery.sha.clone(),
            destination: destination.clone(),
            requested: !matches!(rollback.requester, Requester::Startup)
                || self.options.from.is_some(),
        });
        self.emit(EventBody::RollbackStarted {
            from_run: self.newest_run(),
            from_codon: self.history.head().map_or_else(|| target.codon.clone(), Attempt::codon_id),
            to_codon: target.codon.clone(),
            to_checkpoint: target.sha.clone(),
            checkpoint_type: target.kind.clone(),
            codons_to_process: undone.iter().map(|step| step.codon.clone()).collect(),
        });
        let undo_key = self
            .history
            .recoveries
            .last()
            .map_or_else(|| recovery.sha.clone(), |(sha, _)| sha.clone());
        rollback.target = Some(target.clone());
        self.start_job(Job::Restore(Box::new(RestoreJob {
            rewind_plan: self.images().rewind_plan(&rollback.destination),
            recovery,
            undo_key,
            undone,
            rigs_undone,
            rigs_kept,
            abandoned,
            target,
        })));
        self.activity = Activity::RollingBack(rollback);
    }

    fn restore_target(&self, rollback: &Rollback, recovery: &Recovery) -> RestoreTarget {
        let destination = &rollback.destination;
        let cursor = self.position_at(destination).cursor;
        let owner = cursor.attempt().map(|id| &self.history[id]);
        let kind = match (destination, cursor, owner.and_then(Attempt::verdict)) {
            (Destination::Recovery(_), ..) => "recovery".to_owned(),
            (_, Cursor::Prepared(_), _) => CheckpointType::RigSetup.to_string(),
            (_, _, Some(verdict)) => verdict.checkpoint_type().to_string(),
            (_, _, None) => "start".to_owned(),
        };
        let scope = match destination {
            Destination::Recovery(_) => RestoreScope::Everything,
            Destination::Checkpoint(_) => RestoreScope::Tracked {
                patterns: owner.map(|owner| owner.patterns.clone()).unwrap_or_default(),
                rearchive: matches!(rollback.requester, Requester::Startup),
            },
        };
        let named = owner.or_else(|| self.history.line().last());
        RestoreTarget {
            codon: named.map_or_else(|| CodonId::from(""), Attempt::codon_id),
            name: named.map(|attempt| attempt.start.name.clone()).unwrap_or_default(),
            sha: self.commit_of(destination).unwrap_or_else(|| recovery.initial.clone()),
            kind,
            scope,
        }
    }

    fn restored(&mut self, Rollback { destination, requester, target }: Rollback) {
        let RestoreTarget { codon, name, kind, sha, .. } = target.expect("a restore has a target");
        let from_run = self.newest_run();
        self.continue_from(&destination);
        let restart = match requester {
            Requester::Startup => self.options.autostart,
            Requester::CommandLine => false,
            Requester::Client { restart, .. } => restart,
        };
        self.effects
            .push(super::Effect::Tell(format!("Rolled back to {codon} ({kind}, {sha:.8})")));
        self.emit(EventBody::RollbackCompleted {
            from_run,
            to_run: self.newest_run(),
            checkpoint: sha,
            codon_id: codon,
            codon_name: name,
            checkpoint_type: kind,
            auto_restart: restart,
        });
        self.emit_snapshot();
        match requester {
            _ if self.shutdown.is_some() => self.finish_shutdown(),
            Requester::Startup => self.begin(),
            Requester::CommandLine if self.has_next_step() => self.shut_down(Exit::RolledBack),
            Requester::CommandLine => self.after_outputs(AfterDelivery::Exit),
            _ if !self.has_next_step() => self.after_outputs(AfterDelivery::AwaitAfterRollback),
            _ if restart => self.advance(),
            _ => self.announce_idle(
                IdleReason::RollbackCompleted,
                "Rollback completed. Use 'codon.next' to continue.",
            ),
        }
    }

    fn continue_from(&mut self, destination: &Destination) {
        if self.history.current_run().is_some() {
            self.record(Fact::RunCompleted);
        }
        let position = self.position_at(destination);
        self.open_run(self.conditions_at(position.cursor, ContinuationReason::Rollback), position);
    }

    /// Reports a rollback that failed before it changed any file.
    fn rollback_refused(&mut self, requester: Requester, error: &str) {
        match requester {
            _ if self.shutdown.is_some() => self.finish_shutdown(),
            Requester::Client { request, .. } => {
                self.refuse(
                    &request,
                    Refusal::new(ErrorCode::RollbackFailed, format!("Rollback failed: {error}")),
                );
            }
            Requester::CommandLine => self.refuse_start(format!("Rollback failed: {error}")),
            Requester::Startup => self.stop_recovery(&format!(
                "{error}. No file has changed. --from an earlier codon needs other saved files, \
                 and --start-new needs none"
            )),
        }
    }

    fn stop_recovery(&mut self, error: &str) {
        let message = format!("Recovery stopped: {error}");
        let severity = Some(Severity::Fatal);
        self.emit(EventBody::Error(ErrorData {
            message: message.clone(),
            fatal: true,
            severity,
            ..ErrorData::default()
        }));
        self.fail_run(Exit::Failed(message));
    }

    fn newest_run(&self) -> RunId {
        self.history.runs.last().expect("there is a run to roll back").id.clone()
    }
}
