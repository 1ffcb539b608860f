//! One session of the Agent Client Protocol, as the agent's messages tell of it.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::AcpAgent;
use super::cut_reply::CutReplySigns;
use super::tool_calls::{CallReport, CallUpdate, Kind, Status};
use super::usage::{Spending, Usage};
use crate::agent::harness::log::MAX_LINE_BYTES;
use crate::agent::harness::rpc::{
    Connection, Dialect, Incoming, RequestId, RpcError, Setup, Update,
};
use crate::hank::plan::{McpServer, Transport};
use crate::protocol::{Fault, FaultKind};

const VERSION: u64 = 1;
const AUTHENTICATION_REQUIRED: i64 = -32000;
const NEW: &str = "session/new";
const LOAD: &str = "session/load";
const PROMPT: &str = "session/prompt";

pub struct AcpSession {
    agent: AcpAgent,
    cwd: PathBuf,
    servers: Vec<McpServer>,
    model_names: Vec<String>,
    /// Before the session is open, that of the one to load.
    id: Option<String>,
    /// The user's messages, which the agent replays while it loads. `None` for a new session.
    history: Option<String>,
    is_in_turn: bool,
    /// The chunks of the message or thought that is being streamed, and whether it is a thought.
    streamed: (String, bool),
    calls: HashMap<String, CallReport>,
    /// The calls of this turn that have ended, whose late updates mean nothing.
    ended: HashSet<String>,
    questions: Vec<(RequestId, Vec<Choice>)>,
    spending: Spending,
    cut_reply_signs: CutReplySigns,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Choice {
    option_id: String,
    kind: String,
}

impl AcpSession {
    pub fn new(agent: AcpAgent, setup: &Setup<'_>, model_names: Vec<String>) -> Self {
        Self {
            agent,
            cwd: setup.job.layout.workspace(),
            servers: setup.job.toolset.servers.clone(),
            model_names,
            id: setup.continues.map(String::from),
            history: None,
            is_in_turn: false,
            streamed: Default::default(),
            calls: HashMap::new(),
            ended: HashSet::new(),
            questions: Vec::new(),
            spending: Spending::after(setup.reported_cost),
            cut_reply_signs: CutReplySigns::new(agent, &setup.job.model),
        }
    }

    fn open_session(&mut self, agent: &mut Connection) {
        let servers: Vec<_> = self.servers.iter().map(server_entry).collect();
        let mut params = json!({"cwd": self.cwd, "mcpServers": servers});
        self.history = self.id.as_ref().map(|_| String::new());
        match &self.id {
            Some(id) => params["sessionId"] = json!(id),
            None => self.spending = Spending::after(0.0),
        }
        agent.request(if self.id.is_some() { LOAD } else { NEW }, params);
    }

    fn read_response(
        &mut self,
        method: &str,
        result: Result<Value, RpcError>,
        agent: &mut Connection,
    ) -> Result<Vec<Update>, Fault> {
        match (method, result) {
            ("initialize", Ok(result)) => {
                let abilities = &result["agentCapabilities"];
                let over_http =
                    self.servers.iter().any(|it| matches!(it.transport, Transport::Http { .. }));
                if result["protocolVersion"] != VERSION {
                    let text =
                        format!("The agent does not speak version {VERSION} of the protocol");
                    return Err(Fault::new(FaultKind::Setup, text));
                } else if over_http && abilities["mcpCapabilities"]["http"] != true {
                    let text = "The agent cannot reach an MCP server over HTTP";
                    return Err(Fault::new(FaultKind::Setup, text));
                }
                self.id.take_if(|_| abilities["loadSession"] != true);
                self.open_session(agent);
                Ok(Vec::new())
            }
            (LOAD, Err(error)) if error.code != AUTHENTICATION_REQUIRED => {
                tracing::warn!("the agent cannot load its session: {}", error.message);
                self.id = None;
                self.open_session(agent);
                Ok(Vec::new())
            }
            (NEW | LOAD, Ok(result)) => {
                self.id = result["sessionId"].as_str().map(String::from).or(self.id.take());
                self.choose_model(&result, agent)
            }
            (PROMPT, result) => {
                self.is_in_turn = false;
                let mut updates = Vec::from_iter(self.end_stream());
                let unended: Vec<_> = self.calls.keys().cloned().collect();
                updates.extend(unended.into_iter().filter_map(|id| self.end_call(id, false)));
                let usage = result.as_ref().map(|it| Usage::of(&it["usage"])).unwrap_or_default();
                updates.extend(self.spending.end_turn(&usage));
                updates.extend(self.cut_reply_signs.end_turn(&usage).then_some(Update::MayBeCut));
                let end = result.map_err(fault_of).and_then(|it| check_stop(&it["stopReason"]));
                Ok(updates.into_iter().chain([Update::TurnEnded(end)]).collect())
            }
            (_, Ok(_)) => Ok(vec![self.opened()]),
            (_, Err(error)) => {
                let text = format!("The agent refused {method}: {}", error.message);
                let is_auth = error.code == AUTHENTICATION_REQUIRED;
                Err(Fault::new(if is_auth { FaultKind::Auth } else { FaultKind::Setup }, text))
            }
        }
    }

    /// A loaded session remembers its model, and an agent may have been told of none.
    fn choose_model(
        &mut self,
        session: &Value,
        agent: &mut Connection,
    ) -> Result<Vec<Update>, Fault> {
        let is_wanted = |name: &&Value| self.model_names.iter().any(|wanted| *name == wanted);
        let list = |list: &'_ Value| list.as_array().cloned().unwrap_or_default();
        let options = list(&session["configOptions"]);
        let option = options.iter().find(|it| it["category"] == "model").unwrap_or(&Value::Null);
        let (values, models) =
            (list(&option["options"]), list(&session["models"]["availableModels"]));
        if [&option["currentValue"], &session["models"]["currentModelId"]].iter().any(is_wanted) {
            return Ok(vec![self.opened()]);
        }
        if let Some(value) = values.iter().map(|it| &it["value"]).find(is_wanted) {
            let params = json!({"sessionId": self.id, "configId": option["id"], "value": value});
            agent.request("session/set_config_option", params);
        } else if let Some(model) = models.iter().map(|it| &it["modelId"]).find(is_wanted) {
            agent.request("session/set_model", json!({"sessionId": self.id, "modelId": model}));
        } else {
            let Some(name) = self.model_names.first() else { return Ok(vec![self.opened()]) };
            // Otherwise another model would work, and be recorded under this one's name.
            if !values.is_empty() || !models.is_empty() {
                let text = format!(
                    "The agent does not offer {name}. Log it in to that provider, or set the key"
                );
                return Err(Fault::new(FaultKind::Setup, text));
            }
            let text =
                format!("The agent cannot be told to use {name}, so it chooses its own model");
            return Ok(vec![self.opened(), Update::Notice(text)]);
        }
        Ok(Vec::new())
    }

    fn opened(&mut self) -> Update {
        let id = self.id.clone().unwrap_or_default();
        Update::Opened { id, history: self.history.take(), stray_file: None }
    }

    fn read_update(&mut self, update: &Value) -> Vec<Update> {
        let text = update["content"]["text"].as_str().unwrap_or_default();
        match update["sessionUpdate"].as_str().unwrap_or_default() {
            "user_message_chunk" => self.history.iter_mut().for_each(|all| all.push_str(text)),
            // The rest of a replayed history is in our log already.
            _ if !self.is_in_turn => {}
            "agent_message_chunk" => return self.stream(text, false),
            "agent_thought_chunk" => return self.stream(text, true),
            "tool_call" => {
                // Some providers give each reply's calls the same ids.
                self.ended.remove(update["toolCallId"].as_str().unwrap_or_default());
                return self.read_call(update);
            }
            "tool_call_update" => return self.read_call(update),
            "usage_update" => {
                self.spending.note(update);
                self.cut_reply_signs.note(update);
            }
            _ => {}
        }
        Vec::new()
    }

    fn stream(&mut self, chunk: &str, is_thought: bool) -> Vec<Update> {
        let is_over = self.streamed.1 != is_thought || self.streamed.0.len() > MAX_LINE_BYTES / 8;
        let ended = if is_over { self.end_stream() } else { None };
        self.streamed.0.push_str(chunk);
        self.streamed.1 = is_thought;
        ended.into_iter().collect()
    }

    fn end_stream(&mut self) -> Option<Update> {
        let (text, is_thought) = std::mem::take(&mut self.streamed);
        let update = if is_thought { Update::Thinking } else { Update::Text };
        (!text.trim().is_empty()).then(|| update(text))
    }

    fn read_call(&mut self, update: &Value) -> Vec<Update> {
        let Ok(update) = CallUpdate::deserialize(update) else { return Vec::new() };
        let (id, status) = (update.tool_call_id.clone(), update.status);
        if self.ended.contains(&id) {
            return Vec::new();
        }
        let mut updates = Vec::from_iter(self.end_stream());
        let report = self.calls.entry(id.clone()).or_default();
        report.merge(update);
        updates.push(Update::Tool(self.agent.describe(report)));
        if let Some(status @ (Status::Completed | Status::Failed)) = status {
            updates.extend(self.end_call(id, status == Status::Completed));
        }
        updates
    }

    fn end_call(&mut self, id: String, is_completed: bool) -> Option<Update> {
        let CallReport { text, exit_code, kind, was_asked, .. } = self.calls.remove(&id)?;
        self.ended.insert(id.clone());
        // An agent that we do not know may call a command failed for its exit code.
        let may_have_run =
            matches!(self.agent, AcpAgent::Other) && kind == Kind::Execute && !was_asked;
        let is_error = !is_completed || exit_code.is_some_and(|code| code != 0);
        Some(Update::ToolEnded { id, text, is_error, has_run: is_completed || may_have_run })
    }
}

impl Dialect for AcpSession {
    fn open(&mut self, agent: &mut Connection) {
        let client = json!({"name": "hankweave", "version": env!("CARGO_PKG_VERSION")});
        // With no capabilities of ours, an agent uses its own file and shell tools.
        let params =
            json!({"protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": client});
        agent.request("initialize", params);
    }

    fn read(&mut self, message: Incoming, agent: &mut Connection) -> Result<Vec<Update>, Fault> {
        Ok(match message {
            Incoming::Response { method, result } => self.read_response(method, result, agent)?,
            Incoming::Notification { method, params } if method == "session/update" => {
                self.read_update(&params["update"])
            }
            Incoming::Notification { .. } => Vec::new(),
            Incoming::Request { id, method, params } if method == "session/request_permission" => {
                let choices = Vec::deserialize(&params["options"]).unwrap_or_default();
                self.questions.push((id.clone(), choices));
                let call_id = params["toolCall"]["toolCallId"].as_str().unwrap_or_default();
                self.ended.remove(call_id);
                let mut updates = self.read_call(&params["toolCall"]);
                self.calls.entry(call_id.into()).and_modify(|report| report.was_asked = true);
                updates.push(Update::Asks(id, call_id.into()));
                updates
            }
            Incoming::Request { id, .. } => {
                agent.reject(id);
                Vec::new()
            }
        })
    }

    fn prompt(&mut self, instructions: Option<&str>, text: &str, agent: &mut Connection) {
        let text = match instructions {
            Some(instructions) => {
                format!("<instructions>\n{instructions}\n</instructions>\n\n{text}")
            }
            // Otherwise "/init the database" runs a command of the agent's.
            None if text.trim_start().starts_with(['/', '$']) => format!("Task:\n{text}"),
            None => text.into(),
        };
        self.is_in_turn = true;
        self.ended.clear();
        agent.request(
            PROMPT,
            json!({"sessionId": self.id, "prompt": [{"type": "text", "text": text}]}),
        );
    }

    fn leftovers(&mut self) -> Vec<Update> {
        self.end_stream().into_iter().chain(self.spending.end_turn(&Usage::default())).collect()
    }

    /// Never with an option that lasts, since the next call must be asked about too.
    fn answer(&mut self, request: RequestId, refusal: Option<&str>, agent: &mut Connection) {
        let asked = self.questions.extract_if(.., |(id, _)| *id == request);
        let wanted = if refusal.is_some() { "reject_once" } else { "allow_once" };
        let choices: Vec<_> = asked.flat_map(|(_, choices)| choices).collect();
        let outcome = match choices.iter().find(|choice| choice.kind == wanted) {
            Some(choice) => json!({"outcome": "selected", "optionId": choice.option_id}),
            None => json!({"outcome": "cancelled"}),
        };
        agent.respond(request, json!({"outcome": outcome}));
    }
}

fn server_entry(McpServer { name, transport }: &McpServer) -> Value {
    let pair = |(name, value)| json!({"name": name, "value": value});
    match transport {
        Transport::Stdio { command, args, env } => {
            let env: Value = env.iter().map(pair).collect();
            json!({"name": name, "command": command, "args": args, "env": env})
        }
        Transport::Http { url, headers } => {
            let headers: Value = headers.iter().map(pair).collect();
            json!({"type": "http", "name": name, "url": url.as_str(), "headers": headers})
        }
    }
}

fn check_stop(reason: &Value) -> Result<(), Fault> {
    let text = match reason.as_str().unwrap_or_default() {
        "end_turn" => return Ok(()),
        "max_tokens" => "The agent reached its limit on tokens before it had finished",
        "max_turn_requests" => "The agent reached its limit on requests, or found itself in a loop",
        "refusal" => "The model refused to go on",
        _ => {
            return Err(Fault::new(
                FaultKind::NoResult,
                format!("The agent's turn ended as {reason}"),
            ));
        }
    };
    Err(Fault::new(FaultKind::Unusable, text))
}

/// Gemini CLI gives the provider's HTTP status as the code.
fn fault_of(RpcError { code, message, data }: RpcError) -> Fault {
    let details = data["details"].as_str().map_or(String::new(), |it| format!(": {it}"));
    let status = match code {
        AUTHENTICATION_REQUIRED => Some(401),
        _ => u16::try_from(code).ok().filter(|code| (400..600).contains(code)),
    };
    Fault::from_status(status, &[], message + &details)
}
