//! `--say`: gives a working agent a message, and tells truthfully what became of it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};

use super::{Invocation, print};
use crate::protocol::{AgentMessage, CodonId, MessageState, WORK_IS_LEFT};
use crate::runtime::read_history;
use crate::store::{Observed, resolve};
use crate::support::text::shell_word;
use crate::ui::say::{News, Sender};

impl Invocation {
    pub(super) fn say(&self, text: &str) -> anyhow::Result<ExitCode> {
        let (port, expected) = self.run_to_tell()?;
        let token = self.settings()?.token;
        let id = format!("{:.12}", uuid::Uuid::new_v4().simple().to_string());
        let message = AgentMessage { id, text: text.trim().into() };
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (execution, heard) = tokio.block_on(async {
            let mut sender = Sender::connect(port, token.as_deref()).await?;
            ensure!(
                expected.is_none_or(|it| resolve(&it) == resolve(&sender.execution)),
                "The message was not sent: port {port} now belongs to another execution."
            );
            let heard = send_and_follow(&mut sender, &message).await?;
            Ok((sender.execution, heard))
        })?;

        let (codon, state) = match heard {
            Some((codon, state)) if state != MessageState::Saved => (codon, state),
            // A kill can come between a record and its event, so the log has the last word.
            _ => match (recorded(&execution, &message.id), heard) {
                (Ok(Some(known)), _) | (_, Some(known)) => known,
                (Ok(None), None) => bail!("The run ended before it had saved the message."),
                (Err(_), None) => bail!(
                    "The connection ended before the run answered, so it is not known whether the message was saved."
                ),
            },
        };
        match state {
            MessageState::Delivered => {
                print::out(format!("The agent of codon {codon} has the message."));
                Ok(ExitCode::SUCCESS)
            }
            MessageState::Saved => {
                print::out(format!(
                    "Codon {codon} stopped before its agent got the message. It stays saved, and is delivered when that codon goes on."
                ));
                Ok(ExitCode::from(WORK_IS_LEFT))
            }
            MessageState::Undelivered => {
                bail!("Codon {codon} ended before its agent got the message. No agent will get it.")
            }
        }
    }

    /// The run's port, and its execution where that is known. It never guesses, because a message
    /// to the wrong agent cannot be taken back.
    fn run_to_tell(&self) -> anyhow::Result<(u16, Option<PathBuf>)> {
        let named = self.execution_directory();
        if let Some(port) = self.args.flags().port {
            return Ok((port, named));
        }
        let execution = match named {
            Some(directory) => Observed::at(&directory)?,
            None => {
                let (hank, mut running) = self.managed_of_hank()?;
                running.retain(|it| it.owner().is_some());
                ensure!(
                    running.len() == 1,
                    "{} managed executions of {} are running. Name the run with -e DIR or -p PORT; `hankweave --list` shows the managed ones.",
                    running.len(),
                    hank.display()
                );
                running.remove(0)
            }
        };
        let root = execution.layout.root();
        let port = execution.owner().and_then(|owner| owner.port).with_context(|| {
            format!("The message was not sent: nothing is running in {}.", shell_word(root))
        })?;
        Ok((port, Some(root.to_owned())))
    }
}

/// The last that the server said of the message.
async fn send_and_follow(
    sender: &mut Sender,
    message: &AgentMessage,
) -> anyhow::Result<Option<(CodonId, MessageState)>> {
    sender.send(message).await;
    let mut saved_for = None;
    while let Some(News { codon, state, text }) =
        sender.news(&message.id, saved_for.is_some()).await?
    {
        if state != MessageState::Saved {
            return Ok(Some((codon, state)));
        }
        if text.is_some_and(|saved| saved != message.text) {
            print::err("The message holds a secret, which the agent will see only as a mask.");
        }
        print::err(format!(
            "Saved for codon {codon}. Waiting for its agent's next tool result; Ctrl-C stops only the waiting."
        ));
        saved_for = Some(codon);
    }
    Ok(saved_for.map(|codon| (codon, MessageState::Saved)))
}

fn recorded(execution: &Path, id: &str) -> anyhow::Result<Option<(CodonId, MessageState)>> {
    Ok(read_history(&Observed::at(execution)?.layout)?.message(id))
}
