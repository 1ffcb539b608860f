//! The session summary. It is written in the background while the agent works, so that compaction
//! need not wait for one.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::agent::Agent;
use super::beside_log;
use super::compaction::{record_after, summary_message, summary_request};
use super::request::Source;
use super::transcript::{Summary, estimate_tokens};
use crate::agent::harness::Reporter;
use crate::model::catalog::Model;
use crate::model::llm::{Answer, Client, Message, StopReason, input_limit};
use crate::protocol::{End, Purpose};
use crate::support::clock;

/// How long to wait for a summary request that is already being paid for.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Summariser {
    writing: Option<(JoinHandle<Option<Summary>>, CancellationToken)>,
    /// How many messages the last request covered, so that a failed one is not repeated at once.
    tried: usize,
}

impl Agent<'_> {
    /// Saves a summary that is ready, and begins the next if one is due. It never waits for a model.
    pub async fn update_summary(&mut self) -> Result<(), End> {
        let pace = self.job.context.as_ref().and_then(|context| context.summary);
        // Only compaction uses the summary.
        let Some(pace) = pace.filter(|_| self.job.auto_compact) else { return Ok(()) };
        if self.summariser.writing.as_ref().is_some_and(|(task, _)| !task.is_finished()) {
            return Ok(());
        }
        self.await_summary().await?;
        let Source::Model(client) = &self.source else { return Ok(()) };

        let (messages, earlier) = (self.transcript.messages(), self.transcript.summary());
        let covered = earlier.map_or(0, |summary| summary.covers).max(self.summariser.tried);
        let new = messages.get(covered..).unwrap_or(messages);
        let tokens: u64 = new.iter().map(estimate_tokens).sum();
        let calls = new.iter().filter(|message| matches!(message, Message::Tool(_))).count();
        let is_due = match covered {
            0 => tokens >= pace.first_tokens && calls > 0,
            _ => tokens >= pace.later_tokens && calls >= pace.calls.max(1),
        };
        if is_due {
            let stop = self.stop.now.child_token();
            let job = Job {
                client: client.clone(),
                model: self.job.model.clone(),
                idle_timeout: self.job.idle_timeout,
                reporter: self.recorder.reporter(),
                record: record_after(earlier, messages),
                covers: messages.len(),
            };
            let tried = job.covers;
            let writing = Some((tokio::spawn(job.run(stop.clone())), stop));
            self.summariser = Summariser { writing, tried };
        }
        Ok(())
    }

    /// Waits for the summary in progress. Call it before replacing the messages and before the
    /// agent ends.
    pub async fn finish_summary(&mut self) -> Result<(), End> {
        self.summariser.tried = 0;
        self.await_summary().await
    }

    async fn await_summary(&mut self) -> Result<(), End> {
        let Some((mut task, stop)) = self.summariser.writing.take() else { return Ok(()) };
        let written = match clock::timeout(GRACE, &mut task).await {
            Ok(written) => written,
            Err(_) => {
                stop.cancel();
                task.await
            }
        };
        let Ok(Some(summary)) = written else { return Ok(()) };
        let for_people = beside_log(&self.job.log, "summary.md");
        if let Err(error) = tokio::fs::write(&for_people, &summary.text).await {
            tracing::warn!("cannot write {}: {error}", for_people.display());
        }
        Ok(self.transcript.add_summary(summary)?)
    }
}

struct Job {
    client: Client,
    model: Arc<Model>,
    idle_timeout: Duration,
    reporter: Reporter,
    record: String,
    covers: usize,
}

impl Job {
    /// No retries: compaction works without this summary, and the next one covers the same
    /// messages.
    async fn run(self, stop: CancellationToken) -> Option<Summary> {
        let window = input_limit(&self.model);
        let messages = [summary_message(&self.record, window, 0)];
        let request = summary_request(&messages, window);
        let answer = self.client.stream(request, self.idle_timeout, &stop).await;
        self.reporter.spent_beside(Purpose::SessionSummary, &self.model, answer.tokens()).await;
        match answer {
            Answer::Reply(reply) if reply.stop == StopReason::EndTurn => {
                let text = reply.text();
                (!text.trim().is_empty()).then_some(Summary { covers: self.covers, text })
            }
            Answer::Failed { fault, .. } => {
                tracing::warn!("the session summary was not updated: {fault}");
                None
            }
            _ => None,
        }
    }
}
