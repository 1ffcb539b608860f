//! One tool call: through the gate, and then to the toolbox, a subagent or the provider's search.

use serde_json::Value;

use super::agent::{Agent, NOT_RUN};
use super::economy_filter::EconomyFilter;
use super::recorder::public_id;
use super::request::Source;
use super::transcript::Transcript;
use super::{beside_log, off_thread};
use crate::agent::harness::Assignment;
use crate::agent::harness::gate::ToolUse;
use crate::agent::tools::{Output, Resolved, Subtask, Tool as _, WebSearch, arguments};
use crate::hank::policy::Touches;
use crate::model::llm::Client;
use crate::protocol::{End, Fault, FaultKind};

const SUBTASK: &str = "You work on a sub-task for another agent, which sees nothing but your last \
    reply. Put all that it needs there.";

impl Agent<'_> {
    /// A tool's failure is an `Output`. `Err` means that the conversation could not be saved.
    pub async fn use_tool(
        &mut self,
        call_id: &str,
        name: &str,
        input: Value,
    ) -> Result<Output, Fault> {
        let (name, input) = match self.toolbox.resolve(name, input) {
            Resolved::Call(name, input) => (name, input),
            Resolved::Answered(output) => return Ok(output),
        };
        let (id, workspace) = (public_id(call_id), self.job.layout.workspace());
        let (state, touches) = (self.transcript.tool_state(), Touches::of(&name));
        let cwd = if touches == Touches::Command { state.directory(&workspace) } else { workspace };
        let is_confined = self.toolbox.confines(&name, &input);
        let call = ToolUse {
            id: &id,
            name: self.toolbox.full_name(&name),
            input: &input,
            cwd: &cwd,
            is_confined,
        };
        if let Err(refusal) = self.gate.admit(&call).await {
            return Ok(Output::error(refusal.to_string()));
        }
        if self.stop.now.is_cancelled() {
            return Ok(Output::error(NOT_RUN));
        }
        match (&*name, &self.source) {
            (Subtask::NAME, Source::Model(client)) => {
                self.delegate(id, &input, client.clone()).await
            }
            (WebSearch::NAME, Source::Model(client)) => {
                Ok(self.search_web(&input, client.clone()).await)
            }
            _ => {
                let output = self.toolbox.run(&name, &input, state, &self.stop.now).await;
                if !matches!(touches, Touches::FileToRead | Touches::Folder(_) | Touches::Host) {
                    self.recorder.reporter().sync_files().await;
                }
                Ok(output)
            }
        }
    }

    /// The subagent shares this one's recorder, and so its budget and its log.
    async fn delegate(
        &mut self,
        id: String,
        input: &Value,
        client: Client,
    ) -> Result<Output, Fault> {
        let prompt = match arguments(input) {
            _ if self.recorder.subagent_of.is_some() => {
                return Ok(Output::error("A sub-task cannot start another."));
            }
            Ok(Subtask { prompt, .. }) if !prompt.trim().is_empty() => prompt,
            Ok(_) => return Ok(Output::error("Bad arguments for Agent: it needs a prompt.")),
            Err(why) => return Ok(why.into()),
        };
        let own_system = self.job.system_prompt.iter().map(String::as_str);
        // Not named after the call's id, because some servers give every call the same one.
        let name = format!("agent-{:.8}-claude.log", uuid::Uuid::new_v4().simple().to_string());
        let job = Assignment {
            prompt,
            system_prompt: Some(own_system.chain([SUBTASK]).collect::<Vec<_>>().join("\n\n")),
            continues: None,
            resumes: false,
            inbox: Default::default(),
            quota_wait: Default::default(),
            auto_compact: true,
            log: beside_log(&self.job.log, &name),
            ..self.job.clone()
        };
        let transcript = off_thread(&job, |job| Transcript::open(job, None)).await?;
        let tools: Vec<_> =
            self.tools.iter().filter(|tool| tool.name != Subtask::NAME).cloned().collect();
        self.recorder.subagent_of = Some(id);
        let mut subagent = Agent {
            job: &job,
            stop: self.stop,
            gate: self.gate,
            recorder: self.recorder,
            transcript,
            source: Source::Model(client),
            toolbox: self.toolbox,
            tools: &tools,
            retries: self.retries,
            economy_filter: EconomyFilter::new(&job, &[]),
            summariser: Default::default(),
            notices: Default::default(),
        };
        let ended = Box::pin(subagent.run()).await;
        let report = subagent.transcript.final_reply().map(|reply| reply.text());
        self.recorder.subagent_of = None;
        Ok(match ended {
            Ok(()) | Err(End::Success) => {
                self.toolbox.capped(Output::text(report.unwrap_or_default())).await
            }
            Err(End::Failed(fault)) if fault.kind == FaultKind::Storage => return Err(fault),
            Err(End::Failed(fault)) => Output::error(format!("The sub-task failed: {fault}")),
            Err(End::Stopped) => Output::error("The sub-task was stopped, and may be partly done."),
        })
    }
}
