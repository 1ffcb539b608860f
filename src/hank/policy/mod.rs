//! Permission rules: what they say of a tool call. Asking and judging are the gate's, in `harness`.

mod call;
mod commands;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod glob;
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
pub use tools::{Availability, SearchPatterns, Touches, listable_tools};

/// The sets of rules over one codon. A call needs the consent of each, which is why a project and a
/// hank can only tighten.
#[derive(Debug, Clone, Default)]
pub struct Permissions {
    /// Those of the user's own settings file.
    pub user: Arc<LiveRules>,
    /// Those of the project's file and the variables.
    pub operator: Arc<LiveRules>,
    /// Those of each hank that has called this one.
    pub callers: Vec<Rules>,
    pub hank: Rules,
    /// Whether `autoAllowBashIfSandboxed` applies to each set.
    pub user_trusts_sandbox: bool,
    pub operator_trusts_sandbox: bool,
    pub callers_trust_sandbox: bool,
    pub hank_trusts_sandbox: bool,
    /// The user turned `autoMode` on, and not just the project.
    pub user_trusts_judge: bool,
}

/// The strictest of the verdicts.
#[derive(Debug, PartialEq)]
pub struct Decision {
    pub verdict: Verdict,
    pub answerer: Answerer,
}

/// Who may allow a call that is in question. A judge never lifts the rules of a higher layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answerer {
    Person,
    OperatorsJudge,
    HanksJudge,
}

impl Permissions {
    /// `is_confined` is set for a command that will run in the sandbox.
    pub fn decide(&self, call: &Call, is_confined: bool) -> Decision {
        let (user, operator) = (self.user.rules(), self.operator.rules());
        if (user.restrict() || operator.restrict()) && self.files().any(|it| call.edits_file(it)) {
            let verdict = Verdict::Deny("the file holds the permission rules".into());
            return Decision { verdict, answerer: Answerer::Person };
        }
        let user = user.judge(call, is_confined && self.user_trusts_sandbox);
        let operator = operator.judge(call, is_confined && self.operator_trusts_sandbox);
        let mut hank = self.hank.judge(call, is_confined && self.hank_trusts_sandbox);
        let mut caller_wants_a_person = false;
        for rules in &self.callers {
            let verdict = rules.judge(call, is_confined && self.callers_trust_sandbox);
            caller_wants_a_person |= verdict != Verdict::Allow && !rules.is_judged;
            hank = verdict.or_stricter(hank);
        }
        let answerer = match (&user, &operator) {
            _ if caller_wants_a_person => Answerer::Person,
            (Verdict::Allow, Verdict::Allow) => Answerer::HanksJudge,
            _ if user == Verdict::Allow || self.user_trusts_judge => Answerer::OperatorsJudge,
            _ => Answerer::Person,
        };
        Decision { verdict: user.or_stricter(operator).or_stricter(hank), answerer }
    }

    /// Reloads the rules that have changed on disk, and returns the notices for the operator.
    pub fn refresh(&self) -> Vec<String> {
        [&self.user, &self.operator].into_iter().filter_map(|live| live.refresh()).collect()
    }

    fn files(&self) -> impl Iterator<Item = &Path> {
        self.user.file().into_iter().chain(self.operator.file())
    }

    fn of_each<T>(&self, ask: impl Fn(&Rules) -> T) -> Vec<T> {
        let (user, operator) = (self.user.rules(), self.operator.rules());
        [&*user, &*operator, &self.hank].into_iter().chain(&self.callers).map(ask).collect()
    }

    /// Whether every call of it would be refused, so that it is not offered.
    pub fn hides_tool(&self, tool: &str) -> bool {
        self.of_each(|rules| rules.hides_tool(tool)).contains(&true)
    }

    /// Whether a search must pass over this file.
    pub fn hides_file(&self, path: &Path, workspace: &Path) -> bool {
        self.of_each(|rules| rules.hides_file(path, workspace)).contains(&true)
    }

    /// Whether there is any file that a search would have to pass over.
    pub fn hides_files(&self) -> bool {
        self.of_each(Rules::hides_files).contains(&true)
    }

    /// Whether a call could be stopped, now or after an edit of `hankweave.json`.
    pub fn may_restrict(&self) -> bool {
        self.restrict() || self.files().any(Path::exists)
    }

    pub fn restrict(&self) -> bool {
        self.of_each(Rules::restrict).contains(&true)
    }

    /// The text of each allow rule, and whether it can make a difference.
    pub fn allow_rules(&self, is_sandboxed: bool) -> Vec<(String, bool)> {
        let are_needed = self.of_each(Rules::lets_unmatched_calls_run).contains(&false);
        let weigh =
            |(text, grants): (&str, bool)| (text.into(), are_needed || grants && is_sandboxed);
        self.of_each(|rules| rules.allow_rules().map(weigh).collect::<Vec<_>>()).concat()
    }

    /// The names in the deny rules that have no specifier.
    pub fn denied_names(&self) -> Vec<String> {
        self.of_each(|rules| rules.denied_names().collect::<Vec<_>>()).concat()
    }

    pub fn ask_timeout(&self) -> std::time::Duration {
        let limits = self.of_each(|rules| rules.ask_timeout).into_iter().flatten();
        std::time::Duration::from_secs(limits.min().unwrap_or(300).into())
    }
}
