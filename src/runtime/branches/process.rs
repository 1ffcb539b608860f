//! Starts a branch as a process on this machine, and carries its messages.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::child::{BRANCH_FLAG, Placement};
use super::messages::{FromBranch, Order, ToBranch, VERSION};
use super::order::Step;
use super::scheduler::Note;
use crate::engine::{BranchNumber, OnEdit};
use crate::runtime::trace::BranchSpan;
use crate::runtime::worker::Worker;
use crate::runtime::{Goal, HankLocation, RunSpec};
use crate::store::{Data, Origin};
use crate::support::process::{Command, Output};
use crate::support::text::start_of;

/// For the commands of a branch that was killed, between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
const STDERR_BYTES: usize = 2000;

/// Ends with [`Note::Exited`], once nothing that it started is left.
pub struct Process {
    outbox: mpsc::UnboundedSender<ToBranch>,
    kill: CancellationToken,
}

impl Process {
    pub fn send(&self, message: ToBranch) {
        // If it has ended, a note says so.
        let _ = self.outbox.send(message);
    }

    pub fn kill(&self) {
        self.kill.cancel();
    }
}

impl Worker {
    pub(super) fn start_process(
        &self,
        number: BranchNumber,
        step: &Step,
        mut order: Order,
        notes: mpsc::UnboundedSender<Note>,
    ) -> Process {
        let context = &self.context.branches;
        let placement = Placement { spec: self.branch_spec(step, number), port: context.port };
        let name = step.task.id.to_string();
        order.span = context.span.lock().clone().map(|parent| BranchSpan { parent, name, number });
        let (outbox, messages) = mpsc::unbounded_channel();
        let (worker, kill) = (self.clone(), CancellationToken::new());
        let process = Process { outbox, kill: kill.clone() };
        tokio::spawn(async move {
            let forward = |message| _ = notes.send(Note::From(number, message));
            let ended = worker.converse(&placement, &order, messages, forward, kill).await;
            notes.send(Note::Exited(
                number,
                ended.unwrap_or_else(|error| format!("It could not be started: {error}")),
            ))
        });
        process
    }

    fn branch_spec(&self, step: &Step, number: BranchNumber) -> RunSpec {
        let (own, layout) =
            (&self.context.branches.spec, step.layout(&self.context.layout, number));
        // A trial is a run of the same hank, and reads its notes.
        let call = step.body(number).call.as_ref().filter(|_| step.branching.comparison.is_none());
        let called =
            call.map(|call| HankLocation { file: call.file.clone(), origin: Origin::File });
        RunSpec {
            goal: Goal::Run,
            hank: called.unwrap_or(own.hank.clone()),
            data: Data::at(own.data.path()),
            branch: None,
            execution: Some(layout.root().to_owned()),
            from: None,
            until: None,
            only: false,
            // The parent has settled every doubt, for its branches too.
            on_edit: if own.on_edit == OnEdit::Keep { OnEdit::Keep } else { OnEdit::RerunInDoubt },
            restart_codon: false,
            headless: true,
            ..own.clone()
        }
    }

    /// Returns how the process ended, for the case that it did not say so itself.
    async fn converse(
        &self,
        placement: &Placement,
        order: &Order,
        mut messages: mpsc::UnboundedReceiver<ToBranch>,
        forward: impl Fn(FromBranch),
        kill: CancellationToken,
    ) -> io::Result<String> {
        let opening =
            format!("{}\n{}\n", serde_json::to_string(placement)?, serde_json::to_string(order)?);
        let context = &self.context.branches;
        let command = Command::new(own_program()?, &context.cwd, &context.env)
            .args([BRANCH_FLAG, &VERSION.to_string()]);
        let mut child = self
            .blocking(|worker| worker.context.supervisor.spawn(command.with_open_stdin()))
            .await?;
        let (stdout, mut stdin) = child.take_pipes().ok_or(io::ErrorKind::BrokenPipe)?;
        // In a task of its own, so that a branch which reads nothing holds up nobody.
        let writer = tokio::spawn(async move {
            stdin.write_all(opening.as_bytes()).await?;
            while let Some(message) = messages.recv().await {
                stdin
                    .write_all(format!("{}\n", serde_json::to_string(&message)?).as_bytes())
                    .await?;
            }
            io::Result::Ok(())
        });

        let (mut lines, mut stderr) = (BufReader::new(stdout).lines(), Vec::new());
        let (mut is_open, mut has_reported, mut was_killed, mut exit) = (true, false, false, None);
        while is_open || exit.is_none() {
            tokio::select! {
                line = lines.next_line(), if is_open => match line.ok().flatten() {
                    Some(line) => {
                        let message = serde_json::from_str(&line).ok();
                        has_reported |= matches!(message, Some(FromBranch::Ended(_)));
                        message.into_iter().for_each(&forward);
                    }
                    None => is_open = false,
                },
                output = child.next(), if exit.is_none() => match output {
                    Output::Exited(how) => exit = Some(how),
                    Output::Stderr(bytes) if stderr.len() < STDERR_BYTES => stderr.extend(bytes),
                    _ => {}
                },
                () = kill.cancelled(), if !was_killed => {
                    was_killed = true;
                    child.end(GRACE).await;
                }
            }
        }
        writer.abort();
        if !has_reported {
            child.end(GRACE).await;
        }
        let stderr = start_of(String::from_utf8_lossy(&stderr).trim(), STDERR_BYTES);
        Ok(format!("Its process {}. {stderr}", exit.map(|it| it.to_string()).unwrap_or_default())
            .trim_end()
            .into())
    }
}

/// On Linux it is the running binary even after an upgrade has replaced its file.
fn own_program() -> io::Result<PathBuf> {
    let file = std::env::current_exe()?;
    Ok(if cfg!(target_os = "linux") && !file.exists() { "/proc/self/exe".into() } else { file })
}
