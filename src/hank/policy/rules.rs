//! The operator's or the hank's rules, and their verdict on a call.

use std::path::Path;

use super::call::{Action, Call};
use super::commands;
use super::path::Target;
use super::rule::{Grant, Rule};
use super::syntax::Polarity;
use super::tools::Touches;
use crate::hank::config::{At, DefaultMode, PermissionKeys, Report, Stage, dotted};

#[derive(Debug, Clone, Default)]
pub struct Rules {
    allow: Vec<Rule>,
    ask: Vec<Rule>,
    deny: Vec<Rule>,
    default_mode: Option<DefaultMode>,
    forbids_bypass: bool,
    /// Under `autoMode`, a call that matches no rule is by default a question, for the judge.
    pub is_judged: bool,
    /// Seconds.
    pub(super) ask_timeout: Option<u32>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reason {
    /// Continues a sentence after "because".
    pub text: String,
    /// The command is too intricate for the rules, so a simpler one may be allowed.
    pub is_uncheckable: bool,
}

impl<T: Into<String>> From<T> for Reason {
    fn from(text: T) -> Self {
        Self { text: text.into(), is_uncheckable: false }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Allow,
    /// No rule speaks of the call, and the default is to ask.
    Unmatched,
    Ask(Reason),
    Deny(Reason),
}

impl Verdict {
    pub(super) fn or_stricter(self, other: Self) -> Self {
        let rank = |verdict: &Self| match verdict {
            Self::Allow => 0,
            Self::Unmatched => 1,
            Self::Ask(_) => 2,
            Self::Deny(_) => 3,
        };
        if rank(&other) > rank(&self) { other } else { self }
    }
}

impl Rules {
    /// `at` is the place of `keys`, which may also have come from variables.
    pub fn read(
        keys: &PermissionKeys,
        at: &At<'_>,
        home: Option<&Path>,
        stage: Stage,
        report: &mut Report,
    ) -> Self {
        let mut list = |key: &str, written: &[String], polarity| {
            let mut rules = Vec::new();
            for (index, text) in written.iter().enumerate() {
                let entry = at.key(key).index(index);
                let place =
                    entry.value().filter(|value| *value == text).and_then(|_| entry.place());
                let about = |what: &str| format!("{}: {text:?} {what}", dotted(&at.key(key)));
                match Rule::parse(text, polarity, home) {
                    Ok(rule) => {
                        rule.caveat().inspect(|caveat| report.warn_in(place, about(caveat)));
                        rules.push(rule);
                    }
                    Err((fault, help)) => report.error_in(stage, place, about(fault)).help(help),
                }
            }
            rules
        };
        Self {
            allow: list("allow", &keys.allow, Polarity::Allows),
            ask: list("ask", &keys.ask, Polarity::Restricts),
            deny: list("deny", &keys.deny, Polarity::Restricts),
            default_mode: keys.default_mode,
            forbids_bypass: keys.disable_bypass_permissions_mode.is_some(),
            is_judged: false,
            ask_timeout: keys.ask_timeout_seconds,
        }
    }

    /// Lists are joined, and of two settings this one's wins.
    pub fn over(&self, lower: &Self) -> Self {
        Self {
            allow: [&self.allow[..], &lower.allow].concat(),
            ask: [&self.ask[..], &lower.ask].concat(),
            deny: [&self.deny[..], &lower.deny].concat(),
            default_mode: self.default_mode.or(lower.default_mode),
            forbids_bypass: self.forbids_bypass || lower.forbids_bypass,
            is_judged: self.is_judged || lower.is_judged,
            ask_timeout: self.ask_timeout.or(lower.ask_timeout),
        }
    }

    /// The user's rules, as far as the variables loosen them. What the variables restrict is in the
    /// project's rules, where the project's `allow` makes its exceptions.
    pub(super) fn lifted_by(mut self, variables: &Self) -> Self {
        self.is_judged = variables.is_judged;
        self.default_mode =
            variables.default_mode.map(|it| it.min(self.mode())).or(self.default_mode);
        self.ask_timeout = self.ask_timeout.filter(|_| variables.ask_timeout.is_none());
        self.allow.extend(variables.allow.iter().cloned());
        self
    }

    pub(super) fn lets_unmatched_calls_run(&self) -> bool {
        self.mode() == DefaultMode::Allow
    }

    /// The text of each allow rule, and whether it adds to a sandbox.
    pub(super) fn allow_rules(&self) -> impl Iterator<Item = (&str, bool)> {
        self.allow.iter().map(|rule| (&*rule.text, rule.grant().is_some()))
    }

    fn mode(&self) -> DefaultMode {
        let least = if self.forbids_bypass { DefaultMode::Ask } else { DefaultMode::Allow };
        let usual = if self.is_judged { DefaultMode::Ask } else { DefaultMode::Allow };
        self.default_mode.unwrap_or(usual).max(least)
    }

    /// Whether `autoMode` is on and every call would run unjudged.
    pub fn leave_judge_unused(&self) -> bool {
        self.is_judged && self.mode() == DefaultMode::Allow && self.ask.is_empty()
    }

    pub(super) fn restrict(&self) -> bool {
        self.restricting().next().is_some() || self.mode() != DefaultMode::Allow
    }

    fn restricting(&self) -> impl Iterator<Item = &Rule> {
        self.deny.iter().chain(&self.ask)
    }

    /// The allow rules that `bound` cancels. It compares spellings only, and is used only for
    /// warnings.
    pub fn exceeding<'a>(&'a self, bound: &'a Self) -> impl Iterator<Item = &'a str> {
        let has = |list: &[Rule], rule: &Rule| list.iter().any(|it| it.text == rule.text);
        let is_beyond = move |rule: &&Rule| {
            has(&bound.deny, rule)
                || has(&bound.ask, rule)
                || (bound.mode() != DefaultMode::Allow && !has(&bound.allow, rule))
        };
        self.allow.iter().filter(is_beyond).map(|rule| &*rule.text)
    }

    /// What the rules add to a sandbox, each with its text.
    pub fn grants(&self) -> impl Iterator<Item = (Grant, &str)> {
        self.allow.iter().chain(&self.deny).filter_map(|rule| Some((rule.grant()?, &*rule.text)))
    }

    /// `is_trusted` is set for a command in a sandbox that spares it the question.
    pub(super) fn judge(&self, call: &Call, is_trusted: bool) -> Verdict {
        if !self.restrict() {
            return Verdict::Allow;
        }
        let matching = |rule: &Rule, list| format!("it matches the {list} rule {}", rule.text);
        if let Some(rule) = self.deny.iter().find(|rule| rule.forbids(call)) {
            return Verdict::Deny(matching(rule, "deny").into());
        }
        let mut asking = self.ask.iter().filter(|rule| !(is_trusted && rule.is_bare()));
        if let Some(rule) = asking.find(|rule| rule.touches(call)) {
            return Verdict::Ask(matching(rule, "ask").into());
        }
        let doubt = call.doubt().map(|why| Reason {
            text: format!("the rules cannot be checked, since {why}"),
            is_uncheckable: true,
        });
        let could_hide_something = self.restricting().any(Rule::looks_into_commands);
        let is_allowed = self.allows(call);
        match (self.mode(), doubt) {
            (DefaultMode::Deny, doubt) if !is_allowed => Verdict::Deny(
                doubt.unwrap_or("no allow rule covers it, and defaultMode is \"deny\"".into()),
            ),
            (_, Some(doubt)) if could_hide_something => Verdict::Ask(doubt),
            (DefaultMode::Ask, _) if !is_allowed && !is_trusted => Verdict::Unmatched,
            _ => Verdict::Allow,
        }
    }

    fn allows(&self, call: &Call) -> bool {
        let rules = || self.allow.iter();
        let may_edit = |target: &Target| rules().any(|rule| rule.allows_edit(target, call));
        rules().any(|rule| rule.allows(call))
            || match &call.action {
                Action::Read(target) => call.is_in_execution_or_data(target),
                Action::Shell(line) => {
                    let patterns: Vec<_> = rules().filter_map(Rule::command_pattern).collect();
                    commands::allow(line, &patterns) && line.redirected.iter().all(may_edit)
                }
                _ => Touches::of(call.tool) == Touches::OwnTasks,
            }
    }

    pub(super) fn hides_tool(&self, tool: &str) -> bool {
        self.deny.iter().any(|rule| rule.is_bare() && rule.is_for(tool))
    }

    pub(super) fn denied_names(&self) -> impl Iterator<Item = String> {
        self.deny
            .iter()
            .filter(|rule| rule.is_bare())
            .map(|rule| rule.text.trim().replace("(*)", ""))
    }

    pub(super) fn hides_files(&self) -> bool {
        self.restricting().any(|rule| rule.read_pattern().is_some())
    }

    pub(super) fn hides_file(&self, path: &Path, workspace: &Path) -> bool {
        let mut patterns = self.restricting().filter_map(Rule::read_pattern).peekable();
        patterns.peek().is_some() && {
            let target = Target::of(path);
            patterns.any(|pattern| pattern.touches(&target, workspace))
        }
    }
}
