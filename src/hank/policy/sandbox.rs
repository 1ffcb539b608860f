//! One codon's sandbox policy, with paths that are not yet resolved against an execution.

use std::path::PathBuf;

use super::hosts::Hosts;
use crate::support::shell::Pattern;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policy {
    /// An access needs the consent of every layer, which is how the operator's rules bound a hank's.
    pub layers: Vec<Vec<PathRule>>,
    pub hosts: Hosts,
    /// Absolute, or relative to the workspace.
    pub sockets: Vec<PathBuf>,
    pub local_binding: bool,
    /// Whether a `Bash` call may ask to run unconfined.
    pub allows_unconfined_calls: bool,
    /// Commands that run unconfined.
    pub excluded: Vec<Pattern>,
}

/// Applies to everything under `path`, unless a narrower rule does.
#[derive(Debug, Clone, PartialEq)]
pub struct PathRule {
    /// Absolute, or relative to the workspace.
    pub path: PathBuf,
    pub effect: Effect,
    pub origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A key of the sandbox.
    Key,
    /// A permission rule that ends in `/**`.
    RuleOnFolder,
    /// Any other permission rule. It may mean a file, so no folder is made in its place.
    RuleOnName,
}

impl Policy {
    pub fn without(&self, is_dropped: impl Fn(&PathRule) -> bool) -> Self {
        let mut policy = self.clone();
        policy.layers.iter_mut().for_each(|rules| rules.retain(|rule| !is_dropped(rule)));
        policy
    }
}

/// Of two rules for one path, the later effect here wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    AllowRead,
    AllowWrite,
    DenyWrite,
    DenyRead,
}

impl Effect {
    pub fn allows(self) -> bool {
        matches!(self, Self::AllowRead | Self::AllowWrite)
    }
}
