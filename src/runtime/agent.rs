//! The agent job: starts a harness, and turns its reports and the files that it changes into events.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::assignment::{Composed, compose};
use super::harnesses::Harnesses;
use super::job_runner::{JobContext, JobRunner};
use super::message::Message;
use crate::agent::harness::{Report, Reporter, log};
use crate::engine::{AgentEvent, AgentJob, Input, SideSpend};
use crate::protocol::{AssistantAction, CodonId, EventBody, FileSource, Outcome, Spend};
use crate::support::clock::{Instant, sleep_until};
use crate::support::durable::create_folders;
use crate::support::secrets;
use crate::support::text::start_of;
use crate::workspace::{Change, Watcher};

/// The longest `tool.result`, in the UTF-16 units that clients count.
const RESULT_EXCERPT: usize = 2500;
/// Of the agent's last message, in the log and the view.
const LAST_MESSAGE_BYTES: usize = 4000;
/// The least time between `filetree.updated` events. Each lists every watched file, so a burst of
/// changes shares one.
const TREE_INTERVAL: Duration = Duration::from_millis(500);

impl JobRunner {
    pub(super) async fn agent(&self, job: AgentJob) -> anyhow::Result<Outcome> {
        let job = Arc::new(job);
        let (task, layout) = (&job.task, &self.context.layout);
        let codon = &task.codon;
        self.repair_data_before_agent(job.resumes).await?;
        let (shared_job, run_folder) = (job.clone(), layout.run_folder(&task.run));
        let composed = self.blocking(move |runner| {
            create_folders(&run_folder).context("Cannot make the run's folder")?;
            let JobContext { layout, sandboxes, memory, .. } = &*runner.context;
            let digests = &mut runner.codon_digests.lock();
            compose(&shared_job, &runner.settings, layout, sandboxes, memory.as_ref(), digests)
        });
        let Composed { mut assignment, kind, metadata, digest } = composed.await?;
        assignment.inbox = self.inbox.clone();
        let harness = self.context.harnesses.choose(kind, &mut assignment)?;
        let (shared_job, log) = (job.clone(), assignment.log.clone());
        self.blocking(move |_| mark_resume(&shared_job, &log)).await?;

        let (watcher, existing) = Watcher::start(layout, &codon.checkpointed).await;
        let mut relay = Relay {
            runner: self,
            codon: task.id.clone(),
            log: &task.log,
            provider: assignment.model.provider.id.to_string(),
            watcher,
            calls: HashMap::new(),
            source: FileSource::CodonStart,
            last_message: None,
            tree_is_stale: false,
            next_tree: Instant::now(),
        };
        if job.is_first {
            relay.files_changed(existing).await;
            relay.send_tree().await;
        }
        relay.tell_engine(AgentEvent::Launching(metadata)).await;
        if let Some(digest) = digest {
            relay.tell_engine(AgentEvent::Prompts(digest)).await;
        }

        let (reporter, reports) = Reporter::channel();
        let finished = CancellationToken::new();
        let work = async {
            let _finished = finished.drop_guard_ref();
            harness.run(assignment, reporter, self.stop.clone()).await
        };
        let (outcome, ()) = tokio::join!(work, relay.run(reports, &finished));
        self.repair_data_after_agent().await?;
        Ok(outcome)
    }
}

/// Writes a `resumed` line to the agent log if the job continues earlier work. It blocks.
fn mark_resume(job: &AgentJob, log: &Path) -> io::Result<()> {
    if job.resumes || job.takes_over || (job.turn > 0 && !log.exists()) {
        let line = log::Line::System(log::System::Resumed(log::Resumed { turn: job.turn }));
        log::Writer::open(log)?.append(&line)?;
    }
    Ok(())
}

/// Turns a harness's reports and the workspace's changes into events.
struct Relay<'a> {
    runner: &'a JobRunner,
    codon: CodonId,
    log: &'a Path,
    provider: String,
    watcher: Watcher,
    /// The tool calls that have no result yet: their names, and when they were made.
    calls: HashMap<String, (String, Instant)>,
    /// The cause that is reported for a file change seen now.
    source: FileSource,
    last_message: Option<String>,
    tree_is_stale: bool,
    next_tree: Instant,
}

impl Relay<'_> {
    async fn run(mut self, mut reports: mpsc::Receiver<Report>, finished: &CancellationToken) {
        loop {
            tokio::select! {
                biased;
                Some(report) = reports.recv() => self.report(report).await,
                () = finished.cancelled() => break,
                () = sleep_until(self.next_tree), if self.tree_is_stale => self.send_tree().await,
                changes = self.watcher.changes() => self.files_changed(changes).await,
            }
        }
        while let Ok(report) = reports.try_recv() {
            self.report(report).await;
        }
        if let Some(text) = self.last_message.take() {
            // Masked first, since a secret that the cut splits would not be recognised.
            let text = start_of(&secrets::mask(text.trim()), LAST_MESSAGE_BYTES);
            self.tell_engine(AgentEvent::Said(text)).await;
        }
        let changes = self.watcher.rescan().await;
        self.files_changed(changes).await;
        self.send_tree().await;
    }

    async fn report(&mut self, report: Report) {
        match report {
            Report::Started(session) => self.tell_engine(AgentEvent::Started(session)).await,
            Report::Spent(spend) => self.tell_engine(AgentEvent::Spent(spend)).await,
            Report::SpentBeside(purpose, Spend { model, cost, tokens, .. }) => {
                let spend = SideSpend { purpose, model, cost, tokens };
                self.runner.send(Message::Input(Input::SpentBeside(spend))).await;
            }
            Report::Denied(denial) => self.runner.emit(EventBody::PermissionDenied(denial)).await,
            Report::Ask { question, limit, mut answer } => {
                // Other reports go on while a person thinks.
                let runner = self.runner.clone();
                tokio::spawn(async move {
                    let resolution = runner.ask(question, limit, answer.closed()).await;
                    let _ = answer.send(resolution);
                });
            }
            Report::Delivered(id) => self.tell_engine(AgentEvent::MessageDelivered(id)).await,
            Report::RateLimited(wait) => {
                let parent = self.runner.context.parent.iter();
                parent.for_each(|parent| parent.report_rate_limit(self.provider.clone(), wait))
            }
            Report::Replied => self.tell_engine(AgentEvent::Replied).await,
            Report::Notice(message) => self.tell_engine(AgentEvent::Notice(message)).await,
            Report::Barrier(answer) => {
                self.runner.barrier().await;
                self.runner.publish().await;
                self.runner.await_turn(&self.provider).await;
                let _ = answer.send(());
            }
            Report::SyncFiles(answer) => {
                self.runner.sync_files().await;
                let _ = answer.send(());
            }
            Report::Thinking(text) => self.said(AssistantAction::Thinking, text).await,
            Report::Text(text) => {
                if !text.trim().is_empty() {
                    self.last_message = Some(text.clone());
                }
                self.said(AssistantAction::Message, text).await
            }
            Report::ToolUse { id, name, input } => self.tool_called(id, name, input).await,
            Report::ToolResult { id, text, is_error } => {
                self.tool_answered(id, &text, is_error).await
            }
        }
    }

    async fn tell_engine(&self, event: AgentEvent) {
        self.runner.send(Message::Input(Input::Agent(event))).await;
    }

    async fn said(&self, action: AssistantAction, content: String) {
        let codon_id = self.codon.clone();
        let event = EventBody::AssistantAction {
            codon_id,
            action,
            content,
            tool_name: None,
            tool_input: None,
            tool_use_id: None,
        };
        self.runner.emit(event).await;
    }

    async fn tool_called(&mut self, id: String, name: String, input: serde_json::Value) {
        // Calls run in order, so changes belong to the oldest one that is still open.
        if self.calls.is_empty() {
            self.source = FileSource::ToolUse { tool_use_id: id.clone() };
        }
        self.calls.insert(id.clone(), (name.clone(), Instant::now()));
        let event = EventBody::AssistantAction {
            codon_id: self.codon.clone(),
            action: AssistantAction::ToolUse,
            content: String::new(),
            tool_name: Some(name),
            tool_input: Some(input).filter(serde_json::Value::is_object),
            tool_use_id: Some(id),
        };
        self.runner.emit(event).await;
    }

    async fn tool_answered(&mut self, id: String, text: &str, is_error: bool) {
        let Some((tool_name, called)) = self.calls.remove(&id) else { return };
        let execution_time_ms = called.elapsed().as_millis();
        self.source = FileSource::ToolUse { tool_use_id: id.clone() };
        let changes = self.watcher.flush().await;
        self.files_changed(changes).await;
        if let Harnesses::Replay(_, recorded) = &self.runner.context.harnesses {
            for event in recorded.of_call(&self.codon, &id) {
                self.runner.emit(event).await;
            }
        }
        if let Some((next, _)) = self.calls.iter().min_by_key(|(_, (_, called))| called) {
            self.source = FileSource::ToolUse { tool_use_id: next.clone() };
        }

        let original_length = text.encode_utf16().count();
        let truncated = original_length > RESULT_EXCERPT;
        let event = EventBody::ToolResult {
            codon_id: self.codon.clone(),
            tool_use_id: id,
            tool_name,
            result: if truncated { excerpt(text) } else { text.to_owned() },
            truncated,
            original_length,
            execution_time_ms,
            is_error,
            log: truncated.then(|| self.log.to_string_lossy().into_owned()),
        };
        self.runner.emit(event).await;
    }

    async fn files_changed(&mut self, changes: Vec<Change>) {
        let Some(last) = changes.last() else { return };
        let path = last.path.to_string_lossy().into_owned();
        self.runner.send(Message::Input(Input::FileChanged(path))).await;
        for change in changes {
            self.runner.emit(change.event(self.source.clone())).await;
        }
        self.tree_is_stale = true;
    }

    async fn send_tree(&mut self) {
        if std::mem::take(&mut self.tree_is_stale) {
            self.runner.emit(EventBody::FileTreeUpdated { tree: self.watcher.tree() }).await;
            self.next_tree = Instant::now() + TREE_INTERVAL;
        }
    }
}

fn excerpt(text: &str) -> String {
    let mut units = 0;
    let fits = |character: &char| {
        units += character.len_utf16();
        units <= RESULT_EXCERPT
    };
    text.chars().take_while(fits).chain("...".chars()).collect()
}
