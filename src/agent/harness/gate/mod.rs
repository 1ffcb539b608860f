//! The one gate before every tool call, on both harnesses: the rules, then a judge or a person.

mod judge;

use std::collections::VecDeque;
use std::path::Path;

use serde_json::Value;
use tokio::sync::{Mutex, oneshot};

use super::{Assignment, Report, Reporter, Stop};
use crate::hank::plan::Denials;
use crate::hank::policy::{Call, Decision, UNCHECKABLE, Verdict};
use crate::protocol::{Denial, Denier, Question, Resolution};
use crate::support::text::start_of;
use judge::Case;

const REMEMBERED_CALLS: usize = 12;

pub struct Gate<'a> {
    job: &'a Assignment,
    reporter: Reporter,
    stop: &'a Stop,
    /// What the judge is told of. Holding it also makes parallel calls take turns, so that a person
    /// has one question at a time and the denial limits hold.
    earlier: Mutex<VecDeque<String>>,
}

pub struct ToolUse<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub input: &'a Value,
    pub cwd: &'a Path,
    /// It is a command that will run in the sandbox.
    pub is_confined: bool,
}

/// Who refused, and why: the words read on from "because".
type Refusal = (Denier, String);

impl<'a> Gate<'a> {
    pub fn new(job: &'a Assignment, reporter: Reporter, stop: &'a Stop) -> Self {
        Self { job, reporter, stop, earlier: Mutex::default() }
    }

    /// The error is what the model is told.
    pub async fn admit(&self, call: &ToolUse<'_>) -> Result<(), String> {
        let mut earlier = self.earlier.lock().await;
        let decided = self.decide(call, earlier.make_contiguous()).await;
        let toolset = &self.job.toolset;
        if toolset.operators_judge.is_some() || toolset.hanks_judge.is_some() {
            let fate = if decided.is_ok() { "ran" } else { "refused" };
            earlier.push_front(format!(
                "{} {} ({fate})",
                call.name,
                start_of(&call.input.to_string(), 600)
            ));
            earlier.truncate(REMEMBERED_CALLS);
        }
        let Err((by, reason)) = decided else {
            self.denials().in_a_row = 0;
            return Ok(());
        };
        let advice = if reason.contains(UNCHECKABLE) {
            "Write it more simply: save long text or a script with Write, and name programs outright."
        } else {
            "Do not work around this. Go on with what is allowed, and say what you had to leave undone."
        };
        let told = format!("Permission denied: this call was not run, because {reason}. {advice}");
        let (codon_id, tool_use_id, tool_name) =
            (self.job.codon.clone(), call.id.into(), call.name.into());
        self.reporter
            .send(Report::Denied(Denial { codon_id, tool_use_id, tool_name, by, reason }))
            .await;
        Err(told)
    }

    async fn decide(&self, used: &ToolUse<'_>, earlier: &[String]) -> Result<(), Refusal> {
        let toolset = &self.job.toolset;
        if toolset.leaves_out(used.name) {
            return Err((Denier::Rule, "the codon's tools list leaves the tool out".into()));
        }
        if let Some(notice) = toolset.permissions.operator.refresh() {
            self.reporter.send(Report::Notice(notice)).await;
        }
        if !toolset.permissions.restrict() {
            return Ok(());
        }
        let home = self.job.env.get("HOME").map(Path::new);
        let call = Call::new(used.name, used.input, &self.job.layout, used.cwd, home);
        let Decision { verdict, is_operators } =
            toolset.permissions.decide(&call, used.is_confined);
        let judge = if is_operators { &toolset.operators_judge } else { &toolset.hanks_judge };
        let accepts =
            judge.as_ref().is_some_and(|it| it.accepts_edits) && call.edits_the_workspace();
        let mut reason = match verdict {
            Verdict::Allow => return Ok(()),
            Verdict::Unmatched if accepts => return Ok(()),
            Verdict::Deny(reason) => return Err((Denier::Rule, reason)),
            Verdict::Unmatched => "no allow rule covers it".into(),
            Verdict::Ask(reason) => reason,
        };
        if used.cwd != self.job.layout.workspace() {
            reason += &format!(", and it would run in {}", used.cwd.display());
        }
        let Denials { in_a_row, total } = *self.denials();
        match judge {
            Some(judge) if in_a_row < judge.limits.in_a_row && total < judge.limits.total => {
                let ruled =
                    self.consult(judge, Case { call: used, reason: &reason, earlier }).await;
                if ruled.is_err() {
                    *self.denials() = Denials { in_a_row: in_a_row + 1, total: total + 1 };
                }
                return ruled.map_err(|why| (Denier::AutoMode, why));
            }
            Some(_) => reason += ", and autoMode has reached a limit on its denials",
            None => {}
        }
        self.ask_a_person(used, reason).await
    }

    async fn ask_a_person(&self, call: &ToolUse<'_>, reason: String) -> Result<(), Refusal> {
        let question = Question {
            tool_use_id: Some(call.id.into()),
            tool_name: Some(call.name.into()),
            tool_input: Some(call.input.clone()),
            ..Question::new(self.job.codon.clone(), reason.clone())
        };
        let (limit, (answer, answered)) =
            (self.job.toolset.permissions.ask_timeout(), oneshot::channel());
        self.reporter.send(Report::Ask { question, limit, answer }).await;
        let outcome = match answered.await.unwrap_or(Resolution::Withdrawn) {
            Resolution::Allowed => return Ok(()),
            Resolution::Refused => return Err((Denier::Person, "a person refused it".into())),
            Resolution::NobodyThere => "nobody is there to allow it".into(),
            Resolution::TimedOut => format!("nobody answered within {} s", limit.as_secs()),
            Resolution::Withdrawn => "the run was stopped before anybody answered".into(),
        };
        Err((Denier::Nobody, format!("it needs a person's consent ({reason}), and {outcome}")))
    }

    fn denials(&self) -> parking_lot::MutexGuard<'_, Denials> {
        self.job.toolset.denials.lock()
    }
}
