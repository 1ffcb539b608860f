//! The terminal UI. It is an ordinary WebSocket client, of its own process's server or another's.
//!
//! A task reads the socket into the [`App`], and a thread draws that and reads keys. So a terminal
//! that stalls never makes the server drop this client.

mod app;
mod branch_list;
mod connection;
mod dialog;
mod entry;
mod feed;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod keys;
mod message_box;
mod open_branch;
mod options;
mod pager;
mod permission;
mod screen;
#[cfg(test)]
mod tests;
mod text;
mod view;

use std::path::PathBuf;

use anyhow::Context;
use tokio::sync::mpsc;

pub use options::{Options, Role};

use crate::protocol::Phase;
use app::{App, SharedApp};
use connection::{Connection, Update};

/// Commands come from key presses, so more than a few are never waiting.
const COMMAND_QUEUE: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CloseReason {
    /// The person left, and the run goes on.
    Detached,
    ServerEnded,
}

pub struct Session {
    connection: Connection,
    app: App,
}

impl Session {
    pub async fn connect(options: Options) -> anyhow::Result<Self> {
        let connection =
            Connection::open(options.port, options.token.as_deref(), options.role).await?;
        Ok(Self { app: App::new(connection.execution.clone(), &options), connection })
    }

    /// The execution directory, as a path on the server's machine.
    pub fn execution(&self) -> PathBuf {
        self.connection.execution.clone()
    }

    /// Takes over the terminal, and has given it back when this returns.
    pub async fn show(self) -> anyhow::Result<CloseReason> {
        let Self { mut connection, app } = self;
        let role = app.role;
        let shared = SharedApp::new(app);
        let (sender, mut commands) = mpsc::channel(COMMAND_QUEUE);
        let drawn = shared.clone();
        let mut screen = tokio::task::spawn_blocking(move || screen::run(&drawn, &sender));
        let close_reason = loop {
            tokio::select! {
                update = connection.next() => match update {
                    // The server waits for its clients at the end, so its own terminal UI leaves at
                    // once.
                    Some(Update::View(view))
                        if role == Role::Owner
                            && view.live.as_ref().is_some_and(|it| it.phase == Phase::Finished) =>
                    {
                        break CloseReason::ServerEnded;
                    }
                    Some(update) => shared.lock().receive(update),
                    None => break CloseReason::ServerEnded,
                },
                command = commands.recv() => match command {
                    Some(action) => connection.send(action).await,
                    None => break CloseReason::Detached,
                },
            }
        };
        drop((connection, commands));
        (&mut screen)
            .await
            .context("The terminal UI failed")?
            .context("Cannot use the terminal")?;
        Ok(close_reason)
    }

    /// The activity as plain lines, until the server ends or `print` returns false.
    pub async fn follow(mut self, mut print: impl FnMut(&str) -> bool) -> CloseReason {
        while let Some(update) = self.connection.next().await {
            if let Update::Event(event) = update
                && let Some(entry) = entry::of(&event, self.app.show_costs)
                && !print(&entry.to_string())
            {
                return CloseReason::Detached;
            }
        }
        CloseReason::ServerEnded
    }
}
