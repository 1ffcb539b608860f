//! `history.sync`: the whole journal, read from disk as fast as the client takes it.

use std::io;
use std::path::Path;

use axum::extract::ws::Utf8Bytes;
use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::mpsc;

use super::hub::Hub;
use super::message;
use crate::protocol::{ErrorData, Event, EventBody};
use crate::store::{event_text, is_about_branches};

const READ_BUFFER: usize = 64 * 1024;

pub struct SyncRequest {
    pub id: String,
    pub wants_branches: bool,
}

/// Answers one client's requests in turn. Those that were made before the
/// server began to close are still answered.
pub async fn answer(
    hub: &Hub,
    mut requests: mpsc::Receiver<SyncRequest>,
    batches: mpsc::Sender<Utf8Bytes>,
) {
    loop {
        let request = tokio::select! {
            biased;
            Some(request) = requests.recv() => request,
            () = hub.closing.cancelled() => return,
        };
        let last =
            send_all_but_last(&hub.journal, &request, &batches).await.unwrap_or_else(|error| {
                message::text(&Event::now(EventBody::Error(ErrorData {
                    message: format!("Command execution failed: cannot read the journal: {error}"),
                    command_id: Some(request.id),
                    ..ErrorData::default()
                })))
            });
        let _ = batches.send(last).await;
    }
}

/// Returns the last batch.
async fn send_all_but_last(
    journal: &Path,
    SyncRequest { id, wants_branches }: &SyncRequest,
    batches: &mpsc::Sender<Utf8Bytes>,
) -> io::Result<Utf8Bytes> {
    let file = File::open(journal).await?;
    // Later events reach the client live, and a busy run must not keep the sync from ending.
    let length = file.metadata().await?.len();
    let mut reader = BufReader::with_capacity(READ_BUFFER, file.take(length));
    let mut line = Vec::new();
    // An event is held back until it is known whether another follows.
    let mut held = String::new();
    while reader.read_until(b'\n', &mut line).await? > 0 {
        if let Some(event) = event_text(&line)
            && (*wants_branches || !is_about_branches(event))
        {
            if !held.is_empty() {
                let batch = message::history_batch(&held, true, id);
                batches.send(batch).await.map_err(io::Error::other)?;
            }
            event.clone_into(&mut held);
        }
        line.clear();
    }
    Ok(message::history_batch(&held, false, id))
}
