//! The agent's tool calls: each is logged and comes before the gate, or is checked if it did not.

use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;

use super::{Call, Process};
use crate::agent::harness::Assignment;
use crate::agent::harness::gate::{Gate, Refusal, ToolUse};
use crate::agent::harness::rpc::connection::RequestId;
use crate::agent::harness::rpc::dialect::{Action, ToolCall};
use crate::hank::policy::Touches;
use crate::protocol::{Fault, FaultKind};
use crate::support::clock::Instant;
use crate::support::secrets;

/// How long a question waits for the details of its call. opencode can ask before it sends them.
const DETAILS_WAIT: Duration = Duration::from_secs(2);

pub struct OpenCall {
    call: ToolCall,
    /// As the log has it.
    logged: Option<ToolCall>,
    /// The questions that have not gone to the gate yet, and until when each may wait.
    questions: Vec<(RequestId, Instant)>,
    /// It would put the mask of a secret into a file, perhaps over the secret itself.
    writes_mask: bool,
    was_asked: bool,
    is_allowed: bool,
    refusal: Option<String>,
}

pub struct Verdict {
    request: RequestId,
    id: String,
    refusal: Option<String>,
}

pub type Approval<'a> = BoxFuture<'a, Verdict>;

impl Process<'_> {
    pub(super) fn is_working(&self) -> bool {
        !self.calls.is_empty() || self.dialect.is_working()
    }

    pub(super) fn has_open_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub(super) fn note_question(&mut self, request: RequestId, id: &str) {
        match self.calls.get_mut(id) {
            Some(open) => open.questions.push((request, Instant::now() + DETAILS_WAIT)),
            None => {
                let why = "Permission denied: the agent did not say which call it asks about.";
                self.dialect.answer(request, Some(why), &mut self.connection);
            }
        }
    }

    /// When the first question that waits for the details of its call goes to the gate without them.
    pub(super) fn details_deadline(&self) -> Option<Instant> {
        self.calls.values().flat_map(|open| &open.questions).map(|(_, deadline)| *deadline).min()
    }
}

impl<'a> Call<'a> {
    pub(super) fn pass_on(&mut self, verdict: Verdict, process: &mut Process<'a>) {
        let Verdict { request, id, refusal } = verdict;
        process.dialect.answer(request, refusal.as_deref(), &mut process.connection);
        self.last_reply.refusal = refusal.clone().or(self.last_reply.refusal.take());
        if let Some(open) = process.calls.get_mut(&id) {
            (open.is_allowed, open.refusal) = (refusal.is_none(), refusal);
        }
    }

    pub(super) async fn note_call(&mut self, mut call: ToolCall, process: &mut Process<'a>) {
        let open = process.calls.entry(call.id.clone()).or_insert_with(|| OpenCall {
            call: call.clone(),
            logged: None,
            questions: Vec::new(),
            writes_mask: false,
            was_asked: false,
            is_allowed: false,
            refusal: None,
        });
        // An agent's account of an edit can hold the whole file, so it has secrets that the model lacks.
        for Action { tool, input } in &mut call.actions {
            let is_edit = Touches::of(tool) == Touches::FileToEdit;
            open.writes_mask |= is_edit && adds_mask(input);
            secrets::mask_value(input);
        }
        open.call = call;
        if open.call.is_known {
            self.log_call(open).await;
        }
    }

    async fn log_call(&mut self, open: &mut OpenCall) {
        if open.logged.is_none() {
            self.recorder.tool_call(open.logged.insert(open.call.clone())).await;
        }
    }

    /// Sends the questions that are ready to the gate.
    pub(super) async fn submit_calls(&mut self, process: &mut Process<'a>) {
        let (job, gate) = (self.job, self.gate);
        for open in process.calls.values_mut() {
            let needs_details = !open.call.is_known && job.toolset.limits_calls();
            let is_ready =
                |(_, deadline): &mut (_, Instant)| !needs_details || *deadline <= Instant::now();
            for (request, _) in open.questions.extract_if(.., is_ready).collect::<Vec<_>>() {
                if needs_details {
                    self.log_call(open).await;
                }
                open.was_asked = true;
                let (call, writes_mask) = (open.call.clone(), open.writes_mask);
                let decide = async move {
                    let refusal = decide(&call, writes_mask, gate, job).await.err();
                    let refusal = refusal.map(|it| it.to_string());
                    Verdict { request, id: call.id, refusal }
                };
                process.approvals.push(decide.boxed());
            }
        }
    }

    pub(super) async fn note_result(
        &mut self,
        id: &str,
        text: String,
        is_error: bool,
        has_run: bool,
        process: &mut Process<'a>,
    ) {
        // The result of a call that our own stop cut short would pass for a real one on a resume.
        let Some(mut open) = process.calls.remove(id).filter(|_| !process.is_cut_off) else {
            return;
        };
        self.log_call(&mut open).await;
        let (text, is_error) = open.refusal.clone().map_or((text, is_error), |text| (text, true));
        let logged = open.logged.as_ref().unwrap_or(&open.call);
        self.recorder.tool_result(logged, &text, is_error).await;
        if !is_error {
            (self.made_progress, self.nudges) = (true, 0);
            self.last_reply.note_success(id);
        }
        self.metering.note_tool_result();

        let lacked_permission = match open.was_asked {
            true => !open.is_allowed,
            false => self.job.toolset.limits_calls() && !self.allows_unasked(&open.call).await,
        };
        if has_run && lacked_permission {
            let Action { tool, input } = &open.call.actions[0];
            let text = format!(
                "The agent ran {tool} {input} without permission, so the rules do not hold on it. \
                 Take out what its own settings allow, or add --harness builtin --restart-codon"
            );
            self.fail(Fault::new(FaultKind::Local, text));
        }
    }

    async fn allows_unasked(&self, call: &ToolCall) -> bool {
        let cwd = self.job.layout.workspace().join(call.cwd.clone().unwrap_or_default());
        for (id, action) in call.numbered_actions() {
            if doubt(call, action, self.job).is_some()
                || !self.gate.allows_unasked(&tool_use(&id, action, &cwd, self.job)).await
            {
                return false;
            }
        }
        true
    }
}

async fn decide(
    call: &ToolCall,
    writes_mask: bool,
    gate: &Gate<'_>,
    job: &Assignment,
) -> Result<(), Refusal> {
    let workspace = job.layout.workspace();
    let cwd = call.cwd.as_ref().map_or(workspace.clone(), |cwd| workspace.join(cwd));
    for (id, action) in call.numbered_actions() {
        let used = tool_use(&id, action, &cwd, job);
        if writes_mask {
            let reason =
                "it writes a masked secret, which only stands for a value that you are not shown";
            return Err(gate.refuse(&used, reason).await);
        }
        gate.admit(&used).await?;
        // After the gate, which reloads the rules.
        if let Some(reason) = doubt(call, action, job) {
            return Err(gate.refuse(&used, reason).await);
        }
    }
    Ok(())
}

fn adds_mask(edit: &Value) -> bool {
    let masks = |value: &Value| value.to_string().matches(secrets::MASK_START).count();
    // A mask that the file had already is in both the old text and the new.
    masks(edit) > 2 * masks(&edit["old_string"])
}

/// Why the rules cannot vouch for an action, if they cannot.
fn doubt(call: &ToolCall, action: &Action, job: &Assignment) -> Option<&'static str> {
    let permissions = &job.toolset.permissions;
    if !call.is_known && permissions.restrict() {
        return Some("the agent does not say what it touches, so the rules cannot be checked");
    }
    let is_search = matches!(Touches::of(&action.tool), Touches::Folder(_));
    (is_search && permissions.hides_files())
        .then_some("this agent's search would not pass over the files that the rules hide")
}

fn tool_use<'a>(id: &'a str, action: &'a Action, cwd: &'a Path, job: &Assignment) -> ToolUse<'a> {
    let is_confined = action.tool == "Bash" && job.sandbox.policy().is_some();
    ToolUse { id, name: &action.tool, input: &action.input, cwd, is_confined }
}
