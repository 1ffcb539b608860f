//! Starts a branch as a process on this machine, and carries its messages.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::child::{BRANCH_FLAG, Placement, finished_file};
use super::cluster::Fleet;
use super::messages::{FromBranch, Order, ToBranch, VERSION};
use super::order::Step;
use super::scheduler::Note;
use crate::engine::{BranchNumber, OnEdit};
use crate::runtime::job_runner::JobRunner;
use crate::runtime::trace::BranchSpan;
use crate::runtime::{Goal, HankLocation, RunSpec};
use crate::store::{Data, Origin};
use crate::support::blocking::blocking;
use crate::support::process::{Command, Environment, Output, Supervisor};
use crate::support::text::start_of;

/// For the commands of a branch that was killed, between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
const STDERR_BYTES: usize = 2000;

/// Ends with [`Heard::Exited`], once nothing that it started is left.
pub struct Process {
    outbox: mpsc::UnboundedSender<ToBranch>,
    kill: CancellationToken,
}

pub enum Heard {
    Message(FromBranch),
    /// With how, for the case that it did not say so itself.
    Exited(String),
}

/// What carries a branch's messages, wherever it runs.
pub struct Channel {
    pub messages: mpsc::UnboundedReceiver<ToBranch>,
    pub forward: Box<dyn Fn(FromBranch) + Send + Sync>,
    pub kill: CancellationToken,
}

impl Process {
    /// `run` returns how the process ended.
    pub fn start<N: Send + 'static, F: Future<Output = anyhow::Result<String>> + Send + 'static>(
        notes: mpsc::UnboundedSender<N>,
        note: impl Fn(Heard) -> N + Send + Sync + Copy + 'static,
        run: impl FnOnce(Channel) -> F,
    ) -> Self {
        let ((outbox, messages), kill) = (mpsc::unbounded_channel(), CancellationToken::new());
        let forwarded = notes.clone();
        let forward = Box::new(move |message| _ = forwarded.send(note(Heard::Message(message))));
        let running = run(Channel { messages, forward, kill: kill.clone() });
        tokio::spawn(async move {
            let how = running.await.unwrap_or_else(|it| format!("It could not be started: {it}"));
            notes.send(note(Heard::Exited(how)))
        });
        Self { outbox, kill }
    }

    pub fn send(&self, message: ToBranch) {
        // If it has ended, a note says so.
        let _ = self.outbox.send(message);
    }

    pub fn kill(&self) {
        self.kill.cancel();
    }
}

impl JobRunner {
    /// With `fleet`, on one of its workers.
    pub(super) fn start_process(
        &self,
        number: BranchNumber,
        step: &Step,
        mut order: Order,
        fleet: Option<&Arc<Fleet>>,
        notes: mpsc::UnboundedSender<Note>,
    ) -> Process {
        let (context, layout) = (&self.context.branches, step.layout(&self.context.layout, number));
        let name = step.task.id.to_string();
        order.span = context.span.lock().clone().map(|parent| BranchSpan { parent, name, number });
        let note = move |heard| Note::From(number, heard);
        // One that has completed only says so again.
        if let Some(fleet) = fleet.filter(|it| it.has(number) || !finished_file(&layout).exists()) {
            return Process::start(notes, note, |channel| {
                fleet.clone().run(number, order, channel)
            });
        }
        let outbox = self.publisher().map(|publisher| publisher.outbox.clone());
        let placement =
            Placement { spec: self.branch_spec(step, number), port: context.port, outbox };
        let (supervisor, cwd, env) =
            (self.context.supervisor.clone(), context.cwd.clone(), context.env.clone());
        Process::start(notes, note, |channel| {
            converse(supervisor, cwd, env, placement, order, channel)
        })
    }

    pub(super) fn branch_spec(&self, step: &Step, number: BranchNumber) -> RunSpec {
        let (own, layout) =
            (&self.context.branches.spec, step.layout(&self.context.layout, number));
        let call = step.called_hank(number);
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
}

/// Runs the branch in a process on this machine.
pub async fn converse(
    supervisor: Supervisor,
    cwd: PathBuf,
    env: Environment,
    placement: Placement,
    order: Order,
    Channel { mut messages, forward, kill }: Channel,
) -> anyhow::Result<String> {
    let opening =
        format!("{}\n{}\n", serde_json::to_string(&placement)?, serde_json::to_string(&order)?);
    let command =
        Command::new(own_program()?, &cwd, &env).args([BRANCH_FLAG, &VERSION.to_string()]);
    let mut child = blocking(move || supervisor.spawn(command.with_open_stdin())).await?;
    let (stdout, mut stdin) = child.take_pipes().context("it has no pipes")?;
    // In a task of its own, so that a branch which reads nothing holds up nobody.
    let writer = tokio::spawn(async move {
        stdin.write_all(opening.as_bytes()).await?;
        while let Some(message) = messages.recv().await {
            stdin.write_all(format!("{}\n", serde_json::to_string(&message)?).as_bytes()).await?;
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

/// On Linux it is the running binary even after an upgrade has replaced its file.
fn own_program() -> io::Result<PathBuf> {
    let file = std::env::current_exe()?;
    Ok(if cfg!(target_os = "linux") && !file.exists() { "/proc/self/exe".into() } else { file })
}
