//! `--view`: the web page of an execution that is not running. It takes no lock and writes nothing
//! there.

use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::{Invocation, VERSION, page, print, run, signals};
use crate::protocol::{ErrorCode, ErrorData, Event, EventBody, FromClient, Request, Severity};
use crate::store::{self, Layout, Observed};
use crate::ui::server::Listener;

pub fn view(invocation: &Invocation, directory: &Path) -> Result<()> {
    let layout = Observed::at(directory)?.layout;
    let listener = run::listen(&invocation.settings()?)?;
    let scratch = &invocation.machine().temp_folder();
    let tokio =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    tokio.block_on(serve(&layout, listener, scratch))
}

async fn serve(layout: &Layout, listener: Listener, scratch: &Path) -> Result<()> {
    // Caught first, so that no signal leaves the copy behind.
    let mut signals = signals::catch()?;
    let copy = TempDir::with_prefix_in("hankweave-view-", scratch)
        .context("Cannot make a temporary folder for the journal")?;
    let history = store::copy_journal(layout, copy.path())?;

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
    let server = listener
        .with_page(page::PageData::of_stopped_execution(layout))
        .serve(ready, history, inbox);
    print::out(format!(
        "Showing {}, read-only. Ctrl-C ends it.\n  Page:      http://localhost:{port}/\n  WebSocket: ws://localhost:{port}",
        layout.root().display()
    ));
    loop {
        tokio::select! {
            _ = signals.next() => break,
            Some(message) = clients.recv() => if let FromClient::Request(request) = message {
                server.reply(&request.client, &refusal(&request));
            },
        }
    }
    server.close().await;
    Ok(())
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
