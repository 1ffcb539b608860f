//! Makes the [`ExecutionView`] from the history. A running engine and a reader of the log both come
//! here, so they cannot disagree.

use std::collections::HashSet;

use super::Engine;
use super::attempt::{Attempt, DeliveryState};
use super::fact::{Verdict, Verification};
use super::history::History;
use crate::protocol::{
    AttemptView, CheckResults, CodonId, CodonState, CodonView, ExecutionState, ExecutionView,
    RunStatus, Time, Timeline,
};
use crate::support::text::shell_word;

/// What a view needs that the history does not have.
pub struct Viewpoint {
    /// `None` if no process runs the execution. An open run's clock then stops at its last fact.
    pub now: Option<Time>,
    /// The id and the name of each codon of the plan.
    pub planned: Vec<(CodonId, String)>,
    /// `None` if the execution cannot be resumed.
    pub resume_command: Option<String>,
}

impl Attempt {
    pub(super) fn state(&self) -> CodonState {
        let Some(ending) = self.ending() else { return CodonState::Running };
        match (&ending.verdict, &self.delivery) {
            _ if ending.not_run => CodonState::NotRun,
            _ if self.reopened => CodonState::Interrupted,
            (_, DeliveryState::UnderWay) => CodonState::Running,
            (_, DeliveryState::Failed(_)) => CodonState::Undelivered,
            (Verdict::Completed, _) if self.reached_a_limit() && !self.has_answered() => {
                CodonState::StoppedByBudget
            }
            (Verdict::Completed, _) => CodonState::Completed,
            (Verdict::Skipped, _) if self.passed_over().is_some() => CodonState::PassedOver,
            (Verdict::Skipped, _) => CodonState::Skipped,
            (Verdict::Failed(_), _) => CodonState::Failed,
            (Verdict::Ignored(_), _) => CodonState::Ignored,
            (Verdict::Interrupted(_), _) => CodonState::Interrupted,
        }
    }

    /// The state when no process runs the execution.
    pub(super) fn state_when_stopped(&self) -> CodonState {
        match self.state() {
            CodonState::Running if self.ending.is_some() => CodonState::Undelivered,
            CodonState::Running => CodonState::Interrupted,
            state => state,
        }
    }

    /// Why it failed or was interrupted.
    pub(super) fn cause(&self) -> Option<String> {
        self.verdict().and_then(Verdict::failure).map(|failure| failure.message.clone())
    }

    fn state_at(&self, now: Option<Time>) -> CodonState {
        if now.is_some() { self.state() } else { self.state_when_stopped() }
    }

    fn failure(&self) -> Option<String> {
        match &self.delivery {
            DeliveryState::Failed(cause) => Some(cause.clone()),
            _ => self.cause(),
        }
    }

    fn model(&self) -> Option<String> {
        let planned = self.basis.as_ref().filter(|_| self.session.is_some());
        let planned = planned.map(|it| it.model.split_once('/').map_or(&*it.model, |id| id.1));
        self.progress.model.as_deref().or(planned).map(Into::into)
    }

    fn last_message(&self) -> Option<String> {
        // A step with branches prints only their counts, which the view has already.
        let printed = self.progress.printed.as_ref().filter(|_| self.progress.branches.is_none());
        self.progress.said.as_ref().or(printed).cloned()
    }

    fn check_results(&self) -> Option<CheckResults> {
        let (last, earlier) = self.progress.verifications.split_last()?;
        let failures = match last {
            Verification::Ran(failures) => failures.clone(),
            Verification::Broken(error) => vec![error.clone()],
        };
        Some(CheckResults { passed: last.is_pass(), repairs: earlier.len(), failures })
    }
}

impl History {
    /// Fills in `blank`, which has only what the execution's other files say.
    pub fn view(&self, blank: ExecutionView, viewpoint: Viewpoint) -> ExecutionView {
        let Viewpoint { now, planned, resume_command } = viewpoint;
        let (codons, run) = (self.codon_views(now, planned), self.runs.last());
        let is_done = |it: &&CodonView| it.state == CodonState::Completed;
        let view = ExecutionView {
            name: run.and_then(|run| run.about.name.clone()),
            last_active: run.map_or(blank.last_active, |_| self.last_fact),
            cost: self.ledger.total(),
            side_cost: self.ledger.side,
            tokens: self.ledger.tokens,
            seconds: self.run_time(now.unwrap_or(self.last_fact)).as_secs_f64(),
            max_dollars: run.and_then(|run| run.about.max_dollars),
            max_seconds: run.and_then(|run| run.about.max_seconds),
            outputs: self.output_directory.clone().filter(|it| it.files.count > 0),
            last_message: self.line().find_map(|attempt| attempt.progress.said.clone()),
            models: (blank.params.comparison())
                .and_then(|comparison| self.results_by_model(&comparison, &blank.execution)),
            completed_codons: codons.iter().filter(is_done).count(),
            known_codons: codons.len(),
            codons: Some(codons),
            ..blank
        };
        self.with_state(view, now.is_some(), resume_command)
    }

    pub fn timeline(&self, now: Option<Time>) -> Timeline {
        let line: HashSet<_> = self.line().map(|attempt| attempt.id).collect();
        let runs = self.attempts.chunk_by(|one, other| one.run == other.run);
        let attempts = runs.flat_map(|attempts| attempts.iter().enumerate());
        let attempts = attempts.map(|(index, attempt)| AttemptView {
            run_id: self.run_of(attempt).id.clone(),
            index,
            codon_id: attempt.codon_id(),
            name: attempt.start.name.clone(),
            state: attempt.state_at(now),
            rolled_back: !line.contains(&attempt.id),
            started: attempt.started,
            seconds: attempt.duration(now.unwrap_or(self.last_fact)).as_secs_f64(),
            cost: attempt.cost,
            tokens: attempt.tokens.total(),
            failure: attempt.failure(),
            changes: self.changes_up_to(attempt),
            checkpoints: self.checkpoints_of(attempt),
        });
        Timeline { attempts: attempts.collect(), spending: self.ledger.curve.points().to_vec() }
    }

    /// The codons that have an attempt on the current line, oldest first.
    pub fn started_codons(&self) -> Vec<CodonId> {
        self.newest_attempts_in_order().into_iter().map(Attempt::codon_id).collect()
    }

    fn codon_views(&self, now: Option<Time>, planned: Vec<(CodonId, String)>) -> Vec<CodonView> {
        let unstarted = |id: CodonId, name| CodonView {
            name,
            state: self.state_before_start(&id),
            cost: self.ledger.of_codon(&id),
            seconds: 0.0,
            failure: None,
            passed_over: None,
            model: None,
            on_login: None,
            checks: None,
            outputs: None,
            branches: None,
            last_message: None,
            id,
        };
        let until = now.unwrap_or(self.last_fact);
        let started = self.newest_attempts_in_order().into_iter().map(|attempt| CodonView {
            state: attempt.state_at(now),
            seconds: (attempt.progress.used.time + attempt.duration(until)).as_secs_f64(),
            failure: attempt.failure(),
            passed_over: attempt.passed_over().map(|it| it.reason.clone()),
            model: attempt.model(),
            on_login: attempt.session.as_ref().and_then(|it| it.is_on_login.then_some(true)),
            checks: attempt.check_results(),
            outputs: attempt.outputs.clone(),
            branches: (attempt.progress.branches.as_ref())
                .map(|branches| branches.view(now.is_some() && attempt.ending.is_none())),
            last_message: attempt.last_message(),
            ..unstarted(attempt.codon_id(), attempt.start.name.clone())
        });
        let mut codons: Vec<_> = started.collect();
        let ids: HashSet<_> = codons.iter().map(|codon| codon.id.clone()).collect();
        let ahead = planned.into_iter().filter(|(id, _)| !ids.contains(id));
        codons.extend(ahead.map(|(id, name)| unstarted(id, name)));
        codons
    }

    fn with_state(
        &self,
        mut view: ExecutionView,
        has_process: bool,
        resume: Option<String>,
    ) -> ExecutionView {
        let process = view.process.take();
        let watch = if process.is_some_and(|it| it.port.is_some()) { "--attach" } else { "--view" };
        match (self.outcome(), self.runs.last().map(|run| run.status)) {
            (Some(outcome), _) => {
                let outcome = match &resume {
                    Some(command) => outcome.with_resume_command(command),
                    None => outcome,
                };
                ExecutionView {
                    state: ExecutionState::Ended(outcome.state),
                    exit_code: Some(outcome.exit_code),
                    reason: outcome.reason,
                    choices: outcome.choices,
                    command: outcome.command,
                    advice: outcome.advice,
                    branch: outcome.branch,
                    ..view
                }
            }
            (None, None) => ExecutionView { state: ExecutionState::New, command: resume, ..view },
            (None, Some(RunStatus::Running)) if has_process => ExecutionView {
                state: ExecutionState::Running,
                command: Some(format!("hankweave {watch} -e {}", shell_word(&view.execution))),
                process,
                ..view
            },
            (None, _) => {
                let last = self.of_current_run().next();
                let open = last.filter(|it| it.state_when_stopped() == CodonState::Interrupted);
                let during = open.map(|it| format!(" during codon {},", it.codon_id()));
                let during = during.unwrap_or_default();
                ExecutionView {
                    state: ExecutionState::Crashed,
                    reason: Some(format!("Its process ended{during} without closing the run.")),
                    command: resume,
                    ..view
                }
            }
        }
    }
}

impl Engine {
    /// As [`History::view`], by this engine's plan and clock.
    pub fn view(&self, blank: ExecutionView) -> ExecutionView {
        let named = |slot| (super::Slot::id(&slot), self.route.place(&slot).codon.name.clone());
        let viewpoint = Viewpoint {
            now: self.clock(),
            planned: self.route.slots(&self.history).into_iter().map(named).collect(),
            resume_command: self.options.resume_command.clone(),
        };
        self.history.view(blank, viewpoint)
    }

    pub fn timeline(&self) -> Timeline {
        self.history.timeline(self.clock())
    }

    /// `None` once the run is over.
    fn clock(&self) -> Option<Time> {
        self.outcome.is_none().then_some(self.now)
    }
}
