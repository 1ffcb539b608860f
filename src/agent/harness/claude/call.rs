//! One Claude Code process, from its first line to its exit.

mod metering;

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use serde_json::{Value, json};

use super::hooks::Hooks;
use super::results::Results;
use super::stream::Streams;
use super::subagents::Subagents;
use super::transcripts::Transcripts;
use super::{limits, tools};
use crate::agent::harness::log::{Block, Entry, Line, MAX_LINE_BYTES, System, Turn, Writer};
use crate::agent::harness::outside::kill_reason::KillReason;
use crate::agent::harness::outside::lines::{Lines, TooLong};
use crate::agent::harness::outside::meter::Meter;
use crate::agent::harness::outside::outage::CallResult;
use crate::agent::harness::outside::rounds::Rounds;
use crate::agent::harness::outside::{
    Diagnostics, EXIT_GRACE, LONGEST_WAIT, TERM_GRACE, TOOL_IDLE_LIMIT,
};
use crate::agent::harness::translate::Translator;
use crate::agent::harness::{Assignment, Report, Reporter, Stop};
use crate::model::gateway::Gateway;
use crate::protocol::End;
use crate::support::blocking::blocking;
use crate::support::clock::{Instant, sleep_until};
use crate::support::process::{Child, Exit, Output, Signal};

pub struct Call<'a> {
    assignment: &'a Assignment,
    transcripts: &'a Transcripts,
    reporter: &'a Reporter,
    hooks: &'a Hooks<'a>,
    log: Writer,
    translator: Translator,
    streams: Streams,
    subagents: Subagents,
    results: Results,
    rounds: Rounds,
    diagnostics: Diagnostics,
    meter: Meter,
    /// Held until the `init` line is written.
    unlogged_prompt: Option<Line>,
    /// Tool names by call id.
    running_tools: HashMap<String, String>,
    has_background_tasks: bool,
    compacting: bool,
    /// The retry delay that Claude Code announced, which does not count as idle time.
    announced_wait: Duration,
    /// When the usage limit that refused the latest request resets.
    resets_in: Option<Duration>,
    /// A result has come, and no new work since.
    concluded: bool,
    made_progress: bool,
    hung_in_tool: bool,
    kill_reason: Option<KillReason>,
    interrupted: bool,
    exit: Option<Exit>,
}

impl<'a> Call<'a> {
    pub async fn new(
        assignment: &'a Assignment,
        transcripts: &'a Transcripts,
        reporter: &'a Reporter,
        hooks: &'a Hooks<'a>,
    ) -> io::Result<Self> {
        let log = Writer::open_async(&assignment.log).await?;
        let id = assignment.continues.as_ref().map(|session| session.id.clone());
        let mut subagents = Subagents::default();
        if let Some(id) = id.clone() {
            let transcripts = transcripts.clone();
            subagents = blocking(move || {
                transcripts.subagents(&id).inspect(|folder| subagents.skip_existing(folder));
                subagents
            })
            .await;
        }
        let session =
            transcripts.session(id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string().into()));
        Ok(Self {
            assignment,
            transcripts,
            reporter,
            hooks,
            log,
            translator: Translator::new(assignment.model.clone(), session),
            streams: Streams::default(),
            subagents,
            results: Results::default(),
            rounds: Rounds::new(assignment.layout.workspace()),
            diagnostics: Diagnostics::default(),
            meter: Meter::new(assignment.headroom),
            unlogged_prompt: Some(Line::System(System::Prompt { text: assignment.prompt.clone() })),
            running_tools: HashMap::new(),
            has_background_tasks: false,
            compacting: false,
            announced_wait: Duration::ZERO,
            resets_in: None,
            concluded: false,
            made_progress: false,
            hung_in_tool: false,
            kill_reason: None,
            interrupted: false,
            exit: None,
        })
    }

    /// Returns once the process has exited.
    pub async fn follow(
        &mut self,
        mut child: Child,
        mut gateway: Option<&mut Gateway>,
        stop: &Stop,
    ) {
        let mut lines = Lines::default();
        let mut deadline = Instant::now() + self.idle_limit();
        let mut killed = false;
        let mut may_spend = true;
        let exit = loop {
            if !may_spend && self.kill_reason.is_none() {
                self.stop_once_paid_work_is_done();
            }
            if self.kill_reason.is_some() && !self.interrupted {
                // SIGINT is the only signal on which Claude Code prints what it has spent.
                child.signal(Signal::INT);
                self.interrupted = true;
                deadline = Instant::now() + EXIT_GRACE;
            }
            tokio::select! {
                biased;
                () = stop.now.cancelled(), if self.kill_reason.is_none() => self.kill_reason = Some(KillReason::Stopped),
                () = stop.spending.cancelled(), if may_spend => may_spend = false,
                () = sleep_until(deadline), if !killed => match self.kill_reason {
                    None if self.concluded => self.kill_reason = Some(KillReason::Lingered),
                    None if !may_spend && self.meter.is_held_back() => self.kill_reason = Some(KillReason::Stopped),
                    None => {
                        self.hung_in_tool = !self.running_tools.is_empty() && !self.streams.is_open();
                        self.kill_reason = Some(KillReason::Idle(self.idle_limit()));
                    }
                    Some(_) => {
                        child.end(TERM_GRACE).await;
                        killed = true;
                    }
                },
                output = child.next() => match output {
                    Output::Stdout(chunk) => {
                        let was_concluded = self.concluded;
                        let had_tasks = self.has_background_tasks;
                        let is_alive = self.read_lines(lines.push(&chunk)).await;
                        let is_after_result = was_concluded && self.concluded && !had_tasks;
                        if is_alive && !is_after_result && !self.interrupted {
                            deadline = Instant::now() + self.idle_limit();
                        }
                    }
                    Output::Stderr(chunk) => self.diagnostics.keep(&chunk),
                    Output::Exited(exit) => break exit,
                },
                Some(query) = async { gateway.as_mut()?.next().await } => {
                    self.answer(query).await;
                    self.release_requests(stop);
                    if (!self.concluded || self.has_background_tasks) && !self.interrupted {
                        deadline = Instant::now() + self.idle_limit();
                    }
                }
            }
        };
        self.read_lines(lines.push(b"\n")).await;
        // A healthy call's background processes may serve later steps. Those of a hung call are
        // ended.
        let hung = match self.kill_reason {
            Some(KillReason::Idle(_)) => true,
            Some(KillReason::Lingered) => !self.has_background_tasks,
            _ => false,
        };
        if hung && !killed {
            child.end(TERM_GRACE).await;
        }
        self.exit = Some(exit);
    }

    /// How long Claude Code may be silent from now on.
    fn idle_limit(&self) -> Duration {
        let idle = self.assignment.idle_timeout;
        let is_working =
            !self.running_tools.is_empty() || self.has_background_tasks || self.compacting;
        let idle_limit = match (self.concluded, self.has_background_tasks) {
            // A background build may still finish and wake the agent, but a background server never
            // will.
            (true, true) => idle,
            (true, false) => EXIT_GRACE,
            // The running tool may be waiting for a request that the meter will never release.
            _ if self.meter.is_held_back() => idle,
            _ if is_working && !self.streams.is_open() => {
                let raised = self.assignment.env.get("BASH_MAX_TIMEOUT_MS");
                let raised =
                    Duration::from_millis(raised.and_then(|ms| ms.parse().ok()).unwrap_or(0));
                TOOL_IDLE_LIMIT.max(idle.saturating_add(raised))
            }
            _ => idle.saturating_add(self.announced_wait),
        };
        idle_limit.min(LONGEST_WAIT)
    }

    /// Returns whether any line belonged to Claude Code's JSON stream.
    async fn read_lines(&mut self, lines: Vec<Result<Vec<u8>, TooLong>>) -> bool {
        let mut is_alive = false;
        for line in lines {
            match line.map(|bytes| Entry::parse(&bytes).map_err(|_| bytes)) {
                Ok(Ok(entry)) => self.read(entry).await,
                Ok(Err(bytes)) => {
                    self.diagnostics.keep(&bytes);
                    continue;
                }
                Err(TooLong) if self.translator.session().is_some() => {
                    let limit = MAX_LINE_BYTES >> 20;
                    let text = format!("Skipped a line of over {limit} MiB from Claude Code");
                    self.reporter.send(Report::Notice(text)).await;
                }
                Err(TooLong) => {}
            }
            is_alive = true;
        }
        is_alive
    }

    async fn read(&mut self, Entry { json, line }: Entry) {
        self.announced_wait = Duration::ZERO;
        if let Line::Assistant(turn) | Line::User(turn) = &line
            && let Err(stuck) = self.rounds.read(turn, &json).await
        {
            self.kill_reason.get_or_insert(KillReason::Fault(stuck));
        }
        match line {
            Line::Result(result_line) => {
                self.read_missing_usage().await;
                self.results.add(json, result_line, !self.interrupted);
                self.concluded |= !self.interrupted;
                self.running_tools.clear();
                return;
            }
            Line::System(System::Init(_)) => {
                self.concluded &= self.interrupted;
                if let Some(fault) = tools::missing_server(&json, self.assignment) {
                    self.kill_reason.get_or_insert(KillReason::Fault(fault));
                }
            }
            Line::System(System::ApiRetry(ref retry)) => {
                let wait = Duration::try_from_secs_f64(retry.retry_delay_ms / 1000.0);
                self.announced_wait = wait.unwrap_or_default();
                if retry.error_status == Some(429) {
                    self.reporter.send(Report::RateLimited(self.announced_wait)).await;
                }
                // One retry is allowed, in which an expired token is renewed.
                if let (Some(status @ (401 | 403)), 2..) = (retry.error_status, retry.attempt) {
                    self.kill_reason.get_or_insert(KillReason::Refused(status));
                }
                let abandoned = self.streams.abandon();
                self.record_usage(abandoned).await;
                if let Some(fault) = limits::fault_instead_of_retry(retry, &json, self.assignment) {
                    self.resets_in = fault.resets_in.or(self.resets_in);
                    self.kill_reason.get_or_insert(KillReason::Fault(fault));
                    return;
                }
            }
            Line::Assistant(ref turn) => {
                self.concluded &= self.interrupted || turn.parent_tool_use_id.is_some();
                self.track_tools(turn);
            }
            Line::User(ref turn) => self.track_tools(turn),
            Line::System(System::Other) | Line::Other => return self.read_progress(json).await,
            Line::System(_) => {}
        }
        self.record(&json, line).await;
        if self.translator.session().is_some() {
            self.record_unlogged().await;
        }
    }

    /// Handles the progress lines, most of which are not logged.
    async fn read_progress(&mut self, json: Value) {
        match (json["type"].as_str(), json["subtype"].as_str()) {
            (Some("stream_event"), _) => {
                // The agent sends a new request only after every tool has answered.
                if json["event"]["type"] == "message_start" && json["parent_tool_use_id"].is_null()
                {
                    self.running_tools.clear();
                    self.check_hooks();
                }
                let ended = self.streams.read(&json);
                self.record_usage(ended).await;
            }
            (Some("rate_limit_event"), _) => self.resets_in = limits::reset_in(&json),
            (_, Some("status")) => self.compacting = json["status"] == "compacting",
            (_, Some("background_tasks_changed")) => {
                self.has_background_tasks = json["tasks"].get(0).is_some();
            }
            (_, Some("task_progress" | "task_notification")) => self.read_subagents().await,
            (_, Some("hook_response")) => self.record(&json, Line::Other).await,
            _ => {}
        }
    }

    fn check_hooks(&mut self) {
        if let Some(fault) = self.hooks.fault_if_turned_off() {
            self.kill_reason.get_or_insert(KillReason::Fault(fault));
        }
    }

    fn track_tools(&mut self, turn: &Turn) {
        for block in &turn.message.content.0 {
            match block {
                Block::ToolUse { id, name, .. } => {
                    // Checked here too, because a reply that is not streamed has no
                    // `message_start`.
                    self.check_hooks();
                    self.running_tools.insert(id.clone(), name.clone())
                }
                Block::ToolResult { tool_use_id, is_error, .. } => {
                    self.made_progress |= !is_error;
                    self.running_tools.remove(tool_use_id)
                }
                _ => continue,
            };
        }
    }

    async fn read_missing_usage(&mut self) {
        let abandoned = self.streams.abandon();
        self.record_usage(abandoned).await;
        self.read_subagents().await;
    }

    async fn read_subagents(&mut self) {
        let Some(id) = self.translator.session().map(|session| session.id.clone()) else { return };
        let (transcripts, mut subagents) =
            (self.transcripts.clone(), std::mem::take(&mut self.subagents));
        let read = move || {
            let ended = transcripts.subagents(&id).map(|folder| subagents.new_usage(&folder));
            (subagents, ended.unwrap_or_default())
        };
        let (subagents, ended) = blocking(read).await;
        self.subagents = subagents;
        self.record_usage(ended).await;
    }

    async fn record_usage(&mut self, turns: impl IntoIterator<Item = Turn>) {
        // Usage with no message id cannot be matched to the reply's other lines.
        for turn in turns.into_iter().filter(|turn| turn.message.id.is_some()).collect::<Vec<_>>() {
            let line = Line::System(System::Usage(turn));
            self.record(&json!(line), line).await;
        }
    }

    async fn record(&mut self, json: &Value, line: Line) {
        if let Err(error) = self.log.append(json) {
            self.kill_reason.get_or_insert(KillReason::LogFailed(error.to_string()));
        }
        for report in self.translator.read(line) {
            self.reporter.send(report).await;
        }
    }

    pub fn refused_option(&self, option: &str) -> bool {
        self.translator.session().is_none()
            && self.diagnostics.text().contains(&format!("unknown option '{option}'"))
    }

    /// Writes the `result` line, from which a replay reaches the same outcome.
    pub async fn finish(mut self, gateway: Option<Gateway>) -> CallResult {
        if let Some(gateway) = gateway {
            self.book_remaining_replies(gateway).await;
        }
        self.read_missing_usage().await;
        let resumed = self.assignment.continues.is_some();
        let merged =
            std::mem::take(&mut self.results).merged(resumed, self.translator.spent().tokens);
        let result_line = match self.kill_reason.as_ref().filter(|_| !self.concluded) {
            Some(kill_reason) => Some(kill_reason.result_line(merged)),
            None => merged.filter(|_| self.concluded),
        };
        if let Some(Entry { json, line }) = result_line.map(Entry::new) {
            self.record(&json, line).await;
        }

        let diagnostics = self.diagnostics.text();
        if !diagnostics.is_empty() {
            tracing::warn!("Claude Code said, in {}: {diagnostics}", self.assignment.codon);
        }
        let exit_code = self.exit.map_or(-1, Exit::code);
        let mut result =
            CallResult::of(self.translator, exit_code, &diagnostics, self.reporter).await;
        let outcome = &mut result.outcome;
        if let End::Failed(fault) = &mut outcome.end {
            fault.resets_in = self.resets_in.or(fault.resets_in);
        }
        match (&outcome.end, self.kill_reason) {
            // The real exit code would only reflect our own signal.
            (End::Success, Some(_)) => outcome.exit_code = 0,
            (_, Some(KillReason::Stopped)) if !self.concluded => outcome.end = End::Stopped,
            _ => {}
        }
        CallResult { made_progress: self.made_progress, hung_in_tool: self.hung_in_tool, ..result }
    }
}
