//! Finds the completed codons that edits have put out of date, and the point to roll back to in
//! order to run them again.

use std::collections::HashSet;
use std::fmt;

use super::attempt::Attempt;
use super::basis::{Basis, Difference};
use super::budget::ConfiguredLimits;
use super::fact::{AttemptId, AttemptStep, Cursor, Pause, PlanChange, Verdict};
use super::outcome::{cut_loop, was_cut};
use super::route::{Order, Place};
use super::{BadName, Engine, OnEdit};
use crate::hank::plan::OnFailure;
use crate::protocol::CodonId;

/// A codon that the run has already passed, but that has not run as the hank now defines it.
pub(super) struct Outdated {
    order: Order,
    pub codon: CodonId,
    attempt: Option<AttemptId>,
    cause: Cause,
}

#[derive(PartialEq)]
enum Cause {
    Edited(Difference),
    Plan(PlanChange),
    /// It was added later, or a client passed over it.
    NeverRan,
    /// A client went on past its failure.
    Unfinished,
    /// `--sample` had it hand on only some of its items.
    Sampled,
}

/// The completed work that a start would run, and pay for, again.
pub struct RerunEstimate {
    /// One sentence for each codon that is not current.
    pub causes: Vec<String>,
    pub codons: usize,
    /// What those codons cost before.
    pub cost: f64,
}

impl Outdated {
    /// Whether there is an old result that `--keep-completed` could accept.
    pub fn is_an_edit(&self) -> bool {
        !matches!(self.cause, Cause::NeverRan | Cause::Unfinished | Cause::Sampled)
    }
}

impl fmt::Display for Outdated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Codon {} ", self.codon)?;
        match &self.cause {
            Cause::Edited(difference) => write!(f, "is out of date: {difference}."),
            Cause::Plan(PlanChange::Removed) => {
                write!(f, "has been removed or moved since it completed.")
            }
            Cause::Plan(PlanChange::Moved) => write!(f, "now comes after a codon that ran later."),
            Cause::Plan(PlanChange::LimitRaised) => {
                write!(f, "reached a limit that has since been raised.")
            }
            Cause::Plan(PlanChange::NoLongerIgnored) => {
                write!(f, "failed, and its failure is no longer ignored.")
            }
            Cause::NeverRan => {
                write!(f, "lies before the point that this execution has reached, and has not run.")
            }
            Cause::Unfinished => write!(f, "did not finish, and the run went on without it."),
            Cause::Sampled => write!(f, "has run only a sample of its items."),
        }
    }
}

/// What is wrong with the value of `--from` or `--only`.
#[derive(Debug, thiserror::Error)]
pub enum BadStartPoint {
    #[error(transparent)]
    Name(#[from] BadName),
    #[error("this execution has not reached codon {0}. Name an earlier one, or use --until")]
    NotReached(CodonId),
    #[error(
        "more than that would have to run. {0} Use --until to run both, or add --keep-completed"
    )]
    NotAlone(String),
}

impl Engine {
    /// In the order of the plan.
    pub(super) fn outdated(&self) -> Vec<Outdated> {
        let reached = self.next_slot().map_or(Order::END, |slot| self.route.place(&slot).order());
        let newest = self.history.newest_attempts_in_order();
        let mut outdated = Vec::new();
        let mut following = reached;
        // A resume comes back to whatever follows the newest attempt that is done.
        let mut is_passed = false;
        // The earliest place in today's plan of a result that is newer than the one looked at.
        let mut earliest_newer = Order::END;
        for attempt in newest.iter().rev() {
            let place = self.route.find(attempt.slot());
            following = place.map_or(following, |place| place.order());
            is_passed |= attempt.is_done();
            let is_moved = attempt.is_done()
                && earliest_newer < following
                && attempt.id < self.first_own_attempt;
            let (order, cause) = match place {
                None => (
                    following,
                    unaccepted(attempt, PlanChange::Removed).filter(|_| attempt.succeeded()),
                ),
                Some(_) if is_moved && let Some(moved) = unaccepted(attempt, PlanChange::Moved) => {
                    (earliest_newer, Some(moved))
                }
                Some(place) if is_passed && following < reached => {
                    (following, self.cause(attempt, place))
                }
                Some(_) => (following, None),
            };
            if place.is_some() && attempt.is_done() {
                earliest_newer = earliest_newer.min(following);
            }
            let (codon, attempt) = (attempt.codon_id(), Some(attempt.id));
            outdated.extend(cause.map(|cause| Outdated { order, codon, attempt, cause }));
        }

        // If a loop's count was raised, its added iterations are among these.
        let successors = (newest.iter())
            .filter(|attempt| attempt.finalized && self.route.find(attempt.slot()).is_some())
            .filter_map(|attempt| self.route.next_from(Cursor::After(attempt.id), &self.history));
        let mut seen: HashSet<_> = newest.iter().map(|attempt| attempt.codon_id()).collect();
        for slot in self.route.slots(&self.history).into_iter().chain(successors) {
            let order = self.route.place(&slot).order();
            if order < reached && seen.insert(slot.id()) {
                let (codon, cause) = (slot.id(), Cause::NeverRan);
                outdated.push(Outdated { order, codon, attempt: None, cause });
            }
        }
        outdated.sort_by_key(|it| it.order);
        outdated
    }

    fn cause(&self, attempt: &Attempt, place: Place<'_>) -> Option<Cause> {
        if !attempt.is_done() && !attempt.was_not_run() {
            return Some(Cause::Unfinished);
        }
        // This process may have sent a prompt that is newer than its plan.
        if attempt.id >= self.first_own_attempt {
            return None;
        }
        let is_short =
            attempt.was_not_run() || was_cut(attempt, place) || cut_loop(attempt, place).is_some();
        let is_raised = |then: &ConfiguredLimits| then.are_raised(&self.route.plan, place);
        let was_ignored = matches!(attempt.verdict(), Some(Verdict::Ignored(_)));
        let difference = (self.difference(attempt, place.codon))
            .or_else(|| self.loop_difference(attempt, place))
            .or_else(|| self.difference_after_finish(attempt, place.codon));
        if let Some(difference) = difference {
            Some(Cause::Edited(difference))
        } else if place.loops().iter().any(|it| it.repeated.until.is_past_limit(it.iteration)) {
            unaccepted(attempt, PlanChange::Removed)
        } else if (is_short || was_ignored) && attempt.bounds.as_ref().is_some_and(is_raised) {
            Some(Cause::Plan(PlanChange::LimitRaised))
        } else {
            unaccepted(attempt, PlanChange::NoLongerIgnored)
                .filter(|_| was_ignored && place.codon.on_failure != OnFailure::Ignore)
        }
    }

    /// What [`Input::Start`](super::Input::Start) would run again, for a person to agree to.
    pub fn rerun_estimate(&self) -> Option<RerunEstimate> {
        let outdated = self.outdated();
        let kept = self.before(outdated.first()?.order).attempt();
        let undone = self.history.line().take_while(|attempt| Some(attempt.id) != kept);
        let codons: HashSet<_> = undone.clone().map(Attempt::codon_id).collect();
        let cost = undone.map(|attempt| attempt.cost).sum();
        Some(RerunEstimate { causes: sentences(&outdated), codons: codons.len(), cost })
    }

    /// Records the basis of results that have none, or that `--keep-completed` accepts.
    pub(super) fn record_bases(&mut self) {
        let mut steps = Vec::new();
        // Today's `terminateOn` is the one that is about to be applied.
        if let Some(head) =
            self.history.head().filter(|it| it.is_done() && !it.has_passed_loop_rule())
            && let Some((basis, place)) = head.basis.as_ref().zip(self.route.find(head.slot()))
        {
            let updated = Basis { loop_end: self.basis_of(place).loop_end, ..basis.clone() };
            steps.extend(
                (updated != *basis).then(|| (head.id, AttemptStep::BasisFound(Box::new(updated)))),
            );
        }
        for attempt in self.history.newest_attempts_in_order() {
            if let Some(place) = self.route.find(attempt.slot())
                && attempt.basis.is_none()
                && attempt.is_done()
                && self.difference(attempt, place.codon).is_none()
            {
                steps.push((attempt.id, AttemptStep::BasisFound(Box::new(self.basis_of(place)))));
            }
        }
        steps.into_iter().for_each(|(attempt, step)| self.record_step(attempt, step));
        // One result can be out of date for several causes, and each round accepts the first.
        while self.options.on_edit == OnEdit::Keep {
            let steps: Vec<_> = self.outdated().iter().flat_map(|it| self.acceptance(it)).collect();
            if steps.is_empty() {
                break;
            }
            steps.into_iter().for_each(|(attempt, step)| self.record_step(attempt, step));
        }
    }

    /// The steps that record `--keep-completed`'s acceptance of `outdated`.
    fn acceptance(&self, outdated: &Outdated) -> Vec<(AttemptId, AttemptStep)> {
        let Some(attempt) = outdated.attempt.map(|id| &self.history[id]) else { return Vec::new() };
        let place = || self.route.place(attempt.slot());
        let steps = match &outdated.cause {
            Cause::Edited(_) => vec![AttemptStep::Kept(Box::new(self.basis_of(place())))],
            Cause::Plan(change @ PlanChange::LimitRaised) => {
                let bounds = attempt.bounds.iter().map(|it| it.renewed(&self.route.plan, place()));
                bounds
                    .map(AttemptStep::LimitedBy)
                    .chain([AttemptStep::KeptDespite(*change)])
                    .collect()
            }
            Cause::Plan(change) => vec![AttemptStep::KeptDespite(*change)],
            Cause::NeverRan | Cause::Unfinished | Cause::Sampled => Vec::new(),
        };
        steps.into_iter().map(|step| (attempt.id, step)).collect()
    }

    /// Pauses for a person's decision where a rerun may be needless or harmful.
    pub(super) fn pause_for_doubtful_rerun(&self) -> Option<Pause> {
        if self.options.on_edit != OnEdit::Rerun || self.options.from.is_some() {
            return None;
        }
        let first = self.outdated().into_iter().next().or_else(|| self.interrupted_in_doubt())?;
        let codon = &first.codon;
        let why = match &first.cause {
            Cause::Edited(Difference::Unclear) => format!(
                "Codon {codon} was edited after an older Hankweave completed it, whose record does not tell whether the edit can change its result."
            ),
            Cause::Edited(difference) if difference.is_doubtful() => {
                format!("Codon {codon} may be out of date: {difference}.")
            }
            // The user forced new data on the execution, which is a request to rerun.
            Cause::Edited(Difference::Data) => return None,
            _ if self.options.edits_data => format!(
                "{first} It would run on the data as earlier codons left it, since --writable-data keeps no copy."
            ),
            _ => return None,
        };
        Some(Pause::RerunInDoubt(why))
    }

    /// The codon that a resume would go on inside, if one of its variables may be a new input.
    fn interrupted_in_doubt(&self) -> Option<Outdated> {
        let (slot, id) = self.resumable()?;
        let place = self.route.place(&slot);
        let is_variable = |it: &Difference| it.is_doubtful() && *it != Difference::Unclear;
        let cause =
            Cause::Edited(self.difference(&self.history[id], place.codon).filter(is_variable)?);
        Some(Outdated { order: place.order(), codon: slot.id(), attempt: Some(id), cause })
    }

    /// Where edits and `--from` roll back to, if there is anything to undo.
    pub(super) fn rerun_point(&self) -> Result<Option<Cursor>, BadStartPoint> {
        let named = self.options.from.as_deref().map(|name| self.order_of(name)).transpose()?;
        let edited = self.to_run_again().into_iter().next();
        if let Some(earlier) =
            edited.as_ref().filter(|it| self.options.only && Some(it.order) < named)
        {
            return Err(BadStartPoint::NotAlone(earlier.to_string()));
        }
        let edited = edited.map(|it| it.order);
        let Some(earliest) = edited.into_iter().chain(named).min() else { return Ok(None) };
        let cursor = self.before(earliest);
        // `--from` is the way to have a rig run again.
        let point = if named == Some(earliest) { cursor } else { self.after_reusable_rig(cursor) };
        Ok((cursor.attempt() != self.history.position.head).then_some(point))
    }

    pub(super) fn explain_rerun(&mut self) {
        let causes = sentences(&self.to_run_again());
        let conclusion = (causes.first().filter(|_| !self.options.only))
            .map(|_| "The run goes back to the first such codon.".into());
        causes.into_iter().chain(conclusion).for_each(|sentence| self.notice(sentence));
    }

    fn to_run_again(&self) -> Vec<Outdated> {
        let mut all =
            if self.options.on_edit == OnEdit::Keep { Vec::new() } else { self.outdated() };
        all.extend(self.first_short_sample().map(|attempt| Outdated {
            order: self.route.place(attempt.slot()).order(),
            codon: attempt.codon_id(),
            attempt: Some(attempt.id),
            cause: Cause::Sampled,
        }));
        all.sort_by_key(|it| it.order);
        all
    }

    /// Whether `--from` could go back to this codon.
    pub fn check_start_point(&self, name: &str) -> Result<(), BadStartPoint> {
        self.order_of(name).map(drop)
    }

    fn order_of(&self, name: &str) -> Result<Order, BadStartPoint> {
        let slot = self.route.resolve(name)?.first;
        let order = self.route.place(&slot).order();
        match self.route.next_from(self.before(order), &self.history) {
            Some(next) if next.is(&slot) => Ok(order),
            _ => Err(BadStartPoint::NotReached(slot.id())),
        }
    }

    pub(super) fn before(&self, order: Order) -> Cursor {
        let before = self.history.line().find(|attempt| {
            attempt.is_done()
                && self.route.find(attempt.slot()).is_some_and(|place| place.order() < order)
        });
        before.map_or(Cursor::Beginning, |attempt| Cursor::After(attempt.id))
    }
}

fn unaccepted(attempt: &Attempt, change: PlanChange) -> Option<Cause> {
    (!attempt.kept_despite.contains(&change)).then_some(Cause::Plan(change))
}

/// A loop's codon is named once, at its first iteration that is not current.
fn sentences(outdated: &[Outdated]) -> Vec<String> {
    let mut named = HashSet::new();
    let is_new = |it: &&Outdated| named.insert(CodonId::without_iteration(&it.codon).to_owned());
    outdated.iter().filter(is_new).map(Outdated::to_string).collect()
}
