//! One Codex thread, as the app server's messages tell of it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::config::turn_off_other_servers;
use super::faults::{RateLimits, TurnError};
use super::items::{Body, Item, command_call, text_of};
use super::rollout::Rollout;
use crate::agent::harness::Assignment;
use crate::agent::harness::rpc::{
    Connection, Dialect, Incoming, RequestId, RpcError, ToolCall, Update,
};
use crate::protocol::{Fault, FaultKind, Tokens};

const START: &str = "thread/start";
const RESUME: &str = "thread/resume";

pub struct Thread {
    options: Value,
    /// The thread to resume. It is dropped if Codex refuses it.
    saved: Option<Rollout>,
    effort: Option<&'static str>,
    may_compact: bool,
    id: String,
    turn_id: Option<String>,
    total_tokens: u64,
    limits: RateLimits,
    /// The commands that the model waits for, and those that it has left running.
    commands: HashSet<String>,
    in_background: HashSet<String>,
    /// The commands that wait for our answer. A script can return to the model meanwhile.
    asked: Vec<(RequestId, String)>,
    /// The other items that take time.
    pauses: HashSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    total_tokens: u64,
    /// With the cached ones.
    input_tokens: u64,
    cached_input_tokens: u64,
    #[serde(default)]
    cache_write_input_tokens: u64,
    output_tokens: u64,
}

impl Thread {
    pub fn new(options: Value, saved: Option<Rollout>, job: &Assignment) -> Self {
        Self {
            options,
            saved,
            effort: job.model.effort.map(|effort| effort.name()),
            may_compact: job.auto_compact,
            id: String::new(),
            turn_id: None,
            total_tokens: 0,
            limits: RateLimits::default(),
            commands: HashSet::new(),
            in_background: HashSet::new(),
            asked: Vec::new(),
            pauses: HashSet::new(),
        }
    }

    fn open_thread(&self, agent: &mut Connection) {
        let mut options = self.options.clone();
        let Some(Rollout { id, path, .. }) = &self.saved else {
            // In this mode one file holds the whole thread.
            options["historyMode"] = "legacy".into();
            return agent.request(START, options);
        };
        (options["threadId"], options["path"]) = (json!(id), json!(path));
        options["excludeTurns"] = true.into();
        agent.request(RESUME, options);
    }

    fn read_response(
        &mut self,
        method: &str,
        result: Result<Value, RpcError>,
        agent: &mut Connection,
    ) -> Result<Option<Update>, Fault> {
        match (method, result) {
            ("initialize", Ok(_)) => {
                agent.notify("initialized");
                agent.request("config/read", json!({}));
            }
            ("config/read", Ok(result)) => {
                turn_off_other_servers(&mut self.options, &result["config"]);
                self.open_thread(agent);
            }
            (START | RESUME, Ok(result)) => {
                self.id = result["thread"]["id"].as_str().unwrap_or_default().into();
                let path = result["thread"]["path"].as_str().map(PathBuf::from);
                let saved = self.saved.as_ref();
                self.total_tokens = saved.map_or(0, |it| it.total_tokens);
                return Ok(Some(Update::Opened {
                    id: self.id.clone(),
                    history: saved.map(|it| it.user_messages.clone()),
                    stray_file: path.filter(|path| saved.is_none_or(|it| it.path != *path)),
                }));
            }
            (RESUME, Err(error)) => {
                tracing::warn!("Codex cannot resume its thread: {}", error.message);
                self.saved = None;
                self.open_thread(agent);
            }
            ("turn/start", Ok(result)) => {
                self.turn_id = result["turn"]["id"].as_str().map(Into::into)
            }
            // These fail if the turn has just ended, which is told anyway.
            (_, Ok(_)) | ("turn/steer" | "turn/interrupt", _) => {}
            (_, Err(error)) => {
                let text = format!("Codex refused {method}: {}", error.message);
                return Err(Fault::new(FaultKind::Setup, text));
            }
        }
        Ok(None)
    }

    fn read_notification(&mut self, method: &str, params: &Value) -> Result<Vec<Update>, Fault> {
        if params["threadId"].as_str().is_some_and(|id| id != self.id) {
            return Ok(Vec::new());
        }
        let item = || Item::deserialize(&params["item"]).ok();
        let fault = |error| TurnError::deserialize(error).unwrap_or_default().fault(&self.limits);
        Ok(match method {
            "item/started" => item().map_or(Ok(Vec::new()), |item| self.item_started(&item))?,
            "item/completed" => item().map(|item| self.item_completed(item)).unwrap_or_default(),
            "thread/tokenUsage/updated" => self.reply_ended(&params["tokenUsage"]),
            "account/rateLimits/updated" => {
                self.limits = RateLimits::deserialize(&params["rateLimits"]).unwrap_or_default();
                Vec::new()
            }
            "error" if params["willRetry"] == true => {
                let fault = fault(&params["error"]);
                let is_rate = fault.kind == FaultKind::RateLimit;
                let pause = is_rate.then(|| Update::RateLimited(Duration::ZERO));
                pause
                    .into_iter()
                    .chain([Update::Notice(format!("Codex tries again: {fault}"))])
                    .collect()
            }
            "turn/completed" => {
                let result = match params["turn"]["status"].as_str() {
                    Some("completed") => Ok(()),
                    Some("failed") => Err(fault(&params["turn"]["error"])),
                    _ => Err(Fault::new(FaultKind::NoResult, "Codex interrupted its turn")),
                };
                self.turn_id = None;
                vec![Update::TurnEnded(result)]
            }
            _ => Vec::new(),
        })
    }

    fn item_started(&mut self, item: &Item) -> Result<Vec<Update>, Fault> {
        match item.body {
            // Codex cannot be told not to compact.
            Body::ContextCompaction if !self.may_compact => {
                let text =
                    "The conversation has filled the model's context, and autoCompact is off";
                return Err(Fault::new(FaultKind::ContextFull, text));
            }
            Body::ContextCompaction | Body::Sleep => _ = self.pauses.insert(item.id.clone()),
            Body::CommandExecution { .. } => _ = self.commands.insert(item.id.clone()),
            _ => {}
        }
        Ok(item.call().map(Update::Tool).into_iter().collect())
    }

    fn item_completed(&mut self, mut item: Item) -> Vec<Update> {
        self.commands.remove(&item.id);
        self.pauses.remove(&item.id);
        let mut call = item.call();
        // The call that started it was closed when the model went on.
        if self.in_background.remove(&item.id) {
            item.id += "-end";
            call = call.map(|it| ToolCall::of(&item.id, "TaskOutput", it.actions[0].input.clone()));
        }
        match (call, &item.body) {
            (Some(call), _) => vec![Update::Tool(call), item.result()],
            (_, Body::UserMessage { content }) => vec![Update::Heard(text_of(content))],
            (_, Body::AgentMessage { text }) => vec![Update::Text(text.clone())],
            (_, Body::Reasoning { summary: Some(parts) }) if !parts.is_empty() => {
                vec![Update::Thinking(parts.join("\n\n"))]
            }
            (_, Body::ContextCompaction) => vec![Update::Compacted],
            _ => Vec::new(),
        }
    }

    /// Usage comes once a reply's tools have returned to the model, and again after a failure.
    fn reply_ended(&mut self, usage: &Value) -> Vec<Update> {
        let [Ok(total), Ok(last)] = ["total", "last"].map(|key| Usage::deserialize(&usage[key]))
        else {
            return Vec::new();
        };
        if std::mem::replace(&mut self.total_tokens, total.total_tokens) == total.total_tokens {
            return Vec::new();
        }
        let cached = last.cached_input_tokens.saturating_add(last.cache_write_input_tokens);
        let tokens = Tokens {
            input_tokens: last.input_tokens.saturating_sub(cached),
            output_tokens: last.output_tokens,
            cache_read_tokens: last.cached_input_tokens,
            cache_creation_tokens: last.cache_write_input_tokens,
            billed: None,
        };
        let left_running = self.commands.drain().map(|id| {
            self.in_background.insert(id.clone());
            let text = "It goes on in the background".into();
            Update::ToolEnded { id, text, is_error: false, has_run: true }
        });
        left_running.chain([Update::Used(tokens)]).collect()
    }

    fn input(text: &str) -> Value {
        json!([{"type": "text", "text": text}])
    }
}

impl Dialect for Thread {
    fn open(&mut self, agent: &mut Connection) {
        let client = json!({"name": "hankweave", "version": env!("CARGO_PKG_VERSION")});
        // Resuming a thread from a path is experimental.
        let capabilities = json!({"experimentalApi": true});
        agent.request("initialize", json!({"clientInfo": client, "capabilities": capabilities}));
    }

    fn read(&mut self, message: Incoming, agent: &mut Connection) -> Result<Vec<Update>, Fault> {
        let (request, method, params) = match message {
            Incoming::Response { method, result } => {
                return self.read_response(method, result, agent).map(Vec::from_iter);
            }
            Incoming::Notification { method, params } => {
                return self.read_notification(&method, &params);
            }
            Incoming::Request { id, method, params } => (id, method, params),
        };
        let id = params["itemId"].as_str().unwrap_or_default();
        Ok(match (&*method, params["command"].as_str()) {
            ("item/commandExecution/requestApproval", Some(line)) => {
                self.commands.remove(id);
                self.asked.push((request.clone(), id.into()));
                let cwd = params["cwd"].as_str().map(PathBuf::from);
                let call = ToolCall { cwd, ..command_call(id, line) };
                vec![Update::Tool(call), Update::Asks(request, id.into())]
            }
            ("item/commandExecution/requestApproval" | "item/fileChange/requestApproval", _) => {
                vec![Update::Asks(request, id.into())]
            }
            _ => {
                agent.reject(request);
                Vec::new()
            }
        })
    }

    fn prompt(&mut self, instructions: Option<&str>, text: &str, agent: &mut Connection) {
        // A resumed thread ignores the instructions in its options.
        if let Some(text) = instructions.filter(|_| self.saved.is_some()) {
            let text =
                format!("These instructions replace the earlier ones of this workflow.\n\n{text}");
            let content = json!([{"type": "input_text", "text": text}]);
            let items = json!([{"type": "message", "role": "developer", "content": content}]);
            agent.request("thread/inject_items", json!({"threadId": self.id, "items": items}));
        }
        let turn = json!({"threadId": self.id, "input": Self::input(text), "effort": self.effort});
        agent.request("turn/start", turn);
    }

    fn answer(&mut self, request: RequestId, refusal: Option<&str>, agent: &mut Connection) {
        // An answer has no room for the reason.
        if let Some(reason) = refusal {
            self.steer(reason, agent);
        }
        let answered = self.asked.extract_if(.., |(asked, _)| *asked == request);
        self.commands.extend(answered.map(|(_, id)| id).filter(|_| refusal.is_none()));
        let decision = if refusal.is_some() { "decline" } else { "accept" };
        agent.respond(request, json!({"decision": decision}));
    }

    fn can_steer(&self) -> bool {
        true
    }

    fn steer(&mut self, text: &str, agent: &mut Connection) {
        let input = Self::input(text);
        let params = json!({"threadId": self.id, "expectedTurnId": self.turn_id, "input": input});
        agent.request("turn/steer", params);
    }

    fn interrupt(&mut self, agent: &mut Connection) {
        agent.request("turn/interrupt", json!({"threadId": self.id, "turnId": self.turn_id}));
    }

    fn is_working(&self) -> bool {
        !self.in_background.is_empty() || !self.pauses.is_empty()
    }
}
