//! What is read of branches from their files. `branch.follow` sends one's journal as fast as the
//! client takes it, and `branch.list` a part of a step's branches.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use axum::extract::ws::Utf8Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::hub::Hub;
use super::{Wanted, message};
use crate::protocol::{BranchList, BranchQuery, ErrorCode, Event, EventBody};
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
            && let Ok(JournalPart { events, next }) =
                read(hub, Some(&directory), Wanted::Events { from: position }).await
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

pub async fn list(
    hub: &Hub,
    directory: Option<PathBuf>,
    query: BranchQuery,
    command_id: String,
) -> EventBody {
    match read(hub, directory.as_deref(), Wanted::Branches(query)).await {
        Ok(list) => EventBody::BranchList(Box::new(BranchList { command_id, ..list })),
        Err(error) => EventBody::Error(*message::refusal(
            ErrorCode::UnknownCodon,
            error.to_string(),
            Some(&command_id),
        )),
    }
}

/// It fails for a branch that has not begun.
async fn read<T: DeserializeOwned + Send + 'static>(
    hub: &Hub,
    branch: Option<&Path>,
    wanted: Wanted,
) -> io::Result<T> {
    let (source, execution) =
        hub.source.clone().zip(hub.execution()).ok_or(io::ErrorKind::NotFound)?;
    let directory = branch.map(|it| execution.join(it));
    let read = move || Ok(serde_json::from_str(&source.read(directory.as_deref(), wanted)?)?);
    tokio::task::spawn_blocking(read).await?
}
