//! What a codon's result rests on. A result is current while its basis is today's.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::attempt::Attempt;
use crate::plan::{Codon, Digests};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    #[serde(flatten)]
    pub codon: Digests,
    /// A digest of each variable that `requirements.env` names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// The data's signature.
    pub data: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Difference {
    Data,
    Variable(String),
    Prompts,
    Setup,
    /// Format 1 had one hash for prompts and setup.
    Inputs,
    /// Anything else that can change the result, such as the model or a check.
    Definition,
    /// Format 1 had one hash for the whole codon, its name and limits included.
    Unclear,
}

impl Difference {
    /// Whether a conversation that began before it was given something else to work on.
    pub fn ends_conversation(&self) -> bool {
        !matches!(self, Self::Definition | Self::Unclear)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data => write!(f, "the data has changed"),
            Self::Variable(name) => write!(f, "the variable {name} has changed"),
            Self::Prompts => write!(f, "its prompts have changed"),
            Self::Setup => write!(f, "its rig, env or continuationMode has changed"),
            Self::Inputs => write!(f, "its prompts, rig or variables have changed"),
            Self::Definition | Self::Unclear => write!(f, "its definition has changed"),
        }
    }
}

impl Engine {
    pub(super) fn basis_of(&self, codon: &Codon) -> Basis {
        Basis {
            codon: codon.digests.clone(),
            variables: self.route.plan.variables.clone(),
            data: self.options.data_signature.clone().unwrap_or_default(),
        }
    }

    /// The first way in which `codon` is not what `attempt` ran.
    pub(super) fn difference(&self, attempt: &Attempt, codon: &Codon) -> Option<Difference> {
        let Some(then) = &attempt.basis else {
            let differs = |then: &Option<String>, now| then.as_ref().is_some_and(|it| it != now);
            let (opening, hashes) = (&attempt.opening, &codon.format_1);
            return (self.options.data_has_changed.then_some(Difference::Data))
                .or(differs(&opening.inputs, &hashes.inputs).then_some(Difference::Inputs))
                .or(differs(&opening.fingerprint, &hashes.whole).then_some(Difference::Unclear));
        };
        // A variable that the hank did not name before reached the codon all the same.
        let variable = (self.route.plan.variables.iter())
            .find(|(name, now)| then.variables.get(*name).is_some_and(|then| then != *now));
        let has_other_data =
            self.options.data_signature.as_ref().is_some_and(|now| *now != then.data);
        let (now, was) = (&codon.digests, &then.codon);
        has_other_data
            .then_some(Difference::Data)
            .or(variable.map(|(name, _)| Difference::Variable(name.clone())))
            .or((was.prompts != now.prompts).then_some(Difference::Prompts))
            .or((was.setup != now.setup).then_some(Difference::Setup))
            .or((was.definition != now.definition).then_some(Difference::Definition))
    }

    /// Whether the attempt's conversation and files fit the codon as it is now.
    pub(super) fn has_same_inputs(&self, attempt: &Attempt, codon: &Codon) -> bool {
        !attempt.is_imported()
            && self.difference(attempt, codon).is_none_or(|it| !it.ends_conversation())
    }
}
