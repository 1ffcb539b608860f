//! The process of a stdio server.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::process::{ChildStdin, ChildStdout};
use tokio_util::task::AbortOnDropHandle;

use crate::agent::tools::Scope;
use crate::support::clock::timeout;
use crate::support::process::{Command, Output};

const KEPT_STDERR_BYTES: usize = 2000;
const EXIT_TIME: Duration = Duration::from_secs(2);

/// Dropping it ends the process.
pub struct Process {
    stderr: Arc<Mutex<Vec<u8>>>,
    watching: AbortOnDropHandle<()>,
    /// Our end of its stdin.
    pipe: OwnedFd,
    written: Arc<Mutex<Written>>,
}

#[derive(Default)]
struct Written {
    bytes: u64,
    is_final: bool,
}

/// The server's stdin, with a count of what has gone in.
pub struct Input {
    stdin: ChildStdin,
    written: Arc<Mutex<Written>>,
}

impl Process {
    pub fn spawn(
        program: &str,
        args: &[String],
        own: &BTreeMap<String, String>,
        scope: &Scope,
    ) -> anyhow::Result<(Self, (ChildStdout, Input))> {
        let mut env = scope.env.clone();
        own.iter().for_each(|(name, value)| env.set(name, value));
        let command =
            Command::new(program, scope.layout.workspace(), &env).args(args).with_open_stdin();
        let line = args.iter().fold(program.to_owned(), |line, arg| format!("{line} {arg}"));
        let confined = scope.sandbox.for_program(&line).confine(command);
        let child = confined.and_then(|command| scope.supervisor.spawn(command));
        let mut child = child.with_context(|| format!("cannot run {program}"))?.masked();
        let (stdout, stdin) = child.take_pipes().context("it has no pipes")?;

        let (pipe, written) = (stdin.as_fd().try_clone_to_owned()?, Arc::default());
        let input = Input { stdin, written: Arc::clone(&written) };
        let stderr = Arc::<Mutex<Vec<u8>>>::default();
        let kept = stderr.clone();
        let watching = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Output::Stderr(bytes) = child.next().await {
                let mut kept = kept.lock();
                kept.extend(bytes);
                let excess = kept.len().saturating_sub(KEPT_STDERR_BYTES);
                kept.drain(..excess);
            }
        }));
        Ok((Self { stderr, watching, pipe, written }, (stdout, input)))
    }

    pub fn written(&self) -> u64 {
        self.written.lock().bytes
    }

    /// Stops further writes, and returns whether the server certainly never read past the first
    /// `mark` bytes. Bytes that an exited process did not read are still in the pipe.
    pub async fn missed_all_after(&mut self, mark: u64) -> bool {
        self.written.lock().is_final = true;
        let has_exited = self.exits().await;
        let sent = self.written() - mark;
        sent == 0 || has_exited && rustix::io::ioctl_fionread(&self.pipe).is_ok_and(|it| it >= sent)
    }

    /// Waits briefly for the process to exit, so that its stderr is complete.
    pub async fn exits(&mut self) -> bool {
        self.watching.is_finished() || timeout(EXIT_TIME, &mut self.watching).await.is_ok()
    }

    pub fn stderr_tail(&self) -> String {
        match self.stderr.lock().trim_ascii() {
            [] => String::new(),
            words => format!(". Its stderr ends: {}", String::from_utf8_lossy(words)),
        }
    }
}

impl AsyncWrite for Input {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stdin, written } = self.get_mut();
        // The lock is held across the write. Otherwise a server could read a call, run it and exit
        // before the count is updated, and the call would be sent again.
        let mut written = written.lock();
        if written.is_final {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let count = ready!(Pin::new(stdin).poll_write(context, bytes))?;
        written.bytes += count as u64;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stdin).poll_flush(context)
    }

    fn poll_shutdown(
        self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stdin).poll_shutdown(context)
    }
}
