//! `branch.follow`: one branch's events, read from its journal as fast as the client takes them.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use axum::extract::ws::Utf8Bytes;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::hub::Hub;
use super::{Wanted, message};
use crate::protocol::{Event, EventBody};
use crate::store::Layout;
use crate::support::clock::sleep;

const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Followed {
    pub command_id: String,
    /// From the execution's directory.
    pub directory: PathBuf,
}

#[derive(Deserialize)]
struct JournalPart {
    events: Vec<Value>,
    next: u64,
}

/// Whether `directory` has the form of a branch's, at any depth. It need not exist yet.
pub fn names_a_branch(directory: &Path) -> bool {
    let (root, mut parts) = (Path::new("/"), directory.components());
    parts.all(|part| matches!(part, Component::Normal(_)))
        && Layout::new(root.join(directory)).ancestors().any(|it| it.root() == root)
}

/// Ends when the server is closing, after all that the branch has written.
pub async fn answer(
    hub: &Hub,
    mut wanted: watch::Receiver<Option<Followed>>,
    batches: mpsc::Sender<Utf8Bytes>,
) {
    let (mut followed, mut position) = (None, 0);
    loop {
        let is_closing = hub.closing.is_cancelled();
        while let Some(Followed { command_id, directory }) = followed.clone()
            && !wanted.has_changed().unwrap_or(true)
            && let Some(JournalPart { events, next }) = read(hub, &directory, position).await
            && !events.is_empty()
        {
            position = next;
            let event = Event::now(EventBody::BranchEvents { directory, events, command_id });
            let _ = batches.send(message::text(&event)).await;
        }
        if is_closing {
            return;
        }
        tokio::select! {
            biased;
            Ok(()) = wanted.changed() => (followed, position) = (wanted.borrow().clone(), 0),
            () = hub.closing.cancelled() => {}
            () = sleep(PAUSE), if followed.is_some() => {}
        }
    }
}

/// `None` while the branch has not begun.
async fn read(hub: &Hub, directory: &Path, from: u64) -> Option<JournalPart> {
    let (source, directory) = (hub.source.clone()?, hub.execution()?.join(directory));
    let read = move || {
        serde_json::from_str(&source.read(Some(&directory), Wanted::Events { from }).ok()?).ok()
    };
    tokio::task::spawn_blocking(read).await.ok()?
}
