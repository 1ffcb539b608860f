//! The basis of a result: the data, prompts, settings and model that produced it. A result is out
//! of date once its recorded basis differs from the current one.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::fact::Cursor;
use super::route::Place;
use super::{Engine, OnEdit};
use crate::hank::plan::{Codon, Digests, VariableDigests};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Basis {
    #[serde(flatten)]
    pub codon: Digests,
    #[serde(flatten)]
    pub variables: VariableDigests,
    /// The data's signature.
    pub data: String,
    pub model: String,
    /// A digest of the parameters' values, if the hank has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub global_model: Option<String>,
    /// A digest of the `terminateOn` of each of its loops, outermost first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loop_end: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Difference {
    Data,
    Params,
    Variable(String),
    Conditions,
    Prompts,
    Setup,
    /// Format 1 had one hash for prompts and setup.
    Inputs,
    /// Anything else that can change the result, such as the model or a check.
    Definition,
    /// Format 1 had one hash for the whole codon, its name and limits included.
    Unclear,
    /// A flag or a setting now names another model.
    Model,
    LoopEnd,
    /// A variable has changed that may or may not affect the result.
    PossibleInput(String),
    /// A value in the codon's `env` has changed that may or may not affect the result.
    PossibleSetup,
}

impl Difference {
    /// Whether only a person can tell if it changes a result.
    pub fn is_doubtful(&self) -> bool {
        matches!(self, Self::Unclear | Self::PossibleInput(_) | Self::PossibleSetup)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data => write!(f, "the data has changed"),
            Self::Params => write!(f, "the parameters have changed"),
            Self::Variable(name) => write!(f, "the variable {name} has changed"),
            Self::Conditions => write!(f, "its when or unless has changed"),
            Self::Prompts => write!(f, "its prompts have changed"),
            Self::Setup => {
                write!(f, "its rig, command, branches, env or continuationMode has changed")
            }
            Self::Inputs => write!(f, "its prompts, rig or variables have changed"),
            Self::Definition | Self::Unclear => write!(f, "its definition has changed"),
            Self::Model => write!(f, "it ran on another model"),
            Self::LoopEnd => write!(f, "its loop's terminateOn has changed"),
            Self::PossibleInput(name) => write!(f, "the variable {name} has changed"),
            Self::PossibleSetup => write!(f, "a value in its env has changed"),
        }
    }
}

impl Engine {
    pub(super) fn basis_of(&self, place: Place<'_>) -> Basis {
        let plan = &self.route.plan;
        Basis {
            codon: place.codon.digests.clone(),
            variables: plan.variables.clone(),
            data: self.options.data_signature.clone().unwrap_or_default(),
            model: place.codon.models(),
            params: self.params_digest.clone(),
            global_model: plan.global_model.clone(),
            loop_end: place
                .loops()
                .iter()
                .map(|it| it.repeated.until.digest())
                .reduce(|all, one| format!("{all} {one}")),
        }
    }

    /// The first way in which `codon` is not what `attempt` ran.
    pub(super) fn difference(&self, attempt: &Attempt, codon: &Codon) -> Option<Difference> {
        let Some(then) = &attempt.basis else {
            let differs = |then: &Option<String>, now| then.as_ref().is_some_and(|it| it != now);
            let (start, hashes) = (&attempt.start, &codon.format_1);
            return (self.options.data_has_changed.then_some(Difference::Data))
                .or(self.params_digest.as_ref().map(|_| Difference::Params))
                .or(differs(&start.inputs, &hashes.inputs).then_some(Difference::Inputs))
                .or(differs(&start.fingerprint, &hashes.whole).then_some(Difference::Unclear));
        };
        // A variable that the hank did not name before reached the codon all the same.
        let variables = &self.route.plan.variables;
        let variable = changed(&then.variables.inputs, &variables.inputs);
        let possible = changed(&then.variables.possible_inputs, &variables.possible_inputs);
        let has_other_data =
            self.options.data_signature.as_ref().is_some_and(|now| *now != then.data);
        let (now, was) = (&codon.digests, &then.codon);
        let has_worked = attempt.passed_over().is_none();
        has_other_data
            .then_some(Difference::Data)
            .or((then.params != self.params_digest).then_some(Difference::Params))
            .or(variable.map(Difference::Variable))
            .or((was.conditions != now.conditions).then_some(Difference::Conditions))
            .or((has_worked && was.prompts != now.prompts).then_some(Difference::Prompts))
            .or((was.setup != now.setup).then_some(Difference::Setup))
            .or((has_worked && was.definition != now.definition).then_some(Difference::Definition))
            .or(possible.map(Difference::PossibleInput))
            .or((was.doubtful != now.doubtful).then_some(Difference::PossibleSetup))
    }

    /// Whether the attempt left its loop by a rule that the hank no longer has.
    pub(super) fn loop_difference(
        &self,
        attempt: &Attempt,
        place: Place<'_>,
    ) -> Option<Difference> {
        let (then, loops) = (attempt.basis.as_ref()?.loop_end.as_ref()?, place.loops());
        let has_left = |depth| {
            let next = self.route.next_from(Cursor::After(attempt.id), &self.history);
            next.is_none_or(|slot| !slot.loop_ids().contains(&place.loop_id(depth)))
        };
        let mut rules = then.split(' ').zip(loops).enumerate();
        (attempt.has_passed_loop_rule()
            && rules
                .any(|(depth, (then, it))| then != it.repeated.until.digest() && has_left(depth)))
        .then_some(Difference::LoopEnd)
    }

    /// Whether a new `--model` or an added variable outdates the attempt. It does only in a
    /// finished execution. With work left, the change is taken to be for that work, as when a user
    /// fixes a failure.
    pub(super) fn difference_after_finish(
        &self,
        attempt: &Attempt,
        codon: &Codon,
    ) -> Option<Difference> {
        let head = self.history.head().filter(|head| head.is_done())?;
        let (last, then, plan) = (head.basis.as_ref()?, attempt.basis.as_ref()?, &self.route.plan);
        let has_other_model = last.global_model != plan.global_model
            && then.model != codon.models()
            && attempt.passed_over().is_none();
        let is_new = |name: &&String| {
            [last, then].iter().all(|it| !it.variables.possible_inputs.contains_key(*name))
                && !plan.variables.inputs.contains_key(*name)
        };
        let added = plan.variables.possible_inputs.keys().find(is_new).cloned();
        (has_other_model.then_some(Difference::Model).or(added.map(Difference::PossibleInput)))
            .filter(|_| self.next_slot().is_none())
    }

    /// Whether `difference` changes the agent's inputs, so that an interrupted conversation cannot
    /// be resumed.
    pub(super) fn ends_conversation(&self, difference: &Difference) -> bool {
        match difference {
            Difference::Data
            | Difference::Params
            | Difference::Variable(_)
            | Difference::Conditions
            | Difference::Prompts
            | Difference::Setup
            | Difference::Inputs => true,
            Difference::PossibleInput(_) | Difference::PossibleSetup => {
                self.options.on_edit == OnEdit::RerunInDoubt
            }
            Difference::Definition
            | Difference::Unclear
            | Difference::Model
            | Difference::LoopEnd => false,
        }
    }

    /// Whether the attempt's conversation and files fit the codon as it is now.
    pub(super) fn has_same_inputs(&self, attempt: &Attempt, codon: &Codon) -> bool {
        // `--keep-completed` keeps the branches that have completed.
        let is_kept = self.options.on_edit == OnEdit::Keep
            && attempt.progress.branches.is_some()
            && codon.branching().is_some();
        is_kept
            || !attempt.is_imported()
                && self.difference(attempt, codon).is_none_or(|it| !self.ends_conversation(&it))
    }
}

/// The first name that both have, with different digests.
fn changed(then: &BTreeMap<String, String>, now: &BTreeMap<String, String>) -> Option<String> {
    let differs = |(name, now): &(&String, &String)| then.get(*name).is_some_and(|it| it != *now);
    now.iter().find(differs).map(|(name, _)| name.clone())
}
