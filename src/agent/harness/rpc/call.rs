//! One prompt, from the agent's handshake to its exit.

mod last_reply;
mod messages;
mod metering;
mod tools;
mod turn;

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::last_reply::LastReply;
use self::metering::Metering;
use self::tools::{Approval, OpenCall};
use super::connection::Connection;
use super::conversation::Conversation;
use super::dialect::Dialect;
use super::recorder::Recorder;
use crate::agent::harness::gate::Gate;
use crate::agent::harness::log::{MAX_LINE_BYTES, parse_unmasked};
use crate::agent::harness::outside::kill_reason::KillReason;
use crate::agent::harness::outside::lines::{Lines, TooLong};
use crate::agent::harness::outside::outage::CallResult;
use crate::agent::harness::outside::{
    Diagnostics, EXIT_GRACE, LONGEST_WAIT, TERM_GRACE, TOOL_IDLE_LIMIT, storage,
};
use crate::agent::harness::{Assignment, Report, Reporter, Stop};
use crate::model::gateway::Gateway;
use crate::protocol::{End, Fault, FaultKind};
use crate::support::blocking::blocking;
use crate::support::clock::{Instant, sleep_until};
use crate::support::process::{Child, Exit, Output, Signal};

/// The least silence allowed to the program itself, as opposed to its model. It starts slowly on a
/// loaded machine.
const PROGRAM_IDLE_LIMIT: Duration = Duration::from_secs(120);

pub struct Call<'a> {
    job: &'a Assignment,
    reporter: &'a Reporter,
    stop: &'a Stop,
    gate: &'a Gate<'a>,
    conversation: Conversation,
    recorder: Recorder<'a>,
    metering: Metering,
    last_reply: LastReply,
    diagnostics: Diagnostics,
    ending: Option<Ending>,
    /// How often in a row the agent was told to go on, with no successful call between.
    nudges: u32,
    made_progress: bool,
    hung_in_tool: bool,
    exit: Option<Exit>,
}

enum Ending {
    Done,
    Failed(KillReason),
    /// The process is replaced, to hand a message to an agent that cannot be steered.
    Restart,
}

/// What belongs to one process.
struct Process<'a> {
    dialect: Box<dyn Dialect>,
    connection: Connection,
    /// The agent's id of the conversation, once it has opened one.
    agent_id: Option<String>,
    is_in_turn: bool,
    /// We have begun to end it, which cuts its calls short.
    is_cut_off: bool,
    /// The model has said or called something in this turn.
    has_answered: bool,
    calls: HashMap<String, OpenCall>,
    approvals: FuturesUnordered<Approval<'a>>,
    /// The ids of the messages that were sent, and are not known to be in the conversation.
    handed_over: HashSet<String>,
}

impl<'a> Call<'a> {
    pub async fn new(
        job: &'a Assignment,
        reporter: &'a Reporter,
        stop: &'a Stop,
        gate: &'a Gate<'a>,
        conversation: Conversation,
        counts_itself: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            job,
            reporter,
            stop,
            gate,
            recorder: Recorder::open(job, reporter, conversation.session.clone()).await?,
            conversation,
            metering: Metering::new(job, counts_itself),
            last_reply: LastReply::default(),
            diagnostics: Diagnostics::default(),
            ending: None,
            nudges: 0,
            made_progress: false,
            hung_in_tool: false,
            exit: None,
        })
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub fn must_restart(&mut self) -> bool {
        self.ending.take_if(|ending| matches!(ending, Ending::Restart)).is_some()
    }

    pub fn fail(&mut self, fault: Fault) {
        self.end(KillReason::Fault(fault));
    }

    fn end(&mut self, reason: KillReason) {
        self.ending.get_or_insert(Ending::Failed(reason));
    }

    /// Returns once the process has exited, and its files are in order.
    pub async fn follow(
        &mut self,
        mut child: Child,
        dialect: Box<dyn Dialect>,
        mut gateway: Option<&mut Gateway>,
    ) {
        let mut process = Process {
            dialect,
            connection: Connection::new(child.take_stdin().expect("its stdin was kept open")),
            agent_id: None,
            is_in_turn: false,
            is_cut_off: false,
            has_answered: false,
            calls: HashMap::new(),
            approvals: FuturesUnordered::new(),
            handed_over: HashSet::new(),
        };
        self.metering.begin_process();
        self.last_reply = LastReply::default();
        process.dialect.open(&mut process.connection);
        let (mut lines, mut last_sign) = (Lines::default(), Instant::now());
        let (mut may_spend, mut next_look) = (true, None);
        while self.ending.is_none() && self.exit.is_none() {
            let limit = self.idle_limit(&process);
            tokio::select! {
                biased;
                () = self.stop.now.cancelled() => self.end(KillReason::Stopped),
                Some(verdict) = process.approvals.next() => {
                    self.pass_on(verdict, &mut process);
                    last_sign = Instant::now();
                }
                output = child.next() => {
                    if self.read(output, &mut lines, &mut process).await {
                        last_sign = Instant::now();
                    }
                }
                Some(query) = async { gateway.as_mut()?.next().await } => {
                    self.answer_gateway(query).await;
                    last_sign = Instant::now();
                }
                // The gate bounds its own waits.
                () = sleep_until(last_sign + limit), if process.approvals.is_empty() => {
                    self.hung_in_tool = process.is_working();
                    self.end(KillReason::Idle(limit));
                }
                () = self.stop.spending.cancelled(), if may_spend => may_spend = false,
                () = self.job.inbox.changed() => {}
                () = sleep_until(next_look.unwrap_or(last_sign)), if next_look.is_some() => {}
            }
            if let Some(problem) = self.recorder.problem.take() {
                self.end(problem);
            }
            if self.ending.is_none() && self.exit.is_none() {
                self.submit_calls(&mut process).await;
                self.hand_over_messages(&mut process).await;
                let result_deadline = self.metering.result_deadline();
                self.control_spending(&mut process, result_deadline.is_some()).await;
                next_look = result_deadline.into_iter().chain(process.details_deadline()).min();
            }
        }
        self.end_process(child, lines, process).await;

        let folder = self.conversation.folder.clone();
        if let Err(error) = blocking(move || folder.tidy()).await {
            self.ending = Some(Ending::Failed(KillReason::Fault(storage(error))));
        }
    }

    /// How long the agent may be silent. The gateway applies the codon's limit to a model that it
    /// stands before.
    fn idle_limit(&self, process: &Process<'_>) -> Duration {
        let least = match process.agent_id {
            _ if process.is_working() || self.metering.meter.awaits_reply() => TOOL_IDLE_LIMIT,
            Some(_) if self.job.model.is_on_login => Duration::ZERO,
            _ => PROGRAM_IDLE_LIMIT,
        };
        self.job.idle_timeout.clamp(least, LONGEST_WAIT)
    }

    /// Returns whether the agent said something in its protocol.
    async fn read(&mut self, output: Output, lines: &mut Lines, process: &mut Process<'a>) -> bool {
        let chunk = match output {
            Output::Stdout(chunk) => chunk,
            Output::Stderr(chunk) => {
                self.diagnostics.keep(&chunk);
                return false;
            }
            Output::Exited(exit) => {
                self.exit = Some(exit);
                b"\n".into()
            }
        };
        let mut is_alive = false;
        for line in lines.push(&chunk) {
            let message = match line.map(|bytes| parse_unmasked(&bytes).map_err(|_| bytes)) {
                Ok(Ok(object)) => process.connection.read(object),
                Ok(Err(bytes)) => {
                    self.diagnostics.keep(&bytes);
                    None
                }
                Err(TooLong) => {
                    let text = format!("Skipped a line of over {} MiB", MAX_LINE_BYTES >> 20);
                    self.reporter.send(Report::Notice(text)).await;
                    None
                }
            };
            let Some(message) = message else { continue };
            is_alive = true;
            match process.dialect.read(message, &mut process.connection) {
                Ok(updates) => {
                    for update in updates {
                        self.apply(update, process).await;
                    }
                }
                Err(fault) => self.fail(fault),
            }
        }
        is_alive
    }

    async fn read_while(
        &mut self,
        is_waiting: fn(&Process<'a>) -> bool,
        deadline: Instant,
        child: &mut Child,
        lines: &mut Lines,
        process: &mut Process<'a>,
    ) {
        while is_waiting(process) && self.exit.is_none() {
            tokio::select! {
                output = child.next() => {
                    self.read(output, lines, process).await;
                }
                () = sleep_until(deadline) => break,
            }
        }
    }

    /// A finished agent exits by itself, and its background processes may serve later steps. Any
    /// other is ended with all that it started, since an agent does not end its commands.
    async fn end_process(&mut self, mut child: Child, mut lines: Lines, mut process: Process<'a>) {
        process.approvals.clear();
        if matches!(self.ending, Some(Ending::Failed(KillReason::Fault(_)))) {
            // A request can fail before the agent has told the results that it carried.
            let deadline = self.metering.end_of_result_wait();
            self.read_while(
                Process::has_open_calls,
                deadline,
                &mut child,
                &mut lines,
                &mut process,
            )
            .await;
        }
        process.is_cut_off = self.ending.is_some();
        if process.is_in_turn && process.dialect.can_steer() && self.exit.is_none() {
            // Only then does it tell the usage of the reply that it was working on.
            process.dialect.interrupt(&mut process.connection);
            let deadline = Instant::now() + EXIT_GRACE;
            self.read_while(|it| it.is_in_turn, deadline, &mut child, &mut lines, &mut process)
                .await;
        }
        let is_done = matches!(self.ending, Some(Ending::Done));
        if process.is_in_turn {
            // Given the chance, Gemini CLI takes back all of a turn that it cannot finish.
            child.signal(Signal::KILL);
        }
        for update in process.dialect.leftovers() {
            self.apply(update, &mut process).await;
        }
        drop(process);
        let deadline = Instant::now() + EXIT_GRACE;
        while self.exit.is_none() {
            tokio::select! {
                output = child.next() => match output {
                    Output::Stdout(_) | Output::Stderr(_) => {}
                    Output::Exited(exit) => self.exit = Some(exit),
                },
                () = sleep_until(deadline) => break,
            }
        }
        if !is_done || self.exit.is_none() {
            child.end(TERM_GRACE).await;
        }
        // The exit only matters where it is all that is known of the end.
        self.exit.take_if(|_| self.ending.is_some());
    }

    pub async fn finish(mut self, gateway: Option<Gateway>) -> CallResult {
        if let Some(gateway) = gateway {
            self.book_remaining_replies(gateway).await;
        }
        let failure = match &self.ending {
            Some(Ending::Failed(reason)) => Some(reason.clone()),
            _ => None,
        };
        if self.ending.is_some() {
            self.recorder.result(failure.as_ref()).await;
        }
        let diagnostics = self.diagnostics.text();
        let exit_code = self.exit.map_or(i32::from(failure.is_some()), Exit::code);
        let translator = self.recorder.translator;
        let mut result = CallResult::of(translator, exit_code, &diagnostics, self.reporter).await;
        let outcome = &mut result.outcome;
        match failure {
            Some(KillReason::Stopped) => outcome.end = End::Stopped,
            Some(KillReason::Fault(fault)) => outcome.end = End::Failed(fault),
            _ => {}
        }
        if !matches!(outcome.end, End::Success | End::Stopped) && !diagnostics.is_empty() {
            tracing::warn!("The agent of {} said: {diagnostics}", self.job.codon);
        }
        CallResult { made_progress: self.made_progress, hung_in_tool: self.hung_in_tool, ..result }
    }

    async fn save_conversation(&mut self) {
        let conversation = self.conversation.clone();
        if let Err(error) = blocking(move || conversation.save()).await {
            let text = format!("cannot save the conversation's record: {error}");
            self.fail(Fault::new(FaultKind::Storage, text));
        }
    }
}
