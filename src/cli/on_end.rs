//! Hands a run's final status to whoever asked for it: `--json`, GitHub Actions and the `onEnd`
//! command. Nothing here changes the outcome.

use std::io;
use std::path::Path;

use anyhow::{Context, ensure};

use super::{Invocation, github, print, signals};
use crate::hank::config::OnEnd;
use crate::runtime::read_view;
use crate::store::Observed;
use crate::support::printable::one_line;
use crate::support::process::{Command, Exit, Supervisor};
use crate::support::secrets;
use crate::support::text::start_of;

/// Of what the command printed.
const SHOWN_BYTES: usize = 2000;

impl Invocation {
    /// Call it once the execution is unlocked, or its status would be `running`.
    pub(super) fn report_end(&self, execution: &Path) {
        if let Err(error) = self.hand_over_status(execution) {
            print::err(one_line(&format!("!  {error:#}")));
        }
    }

    fn hand_over_status(&self, execution: &Path) -> anyhow::Result<()> {
        let (on_end, summary_file) = (self.settings()?.on_end, self.env.get(github::SUMMARY_FILE));
        if !self.args.json && on_end.is_none() && summary_file.is_none() {
            return Ok(());
        }
        let status =
            read_view(&Observed::at(execution)?).context("Cannot read the final status")?;
        let document = print::json_document(&status)?;
        if self.args.json {
            print::json(&document);
        }
        if let Some(file) = summary_file.map(|file| self.absolute(file.as_ref()))
            && let Err(error) = github::append_summary(&file, &status)
        {
            print::err(one_line(&format!("!  Cannot write {}: {error}", file.display())));
        }
        on_end.map_or(Ok(()), |on_end| self.run_on_end(&on_end, document).context("onEnd failed"))
    }

    fn run_on_end(&self, on_end: &OnEnd, status: String) -> anyhow::Result<()> {
        let command = Command::shell(&on_end.run, &on_end.directory, &self.env)
            .stdin(secrets::mask_json(status) + "\n");
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let done = tokio.block_on(async {
            let supervisor = Supervisor::new("onEnd");
            let mut stops = signals::catch()?;
            let done = tokio::select! {
                done = supervisor.finish(command, on_end.timeout) => done,
                signal = stops.next() => Err(io::Error::other(format!("signal {signal} ended it"))),
            };
            supervisor.end_all().await;
            done
        })?;
        // Masked first, since a secret that the cut splits would not be recognised.
        let printed = secrets::mask((done.stdout + &done.stderr).trim_end()).into_owned();
        if !printed.is_empty() {
            print::err(start_of(&printed, SHOWN_BYTES));
        }
        ensure!(done.exit == Exit::Code(0), "it {}", done.exit);
        Ok(())
    }
}
