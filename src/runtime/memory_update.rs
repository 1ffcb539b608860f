//! What follows a run under `autoMemory`: learning from it, and consolidating the notes when due.
//! Nothing here changes the run's outcome.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::dispatcher::Dispatcher;
use super::{RunSpec, StopRequests};
use crate::agent::memory::{self, Note, Notebook, Question, Work};
use crate::engine::{Input, SideSpend, UnreviewedWork};
use crate::hank::config::{DreamPace, Machine, MemoryPace};
use crate::hank::plan::{Access, Codon, Loaded};
use crate::model::llm::{Answer, Client, Message, Request, Retries, StopReason};
use crate::protocol::{Command, Event, EventBody, FromClient, Purpose, Time};
use crate::support::clock;

const MAX_REPLY_TOKENS: u64 = 8000;

pub struct Memory {
    pub notebook: Notebook,
    pub notes: Notes,
    /// `None` where no model may be called.
    pub pace: Option<MemoryPace>,
}

/// As the run found them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notes {
    /// They join the standing rules.
    pub approved: Vec<String>,
    /// For the prompt of each fresh codon.
    pub unapproved_hints: Option<String>,
}

impl Memory {
    /// `None` where no codon has a `context`. The notes are read once, so no agent can instruct the next.
    pub fn open(
        spec: &RunSpec,
        machine: Machine<'_>,
        loaded: &Loaded,
    ) -> anyhow::Result<Option<Self>> {
        let pace = loaded.settings.context.resolve(None).and_then(|context| context.memory);
        let has_context = loaded.plan.codons().any(|it| it.context.is_some());
        if pace.is_none() && !(has_context && machine.env.get("HOME").is_some()) {
            return Ok(None);
        }
        let notebook = spec.hank.notebook(machine)?;
        Ok(Some(Self {
            notes: Notes {
                approved: notebook.approved()?.into_iter().map(|Note(text)| text).collect(),
                unapproved_hints: if pace.is_some() { notebook.notes_for_prompt()? } else { None },
            },
            pace: pace.filter(|_| spec.access() == Access::Live),
            notebook,
        }))
    }
}

impl Dispatcher<'_> {
    /// Writes notes from the run's work. If a shutdown prevents that, the next start reviews the
    /// same work.
    pub(super) async fn update_memory(
        &mut self,
        stops: &mut StopRequests,
        clients: &mut mpsc::Receiver<FromClient>,
    ) -> anyhow::Result<()> {
        let context = self.runner.context.clone();
        let Some(Memory { notebook, pace: Some(pace), .. }) = &context.memory else {
            return Ok(());
        };
        let Some(unreviewed_work) =
            self.engine.unreviewed_work().filter(|_| !self.was_asked_to_end)
        else {
            return Ok(());
        };
        // A step that would not stop has left its run open.
        if self.engine.accepts_clients() {
            return Ok(());
        }
        let stop = CancellationToken::new();
        let work = async {
            self.learn(notebook, *pace, &unreviewed_work, &stop).await?;
            match pace.dream.filter(|pace| notebook.is_due(*pace, Time::now())) {
                Some(pace) => self.consolidate(notebook, pace, &unreviewed_work.codon, &stop).await,
                None => Ok(()),
            }
        };
        let interruption = async {
            tokio::select! {
                _ = stops.next() => {}
                () = shutdown_from(clients) => {}
            }
            stop.cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = interruption => never,
        };
        outcome.or_else(|error| self.notify(format!("The notes were not updated: {error:#}")))
    }

    async fn learn(
        &mut self,
        notebook: &Notebook,
        pace: MemoryPace,
        UnreviewedWork { codon, attempts }: &UnreviewedWork,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let root = self.runner.context.layout.root();
        let work = attempts
            .iter()
            .map(|(result, log)| Work { heading: result.to_string(), log: root.join(log) });
        let (work, window) = (work.collect::<Vec<_>>(), codon.working_agent().model.context_limit);
        let known = [notebook.approved()?, notebook.unapproved()?].concat();
        let prepare = move || memory::extraction(&work, &known, pace, window);
        let Some(question) = tokio::task::spawn_blocking(prepare).await? else { return Ok(()) };
        let added =
            notebook.learn(&self.ask_model(codon, question, Purpose::Memory, stop).await?)?;
        self.notify(format!("Saved {added} new note(s) in {}", notebook.folder().display()))
    }

    async fn consolidate(
        &mut self,
        notebook: &Notebook,
        pace: DreamPace,
        codon: &Arc<Codon>,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let old = notebook.unapproved()?;
        if old.len() < 2 || !self.engine.has_money_left() {
            return Ok(());
        }
        notebook.claim_consolidation(Time::now())?;
        let new =
            self.ask_model(codon, memory::consolidation(&old, pace), Purpose::Dream, stop).await?;
        ensure!(!new.is_empty(), "the model's consolidation held no notes");
        let (before, after) = (old.len(), new.len());
        let archive = notebook.replace(&old, new, Time::now())?;
        self.notify(format!(
            "Consolidated {before} notes into {after}. --restore-notes {archive} brings the old ones back."
        ))
    }

    async fn ask_model(
        &mut self,
        codon: &Codon,
        Question { instructions, text }: Question,
        purpose: Purpose,
        stop: &CancellationToken,
    ) -> anyhow::Result<Vec<Note>> {
        let agent = codon.working_agent();
        let client = Client::new(agent.model.clone(), &agent.env)?;
        let request = Request {
            system: instructions,
            messages: &[Message::user(text)],
            max_output: Some(MAX_REPLY_TOKENS),
            ..Request::default()
        };
        let mut retries = Retries::default();
        loop {
            ensure!(self.engine.has_money_left(), "the run's budget is used up");
            let answer = client.stream(request, agent.idle_timeout_on(agent.harness), stop).await;
            let (model, tokens) = (agent.model.id.clone(), answer.tokens());
            if tokens.total() > 0 || matches!(answer, Answer::Reply(_)) {
                let cost = agent.model.cost(tokens);
                let spend = SideSpend { purpose: purpose.clone(), model, cost, tokens };
                self.feed(Input::SpentAfterRun(spend))?;
            }
            let wait = match answer {
                Answer::Reply(reply) if reply.stop == StopReason::EndTurn => {
                    return Ok(memory::lessons(&reply.text()));
                }
                Answer::Reply(_) => bail!("the model's reply was cut or refused"),
                Answer::Cancelled { .. } => bail!("it was interrupted"),
                Answer::Failed { fault, .. } => retries.wait_after(&fault).ok_or(fault)?,
            };
            let waited = stop.run_until_cancelled(clock::sleep(wait)).await;
            waited.context("it was interrupted")?;
        }
    }

    fn notify(&mut self, message: String) -> anyhow::Result<()> {
        self.tell(&message);
        self.publish(Event::now(EventBody::info(message)))
    }
}

pub(super) fn asks_to_end(input: &Input) -> bool {
    match input {
        Input::Signal(_) => true,
        Input::Request(request) => {
            matches!(request.command, Command::Shutdown { .. } | Command::ForceShutdown { .. })
        }
        _ => false,
    }
}

/// The run is over, so no other command has anything to act on.
async fn shutdown_from(clients: &mut mpsc::Receiver<FromClient>) {
    while let Some(message) = clients.recv().await {
        if let FromClient::Request(request) = message
            && asks_to_end(&Input::Request(request))
        {
            return;
        }
    }
    std::future::pending().await
}
