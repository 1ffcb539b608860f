//! Results that an execution has left behind and that are no longer current, and the way back to them.

use std::collections::HashSet;
use std::fmt;

use super::attempt::Attempt;
use super::basis::Difference;
use super::budget::Bounds;
use super::fact::{AttemptId, Cursor, Pause, Step, Verdict};
use super::outcome::{cut_its_loop, was_cut};
use super::route::Place;
use super::{Engine, OnEdit};
use crate::plan::OnFailure;
use crate::protocol::CodonId;

/// A position in the plan, as `Place::order` gives it.
type Order = (usize, u32, usize);
const END: Order = (usize::MAX, 0, 0);

/// A codon behind the point reached that has not run as the hank now asks.
pub(super) struct Outdated {
    order: Order,
    codon: CodonId,
    attempt: Option<AttemptId>,
    cause: Cause,
}

#[derive(PartialEq)]
enum Cause {
    Edited(Difference),
    Removed,
    LimitRaised,
    NoLongerIgnored,
    /// It was added later, or a client passed over it.
    NeverRan,
    /// A client went on past its failure.
    Unfinished,
}

/// What a start is about to pay for again.
pub struct Repeat {
    /// One sentence for each codon that is not current.
    pub causes: Vec<String>,
    pub codons: usize,
    /// What those codons cost before.
    pub cost: f64,
}

impl Outdated {
    /// Whether there is an old result that `--keep-completed` could accept.
    pub fn is_an_edit(&self) -> bool {
        !matches!(self.cause, Cause::NeverRan | Cause::Unfinished)
    }
}

impl fmt::Display for Outdated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Codon {} ", self.codon)?;
        match &self.cause {
            Cause::Edited(difference) => write!(f, "is out of date: {difference}."),
            Cause::Removed => write!(f, "has been removed or moved since it completed."),
            Cause::LimitRaised => write!(f, "reached a limit that has since been raised."),
            Cause::NoLongerIgnored => write!(f, "failed, and its failure is no longer ignored."),
            Cause::NeverRan => {
                write!(f, "lies before the point that this execution has reached, and has not run.")
            }
            Cause::Unfinished => write!(f, "did not finish, and the run went on without it."),
        }
    }
}

/// What is wrong with the value of `--from`.
#[derive(Debug, thiserror::Error)]
pub(super) enum BadStartPoint {
    #[error("--from: the hank has no codon or loop {name}. Give an id, such as {some_ids}")]
    Unknown { name: String, some_ids: String },
    #[error(
        "--from: this execution has not reached codon {0}. Name an earlier one, or leave --from out"
    )]
    NotReached(CodonId),
}

impl Engine {
    /// In the order of the plan.
    pub(super) fn outdated(&self) -> Vec<Outdated> {
        let reached = self.next_slot().map_or(END, |slot| self.route.place(&slot).order());
        let newest = self.history.standing_attempts();
        let mut outdated = Vec::new();
        let mut following = reached;
        // A resume comes back to whatever follows the newest attempt that is done.
        let mut is_passed = false;
        for attempt in newest.iter().rev() {
            let place = self.route.find(attempt.slot());
            following = place.map_or(following, |place| place.order());
            is_passed |= attempt.is_done();
            let cause = match place {
                None => (attempt.succeeded() && !attempt.kept).then_some(Cause::Removed),
                Some(place) if is_passed && following < reached => self.cause(attempt, place),
                Some(_) => None,
            };
            outdated.extend(cause.map(|cause| Outdated {
                order: following,
                codon: attempt.codon_id(),
                attempt: Some(attempt.id),
                cause,
            }));
        }

        // These hold the further iterations of a loop whose count was raised.
        let successors = (newest.iter())
            .filter(|attempt| attempt.settled && self.route.find(attempt.slot()).is_some())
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
            attempt.was_not_run() || was_cut(attempt, place) || cut_its_loop(attempt, place);
        let is_raised = |then: &Bounds| then.are_raised(&self.route.plan, place);
        let was_ignored = matches!(attempt.verdict(), Some(Verdict::Ignored(_)));
        if let Some(difference) = self.difference(attempt, place.codon) {
            Some(Cause::Edited(difference))
        } else if place.within.is_some_and(|(repeated, at)| repeated.until.is_past_limit(at)) {
            (!attempt.kept).then_some(Cause::Removed)
        } else if attempt.kept {
            None
        } else if (is_short || was_ignored) && attempt.bounds.as_ref().is_some_and(is_raised) {
            Some(Cause::LimitRaised)
        } else {
            (was_ignored && place.codon.on_failure != OnFailure::Ignore)
                .then_some(Cause::NoLongerIgnored)
        }
    }

    /// What [`Input::Start`](super::Input::Start) would run again, for a person to agree to.
    pub fn repeat(&self) -> Option<Repeat> {
        let outdated = self.outdated();
        let kept = self.before(outdated.first()?.order).attempt();
        let undone = self.history.line().take_while(|attempt| Some(attempt.id) != kept);
        let codons: HashSet<_> = undone.clone().map(Attempt::codon_id).collect();
        let cost = undone.map(|attempt| attempt.cost).sum();
        Some(Repeat { causes: sentences(&outdated), codons: codons.len(), cost })
    }

    /// Records the basis of results that have none, or that `--keep-completed` accepts.
    pub(super) fn settle_bases(&mut self) {
        let mut steps = Vec::new();
        for attempt in self.history.standing_attempts() {
            if let Some(place) = self.route.find(attempt.slot())
                && attempt.basis.is_none()
                && attempt.is_done()
                && self.difference(attempt, place.codon).is_none()
            {
                steps.push((attempt.id, Step::BasisFound(Box::new(self.basis_of(place.codon)))));
            }
        }
        if self.options.on_edit == OnEdit::Keep {
            for id in self.outdated().iter().filter(|it| it.is_an_edit()).flat_map(|it| it.attempt)
            {
                let place = self.route.find(self.history[id].slot());
                steps.push((id, Step::Kept(place.map(|it| Box::new(self.basis_of(it.codon))))));
            }
        }
        steps.into_iter().for_each(|(attempt, step)| self.record_step(attempt, step));
    }

    /// An edit that may or may not change a result is neither paid for nor passed over unasked.
    pub(super) fn unclear_edit(&self) -> Option<Pause> {
        let first = self.outdated().into_iter().next()?;
        let is_undecided = self.options.on_edit == OnEdit::Rerun && self.options.from.is_none();
        (is_undecided && first.cause == Cause::Edited(Difference::Unclear))
            .then_some(Pause::UnclearEdit(first.codon))
    }

    /// Where edits and `--from` roll back to, if there is anything to undo.
    pub(super) fn rerun_point(&self) -> Result<Option<Cursor>, BadStartPoint> {
        let named = self.options.from.as_deref().map(|name| self.order_of(name)).transpose()?;
        let edited = self.to_run_again().first().map(|it| it.order);
        let Some(earliest) = edited.into_iter().chain(named).min() else { return Ok(None) };
        let cursor = self.before(earliest);
        // `--from` is the way to have a rig run again.
        let point = if named == Some(earliest) { cursor } else { self.on_its_rig(cursor) };
        Ok((cursor.attempt() != self.history.position.head).then_some(point))
    }

    pub(super) fn explain_rerun(&mut self) {
        let causes = sentences(&self.to_run_again());
        let conclusion =
            causes.first().map(|_| "The run goes back to the first such codon.".into());
        causes.into_iter().chain(conclusion).for_each(|sentence| self.notice(sentence));
    }

    fn to_run_again(&self) -> Vec<Outdated> {
        if self.options.on_edit == OnEdit::Keep { Vec::new() } else { self.outdated() }
    }

    fn order_of(&self, name: &str) -> Result<Order, BadStartPoint> {
        let Some(slot) = self.route.named(name) else {
            let ids: Vec<_> = self.route.plan.items.iter().map(|item| &**item.id()).collect();
            return Err(BadStartPoint::Unknown {
                name: name.into(),
                some_ids: ids[..ids.len().min(10)].join(", "),
            });
        };
        let order = self.route.place(&slot).order();
        match self.route.next_from(self.before(order), &self.history) {
            Some(next) if next.is(&slot) => Ok(order),
            _ => Err(BadStartPoint::NotReached(slot.id())),
        }
    }

    fn before(&self, order: Order) -> Cursor {
        let before = self.history.line().find(|attempt| {
            attempt.is_done()
                && self.route.find(attempt.slot()).is_some_and(|place| place.order() < order)
        });
        before.map_or(Cursor::Beginning, |attempt| Cursor::After(attempt.id))
    }
}

/// A loop's codon is named once, at its first iteration that is not current.
fn sentences(outdated: &[Outdated]) -> Vec<String> {
    let mut named = HashSet::new();
    let is_new = |it: &&Outdated| named.insert(CodonId::without_iteration(&it.codon).to_owned());
    outdated.iter().filter(is_new).map(Outdated::to_string).collect()
}
