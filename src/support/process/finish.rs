//! A short helper program, run to its end.

use std::io;
use std::time::Duration;

use super::{Command, Exit, Output, Supervisor};
use crate::support::clock;

/// Of each stream. What comes after it is dropped.
const KEPT_BYTES: usize = 256 * 1024;

#[derive(Debug)]
pub struct Finished {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
}

impl Supervisor {
    /// After `limit` the program and its descendants are killed, and the error is `TimedOut`.
    pub async fn finish(&self, command: Command, limit: Duration) -> io::Result<Finished> {
        let mut child = self.spawn(command)?;
        let collect = async {
            let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
            let exit = loop {
                let (kept, bytes) = match child.next().await {
                    Output::Stdout(bytes) => (&mut stdout, bytes),
                    Output::Stderr(bytes) => (&mut stderr, bytes),
                    Output::Exited(exit) => break exit,
                };
                kept.extend(&bytes[..bytes.len().min(KEPT_BYTES - kept.len())]);
            };
            let [stdout, stderr] = [stdout, stderr].map(|b| String::from_utf8_lossy(&b).into());
            Finished { exit, stdout, stderr }
        };
        clock::timeout(limit, collect).await.map_err(|_| {
            let text = format!("it did not finish within {} s", limit.as_secs());
            io::Error::new(io::ErrorKind::TimedOut, text)
        })
    }

    /// [`Self::finish`] for code that is not async, whether or not a runtime is around it.
    pub fn finish_blocking(&self, command: Command, limit: Duration) -> io::Result<Finished> {
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(self.finish(command, limit))
        };
        std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::process::Environment;

    async fn finish(script: &str, limit: Duration) -> io::Result<Finished> {
        let env = Environment::from_iter([("PATH", "/usr/bin:/bin")]);
        Supervisor::new("finish").finish(Command::shell(script, "/", &env), limit).await
    }

    #[tokio::test]
    async fn output_and_time_are_bounded() {
        let noisy = "head -c 1000000 /dev/zero; echo why >&2; exit 3";
        let done = finish(noisy, Duration::from_secs(90)).await.unwrap();
        assert_eq!(
            (done.exit, done.stdout.len(), &*done.stderr),
            (Exit::Code(3), KEPT_BYTES, "why\n")
        );
        let stuck = finish("sleep 600", Duration::from_millis(50)).await.unwrap_err();
        assert_eq!(stuck.kind(), io::ErrorKind::TimedOut);
    }
}
