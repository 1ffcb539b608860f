//! The hook that hands an execution to `hankweave-trace`, which uploads it to Braintrust or Langfuse.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};

use crate::hank::config::switch;
use crate::support::process::{Command, Environment, Exit, Supervisor};
use crate::support::text::shell_word;

/// It is never downloaded: the user chooses what to install.
const PROGRAM: &str = "hankweave-trace";
const SERVICES: [(&str, &str); 2] =
    [("HANKWEAVE_TRACE_BRAINTRUST", "--braintrust"), ("HANKWEAVE_TRACE_LANGFUSE", "--langfuse")];
const CONFIG_TIME: Duration = Duration::from_secs(30);
const UPLOAD_TIME: Duration = Duration::from_secs(60);
/// The shell's code for a command that it cannot find.
const NOT_FOUND: Exit = Exit::Code(127);

pub struct Upload {
    /// The start of a shell command.
    program: String,
    flags: Vec<&'static str>,
    cwd: PathBuf,
    env: Environment,
}

impl Upload {
    /// `None` unless a service is switched on.
    pub fn of(env: &Environment, cwd: &Path) -> Option<Self> {
        let request = SERVICES.into_iter().filter(|(name, _)| switch(env, name) == Some(true));
        let flags: Vec<_> = request.map(|(_, flag)| flag).collect();
        if flags.is_empty() {
            return None;
        }
        let in_project = Path::new("node_modules/.bin").join(PROGRAM);
        let program = match env.get("HANKWEAVE_TRACE_BINARY") {
            Some(program) => program.into(),
            None if cwd.join(&in_project).is_file() => shell_word(&in_project),
            None => PROGRAM.into(),
        };
        Some(Self { program, flags, cwd: cwd.into(), env: env.clone() })
    }

    /// Such as `braintrust`.
    pub fn services(&self) -> impl Iterator<Item = &'static str> {
        self.flags.iter().map(|flag| flag.trim_start_matches('-'))
    }

    /// What the program says of its own settings.
    pub async fn config(&self) -> anyhow::Result<String> {
        self.run(&format!("{} config", self.program), CONFIG_TIME).await
    }

    pub fn command(&self, execution: &Path) -> String {
        format!(
            "{} upload {} --force {}",
            self.program,
            shell_word(execution),
            self.flags.join(" ")
        )
    }

    /// Returns what the program printed. The journal must not be compressed yet.
    pub async fn upload(&self, execution: &Path) -> anyhow::Result<String> {
        self.run(&self.command(execution), UPLOAD_TIME).await
    }

    async fn run(&self, script: &str, limit: Duration) -> anyhow::Result<String> {
        let command = Command::shell(script, &self.cwd, &self.env);
        let done = Supervisor::new(PROGRAM).finish(command, limit).await?;
        if done.exit == NOT_FOUND {
            bail!(
                "`{}` was not found. Install it, or name it in HANKWEAVE_TRACE_BINARY",
                self.program
            );
        }
        let output = (done.stdout + &done.stderr).trim_end().to_owned();
        ensure!(done.exit == Exit::Code(0), "it {}: {output}", done.exit);
        Ok(output)
    }
}
