//! The task that makes one sentinel's calls, one at a time and in order.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::backlog::Call;
use super::history::History;
use super::instance::Instance;
use super::output::Outputs;
use crate::hank::javascript::ScriptError;
use crate::hank::plan::sentinel::Format;
use crate::model::llm::{Answer, Client, Message, Reply, Request, Retries, StopReason};
use crate::protocol::{
    EventBody, FatalErrorType, SentinelAnswer, SentinelErrorType, SentinelOutput, SentinelTokens,
    SentinelTriggered, Time, Tokens, UnloadReason,
};
use crate::support::blocking::blocking;
use crate::support::{clock, secrets};

/// How long a provider may be silent.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const FIRST_RETRY_WAIT: Duration = Duration::from_secs(2);

pub struct Caller {
    instance: Arc<Instance>,
    client: Client,
    outputs: Outputs,
    /// Always empty without a conversation.
    history: History,
    history_file: Option<PathBuf>,
    consecutive_failures: u32,
    has_reported_ceiling: bool,
}

struct Prompts {
    system: String,
    user: String,
}

/// What one call cost, over all its tries.
#[derive(Default)]
struct Bill {
    tokens: Tokens,
    dollars: f64,
}

enum NoAnswer {
    Failed(String),
    /// The sentinel was unloaded meanwhile.
    Stopped,
}

impl Caller {
    pub fn new(instance: Arc<Instance>, client: Client, outputs: Outputs) -> Self {
        Self {
            history: History::default(),
            history_file: instance
                .watch
                .trimming
                .and_then(|_| History::file(&instance.id, &instance.context)),
            instance,
            client,
            outputs,
            consecutive_failures: 0,
            has_reported_ceiling: false,
        }
    }

    pub async fn run(mut self) {
        self.read_history().await;
        while let Some(call) = self.next_call().await {
            self.make(call).await;
            self.instance.backlog.send_modify(|backlog| backlog.finish_call());
        }
    }

    async fn read_history(&mut self) {
        let Some(file) = self.history_file.clone() else { return };
        let path = file.clone();
        let warning = match blocking(move || History::read(&path)).await {
            Ok((history, copy)) => {
                self.history = history;
                let Some(copy) = copy else { return };
                format!("found its history damaged. What was found is kept as {}.", copy.display())
            }
            Err(error) => {
                // The file may be sound, so it must not be replaced.
                self.history_file = None;
                let file = file.display();
                format!(
                    "starts a conversation that is not saved, since {file} cannot be used: {error}."
                )
            }
        };
        self.instance.warn(&warning).await;
    }

    async fn next_call(&self) -> Option<Call> {
        let mut changes = self.instance.backlog.subscribe();
        let mut call = None;
        while call.is_none() {
            let work = changes.wait_for(|backlog| backlog.waiting() > 0);
            drop(self.instance.stop.run_until_cancelled(work).await?);
            self.instance.backlog.send_modify(|backlog| call = backlog.start_call());
        }
        call
    }

    async fn make(&mut self, call: Call) {
        let instance = self.instance.clone();
        if instance.context.ceiling_reached.is_cancelled() {
            if !std::mem::replace(&mut self.has_reported_ceiling, true) {
                instance.warn("makes no more calls, because the run's budget is spent.").await;
            }
            return;
        }
        instance.state.send_modify(|state| state.total_triggers += 1);
        let (trigger_number, event_count) =
            (instance.state.borrow().total_triggers, call.events.len());
        let (strategy, queue_size) = (instance.strategy(), instance.backlog.borrow().waiting());
        let triggered = SentinelTriggered { trigger_number, strategy, event_count, queue_size };
        instance.publish(EventBody::SentinelTriggered, triggered).await;

        let is_structured = matches!(instance.watch.format, Format::Structured(_));
        if is_structured && !instance.watch.model.tool_call && instance.watch.unload_on_fatal_error
        {
            return instance.fatal(FatalErrorType::Configuration).await;
        }
        let Some(prompts) = self.render(call).await else { return };
        let mut bill = Bill::default();
        match self.converse(prompts, &mut bill).await {
            Ok(answer) => {
                self.succeeded(&answer).await;
                let output = bill.tokens.output_tokens;
                let tokens = SentinelTokens { input: bill.tokens.total() - output, output };
                let cost = bill.dollars;
                let output = SentinelOutput { trigger_number, answer, cost, tokens, event_count };
                instance.publish(EventBody::SentinelOutput, output).await;
            }
            Err(NoAnswer::Failed(message)) => self.failed(message).await,
            Err(NoAnswer::Stopped) => {
                instance.warn("was unloaded before its model answered.").await
            }
        }
    }

    async fn render(&self, call: Call) -> Option<Prompts> {
        let instance = self.instance.clone();
        let error = match blocking(move || render(&instance, &call)).await {
            Ok(prompts) => return Some(prompts),
            Err(error) => error,
        };
        let message = format!("Template rendering failed: {error}");
        self.instance.error(SentinelErrorType::Template, message, self.consecutive_failures).await;
        if error.is_limit() {
            self.instance.fatal(FatalErrorType::Resource).await;
        }
        None
    }

    /// One turn, which joins the history only if it succeeds.
    async fn converse(
        &mut self,
        prompts: Prompts,
        bill: &mut Bill,
    ) -> Result<SentinelAnswer, NoAnswer> {
        let watch = self.instance.watch.clone();
        if let Some(trimming) = watch.trimming {
            self.history.trim(trimming);
        }
        let is_conversation = watch.trimming.is_some();
        let reply = self.ask(&prompts, bill).await?;
        let answer_tokens = reply.tokens.output_tokens;
        let answer = blocking(move || read(&reply, &watch.format))
            .await
            .map_err(|bad| NoAnswer::Failed(bad.to_string()))?;
        if is_conversation {
            let text = match &answer {
                SentinelAnswer::Text(text) => text.clone(),
                SentinelAnswer::Structured(value) => value.to_string(),
            };
            self.history.push(prompts.user, text, answer_tokens);
        }
        Ok(answer)
    }

    async fn ask(&self, prompts: &Prompts, bill: &mut Bill) -> Result<Reply, NoAnswer> {
        let Instance { watch, stop, context, .. } = &*self.instance;
        let mut messages = self.history.messages(&watch.model.full_id());
        messages.push(Message::user(&prompts.user));
        let request = Request {
            system: &prompts.system,
            messages: &messages,
            max_output: Some(watch.max_output_tokens),
            temperature: Some(watch.temperature),
            schema: match &watch.format {
                Format::Structured(shape) => Some(&shape.request),
                _ => None,
            },
            ..Request::default()
        };
        let mut retries = Retries::new(watch.max_retries, FIRST_RETRY_WAIT);
        loop {
            let answer = self.client.stream(request, IDLE_LIMIT, stop).await;
            bill.tokens += answer.tokens();
            bill.dollars += self.instance.spend(answer.tokens()).await;
            let fault = match answer {
                Answer::Reply(reply) => return Ok(reply),
                Answer::Cancelled { .. } => return Err(NoAnswer::Stopped),
                Answer::Failed { fault, .. } => fault,
            };
            let failed = || NoAnswer::Failed(fault.failure().message);
            let wait = retries.wait_after(&fault).ok_or_else(failed)?;
            tokio::select! {
                biased;
                () = stop.cancelled() => return Err(NoAnswer::Stopped),
                () = context.ceiling_reached.cancelled() => return Err(failed()),
                () = clock::sleep(wait) => {}
            }
        }
    }

    async fn succeeded(&mut self, answer: &SentinelAnswer) {
        self.consecutive_failures = 0;
        self.instance.state.send_modify(|state| {
            state.llm_call_count += 1;
            state.last_llm_call_at = Some(Time::now());
        });
        let (outputs, watch, answer) =
            (self.outputs.clone(), self.instance.watch.clone(), answer.clone());
        if let Err(error) = blocking(move || outputs.write(&watch.format, &answer)).await {
            self.instance.error(SentinelErrorType::FileWrite, format!("{error:#}"), 0).await;
        }
        if let Some(file) = self.history_file.clone() {
            let (history, failure) =
                (self.history.clone(), format!("Cannot write {}", file.display()));
            if let Err(error) = blocking(move || history.save(&file)).await {
                self.instance
                    .error(SentinelErrorType::FileWrite, format!("{failure}: {error}"), 0)
                    .await;
            }
        }
    }

    async fn failed(&mut self, message: String) {
        self.consecutive_failures += 1;
        self.instance.state.send_modify(|state| state.failed_llm_calls += 1);
        self.instance.error(SentinelErrorType::ModelCall, message, self.consecutive_failures).await;
        if self.instance.watch.failure_limit.is_some_and(|limit| self.consecutive_failures >= limit)
        {
            self.instance.unload(UnloadReason::ConsecutiveFailures, None).await;
        }
    }
}

fn render(instance: &Instance, call: &Call) -> Result<Prompts, ScriptError> {
    let Instance { watch, context, .. } = instance;
    // A template must see `undefined` for a missing description, not `null`.
    let described = |mut subject: Value, description: &Option<String>| {
        if let Some(description) = description {
            subject["description"] = description.as_str().into();
        }
        subject
    };
    let loaded_at = instance.state.borrow().loaded_at;
    let codon = json!({"id": context.codon_id, "name": context.codon_name, "startTime": loaded_at});
    let it = format!(
        r#"{{"events":[{}],"codon":{},"sentinel":{},"world":{}}}"#,
        call.events.join(","),
        described(codon, &context.codon_description),
        described(json!({"id": instance.id, "name": watch.name}), &watch.description),
        json!({"currentTime": call.queued_at}),
    );
    let it = secrets::mask_json(it);
    let system = watch.system_prompt.as_ref().map(|template| template.render(&it)).transpose()?;
    let user = secrets::mask(&watch.user_prompt.render(&it)?).into();
    Ok(Prompts { system: system.unwrap_or_default(), user })
}

#[derive(Debug, thiserror::Error)]
enum BadAnswer {
    #[error("The model declined to answer")]
    Declined,
    #[error("The answer was cut short; raise llmParams.maxOutputTokens")]
    Cut,
    #[error("The answer is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("The answer does not fit the schema: {0}")]
    Mismatch(ScriptError),
}

fn read(reply: &Reply, format: &Format) -> Result<SentinelAnswer, BadAnswer> {
    if reply.stop == StopReason::Refusal {
        return Err(BadAnswer::Declined);
    }
    let text = secrets::mask(&reply.text()).into_owned();
    let Format::Structured(shape) = format else { return Ok(SentinelAnswer::Text(text)) };
    let json = serde_json::from_str(&text).map_err(|error| match reply.stop {
        StopReason::MaxTokens => BadAnswer::Cut,
        _ => BadAnswer::NotJson(error),
    })?;
    let value = shape.read(json).map_err(BadAnswer::Mismatch)?;
    Ok(SentinelAnswer::Structured(value))
}
