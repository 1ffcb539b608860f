//! From events to spans. Only names, ids, counts and costs are taken: never text that an agent read
//! or wrote.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::otlp::{Kind, Span, SpanId};
use crate::hank::plan::Loaded;
use crate::protocol::{
    Change, CodonId, CodonStatus, Event, EventBody, StateTransition, Time, Tokens,
};

/// Calls that never get a result must not pile up.
const MOST_OPEN_TOOLS: usize = 1024;

/// Where a branch's run stands in its parent's trace.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BranchSpan {
    pub parent: SpanId,
    /// The step's id. The branch's own name would give away a part of its item.
    pub name: String,
    pub number: usize,
}

pub struct Spans {
    hank_name: String,
    branch: Option<BranchSpan>,
    /// The conventions' name for the provider of each of the plan's models, by the model's id.
    providers: HashMap<String, String>,
    run: Option<Span>,
    codon: Option<Attempt>,
    pub ended: Vec<Span>,
}

struct Attempt {
    span: Span,
    session: Option<String>,
    cost: f64,
    /// Its requests are spans of its branches.
    has_branches: bool,
    /// No event marks a request, so it is taken to start when the agent last had what it needed.
    asked: Time,
    tools: HashMap<String, Span>,
    sentinels: HashMap<String, Sentinel>,
}

struct Sentinel {
    model: String,
    asked: Time,
}

impl Spans {
    pub fn new(loaded: &Loaded, branch: Option<BranchSpan>) -> Self {
        let models = loaded.plan.agents().flat_map(|(_, agent)| {
            agent.fallbacks.iter().map(|fallback| &fallback.model).chain([&agent.model])
        });
        let of_hank = loaded.summary.meta.as_ref().map_or("hank", |meta| &meta.name);
        Self {
            hank_name: branch.as_ref().map_or(of_hank, |it| &it.name).into(),
            branch,
            providers: models
                .map(|model| (model.id.clone(), provider_name(&model.provider.id).into()))
                .collect(),
            run: None,
            codon: None,
            ended: Vec::new(),
        }
    }

    pub fn current(&self) -> Option<SpanId> {
        Some(self.codon.as_ref()?.span.id())
    }

    pub fn observe(&mut self, event: &Event) {
        let now = event.timestamp;
        if let EventBody::StateTransition(transition) = &event.body {
            return self.transition(transition, now);
        }
        let Some(attempt) = &mut self.codon else { return };
        match &event.body {
            EventBody::CodonStarted { session_id, codon_name, .. } => {
                attempt.span.set("hankweave.codon.name", &**codon_name);
                attempt.span.set("gen_ai.conversation.id", &**session_id);
                attempt.session = Some(session_id.to_string());
                attempt.asked = now;
            }
            EventBody::CodonExtended { .. }
            | EventBody::CodonVerified { .. }
            | EventBody::ModelSwitched { .. } => attempt.asked = now,
            EventBody::CodonWaiting { until, .. } => attempt.asked = *until,
            EventBody::BranchStarted { .. } => attempt.has_branches = true,
            EventBody::TokenUsage { is_total: false, total_cost, .. } if attempt.has_branches => {
                attempt.cost += total_cost
            }
            EventBody::TokenUsage { is_total: false, tokens, total_cost, model_id, .. } => {
                let model = model_id.as_deref().unwrap_or("unknown");
                let provider = self.providers.get(model).map_or("unknown", String::as_str);
                self.ended.push(attempt.replied(provider, model, *tokens, *total_cost, now));
            }
            EventBody::AssistantAction { tool_name: Some(name), tool_use_id: Some(id), .. } => {
                attempt.tool_called(name, id, now);
            }
            EventBody::ToolResult { tool_use_id, is_error, .. } => {
                attempt.asked = now;
                if let Some(mut span) = attempt.tools.remove(tool_use_id) {
                    if *is_error {
                        span.fail("tool_error");
                    }
                    self.ended.push(span.end(now));
                }
            }
            EventBody::SentinelLoaded(loaded) => {
                let sentinel = Sentinel { model: loaded.detail.model.clone(), asked: now };
                attempt.sentinels.insert(loaded.sentinel_id.clone(), sentinel);
            }
            EventBody::SentinelTriggered(triggered) => {
                attempt
                    .sentinels
                    .entry(triggered.sentinel_id.clone())
                    .and_modify(|s| s.asked = now);
            }
            EventBody::SentinelOutput(output) => {
                let (tokens, cost) = (output.detail.tokens, output.detail.cost);
                self.ended.extend(attempt.sentinel_call(&output.sentinel_id, now).map(|span| {
                    span.with("gen_ai.usage.input_tokens", tokens.input)
                        .with("gen_ai.usage.output_tokens", tokens.output)
                        .with("hankweave.cost_usd", cost)
                }));
            }
            _ => {}
        }
    }

    pub fn end_run(&mut self, now: Time, outcome: &str) {
        self.end_codon(now, "stopped");
        self.ended
            .extend(self.run.take().map(|run| run.with("hankweave.outcome", outcome).end(now)));
    }

    fn transition(&mut self, transition: &StateTransition, now: Time) {
        match &transition.transition.data.change {
            Change::RunStarted { .. } => {
                self.end_run(now, "stopped");
                let run = Span::root("invoke_workflow", &self.hank_name, now)
                    .with("gen_ai.workflow.name", &*self.hank_name)
                    .with("hankweave.run.id", &*transition.run_id);
                self.run = Some(match self.branch.clone() {
                    Some(BranchSpan { parent, number, .. }) => {
                        run.under(parent).with("hankweave.branch.index", number as u64)
                    }
                    None => run,
                });
            }
            Change::RunCompleted { .. } => self.end_run(now, "completed"),
            Change::RunFailed { .. } => {
                self.run.iter_mut().for_each(|run| run.fail("run_failed"));
                self.end_run(now, "failed");
            }
            Change::CodonStarted { loop_context } => {
                self.end_codon(now, "stopped");
                let started = self.run.as_ref().zip(transition.codon_id.as_ref());
                self.codon = started.map(|(run, id)| Attempt::new(run, id, now));
                if let (Some(attempt), Some(context)) = (&mut self.codon, loop_context) {
                    attempt.span.set("hankweave.loop.id", &*context.loop_id);
                    attempt.span.set("hankweave.loop.iteration", u64::from(context.iteration));
                }
            }
            Change::CodonFinalCostSet { final_cost, .. } => {
                self.codon.iter_mut().for_each(|attempt| attempt.cost = *final_cost);
            }
            Change::CodonTransitioned { to, metadata, .. } if to.is_final() => {
                if let (Some(attempt), CodonStatus::Failed) = (&mut self.codon, to) {
                    let kind = json!(metadata.failure_reason.as_ref().map(|failure| failure.kind));
                    attempt.span.fail(kind.as_str().unwrap_or("unknown"));
                }
                self.end_codon(now, json!(to).as_str().unwrap_or_default());
            }
            _ => {}
        }
        if let Some(run) = &mut self.run {
            run.set("hankweave.cost_usd", transition.resulting_state.current_run_cost);
        }
    }

    fn end_codon(&mut self, now: Time, outcome: &str) {
        let Some(Attempt { span, cost, tools, .. }) = self.codon.take() else { return };
        for mut unanswered in tools.into_values() {
            unanswered.fail("unanswered");
            self.ended.push(unanswered.end(now));
        }
        self.ended.push(
            span.with("hankweave.cost_usd", cost).with("hankweave.outcome", outcome).end(now),
        );
    }
}

impl Attempt {
    fn new(run: &Span, id: &CodonId, now: Time) -> Self {
        // Iterations share a name, so that tools can group them.
        let name = CodonId::without_iteration(id);
        let span = (run.child(Kind::Internal, "invoke_agent", name, now))
            .with("gen_ai.agent.name", name)
            .with("hankweave.codon.id", &**id);
        Self {
            span,
            session: None,
            cost: 0.0,
            has_branches: false,
            asked: now,
            tools: HashMap::new(),
            sentinels: HashMap::new(),
        }
    }

    fn replied(
        &mut self,
        provider: &str,
        model: &str,
        tokens: Tokens,
        cost: f64,
        now: Time,
    ) -> Span {
        self.cost += cost;
        self.span.set("gen_ai.provider.name", provider);
        self.span.set("gen_ai.request.model", model);
        let asked = std::mem::replace(&mut self.asked, now);
        // The conventions count cached tokens as input.
        let mut span = (self.chat(provider, model, asked, now))
            .with("gen_ai.usage.input_tokens", tokens.total().saturating_sub(tokens.output_tokens))
            .with("gen_ai.usage.output_tokens", tokens.output_tokens)
            .with("gen_ai.usage.cache_read.input_tokens", tokens.cache_read_tokens)
            .with("gen_ai.usage.cache_creation.input_tokens", tokens.cache_creation_tokens)
            .with("hankweave.cost_usd", cost);
        if let Some(session) = &self.session {
            span.set("gen_ai.conversation.id", &**session);
        }
        span
    }

    fn sentinel_call(&self, id: &str, now: Time) -> Option<Span> {
        let Sentinel { model, asked } = self.sentinels.get(id)?;
        let (provider, model) = model.split_once('/').unwrap_or(("unknown", model));
        Some(
            self.chat(provider_name(provider), model, *asked, now)
                .with("hankweave.sentinel.id", id),
        )
    }

    fn chat(&self, provider: &str, model: &str, asked: Time, now: Time) -> Span {
        (self.span.child(Kind::Client, "chat", model, asked.min(now)))
            .with("gen_ai.provider.name", provider)
            .with("gen_ai.request.model", model)
            .end(now)
    }

    fn tool_called(&mut self, name: &str, id: &str, now: Time) {
        if self.tools.len() < MOST_OPEN_TOOLS {
            let span = (self.span.child(Kind::Internal, "execute_tool", name, now))
                .with("gen_ai.tool.name", name)
                .with("gen_ai.tool.call.id", id);
            self.tools.insert(id.into(), span);
        }
    }
}

fn provider_name(id: &str) -> &str {
    match id {
        "google" => "gcp.gemini",
        "google-vertex" => "gcp.vertex_ai",
        "amazon-bedrock" => "aws.bedrock",
        "xai" => "x_ai",
        "mistral" => "mistral_ai",
        other => other,
    }
}
