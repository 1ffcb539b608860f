//! Permission rules: what they say of a tool call. Asking and judging are the gate's, in `harness`.

mod call;
mod commands;
pub mod hosts;
mod live;
mod path;
mod rule;
mod rules;
pub mod sandbox;
mod syntax;
#[cfg(test)]
mod tests;
mod tools;

use std::path::Path;
use std::sync::Arc;

pub use call::{Call, fixed_folder, globs_in};
pub use live::LiveRules;
pub use rule::{Grant, NamePattern, server_of};
pub use rules::{Reason, Rules, Verdict};
pub use tools::{Availability, Globs, Touches, listable_tools};

/// The two sets of rules over one codon. A call needs the consent of both, which is why a hank can
/// only tighten.
#[derive(Debug, Clone, Default)]
pub struct Permissions {
    pub operator: Arc<LiveRules>,
    pub hank: Rules,
    /// Whether `autoAllowBashIfSandboxed` applies to the operator's rules, and to the hank's.
    pub operator_trusts_sandbox: bool,
    pub hank_trusts_sandbox: bool,
}

/// The stricter of the two verdicts.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub verdict: Verdict,
    /// The operator's rules did not allow the call, so the hank's judge may not allow it either.
    pub is_operators: bool,
}

impl Permissions {
    /// `is_confined` is set for a command that will run in the sandbox.
    pub fn decide(&self, call: &Call, is_confined: bool) -> Decision {
        let rules = self.operator.rules();
        let operator = match self.operator.file().filter(|_| rules.restrict()) {
            Some(file) if call.edits_file(file) => {
                Verdict::Deny("the file holds the permission rules".into())
            }
            _ => rules.judge(call, is_confined && self.operator_trusts_sandbox),
        };
        let hank = self.hank.judge(call, is_confined && self.hank_trusts_sandbox);
        Decision { is_operators: operator != Verdict::Allow, verdict: operator.or_stricter(hank) }
    }

    /// Whether every call of it would be refused, so that it is not offered.
    pub fn hides_tool(&self, tool: &str) -> bool {
        self.operator.rules().hides_tool(tool) || self.hank.hides_tool(tool)
    }

    /// Whether a search must pass over this file.
    pub fn hides_file(&self, path: &Path, workspace: &Path) -> bool {
        self.operator.rules().hides_file(path, workspace) || self.hank.hides_file(path, workspace)
    }

    /// Whether a call could be stopped, now or after an edit of `hankweave.json`.
    pub fn may_restrict(&self) -> bool {
        self.restrict() || self.operator.file().is_some_and(Path::exists)
    }

    pub fn restrict(&self) -> bool {
        self.hank.restrict() || self.operator.rules().restrict()
    }

    /// The names in the deny rules that have no specifier.
    pub fn denied_names(&self) -> Vec<String> {
        self.operator.rules().denied_names().chain(self.hank.denied_names()).collect()
    }

    pub fn ask_timeout(&self) -> std::time::Duration {
        let limits = self.operator.rules().ask_timeout.into_iter().chain(self.hank.ask_timeout);
        std::time::Duration::from_secs(limits.min().unwrap_or(300).into())
    }
}
