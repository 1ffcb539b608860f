//! Which loops end after a codon, and why.

use super::attempt::Attempt;
use super::fact::{AttemptId, Verdict};
use super::{Engine, budget};
use crate::hank::plan::{OnExceeded, ShellCommand, Termination};
use crate::protocol::{Currency, EventBody, TerminationReason};

#[derive(Clone, Copy, PartialEq)]
pub enum LoopEnd {
    IterationLimit,
    ContextExceeded,
    CommandSucceeded,
    Budget,
    /// No agent of an iteration succeeded, so the context can never fill.
    Stalled,
    PassedOver,
}

pub enum AfterCodon {
    /// The command of the loop at this depth must run first.
    Check(usize, ShellCommand),
    /// The loops that end, innermost first.
    End(Vec<LoopEnd>),
}

impl Engine {
    pub(super) fn loops_after(&self, attempt: &Attempt) -> AfterCodon {
        let place = self.route.place(attempt.slot());
        let (loops, ids) = (place.loops(), attempt.slot().loop_ids());
        let is_full = attempt.ending().is_some_and(|ending| ending.context_exceeded);
        let passed_over = attempt.passed_over().map(|it| &it.step);
        let mut ends = Vec::new();
        for (depth, here) in loops.iter().enumerate().rev() {
            let (outward, is_last) = (ends.len(), here.is_last_item());
            let has_no_budget = self.loop_has_no_budget(attempt, depth);
            let end = match &here.repeated.until {
                _ if passed_over.is_some_and(|step| ids[..=depth].contains(step)) => {
                    is_last.then_some(LoopEnd::PassedOver)
                }
                Termination::CommandSucceeds { command, .. } => {
                    match attempt.loop_checks.get(&outward) {
                        None if is_last || has_no_budget => {
                            return AfterCodon::Check(depth, command.clone());
                        }
                        passed => (passed == Some(&true)).then_some(LoopEnd::CommandSucceeded),
                    }
                }
                // A codon's own limit ends only the loop that it stands in.
                _ if has_no_budget || (outward == 0 && attempt.reached_a_limit()) => {
                    Some(LoopEnd::Budget)
                }
                _ if is_full && loops[..=depth].iter().any(|it| it.waits_for_full_context()) => {
                    Some(LoopEnd::ContextExceeded)
                }
                _ if is_last && here.in_last_iteration() => Some(LoopEnd::IterationLimit),
                _ => (is_last && here.waits_for_full_context() && self.is_stalled(attempt, depth))
                    .then_some(LoopEnd::Stalled),
            };
            let Some(end) = end else { break };
            ends.push(end);
        }
        AfterCodon::End(ends)
    }

    pub(super) fn loop_has_no_budget(&self, attempt: &Attempt, depth: usize) -> bool {
        let is_innermost = depth == attempt.slot().outer.len();
        (is_innermost && attempt.was_not_run()) || self.loop_is_out_of(attempt, depth).is_some()
    }

    /// The budget that the loop at `depth`, or one around it, has used up. `None` if the limit
    /// should pause the run: the next codon then pauses it, so that the loop can go on later.
    pub(super) fn loop_is_out_of(&self, attempt: &Attempt, depth: usize) -> Option<Currency> {
        let place = self.route.place(attempt.slot());
        let pauses = match self.ceiling_hit() {
            Some(ceiling) => ceiling.action(place.codon) == OnExceeded::Pause,
            None => place.codon.caps.on_exceeded == Some(OnExceeded::Pause),
        };
        let is_out =
            |depth| budget::loop_is_out_of(&self.route.plan, place, depth, &self.history, self.now);
        (0..=depth).rev().filter(|_| !pauses).find_map(is_out)
    }

    fn is_stalled(&self, last: &Attempt, depth: usize) -> bool {
        self.iteration_of(last, depth).all(|attempt| {
            let has_no_agent = attempt.work_id.is_some() || attempt.passed_over().is_some();
            has_no_agent || attempt.verdict().and_then(Verdict::failure).is_some()
        })
    }

    /// The attempts of the iteration that `last` ends in the loop at `depth`, newest first.
    fn iteration_of<'a>(
        &'a self,
        last: &'a Attempt,
        depth: usize,
    ) -> impl Iterator<Item = &'a Attempt> + Clone {
        let turn = move |attempt: &'a Attempt| {
            attempt.slot().loops().take(depth + 1).map(|it| (&it.loop_id, it.iteration))
        };
        self.history
            .line_from(Some(last.id))
            .take_while(move |attempt| turn(attempt).eq(turn(last)))
    }

    /// Tells of each iteration that the attempt ends, innermost first.
    pub(super) fn announce_iterations(&mut self, last: AttemptId, ends: &[LoopEnd]) {
        let loops = self.route.place(self.history[last].slot()).loops();
        let turns = loops.iter().enumerate().rev().take(ends.len() + 1).enumerate();
        let ended: Vec<_> = turns
            .map(|(outward, (depth, it))| (depth, it.is_last_item(), ends.get(outward).copied()))
            .filter(|(_, is_last, end)| end.map_or(*is_last, |end| end != LoopEnd::PassedOver))
            .collect();
        ended.into_iter().for_each(|(depth, _, end)| self.announce_iteration(last, depth, end));
    }

    fn announce_iteration(&mut self, last: AttemptId, depth: usize, end: Option<LoopEnd>) {
        let attempt = &self.history[last];
        let here = self.route.place(attempt.slot()).loops()[depth];
        let (loop_id, iteration) = (here.repeated.id.clone(), here.iteration);
        let attempts = self.iteration_of(attempt, depth);
        let event = EventBody::LoopIterationCompleted {
            loop_id: loop_id.clone(),
            iteration,
            duration_ms: attempts
                .clone()
                .map(|attempt| attempt.duration(self.now).as_millis())
                .sum(),
            cost_usd: attempts.clone().map(|attempt| attempt.cost).sum(),
            tokens_used: attempts
                .map(|attempt| {
                    attempt.tokens.input_tokens.saturating_add(attempt.tokens.output_tokens)
                })
                .fold(0, u64::saturating_add),
            is_final: end.is_some(),
            termination_reason: match end {
                Some(LoopEnd::IterationLimit) => Some(TerminationReason::IterationLimit),
                Some(LoopEnd::ContextExceeded) => Some(TerminationReason::ContextExceeded),
                Some(LoopEnd::CommandSucceeded) => Some(TerminationReason::CommandSucceeded),
                _ => None,
            },
        };
        match end {
            Some(LoopEnd::Budget) => self.notice(format!(
                "Loop {loop_id} ended in iteration {iteration}: budget limit reached"
            )),
            Some(LoopEnd::Stalled) => self.notice(format!(
                "Loop {loop_id} ended: every codon of iteration {iteration} failed or was passed over"
            )),
            _ => {}
        }
        self.emit(event);
    }
}
