//! The one gate before every tool call, on every harness: the rules, then a judge or a person.

mod judge;

use std::collections::VecDeque;
use std::path::Path;

use serde_json::Value;
use tokio::sync::{Mutex, oneshot};

use super::{Assignment, Report, Reporter, Stop};
use crate::hank::plan::Denials;
use crate::hank::policy::{Answerer, Call, Decision, Reason, Verdict};
use crate::protocol::{Denial, Denier, Question, Resolution};
use crate::support::blocking::blocking;
use crate::support::secrets::masked_start;
use judge::JudgeRequest;

const REMEMBERED_CALLS: usize = 12;

pub struct Gate<'a> {
    job: &'a Assignment,
    reporter: Reporter,
    stop: &'a Stop,
    /// Recent calls, for the judge. The lock also serialises parallel calls, so that a person gets
    /// one question at a time and the denial limits hold.
    earlier: Mutex<VecDeque<String>>,
}

pub struct ToolUse<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub input: &'a Value,
    pub cwd: &'a Path,
    /// The call is a command that will run in the sandbox.
    pub is_confined: bool,
}

/// Displays as the message for the model.
#[derive(Debug, thiserror::Error)]
#[error("Permission denied: this call was not run, because {}. {}", .reason.text, self.advice())]
pub struct Refusal {
    by: Denier,
    reason: Reason,
}

impl Refusal {
    fn new(by: Denier, reason: impl Into<Reason>) -> Self {
        Self { by, reason: reason.into() }
    }

    fn advice(&self) -> &'static str {
        if self.reason.is_uncheckable {
            "Write it more simply: save long text or a script with Write, and name programs outright."
        } else {
            "Do not work around this. Go on with what is allowed, and say what you had to leave undone."
        }
    }
}

impl<'a> Gate<'a> {
    pub fn new(job: &'a Assignment, reporter: Reporter, stop: &'a Stop) -> Self {
        Self { job, reporter, stop, earlier: Mutex::default() }
    }

    pub async fn admit(&self, call: &ToolUse<'_>) -> Result<(), Refusal> {
        let mut earlier = self.earlier.lock().await;
        let decided = self.decide(call, earlier.make_contiguous()).await;
        let toolset = &self.job.toolset;
        if toolset.operators_judge.is_some() || toolset.hanks_judge.is_some() {
            let fate = if decided.is_ok() { "ran" } else { "refused" };
            earlier.push_front(format!(
                "{} {} ({fate})",
                call.name,
                masked_start(&call.input.to_string(), 600)
            ));
            earlier.truncate(REMEMBERED_CALLS);
        }
        let Err(refusal) = decided else {
            self.denials().in_a_row = 0;
            return Ok(());
        };
        Err(self.report(call, refusal).await)
    }

    /// For a call that the rules cannot judge. `reason` continues a sentence after "because".
    pub async fn refuse(&self, call: &ToolUse<'_>, reason: &str) -> Refusal {
        self.report(call, Refusal::new(Denier::Rule, reason)).await
    }

    /// Whether [`Self::admit`] would let the call through with no question to anybody.
    pub async fn allows_unasked(&self, call: &ToolUse<'_>) -> bool {
        !self.job.toolset.leaves_out(call.name)
            && self.apply_rules(call).await.0.verdict == Verdict::Allow
    }

    async fn report(&self, call: &ToolUse<'_>, refusal: Refusal) -> Refusal {
        let (by, reason) = (refusal.by, refusal.reason.text.clone());
        let (codon_id, tool_use_id, tool_name) =
            (self.job.codon.clone(), call.id.into(), call.name.into());
        self.reporter
            .send(Report::Denied(Denial { codon_id, tool_use_id, tool_name, by, reason }))
            .await;
        refusal
    }

    async fn decide(&self, used: &ToolUse<'_>, earlier: &[String]) -> Result<(), Refusal> {
        let toolset = &self.job.toolset;
        if toolset.leaves_out(used.name) {
            return Err(Refusal::new(Denier::Rule, "the codon's tools list leaves the tool out"));
        }
        let shared = toolset.clone();
        for notice in blocking(move || shared.permissions.refresh()).await {
            self.reporter.send(Report::Notice(notice)).await;
        }
        if !toolset.permissions.restrict() {
            return Ok(());
        }
        let (Decision { verdict, answerer }, edits_workspace) = self.apply_rules(used).await;
        let judge = match answerer {
            Answerer::Person => &None,
            Answerer::OperatorsJudge => &toolset.operators_judge,
            Answerer::HanksJudge => &toolset.hanks_judge,
        };
        let accepts = judge.as_ref().is_some_and(|it| it.accepts_edits) && edits_workspace;
        let mut reason = match verdict {
            Verdict::Allow => return Ok(()),
            Verdict::Unmatched if accepts => return Ok(()),
            Verdict::Deny(reason) => return Err(Refusal::new(Denier::Rule, reason)),
            Verdict::Unmatched => "no allow rule covers it".into(),
            Verdict::Ask(reason) => reason,
        };
        if used.cwd != self.job.layout.workspace() {
            reason.text += &format!(", and it would run in {}", used.cwd.display());
        }
        let Denials { in_a_row, total } = *self.denials();
        match judge {
            Some(judge) if in_a_row < judge.limits.in_a_row && total < judge.limits.total => {
                let ruled = self
                    .consult(judge, JudgeRequest { call: used, reason: &reason.text, earlier })
                    .await;
                if ruled.is_err() {
                    *self.denials() = Denials { in_a_row: in_a_row + 1, total: total + 1 };
                }
                return ruled;
            }
            Some(_) => reason.text += ", and autoMode has reached a limit on its denials",
            None => {}
        }
        self.ask_a_person(used, reason).await
    }

    /// The rules' decision, and whether the call edits the workspace. Both resolve paths on disk.
    async fn apply_rules(&self, used: &ToolUse<'_>) -> (Decision, bool) {
        let (toolset, layout) = (self.job.toolset.clone(), self.job.layout.clone());
        let home = self.job.env.get("HOME").map(String::from);
        let (name, input) = (used.name.to_owned(), used.input.clone());
        let (cwd, is_confined) = (used.cwd.to_owned(), used.is_confined);
        blocking(move || {
            let call = Call::new(&name, &input, &layout, &cwd, home.as_deref().map(Path::new));
            (toolset.permissions.decide(&call, is_confined), call.edits_the_workspace())
        })
        .await
    }

    async fn ask_a_person(&self, call: &ToolUse<'_>, reason: Reason) -> Result<(), Refusal> {
        let question = Question {
            tool_use_id: Some(call.id.into()),
            tool_name: Some(call.name.into()),
            tool_input: Some(call.input.clone()),
            ..Question::new(self.job.codon.clone(), reason.text.clone())
        };
        let (limit, (answer, answered)) =
            (self.job.toolset.permissions.ask_timeout(), oneshot::channel());
        self.reporter.send(Report::Ask { question, limit, answer }).await;
        let outcome = match answered.await.unwrap_or(Resolution::Withdrawn) {
            Resolution::Allowed => return Ok(()),
            Resolution::Refused => return Err(Refusal::new(Denier::Person, "a person refused it")),
            Resolution::NobodyThere => "nobody is there to allow it".into(),
            Resolution::TimedOut => format!("nobody answered within {} s", limit.as_secs()),
            Resolution::Withdrawn => "the run was stopped before anybody answered".into(),
        };
        let text = format!("it needs a person's consent ({}), and {outcome}", reason.text);
        Err(Refusal::new(Denier::Nobody, Reason { text, ..reason }))
    }

    fn denials(&self) -> parking_lot::MutexGuard<'_, Denials> {
        self.job.toolset.denials.lock()
    }
}
