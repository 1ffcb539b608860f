//! A running child: its output, its exit, and ways to end it.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use super::table::{Mark, Process};
use super::tree;
use crate::support::clock::{self, Instant, sleep, sleep_until};
use crate::support::secrets;

const CHUNK_BYTES: usize = 64 * 1024;
/// How long after the exit we wait for pipes that a background process still holds.
const PIPE_WAIT_AFTER_EXIT: Duration = Duration::from_millis(250);
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);
/// The most that two pipes can hold, and so the most that a child can leave unread at its exit.
const PIPES_CAPACITY: usize = 2 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Output {
    /// Cut anywhere, even inside a character.
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exited(Exit),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// As a shell gives it: 128 plus the number of a signal.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was ended by signal {signal}"),
        }
    }
}

/// Dropping it while it runs kills its tree. Once it has exited, what it left in the background
/// lives until [`Child::end`] or [`super::Supervisor::end_all`].
#[derive(Debug)]
pub struct Child {
    process: tokio::process::Child,
    mark: Mark,
    stdout: Pipe<ChildStdout>,
    stderr: Pipe<ChildStderr>,
    exited: Option<(Exit, Instant)>,
    bytes_after_exit: usize,
    /// For stdout and stderr.
    masks: Option<[secrets::Stream; 2]>,
}

impl Child {
    pub(super) fn new(
        mut process: tokio::process::Child,
        mark: Mark,
        input: Option<Vec<u8>>,
    ) -> Self {
        if let Some(input) = input
            && let Some(mut stdin) = process.stdin.take()
        {
            // A child is free not to read its input.
            tokio::spawn(async move { stdin.write_all(&input).await.ok() });
        }
        let (stdout, stderr) = (Pipe(process.stdout.take()), Pipe(process.stderr.take()));
        Self { process, mark, stdout, stderr, exited: None, bytes_after_exit: 0, masks: None }
    }

    /// Takes stdout and stdin of a command made `with_open_stdin`. [`Child::next`] then yields only
    /// stderr and the exit.
    pub fn take_pipes(&mut self) -> Option<(ChildStdout, ChildStdin)> {
        self.stdout.0.take().zip(self.process.stdin.take())
    }

    /// Takes only stdin, so that [`Child::next`] still yields stdout.
    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.process.stdin.take()
    }

    /// For output that is kept or shown, not parsed: secrets are masked, wherever the pipe cut them.
    pub fn masked(mut self) -> Self {
        self.masks = Some([secrets::stream(), secrets::stream()]);
        self
    }

    /// Everything that the child wrote, then its exit (again at every further call). Cancel safe.
    pub async fn next(&mut self) -> Output {
        loop {
            let output = self.next_unmasked().await;
            let Some([stdout, stderr]) = &mut self.masks else { return output };
            let (bytes, stream): (_, fn(_) -> _) = match output {
                Output::Stdout(bytes) => (stdout.push(bytes), Output::Stdout),
                Output::Stderr(bytes) => (stderr.push(bytes), Output::Stderr),
                Output::Exited(_) if stdout.has_pending() => (stdout.finish(), Output::Stdout),
                Output::Exited(_) if stderr.has_pending() => (stderr.finish(), Output::Stderr),
                Output::Exited(_) => return output,
            };
            if !bytes.is_empty() {
                return stream(bytes);
            }
        }
    }

    async fn next_unmasked(&mut self) -> Output {
        loop {
            let output = match self.exited {
                None => tokio::select! {
                    bytes = self.stdout.read() => bytes.map(Output::Stdout),
                    bytes = self.stderr.read() => bytes.map(Output::Stderr),
                    status = self.process.wait() => {
                        let status = status.ok();
                        let exit = match status.and_then(|status| status.signal()) {
                            Some(signal) => Exit::Signal(signal),
                            None => Exit::Code(status.and_then(|s| s.code()).unwrap_or(-1)),
                        };
                        self.exited = Some((exit, Instant::now()));
                        None
                    }
                },
                Some((exit, _)) if self.stdout.0.is_none() && self.stderr.0.is_none() => {
                    Some(Output::Exited(exit))
                }
                Some((_, at)) => self.read_after_exit(at + PIPE_WAIT_AFTER_EXIT).await,
            };
            if let Some(output) = output {
                return output;
            }
        }
    }

    /// Waits for a short helper program. The error of one that fails holds its stderr.
    pub async fn succeed(&mut self) -> std::io::Result<()> {
        let mut stderr = Vec::new();
        loop {
            match clock::timeout(HELPER_TIMEOUT, self.next()).await? {
                Output::Stdout(_) => {}
                Output::Stderr(bytes) => stderr.extend(bytes),
                Output::Exited(Exit::Code(0)) => return Ok(()),
                Output::Exited(exit) => {
                    let stderr = String::from_utf8_lossy(stderr.trim_ascii());
                    return Err(std::io::Error::other(format!("it {exit}: {stderr}")));
                }
            }
        }
    }

    /// What is already in the pipes comes before the deadline, so a slow reader loses nothing.
    async fn read_after_exit(&mut self, deadline: Instant) -> Option<Output> {
        let flooded = self.bytes_after_exit > PIPES_CAPACITY && Instant::now() >= deadline;
        let read = async {
            tokio::select! {
                bytes = self.stdout.read() => bytes.map(|bytes| (bytes.len(), Output::Stdout(bytes))),
                bytes = self.stderr.read() => bytes.map(|bytes| (bytes.len(), Output::Stderr(bytes))),
            }
        };
        tokio::select! {
            biased;
            chunk = read, if !flooded => {
                let (length, output) = chunk?;
                self.bytes_after_exit += length;
                Some(output)
            }
            () = sleep_until(deadline) => {
                self.stdout.discard();
                self.stderr.discard();
                None
            }
        }
    }

    /// Signals the child's process group, unless the child has exited.
    pub fn signal(&self, signal: Signal) {
        if let Some(group) = self.unreaped_pid().and_then(Pid::from_raw) {
            let _ = kill_process_group(group, signal);
        }
    }

    /// Ends the child and all its descendants: TERM, then KILL for what outlasts `grace`.
    /// [`Child::next`] then yields the rest of the output, and the exit.
    pub async fn end(&mut self, grace: Duration) {
        tree::end(self.tree_filter(), grace).await;
        self.signal(Signal::KILL);
        if self.exited.is_none()
            && clock::timeout(Duration::from_secs(2), self.process.wait()).await.is_err()
        {
            // It is stuck in the kernel or not ours to kill, and no caller may hang on it.
            self.exited = Some((Exit::Signal(Signal::KILL.as_raw()), Instant::now()));
        }
    }

    /// Until we reap the child, its id cannot pass to another process.
    fn unreaped_pid(&self) -> Option<i32> {
        self.process.id()?.try_into().ok()
    }

    fn tree_filter(&self) -> impl Fn(&Process) -> bool + use<> {
        let (mark, group) = (self.mark, self.unreaped_pid());
        move |process| process.marks.contains(&mark) || Some(process.group) == group
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.unreaped_pid().is_some() {
            tree::kill(self.tree_filter());
            self.signal(Signal::KILL);
        }
        self.stdout.discard();
        self.stderr.discard();
    }
}

/// `None` once closed.
#[derive(Debug)]
struct Pipe<R>(Option<R>);

impl<R: AsyncRead + Unpin + Send + 'static> Pipe<R> {
    /// Returns `None` at the end of the pipe, and after that never returns.
    async fn read(&mut self) -> Option<Vec<u8>> {
        let Some(reader) = &mut self.0 else { return std::future::pending().await };
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        if let Ok(1..) = reader.read_buf(&mut bytes).await {
            bytes.shrink_to_fit();
            return Some(bytes);
        }
        self.0 = None;
        None
    }

    /// Keeps reading, since closing the pipe would kill a background writer with SIGPIPE.
    fn discard(&mut self) {
        let Some(reader) = self.0.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            let mut pipe = Pipe(Some(reader));
            while pipe.read().await.is_some() {
                // A runaway writer is slowed down instead of taking a core from the run.
                sleep(Duration::from_millis(5)).await;
            }
        });
    }
}
