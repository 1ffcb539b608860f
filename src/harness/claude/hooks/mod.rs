//! Claude Code's hooks, answered over a private socket: the gate before each tool call, and the
//! context economy after it.

mod relay;
mod searches;
mod thrift;

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::clock;
use crate::harness::gate::{Gate, ToolUse};
use crate::harness::log::MAX_LINE_BYTES;
use crate::harness::{Assignment, Fault, FaultKind, Reporter, Stop};
use crate::process::is_owner;
use crate::store::{make_private, resolve};
use crate::text::shell_word;
pub use relay::relay;
use thrift::Thrift;

/// A hook that times out lets the call through, so this outlasts any wait of the gate.
const HOOK_SECONDS: u32 = 86_400;
const READ_TIME: Duration = Duration::from_secs(60);

pub struct Hooks<'a> {
    job: &'a Assignment,
    gate: Option<Gate<'a>>,
    thrift: Option<Mutex<Thrift>>,
    program: PathBuf,
    listener: UnixListener,
    folder: TempDir,
    has_been_called: AtomicBool,
}

#[derive(Deserialize)]
struct Event {
    hook_event_name: Moment,
    cwd: PathBuf,
    #[serde(default)]
    tool_use_id: String,
    #[serde(default)]
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
    #[serde(default)]
    tool_response: Value,
    /// Set within a subagent.
    agent_id: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
enum Moment {
    UserPromptSubmit,
    PreToolUse,
    PostToolUse,
    PostToolUseFailure,
    PostToolBatch,
}

impl<'a> Hooks<'a> {
    /// `None` where the codon has no use for them. `program` is our own.
    pub fn open(
        job: &'a Assignment,
        reporter: &Reporter,
        stop: &'a Stop,
        program: &Path,
    ) -> io::Result<Option<Self>> {
        let needs_gate = job.toolset.permissions.may_restrict() || job.toolset.picked.is_some();
        let gate = needs_gate.then(|| Gate::new(job, reporter.clone(), stop));
        let thrift = Thrift::new(job).map(Mutex::new);
        if gate.is_none() && thrift.is_none() {
            return Ok(None);
        }
        // A socket's path is limited to about 100 bytes, which rules out the execution directory.
        let temporary = job.env.get("TMPDIR").filter(|path| path.len() < 70).unwrap_or("/tmp");
        let folder = TempDir::with_prefix_in("hankweave-", resolve(temporary.as_ref()))?;
        make_private(folder.path())?;
        let listener = UnixListener::bind(folder.path().join("hook"))?;
        let (program, has_been_called) = (program.into(), AtomicBool::new(false));
        Ok(Some(Self { job, gate, thrift, program, listener, folder, has_been_called }))
    }

    /// For when the model has begun to reply, by which time the prompt's hook has run. Managed
    /// settings can come from a server or a device's profile, where loading does not see them.
    pub fn fault_if_turned_off(&self) -> Option<Fault> {
        let text = "Claude Code does not run Hankweave's hooks, so no rule would be applied to its \
            tool calls. Managed settings do that with disableAllHooks or allowManagedHooksOnly. \
            Have them lifted, or add --harness builtin --restart-codon";
        (self.gate.is_some() && !self.has_been_called.load(Ordering::Relaxed))
            .then(|| Fault::new(FaultKind::Setup, text))
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("hook")
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Adds them to the `hooks` of Claude Code's settings.
    pub fn register(&self, hooks: &mut Value) {
        let is_confined = self.job.sandbox.policy().is_some();
        let route = if is_confined { relay::BY_PROXY.into() } else { shell_word(self.socket()) };
        let command = format!("{} {} {route}", shell_word(&self.program), relay::FLAG);
        let entry = |matcher: &str, command: &str| json!([{"matcher": matcher, "hooks": [{"type": "command", "command": command, "timeout": HOOK_SECONDS}]}]);
        if self.gate.is_some() {
            hooks["UserPromptSubmit"] = entry("", &command);
            // Only the status 2 blocks the call, so every failure must become that.
            hooks["PreToolUse"] = entry("*", &format!("{command} || exit 2"));
            hooks["PostToolUse"] = entry("Grep|Glob", &command);
        }
        if self.thrift.is_some() {
            hooks["PostToolUse"] = entry("Bash|Read|Grep|Glob", &command);
            hooks["PostToolUseFailure"] = entry("Bash", &command);
            hooks["PostToolBatch"] = entry("*", &command);
        }
    }

    pub async fn serve(&self) -> Infallible {
        let mut exchanges = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((hook, _)) => exchanges.push(self.exchange(hook)),
                    Err(_) => clock::sleep(Duration::from_millis(100)).await,
                },
                Some(exchanged) = exchanges.next() => if let Err(error) = exchanged {
                    tracing::warn!("a hook of Claude Code failed: {error}");
                },
            }
        }
    }

    async fn exchange(&self, mut hook: UnixStream) -> io::Result<()> {
        if !is_owner(hook.peer_cred()?.uid()) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.has_been_called.store(true, Ordering::Relaxed);
        let mut bytes = Vec::new();
        let mut limited = (&mut hook).take(MAX_LINE_BYTES as u64);
        clock::timeout(READ_TIME, limited.read_to_end(&mut bytes)).await??;
        let mut event: Event = serde_json::from_slice(&bytes)?;
        let answer = match self.answer(&mut event).await {
            Some(mut specific) => {
                specific["hookEventName"] = format!("{:?}", event.hook_event_name).into();
                json!({"hookSpecificOutput": specific})
            }
            None => json!({}),
        };
        hook.write_all(answer.to_string().as_bytes()).await
    }

    async fn answer(&self, event: &mut Event) -> Option<Value> {
        if event.hook_event_name == Moment::UserPromptSubmit {
            return None;
        }
        if event.hook_event_name != Moment::PreToolUse {
            let was_changed = searches::withhold_hidden_files(event, self.job);
            let thrift = self.thrift.as_ref().map(|it| it.lock());
            let mut answer = thrift.and_then(|mut thrift| thrift.answer(event));
            if was_changed && answer.get_or_insert_default()["updatedToolOutput"].is_null() {
                answer.as_mut()?["updatedToolOutput"] = event.tool_response.take();
            }
            return answer;
        }
        let call = ToolUse {
            id: &event.tool_use_id,
            name: &event.tool_name,
            input: &event.tool_input,
            cwd: &event.cwd,
            is_confined: event.tool_name == "Bash" && self.job.sandbox.policy().is_some(),
        };
        let refusal = self.gate.as_ref()?.admit(&call).await.err()?;
        Some(json!({"permissionDecision": "deny", "permissionDecisionReason": refusal}))
    }
}
