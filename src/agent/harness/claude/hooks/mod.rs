//! Claude Code's hooks, answered over a private socket: the gate before each tool call, and the
//! context economy, a folder's instructions and a person's messages after it.

mod economy_filter;
mod event;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod messages;
mod nested;
mod relay;
mod searches;

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::agent::contained::contained;
use crate::agent::harness::gate::{Gate, ToolUse};
use crate::agent::harness::instructions::{Instructions, Notices};
use crate::agent::harness::log::{Line, MAX_LINE_BYTES, System, Writer};
use crate::agent::harness::{Assignment, Report, Reporter, Stop};
use crate::protocol::{Fault, FaultKind};
use crate::store::resolve;
use crate::support::blocking::blocking;
use crate::support::clock;
use crate::support::paths::make_private;
use crate::support::process::is_owner;
use crate::support::text::shell_word;
use economy_filter::EconomyFilter;
use event::{Event, HookPoint};
pub use messages::Messages;
use nested::Nested;
pub use relay::relay;

/// Longer than any wait of the gate, because a hook that times out lets the call through.
const HOOK_SECONDS: u32 = 86_400;
const READ_TIME: Duration = Duration::from_secs(60);
/// Claude Code truncates a hook's context at 10,000 characters.
const CONTEXT_BYTES: usize = 9500;
/// The type of a transcript's attachment that holds a hook's context.
const ADDED_CONTEXT: &str = "hook_additional_context";
/// The tools that name a path. They include those whose results are filtered or shortened.
const FILE_TOOLS: &str = "Bash|Read|Write|Edit|NotebookEdit|Grep|Glob";

pub struct Hooks<'a> {
    job: &'a Assignment,
    gate: Option<Gate<'a>>,
    economy_filter: Option<Arc<Mutex<EconomyFilter>>>,
    instructions: Instructions,
    nested: Arc<Mutex<Nested>>,
    notices: Mutex<Notices>,
    reporter: Reporter,
    program: PathBuf,
    listener: UnixListener,
    folder: TempDir,
    has_been_called: AtomicBool,
}

impl<'a> Hooks<'a> {
    /// `program` is the path of the Hankweave binary, which the hooks run.
    pub async fn open(
        job: &'a Assignment,
        reporter: &Reporter,
        stop: &'a Stop,
        program: &Path,
    ) -> io::Result<Self> {
        let needs_gate = job.toolset.permissions.may_restrict() || job.toolset.picked.is_some();
        let gate = needs_gate.then(|| Gate::new(job, reporter.clone(), stop));
        let economy_filter = EconomyFilter::new(job).map(Mutex::new).map(Arc::new);
        let owned = job.clone();
        let read = move || Instructions::at_start(&owned, Instructions::MAX_BYTES);
        let instructions = contained(read).await?;
        if let Some(notice) = instructions.notice.clone().filter(|_| job.turn == 0) {
            reporter.send(Report::Notice(notice)).await;
        }
        // A socket's path is limited to about 100 bytes, which rules out the execution directory.
        let temporary = job.env.get("TMPDIR").filter(|path| path.len() < 70).unwrap_or("/tmp");
        let folder = TempDir::with_prefix_in("hankweave-", resolve(temporary.as_ref()))?;
        make_private(folder.path())?;
        let listener = UnixListener::bind(folder.path().join("hook"))?;
        Ok(Self {
            job,
            gate,
            economy_filter,
            instructions,
            nested: Arc::default(),
            notices: Mutex::default(),
            reporter: reporter.clone(),
            program: program.into(),
            listener,
            folder,
            has_been_called: AtomicBool::new(false),
        })
    }

    /// The text to append to Claude Code's own system prompt.
    pub fn system_prompt(&self) -> Option<String> {
        self.instructions.before(self.job.system_prompt.as_deref())
    }

    /// A fault if the gate is needed but no hook has been called. Call it once the model has begun
    /// to reply, when the prompt's hook must have run. Loading cannot detect this, since managed
    /// settings can come from a server or a device profile.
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

    /// Adds our hooks to the `hooks` object of Claude Code's settings.
    pub fn register(&self, hooks: &mut Value) {
        let is_confined = self.job.sandbox.policy().is_some();
        let route = if is_confined { relay::BY_PROXY.into() } else { shell_word(self.socket()) };
        let command = format!("{} {} {route}", shell_word(&self.program), relay::FLAG);
        let entry = |matcher: &str, command: &str| json!([{"matcher": matcher, "hooks": [{"type": "command", "command": command, "timeout": HOOK_SECONDS}]}]);
        hooks["PostToolUse"] = entry(FILE_TOOLS, &command);
        hooks["PostToolUseFailure"] = entry(FILE_TOOLS, &command);
        hooks["PostToolBatch"] = entry("*", &command);
        hooks["Stop"] = entry("", &command);
        hooks["SessionStart"] = entry("compact", &command);
        hooks["PostCompact"] = entry("*", &command);
        if self.instructions.text.is_some() {
            hooks["SubagentStart"] = entry("*", &command);
        }
        if self.gate.is_some() || !self.job.inbox.waiting().is_empty() {
            hooks["UserPromptSubmit"] = entry("", &command);
        }
        if self.gate.is_some() {
            // Only exit status 2 blocks the call, so every failure is turned into that.
            hooks["PreToolUse"] = entry("*", &format!("{command} || exit 2"));
        }
    }

    pub async fn serve(&self, messages: &Messages<'_>) -> Infallible {
        let mut exchanges = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((hook, _)) => exchanges.push(self.exchange(hook, messages)),
                    Err(_) => clock::sleep(Duration::from_millis(100)).await,
                },
                Some(exchanged) = exchanges.next() => if let Err(error) = exchanged {
                    tracing::warn!("a hook of Claude Code failed: {error}");
                },
            }
        }
    }

    async fn exchange(&self, mut hook: UnixStream, messages: &Messages<'_>) -> io::Result<()> {
        if !is_owner(hook.peer_cred()?.uid()) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.has_been_called.store(true, Ordering::Relaxed);
        let mut bytes = Vec::new();
        let mut limited = (&mut hook).take(MAX_LINE_BYTES as u64);
        clock::timeout(READ_TIME, limited.read_to_end(&mut bytes)).await??;
        let event: Event = serde_json::from_slice(&bytes)?;
        let answer = match self.answer(&event, messages).await {
            Some(mut specific) => {
                specific["hookEventName"] = format!("{:?}", event.hook_event_name).into();
                json!({"hookSpecificOutput": specific})
            }
            None => json!({}),
        };
        hook.write_all(answer.to_string().as_bytes()).await
    }

    async fn answer(&self, event: &Event, messages: &Messages<'_>) -> Option<Value> {
        match event.hook_event_name {
            // Context that is added at `Stop` makes Claude Code take another turn.
            HookPoint::UserPromptSubmit | HookPoint::Stop => {
                with_context(None, messages.hand_over(event, CONTEXT_BYTES).await)
            }
            HookPoint::PreToolUse => self.admit(event).await,
            HookPoint::PostToolUse | HookPoint::PostToolUseFailure => {
                let nested = self.nested_instructions(event).await;
                with_context(self.reshape(event).await, nested)
            }
            HookPoint::PostToolBatch => {
                let answer = self.reshape(event).await;
                let advice = answer.as_ref().and_then(|it| it["additionalContext"].as_str());
                let room = CONTEXT_BYTES.saturating_sub(advice.map_or(0, str::len));
                with_context(answer, messages.hand_over(event, room).await)
            }
            HookPoint::SessionStart => with_context(None, messages.after_compaction(event)),
            HookPoint::PostCompact => {
                let (nested, event) = (self.nested.clone(), event.clone());
                blocking(move || nested.lock().compacted(&event)).await;
                None
            }
            // A subagent has its own system prompt, which lacks the instructions.
            HookPoint::SubagentStart => {
                let job = self.job.clone();
                let found = contained(move || Instructions::at_start(&job, CONTEXT_BYTES));
                Some(json!({"additionalContext": found.await.ok()?.text?}))
            }
        }
    }

    async fn nested_instructions(&self, event: &Event) -> Option<String> {
        let (nested, event, job) = (self.nested.clone(), event.clone(), self.job.clone());
        let found = contained(move || nested.lock().after(&event, &job)).await.ok()?;
        let notice = self.notices.lock().for_addition(&found);
        if let Some(notice) = notice {
            self.reporter.send(Report::Notice(notice)).await;
        }
        found.text
    }

    async fn reshape(&self, event: &Event) -> Option<Value> {
        let (mut event, job, filter) =
            (event.clone(), self.job.clone(), self.economy_filter.clone());
        let (filtered, changed_response) = blocking(move || {
            let was_changed = searches::withhold_hidden_files(&mut event, &job);
            let filtered = filter.and_then(|filter| filter.lock().answer(&event));
            (filtered, was_changed.then_some(event.tool_response))
        })
        .await;
        if let Some(sizes) = filtered.as_ref().and_then(|filtered| filtered.resized) {
            // Written on the call's own task, so that it cannot come between another line and its
            // checksum. Errors are ignored: only the audit reads this line, and an unwritable log
            // stops the codon anyway.
            let _ = Writer::open(&self.job.log)
                .and_then(|mut log| log.append(&Line::System(System::Economy(sizes))));
        }
        let mut answer = filtered.map(|filtered| filtered.answer);
        if let Some(response) = changed_response
            && answer.get_or_insert_default()["updatedToolOutput"].is_null()
        {
            answer.as_mut()?["updatedToolOutput"] = response;
        }
        answer
    }

    async fn admit(&self, event: &Event) -> Option<Value> {
        let call = ToolUse {
            id: &event.tool_use_id,
            name: &event.tool_name,
            input: &event.tool_input,
            cwd: &event.cwd,
            is_confined: event.tool_name == "Bash" && self.job.sandbox.policy().is_some(),
        };
        let refusal = self.gate.as_ref()?.admit(&call).await.err()?.to_string();
        Some(json!({"permissionDecision": "deny", "permissionDecisionReason": refusal}))
    }
}

/// `answer`, with `text` after the context that it already adds.
fn with_context(mut answer: Option<Value>, text: Option<String>) -> Option<Value> {
    if let Some(text) = text {
        let context = &mut answer.get_or_insert_default()["additionalContext"];
        *context = format!("{}\n\n{text}", context.as_str().unwrap_or("").trim()).trim().into();
    }
    answer
}
