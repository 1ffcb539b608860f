//! Runs the shell commands of rigs, command steps, checks and `beforeCopy`.

use std::io;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use regex::bytes::Regex;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::command_output::{LatestLine, Log};
use super::disk_space::{self, FullDisk};
use crate::hank::plan::ShellCommand;
use crate::protocol::{CodonId, EventBody, OutputStream, RigFailureType};
use crate::store::Layout;
use crate::support::clock::{Instant, sleep, sleep_until};
use crate::support::process::{Child, Command, Environment, Exit, Output, Supervisor};
use crate::support::secrets;
use crate::workspace::sandbox::Sandbox;

const TAIL_BYTES: usize = 4000;
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);

static TIMEOUT_MESSAGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i-u)timeout|timed out|etimedout").expect("a valid pattern"));

/// What the steps before and after one codon's agent have in common.
#[derive(Debug, Clone)]
pub struct CommandContext {
    pub layout: Layout,
    pub codon: CodonId,
    /// What the commands are, such as `rig` or `checks`.
    pub source: &'static str,
    /// The whole environment of each command.
    pub env: Environment,
    pub supervisor: Supervisor,
    pub sandbox: Sandbox,
    /// Commands append their output here. It is made when first needed.
    pub log: PathBuf,
    pub events: mpsc::Sender<EventBody>,
    pub cancel: CancellationToken,
    pub full_disk: FullDisk,
}

/// Why a step did not succeed.
#[derive(Debug)]
pub(super) enum StepError {
    Cancelled,
    Failed { message: String, kind: RigFailureType, exit_code: Option<i32> },
}

impl From<io::Error> for StepError {
    fn from(error: io::Error) -> Self {
        Self::Failed { message: error.to_string(), kind: RigFailureType::Other, exit_code: None }
    }
}

impl CommandContext {
    pub(super) async fn emit(&self, event: EventBody) {
        tokio::select! {
            biased;
            _ = self.events.send(event) => {}
            () = self.cancel.cancelled() => {}
        }
    }

    pub(super) fn check_cancelled(&self) -> Result<(), StepError> {
        if self.cancel.is_cancelled() { Err(StepError::Cancelled) } else { Ok(()) }
    }

    /// For file work, which calls `check_cancelled` between files.
    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&CommandContext) -> Result<T, StepError> + Send + 'static,
    ) -> Result<T, StepError> {
        let context = self.clone();
        let result = spawn_blocking(move || work(&context)).await;
        result.map_err(io::Error::other)?.inspect_err(|error| {
            if let StepError::Failed { message, .. } = error {
                self.full_disk.note(false, disk_space::mentions_full_disk(message.as_bytes()));
            }
        })
    }

    /// A timeout or cancellation ends all that the command started. Otherwise its background
    /// processes live on, to serve later steps.
    pub(super) async fn run(&self, command: &ShellCommand, index: usize) -> Result<(), StepError> {
        self.run_keeping_tail(command, index, &mut Vec::new()).await.map(drop)
    }

    /// Confining a command resolves the policy's paths, and starting one waits for the fork.
    async fn spawn(&self, command: &ShellCommand) -> io::Result<Child> {
        let directory = self.layout.workspace().join(&command.directory);
        let shell = Command::shell(&command.run, directory, &self.env);
        let (sandbox, supervisor) = (self.sandbox.clone(), self.supervisor.clone());
        let script = command.run.clone();
        spawn_blocking(move || supervisor.spawn(sandbox.for_script(&script, false).confine(shell)?))
            .await?
    }

    /// `tail` receives the end of both streams. Returns the last line of standard output.
    pub(super) async fn run_keeping_tail(
        &self,
        command: &ShellCommand,
        index: usize,
        tail: &mut Vec<u8>,
    ) -> Result<String, StepError> {
        let mut keep = |bytes: &[u8]| {
            tail.extend_from_slice(bytes);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        };
        self.check_cancelled()?;
        let failed = |message, kind, exit_code| StepError::Failed { message, kind, exit_code };
        let mut log = Log::open(&self.log).await;
        log.write(format!("$ {}\n", secrets::mask(&command.run)).as_bytes()).await;
        let mut child = (self.spawn(command).await)
            .map_err(|error| {
                failed(
                    format!("Command could not start: {error}"),
                    RigFailureType::CommandFailed,
                    None,
                )
            })?
            .masked();

        let mut streams = [OutputStream::Stdout, OutputStream::Stderr].map(LatestLine::new);
        let limit = command.timeout.unwrap_or(Duration::MAX);
        let mut deadline = std::pin::pin!(sleep(limit));
        let mut kind = RigFailureType::CommandFailed;
        let mut stopped = None;
        let (mut next_disk_check, mut saw_full_disk, mut printed_full_disk) =
            (Instant::now() + disk_space::CHECK_INTERVAL, false, false);
        let exit = loop {
            let due = streams.iter().filter_map(LatestLine::due).min();
            tokio::select! {
                output = child.next() => match output {
                    Output::Exited(exit) => break exit,
                    Output::Stdout(bytes) => {
                        log.write(&bytes).await;
                        keep(&bytes);
                        streams[0].feed(&bytes);
                        printed_full_disk |= disk_space::mentions_full_disk(&bytes);
                    }
                    Output::Stderr(bytes) => {
                        log.write(&bytes).await;
                        keep(&bytes);
                        streams[1].feed(&bytes);
                        printed_full_disk |= disk_space::mentions_full_disk(&bytes);
                        if TIMEOUT_MESSAGE.is_match(&bytes) {
                            kind = RigFailureType::Timeout;
                        }
                    }
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    for stream in streams.iter_mut().filter(|stream| stream.due() == due) {
                        // A full queue must not hold up the deadline; the log has the line.
                        if let Some(event) = stream.take(self, index) {
                            let _ = self.events.try_send(event);
                        }
                    }
                }
                () = sleep_until(next_disk_check) => {
                    let root = self.layout.root().to_owned();
                    let is_full = spawn_blocking(move || disk_space::is_full(&root));
                    saw_full_disk |= is_full.await.unwrap_or(false);
                    next_disk_check = Instant::now() + disk_space::CHECK_INTERVAL;
                }
                () = &mut deadline, if stopped.is_none() => {
                    let message = format!("Command timed out after {}s", limit.as_secs_f64());
                    stopped = Some(failed(message, RigFailureType::Timeout, None));
                    child.end(GRACE).await;
                }
                () = self.cancel.cancelled(), if stopped.is_none() => {
                    stopped = Some(StepError::Cancelled);
                    child.end(GRACE).await;
                }
            }
        };
        log.close(exit).await;
        for stream in &mut streams {
            stream.feed(b"\n");
            if let Some(event) = stream.take(self, index) {
                self.emit(event).await;
            }
        }

        if exit != Exit::Code(0) {
            self.full_disk.note(saw_full_disk, printed_full_disk);
        }
        let code = match (stopped, exit) {
            (Some(error), _) => return Err(error),
            (None, Exit::Code(0)) => return Ok(streams[0].line.clone()),
            (None, Exit::Code(code)) => code,
            (None, Exit::Signal(_)) => -1,
        };
        let message = match streams[1].line.as_str() {
            "" => format!("Command failed with exit code {code}"),
            cause => format!("Command failed with exit code {code}: {cause}"),
        };
        Err(failed(message, kind, Some(code)))
    }
}
