//! What jobs send to the dispatcher.

use tokio::sync::oneshot;

use crate::agent::sentinel::Sentinels;
use crate::engine::Input;
use crate::protocol::{ClientId, EventBody};

pub enum Message {
    Input(Input),
    Emit(EventBody),
    /// For one client, and not journaled.
    Reply(ClientId, EventBody),
    /// A line for the person who started the run.
    Tell(String),
    /// Answered once all that came before it is on disk.
    Barrier(oneshot::Sender<()>),
    /// Answered once a branch's lease has room for another request.
    MaySpend(oneshot::Sender<()>),
    SentinelsLoaded(Sentinels),
    /// The run cannot go on, through no fault of the hank.
    Broken(anyhow::Error),
}
