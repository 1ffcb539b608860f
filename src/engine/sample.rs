//! `--sample`: each `forEach` runs its first few items. One that another follows hands those on, so
//! that the next has something to work on, and the run pauses at the last.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::fact::{AttemptId, Slot};
use super::{Engine, Pause};
use crate::protocol::CodonId;
use crate::support::text::{dollars, elapsed};

/// What a step has run, and estimates for all its items. Part of the released format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub codon: CodonId,
    pub sampled: usize,
    pub items: usize,
    pub cost: f64,
    pub seconds: f64,
    /// Those of the steps before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Sample>,
}

impl Sample {
    /// The cost and the seconds, with those of the earlier steps.
    pub fn totals(&self) -> (f64, f64) {
        let add = |(cost, seconds), it: &Self| (cost + it.cost, seconds + it.seconds);
        self.earlier.iter().fold((self.cost, self.seconds), add)
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { codon, sampled, items, cost, seconds, earlier } = self;
        let figures = |(cost, seconds)| {
            format!("cost about {} and take about {}.", dollars(cost), elapsed(seconds))
        };
        earlier.iter().try_for_each(|it| write!(f, "{it} "))?;
        let own = figures((*cost, *seconds));
        write!(f, "Step {codon} has run a sample of {sampled}. All {items} items would {own}")?;
        match earlier.is_empty() {
            true => Ok(()),
            false => write!(f, " Together they would {}", figures(self.totals())),
        }
    }
}

impl Attempt {
    /// Set if it has handed on only so many of its items.
    pub(super) fn handed_on_sample(&self) -> Option<&(usize, Sample)> {
        self.progress.branches.as_ref()?.sample.as_ref()
    }
}

impl Engine {
    /// Whether a step after that of `slot` has items, at any depth.
    pub(super) fn has_items_after(&self, slot: &Slot) -> bool {
        let own = &self.route.place(slot).codon.id;
        self.route
            .plan
            .own_codons()
            .iter()
            .skip_while(|it| it.id != *own)
            .skip(1)
            .any(|it| it.has_items())
    }

    /// The pause that comes before `next` if the last `forEach` was passed over, and so made none.
    pub(super) fn sample_pause_before(&self, next: Option<&Slot>) -> Option<Pause> {
        let has_more =
            |slot: &Slot| self.route.place(slot).codon.has_items() || self.has_items_after(slot);
        self.options.sample.filter(|_| !next.is_some_and(has_more))?;
        let mut earlier = self.samples();
        Some(Pause::Sampled(earlier.pop().map(|last| Sample { earlier, ..last })?))
    }

    /// Those that have been handed on, oldest first.
    pub(super) fn samples(&self) -> Vec<Sample> {
        let attempts = self.history.newest_attempts_in_order().into_iter();
        attempts.filter_map(|it| Some(it.handed_on_sample()?.1.clone())).collect()
    }

    /// The first step that has handed on fewer items than this start asks for.
    pub(super) fn first_short_sample(&self) -> Option<&Attempt> {
        let wanted = self.options.sample.unwrap_or(usize::MAX);
        self.history.newest_attempts_in_order().into_iter().find(|attempt| {
            attempt.handed_on_sample().is_some_and(|(count, _)| *count < wanted)
                && self.route.find(attempt.slot()).is_some()
        })
    }

    /// Whether `attempt` can take up the branches of `earlier`, a sample of the same step.
    pub(super) fn continues_sample(&self, attempt: &Attempt, earlier: &Attempt) -> bool {
        let done_before = |attempt: &Attempt| -> Option<AttemptId> {
            let before = std::iter::successors(attempt.parent, |id| self.history[*id].parent);
            before.into_iter().find(|id| self.history[*id].is_done())
        };
        earlier.handed_on_sample().is_some()
            && done_before(attempt) == done_before(earlier)
            && self.has_same_inputs(earlier, self.route.place(attempt.slot()).codon)
    }
}
