//! `--view`: the web page of one execution, or of all the managed ones. It takes no lock and writes
//! nothing there.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::page::{PageData, Subject};
use super::{Invocation, VERSION, print, run, signals};
use crate::protocol::{ErrorCode, ErrorData, Event, EventBody, FromClient, Request, Severity};
use crate::runtime::read_view_for_clients;
use crate::store::{self, JournalReader, Layout, Observed, resolve};
use crate::support::clock::{Instant, sleep};
use crate::ui::server::{Listener, Server};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// Each look reads the whole log, so the next waits this many times as long as it took.
const PAUSE_PER_READ_TIME: u32 = 10;

pub fn view(invocation: &Invocation) -> Result<()> {
    let layout = invocation.execution_directory().map(|it| Observed::at(&it)).transpose()?;
    let settings = invocation.settings()?;
    let (listener, scratch) = (run::listen(&settings)?, invocation.machine().temp_folder());
    let tokio =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    match layout.map(|it| it.layout) {
        Some(layout) => tokio.block_on(serve_execution(layout, listener, scratch)),
        None => {
            let root = (settings.managed_root).context(
                "HOME is not set, so there are no managed executions. Name one with -e DIR",
            )?;
            tokio.block_on(serve_list(&resolve(&root), listener, scratch))
        }
    }
}

async fn serve_list(root: &Path, listener: Listener, scratch: PathBuf) -> Result<()> {
    let (mut signals, port) = (signals::catch()?, listener.port());
    let server = listener.serve_only(PageData::new(Subject::List(root.into()), scratch));
    print::out(format!(
        "Showing the executions in {}, read-only. Ctrl-C ends it.\n  Page:      http://localhost:{port}/",
        root.display()
    ));
    signals.next().await;
    server.close().await;
    Ok(())
}

async fn serve_execution(layout: Layout, listener: Listener, scratch: PathBuf) -> Result<()> {
    // Caught first, so that no signal leaves the copy behind.
    let mut signals = signals::catch()?;
    let folder = TempDir::with_prefix_in("hankweave-view-", &scratch)
        .context("Cannot make a temporary folder for the journal")?;
    let history = store::copy_journal(&layout, folder.path())?;
    let follower = Follower {
        layout: layout.clone(),
        journal: JournalReader::new(scratch.clone()),
        copy: File::options().append(true).open(&history.path)?,
        copied: history.total,
        position: (0, 0),
    };

    let port = listener.port();
    let ready = EventBody::ServerReady {
        server_version: VERSION.into(),
        execution_path: layout.root().to_owned(),
        agent_root_path: layout.workspace(),
        data_path: layout.data_link(),
        port,
        proxy_port: None,
        output_directory: None,
    };
    let (inbox, mut clients) = mpsc::channel(16);
    let page = PageData::new(Subject::Execution(layout.root().into()), scratch);
    let server = Arc::new(listener.with_page(page).serve(ready, history, inbox));
    print::out(format!(
        "Showing {}, read-only. Ctrl-C ends it.\n  Page:      http://localhost:{port}/\n  WebSocket: ws://localhost:{port}",
        layout.root().display()
    ));
    let refuse_commands = async {
        while let Some(message) = clients.recv().await {
            if let FromClient::Request(request) = message {
                server.reply(&request.client, &refusal(&request));
            }
        }
    };
    tokio::select! {
        _ = signals.next() => {}
        () = refuse_commands => {}
        followed = follower.follow(&server) => followed?,
    }
    server.close().await;
    Ok(())
}

/// Keeps WebSocket clients up to date with an execution that another process runs. The page reads
/// for itself.
struct Follower {
    layout: Layout,
    journal: JournalReader,
    /// The journal that `history.sync` sends, and how many events it has.
    copy: File,
    copied: u64,
    /// How far the execution's journal has been read, in bytes and in events.
    position: (u64, u64),
}

impl Follower {
    async fn follow(mut self, server: &Arc<Server>) -> Result<()> {
        loop {
            let began = Instant::now();
            if server.has_clients() {
                let server = server.clone();
                let look = move || {
                    // The execution may be in the middle of a change, or gone. The next look tells.
                    let _ = self.pass_on_news(&server);
                    self
                };
                self = spawn_blocking(look).await?;
            }
            sleep(SHORTEST_PAUSE.max(began.elapsed() * PAUSE_PER_READ_TIME)).await;
        }
    }

    fn pass_on_news(&mut self, server: &Server) -> Result<()> {
        if server.has_viewers() {
            let view = read_view_for_clients(&Observed::of(self.layout.clone()))?;
            server.show(&Event::now(EventBody::ExecutionView(Box::new(view))));
        }
        loop {
            let part = self.journal.read(&self.layout, self.position.0)?;
            let before = if part.from == 0 { 0 } else { self.position.1 };
            self.position = (part.next, before + part.events.len() as u64);
            for event in part.events.iter().skip(self.copied.saturating_sub(before) as usize) {
                self.copy.write_all(format!("{event}\n").as_bytes())?;
                self.copied += 1;
                server.publish(event, None);
            }
            if part.next == part.from {
                return Ok(());
            }
        }
    }
}

fn refusal(request: &Request) -> Event {
    Event::now(EventBody::Error(ErrorData {
        message: "This server only shows an execution (--view), and takes no commands".into(),
        severity: Some(Severity::Operation),
        context: Some(format!("Attempted command: {}", request.command.name())),
        code: Some(ErrorCode::InsufficientPermissions),
        command_id: Some(request.id.clone()),
        ..ErrorData::default()
    }))
}
