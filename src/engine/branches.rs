//! The branches of a step, as their parent's log knows them: each one's start, spend and end. All
//! else is in the branch's own log.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::fact::AttemptId;
use super::{Pause, Sample};
use crate::protocol::{BranchState, Sha, Tokens};

/// A branch's place in item order. The branch that resolves the conflicts of number N has N plus
/// the count of items.
pub type BranchNumber = usize;

/// Part of the released format, as every fact is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BranchFact {
    Listed(Listing),
    /// Recorded before the branch starts, and again for each top-up. With no `dollars` it is
    /// unlimited.
    Leased {
        branch: BranchNumber,
        name: String,
        dollars: Option<f64>,
    },
    /// `cost` and `tokens` are new since its last report, and `total` is all that it has reported.
    Spent {
        branch: BranchNumber,
        model: String,
        cost: f64,
        tokens: Tokens,
        total: Spent,
    },
    Ended {
        branch: BranchNumber,
        name: String,
        end: BranchEnd,
        effort: Effort,
    },
    /// What the branches hand back is in the workspace.
    Gathered,
    /// As `Gathered`, for only so many of the first branches.
    GatheredSample(usize, Sample),
    /// In place of `Listed`: it takes up the branches of that attempt, which gathered a sample.
    Continued(AttemptId),
}

impl BranchFact {
    /// Whether it says that the branches' files are in the workspace.
    pub(super) fn is_gathering(&self) -> bool {
        matches!(self, Self::Gathered | Self::GatheredSample(..))
    }
}

/// The items have been read and stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// Holds the items and the branches' executions. It is relative to the execution directory.
    pub folder: PathBuf,
    pub count: usize,
    /// The workspace from which every branch starts.
    pub image: Sha,
    /// Whether the result of an equal branch may be taken.
    pub reuses: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub cost: f64,
    pub tokens: Tokens,
}

/// What a branch has taken in all its runs, besides money.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    pub seconds: f64,
    pub repairs: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum BranchEnd {
    Completed {
        /// Names what it changed and what it hands back.
        files: Sha,
        score: Option<f64>,
        reused: bool,
    },
    Failed {
        error: String,
        /// Any other branch would meet the same fault.
        is_general: bool,
    },
    Paused(Pause),
    /// Its parent stopped it, or had no more to lease.
    Stopped,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Branches {
    pub listing: Listing,
    /// Those that have started. Boxed, since even a map of one entry has room for eleven.
    pub known: BTreeMap<BranchNumber, Box<Branch>>,
    /// Those that hold a lease. After a kill, some of them are not running.
    pub leased: BTreeSet<BranchNumber>,
    /// Set if the workspace has the results of only so many.
    pub sample: Option<(usize, Sample)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Branch {
    pub name: String,
    /// What the ledger holds of it.
    pub cost: f64,
    /// Its own last figures, which start again from nothing if its directory is lost.
    pub reported: Spent,
    /// It may spend until `reported` reaches this.
    pub lease: Option<f64>,
    pub end: Option<BranchEnd>,
    pub effort: Effort,
}

impl Branch {
    pub fn state(&self) -> BranchState {
        match self.end {
            None => BranchState::Running,
            Some(BranchEnd::Completed { .. }) => BranchState::Completed,
            Some(BranchEnd::Failed { .. }) => BranchState::Failed,
            Some(BranchEnd::Paused(_) | BranchEnd::Stopped) => BranchState::Interrupted,
        }
    }

    pub fn is_reused(&self) -> bool {
        matches!(self.end, Some(BranchEnd::Completed { reused: true, .. }))
    }

    /// Whether a fault that any branch would have met kept it from running to its end.
    pub fn met_a_general_fault(&self) -> bool {
        matches!(self.end, Some(BranchEnd::Failed { is_general: true, .. }))
    }

    pub fn error(&self) -> Option<&str> {
        if let Some(BranchEnd::Failed { error, .. }) = &self.end { Some(error) } else { None }
    }

    /// The part of its lease that it has not spent.
    pub fn unspent(&self) -> f64 {
        self.lease.map_or(0.0, |lease| (lease - self.reported.cost).max(0.0))
    }
}

impl Branches {
    pub fn new(listing: Listing) -> Self {
        Self { listing, known: BTreeMap::new(), leased: BTreeSet::new(), sample: None }
    }

    /// What `total` adds to the branch's last report, if it differs. A lower total takes nothing back:
    /// the ledger is never erased.
    pub fn added_by(&self, branch: BranchNumber, total: Spent) -> Option<Spent> {
        let before = self.known.get(&branch).map(|it| it.reported).unwrap_or_default();
        let tokens = total.tokens.combine(before.tokens, u64::saturating_sub);
        (total != before).then(|| Spent { cost: (total.cost - before.cost).max(0.0), tokens })
    }

    pub(super) fn apply(&mut self, fact: &BranchFact) {
        match fact {
            BranchFact::Listed(_) | BranchFact::Continued(_) | BranchFact::Gathered => {
                self.sample = None
            }
            BranchFact::GatheredSample(count, sample) => {
                self.sample = Some((*count, sample.clone()))
            }
            BranchFact::Leased { branch, name, dollars } => {
                self.leased.insert(*branch);
                let known = self.known.entry(*branch).or_default();
                (known.name, known.lease, known.end) = (name.clone(), *dollars, None);
            }
            BranchFact::Spent { branch, cost, total, .. } => {
                let known = self.known.entry(*branch).or_default();
                (known.cost, known.reported) = (known.cost + cost, *total);
            }
            BranchFact::Ended { branch, name, end, effort } => {
                self.leased.remove(branch);
                let known = self.known.entry(*branch).or_default();
                (known.name, known.lease) = (name.clone(), None);
                (known.end, known.effort) = (Some(end.clone()), *effort);
            }
        }
    }
}
