//! The one place that decides how a run ended.

use std::path::{Path, PathBuf};

use super::attempt::Attempt;
use super::edits::Outdated;
use super::fact::{Answer, Pause, PlanChange, Verdict, Verification};
use super::history::History;
use super::route::{InLoop, Place};
use super::{Engine, Exit};
use crate::hank::plan::{OnExceeded, Termination};
use crate::protocol::{Choices, Remedy, RunOutcome, RunState, RunStatus};

/// The most codons that a list in the outcome's reason names.
const MOST_NAMED: usize = 5;

/// Work that the run has passed and not done.
struct Shortfall {
    sentence: String,
    remedy: Remedy,
}

impl Engine {
    /// The run's outcome if the process ends now, for this reason.
    pub(super) fn outcome_for(&self, exit: &Exit) -> RunOutcome {
        let resumable =
            |state, reason: &str| RunOutcome::new(state, Some(reason.into()), Some(Remedy::Resume));
        let is_delivered = || !self.needs_delivery() && !self.needs_git_branch();
        let at_end =
            || (self.is_finished() && is_delivered()).then(|| self.outcome_of_whole_plan());
        let outcome = match exit {
            Exit::Completed | Exit::NothingToDo => self.outcome_of_whole_plan(),
            Exit::StoppedByClient => at_end()
                .unwrap_or_else(|| resumable(RunState::Stopped, "A client stopped the run.")),
            // A rollback is never reported as incomplete or failed, whatever its target lacks.
            Exit::RolledBack => at_end()
                .filter(|end| end.state == RunState::Completed)
                .unwrap_or_else(|| resumable(RunState::Stopped, "The execution was rolled back.")),
            Exit::Interrupted { signal } => at_end().unwrap_or_else(|| RunOutcome {
                exit_code: 128 + signal,
                ..resumable(RunState::Interrupted, &format!("Signal {signal} ended the run."))
            }),
            Exit::Paused(pause) => paused(pause),
            Exit::Failed(cause) => {
                RunOutcome::new(RunState::Failed, Some(cause.clone()), Some(self.failure_remedy()))
            }
            Exit::OutputsLost { state, codon, cause } => {
                RunOutcome::new(*state, Some(cause.clone()), Some(Remedy::RunFrom(codon.clone())))
            }
        };
        let choices = self.history.choices();
        let reason = outcome.reason.clone().or_else(|| describe_choices(&choices));
        let outcome = self.with_git_branch(RunOutcome { choices, reason, ..outcome });
        match &self.options.resume_command {
            Some(command) => outcome.with_resume_command(command),
            None => outcome,
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.outcome_of_whole_plan().state == RunState::Completed
    }

    fn outcome_of_whole_plan(&self) -> RunOutcome {
        let newest = self.history.newest_attempts();
        let slots = self.route.slots(&self.history);
        let of_slots = slots.iter().filter_map(|slot| match newest.get(&slot.id()) {
            Some(attempt) => self.shortfall(attempt, self.route.place(slot)),
            None => Some(Shortfall {
                sentence: format!("Codon {} never ran.", slot.id()),
                remedy: Remedy::Resume,
            }),
        });
        // A client's undo can restore results that this start rolled back as out of date.
        // Iterations that were added to a loop are checked here too, since `slots` lacks them.
        let is_unlisted =
            |it: &Outdated| it.is_an_edit() || slots.iter().all(|slot| slot.id() != it.codon);
        let outdated = (self.outdated().into_iter().filter(is_unlisted))
            .map(|it| Shortfall { sentence: it.to_string(), remedy: Remedy::Resume });
        let data = (self.data_change.iter())
            .map(|name| Shortfall { sentence: data_changed(name), remedy: Remedy::AcceptData });
        outcome_at_end(data.chain(of_slots).chain(outdated).collect())
    }

    /// Only warns, since the user may well accept the results.
    pub(super) fn note_data_change(&mut self, name: Option<PathBuf>) {
        if let Some(name) = name.as_ref().filter(|_| self.data_change.is_none()) {
            self.notice(data_changed(name));
        }
        self.data_change = name;
    }

    fn shortfall(&self, attempt: &Attempt, place: Place<'_>) -> Option<Shortfall> {
        let id = attempt.codon_id();
        // Half of a command's work is no result, whatever the hank says of its agents'.
        let is_half_run = place.codon.agent().is_none() && was_cut(attempt, place);
        let accepts_limits = attempt.kept_despite.contains(&PlanChange::LimitRaised)
            || (place.codon.caps.on_exceeded == Some(OnExceeded::Complete) && !is_half_run);
        let passed_checks = attempt.progress.verifications.last().map(Verification::is_pass);
        let passed_own_checks = passed_checks == Some(true) && !place.codon.checks.is_empty();
        let cut_loop = cut_loop(attempt, place);
        // In a later iteration every codon of the loop has had its turn.
        let is_first_turn = cut_loop.or(place.innermost()).is_none_or(|it| it.iteration == 0);

        let sentence = if attempt.handed_on_sample().is_some() {
            let sentence = format!("Step {id} has run only a sample of its items.");
            return Some(Shortfall { sentence, remedy: Remedy::Resume });
        } else if attempt.was_not_run() && (is_first_turn || cut_loop.is_none()) {
            format!("Codon {id} did not run, because no budget was left for it.")
        } else if !attempt.was_not_run() && !attempt.has_a_result() {
            let remedy =
                if attempt.accepted { Remedy::RunFrom(id.clone()) } else { Remedy::Resume };
            let cause = attempt.cause().map_or(".".into(), |cause| format!(": {cause}"));
            return Some(Shortfall {
                sentence: format!("Codon {id} did not finish{cause}"),
                remedy,
            });
        } else if was_cut(attempt, place) && passed_checks == Some(false) {
            format!("Codon {id} reached its limit before it had written its outputs.")
        } else if was_cut(attempt, place) && !accepts_limits && !passed_own_checks {
            format!("Codon {id} was cut short by its limit.")
        } else {
            let InLoop { repeated, iteration, index } = cut_loop?;
            match repeated.items.get(index + 1).filter(|_| is_first_turn) {
                Some(next) => format!(
                    "Codon {} never ran, because loop {} reached its limit.",
                    next.id(),
                    repeated.id
                ),
                None if accepts_limits => return None,
                None => format!(
                    "Loop {} was cut short by a limit in iteration {iteration}.",
                    repeated.id
                ),
            }
        };
        // Format 1 did not record the limit, so a resume could not tell that it was raised.
        let remedy =
            if attempt.bounds.is_some() { Remedy::RaiseLimit } else { Remedy::RunFrom(id) };
        Some(Shortfall { sentence, remedy })
    }

    fn failure_remedy(&self) -> Remedy {
        let failed = self.history.head().filter(|head| head.has_failed());
        let has_a_conversation =
            failed.is_some_and(|it| self.history.conversation(it.id).is_some());
        match failed.and_then(Attempt::ending) {
            Some(ending) if let Some(exceeded) = ending.budget_exceeded => {
                match self.ceiling_hit() {
                    Some(_) => Remedy::RaiseCeiling(exceeded.currency),
                    None => Remedy::RaiseLimit,
                }
            }
            Some(ending) if ending.keeps_work && has_a_conversation => Remedy::ResumeOrRestart,
            _ => Remedy::Resume,
        }
    }
}

/// Whether a limit ended the agent's work while it had more to do.
pub(super) fn was_cut(attempt: &Attempt, place: Place<'_>) -> bool {
    let progress = &attempt.progress;
    let could_extend = progress.answer == Some(Answer::Whole)
        && progress.repairs == 0
        && place.codon.extension.as_ref().is_some_and(|it| progress.extensions < it.max);
    attempt.succeeded() && attempt.reached_a_limit() && (!attempt.has_answered() || could_extend)
}

/// The outermost of the attempt's loops that a limit ended while it had more to run.
pub(super) fn cut_loop<'plan>(attempt: &Attempt, place: Place<'plan>) -> Option<InLoop<'plan>> {
    let has_more = |it: &InLoop<'_>| match it.repeated.until {
        Termination::Iterations(_) => {
            !it.is_last_item() || !it.in_last_iteration() || attempt.was_not_run()
        }
        Termination::ContextExceeded => !attempt.ending().is_some_and(|it| it.context_exceeded),
        // It ends only with its command's success.
        Termination::CommandSucceeds { .. } => false,
    };
    let is_limited = attempt.reached_a_limit() || attempt.bounds.is_some();
    place.loops().into_iter().rev().take(attempt.loops_left).rfind(|it| is_limited && has_more(it))
}

fn data_changed(name: &Path) -> String {
    format!("The data changed during the run (see {name:?}), so the results may be out of date.")
}

fn outcome_at_end(shortfalls: Vec<Shortfall>) -> RunOutcome {
    let Some(first) = shortfalls.first() else {
        return RunOutcome::new(RunState::Completed, None, None);
    };
    let reason = listed(shortfalls.iter().map(|it| &*it.sentence), " ");
    RunOutcome::new(RunState::Incomplete, Some(reason), Some(first.remedy.clone()))
}

fn paused(pause: &Pause) -> RunOutcome {
    let remedy = match pause {
        Pause::Limit { ceiling: Some(currency), .. } => Remedy::RaiseCeiling(*currency),
        Pause::Limit { .. } => Remedy::RaiseLimit,
        Pause::Unapproved(codon) => Remedy::Approve(codon.clone()),
        Pause::Unpriced(..) | Pause::Asked { .. } | Pause::Sampled(_) => Remedy::Resume,
        Pause::RerunInDoubt(_) => Remedy::RerunOrKeep,
    };
    RunOutcome::new(RunState::Paused, Some(pause.to_string()), Some(remedy))
}

fn describe_choices(Choices { skipped, ignored, kept }: &Choices) -> Option<String> {
    let kinds =
        [("Skipped", skipped), ("Failed and ignored", ignored), ("Kept despite edits", kept)];
    (kinds.into_iter().filter(|(_, codons)| !codons.is_empty()))
        .map(|(kind, codons)| format!("{kind}: {}.", listed(codons.iter().map(|id| &**id), ", ")))
        .reduce(|all, one| format!("{all} {one}"))
}

pub(super) fn listed<'a>(items: impl ExactSizeIterator<Item = &'a str>, separator: &str) -> String {
    let more = items.len().saturating_sub(MOST_NAMED);
    let named = items.take(MOST_NAMED).collect::<Vec<_>>().join(separator);
    if more == 0 { named } else { format!("{named} (and {more} more)") }
}

impl History {
    fn choices(&self) -> Choices {
        let mut choices = Choices::default();
        for attempt in self.newest_attempts_in_order() {
            let list = match attempt.verdict() {
                _ if attempt.passed_over().is_some() => continue,
                Some(Verdict::Skipped) => &mut choices.skipped,
                Some(Verdict::Ignored(_)) if !attempt.was_not_run() => &mut choices.ignored,
                _ if attempt.kept => &mut choices.kept,
                _ => continue,
            };
            list.push(attempt.codon_id());
        }
        choices
    }

    /// The newest run's outcome. `None` while it goes on, and after a crash.
    pub fn outcome(&self) -> Option<RunOutcome> {
        let run = self.runs.last()?;
        // Format 1 and the reference recorded none, so theirs is read from what they did record.
        run.outcome.clone().or_else(|| match (run.status, &run.pause) {
            (RunStatus::Running | RunStatus::Crashed, _) => None,
            (RunStatus::Completed, _) => Some(outcome_at_end(self.shortfalls_without_plan())),
            (RunStatus::Failed, Some(pause)) => Some(paused(pause)),
            (RunStatus::Failed, None) => Some(self.early_end()),
        })
    }

    fn shortfalls_without_plan(&self) -> Vec<Shortfall> {
        let is_short = |attempt: &&Attempt| {
            let was_cut = attempt.reached_a_limit() && !attempt.has_answered();
            was_cut || !attempt.has_a_result()
        };
        let shortfall = |attempt: &Attempt| Shortfall {
            sentence: format!("Codon {}: {}.", attempt.codon_id(), attempt.state().label()),
            remedy: Remedy::RunFrom(attempt.codon_id()),
        };
        self.newest_attempts_in_order().into_iter().filter(is_short).map(shortfall).collect()
    }

    fn early_end(&self) -> RunOutcome {
        let last = self.head().filter(|head| head.run + 1 == self.runs.len());
        let (state, reason) = match last.map(|last| (last, last.codon_id(), last.cause())) {
            Some((last, id, Some(cause))) if last.has_failed() => {
                (RunState::Failed, format!("Codon {id} failed: {cause}"))
            }
            Some((last, id, _)) if last.needs_finalizing() => {
                (RunState::Failed, format!("The steps after codon {id} did not finish."))
            }
            Some((_, id, Some(cause))) => (RunState::Stopped, format!("Codon {id}: {cause}")),
            _ => (RunState::Stopped, "It was stopped or rolled back between codons.".into()),
        };
        RunOutcome::new(state, Some(reason), Some(Remedy::Resume))
    }
}
