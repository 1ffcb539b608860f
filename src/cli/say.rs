//! `--say`: gives a working agent a message, and tells truthfully what became of it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};

use super::{Invocation, print};
use crate::protocol::{AgentMessage, CodonId, MessageState, WORK_IS_LEFT};
use crate::runtime::read_history;
use crate::store::{Layout, Observed, resolve};
use crate::support::text::shell_word;
use crate::ui::say::{News, Sender};

impl Invocation {
    pub(super) fn say(&self, text: &str) -> anyhow::Result<ExitCode> {
        let (named, branch) = self.addressee();
        let (port, expected) = self.run_to_tell(named)?;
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
            let heard = send_and_follow(&mut sender, &message, branch.as_deref()).await?;
            Ok((sender.execution, heard))
        })?;

        // A kill can come between a record and its event, so the log has the last word.
        let news = match heard {
            Some(news) if news.state != MessageState::Saved => news,
            Some(news) => {
                let holder =
                    execution.iter().chain(news.branch.iter().flatten()).collect::<PathBuf>();
                let known = recorded(&holder, &message.id).ok().flatten();
                News { state: known.map_or(news.state, |(_, state)| state), ..news }
            }
            None => match recorded(&execution, &message.id) {
                Ok(Some((codon, state))) => News { codon, branch: None, state, text: None },
                Ok(None) if branch.is_none() => {
                    bail!("The run ended before it had saved the message.")
                }
                _ => bail!(
                    "The connection ended before the run answered, so it is not known whether the message was saved."
                ),
            },
        };
        let (noun, name) = holder_of(&news);
        let title = noun[..1].to_uppercase() + &noun[1..];
        match news.state {
            MessageState::Delivered => {
                print::out(format!("The agent of {noun} {name} has the message."));
                Ok(ExitCode::SUCCESS)
            }
            MessageState::Saved => {
                print::out(format!(
                    "{title} {name} stopped before its agent got the message. It stays saved, and is delivered when that {noun} goes on."
                ));
                Ok(ExitCode::from(WORK_IS_LEFT))
            }
            MessageState::Undelivered => {
                bail!(
                    "{title} {name} ended before its agent got the message. No agent will get it."
                )
            }
        }
    }

    /// The execution that is named, and the branch of it. `-e` may name a branch itself.
    fn addressee(&self) -> (Option<PathBuf>, Option<PathBuf>) {
        let (named, to) = (self.execution_directory().map(|it| resolve(&it)), self.args.to.clone());
        let Some(outermost) = named.as_ref().and_then(|it| Layout::new(it).ancestors().last())
        else {
            return (named, to);
        };
        let below = named.iter().flatten().skip(outermost.root().iter().count());
        (Some(outermost.root().to_owned()), Some(below.chain(to.iter().flatten()).collect()))
    }

    /// The run's port, and its execution where that is known. It never guesses, because a message
    /// to the wrong agent cannot be taken back.
    fn run_to_tell(&self, named: Option<PathBuf>) -> anyhow::Result<(u16, Option<PathBuf>)> {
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
    branch: Option<&Path>,
) -> anyhow::Result<Option<News>> {
    sender.send(message, branch).await;
    let mut saved = None;
    while let Some(news) = sender.news(&message.id, saved.as_ref()).await? {
        if news.state != MessageState::Saved {
            return Ok(Some(news));
        }
        if news.text.as_ref().is_some_and(|saved| *saved != message.text) {
            print::err("The message holds a secret, which the agent will see only as a mask.");
        }
        let (noun, name) = holder_of(&news);
        print::err(format!(
            "Saved for {noun} {name}. Waiting for its agent's next tool result; Ctrl-C stops only the waiting."
        ));
        saved = Some(news);
    }
    Ok(saved)
}

fn holder_of(news: &News) -> (&'static str, String) {
    match news.branch.as_ref().and_then(|it| it.file_name()) {
        Some(name) => ("branch", name.to_string_lossy().into()),
        None => ("codon", news.codon.to_string()),
    }
}

fn recorded(execution: &Path, id: &str) -> anyhow::Result<Option<(CodonId, MessageState)>> {
    Ok(read_history(&Observed::at(execution)?.layout)?.message(id))
}
