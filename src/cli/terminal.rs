//! Starts the terminal UI: for this process's run, or with `--attach` for another's.

use std::io;

use anyhow::Context;
use tokio::task::JoinHandle;

use super::ask::User;
use super::{Invocation, inspect, print, whole_output};
use crate::hank::config::Settings;
use crate::store::{Dialog, Observed};
use crate::support::text::shell_word;
use crate::ui::tui::{CloseReason, Options, Role, Session};

/// Where the reference listens unless told otherwise.
const USUAL_PORT: u16 = 7777;

impl Invocation {
    /// Whether a person is at a terminal that this process may take over.
    pub(super) fn has_screen(&self) -> bool {
        // The system stops a background job that changes the terminal's modes.
        let is_in_front = rustix::termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp());
        User::new(self.args.headless, &self.env).is_attended()
            && is_in_front
            && self.env.get("TERM") != Some("dumb")
    }

    pub(super) fn wants_colour(&self) -> bool {
        self.env.get("NO_COLOR").is_none() && self.env.get("TERM") != Some("dumb")
    }

    pub(super) fn screen_options(&self, settings: &Settings, port: u16, role: Role) -> Options {
        Options {
            port,
            token: settings.token.clone(),
            role,
            read_output: whole_output::text,
            show_costs: settings.show_costs,
            colour: self.wants_colour(),
        }
    }

    pub(super) fn attach(&self) -> anyhow::Result<()> {
        let settings = self.settings()?;
        let port = self.port_to_attach(&settings)?;
        print::out(format!("Attaching to server on port {port}..."));
        print::out("READ-ONLY: Commands are disabled");
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        tokio.block_on(async {
            let session =
                Session::connect(self.screen_options(&settings, port, Role::Watcher)).await?;
            let execution = session.execution();
            let close_reason = match self.has_screen() {
                true => session.show().await?,
                false => session.follow(print::out_while_read).await,
            };
            print::out(match close_reason {
                CloseReason::Detached => "Detached. The run goes on.".into(),
                // Through a tunnel, the directory is on another machine.
                CloseReason::ServerEnded => match inspect::status_of(&execution) {
                    Ok(status) => format!("\nThe server closed the connection.\n{status}"),
                    Err(_) => "\nThe server closed the connection.".into(),
                },
            });
            Ok(())
        })
    }

    fn port_to_attach(&self, settings: &Settings) -> anyhow::Result<u16> {
        if let Some(port) = self.args.flags().port {
            return Ok(port);
        }
        if self.args.execution.is_some() {
            let execution = self.observed()?;
            return execution.owner().and_then(|owner| owner.port).with_context(|| {
                let directory = shell_word(execution.layout.root());
                format!("Nothing is running in {directory}. `hankweave --status -e {directory}` says how it ended")
            });
        }
        let managed = settings.managed_root.iter().flat_map(|root| Observed::managed(root));
        let newest = managed.filter_map(|it| it.owner()).max_by_key(|owner| owner.start_time);
        let found = newest.and_then(|owner| owner.port);
        if found.is_none() {
            print::err(
                "No managed execution is running. Name another with -e DIR, or its port with -p.",
            );
        }
        Ok(found.or(settings.port.filter(|&port| port != 0)).unwrap_or(USUAL_PORT))
    }
}

/// Shows this process's run until its server closes. If that fails, the run goes on with plain lines.
pub fn show_run(options: Options) -> JoinHandle<()> {
    tokio::spawn(async move {
        // A run with nothing to do ends before anyone can connect.
        let connected = Session::connect(options).await;
        let Ok(session) =
            connected.inspect_err(|error| tracing::info!("No terminal UI: {error:#}"))
        else {
            return;
        };
        let held = print::hold();
        let shown = session.show().await;
        // Printing waits for the terminal.
        let print_held = tokio::task::spawn_blocking(move || {
            drop(held);
            if let Err(error) = shown {
                print::err(format!("{error:#}. The run goes on with plain output."));
            }
        });
        let _ = print_held.await;
    })
}
