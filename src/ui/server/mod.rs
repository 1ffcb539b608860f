//! The WebSocket server: events out to every client, commands in to the engine. It knows the wire
//! types and the journal's file, and nothing of what the commands do.

mod access;
mod connection;
mod following;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod history;
mod http;
mod hub;
mod listener;
mod message;
mod options;
mod outbox;
mod page;
mod refusal;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use listener::Listener;
pub use options::Options;
pub use page::{PageSource, Wanted};

use crate::protocol::{ClientId, Event, FromClient};
use crate::support::clock;
use hub::Hub;

/// How long [`Server::close`] lets slow clients read what is queued for them.
const CLOSE_GRACE: Duration = Duration::from_secs(2);
/// How long it first lets a page fetch what that will show once the server has gone.
const LINGER: Duration = Duration::from_secs(5);

/// Only [`Server::close`] ever waits. Dropping the server cuts every connection.
pub struct Server {
    hub: Arc<Hub>,
}

impl Server {
    /// Broadcasts an event that is already flushed to the journal as `journaled`. Connected clients
    /// get `live` instead, if there is a fuller form.
    pub fn publish(&self, journaled: &str, live: Option<&str>) {
        self.hub.publish(journaled, live);
    }

    /// Sends an event to one client, if it is still there.
    pub fn reply(&self, client: &ClientId, event: &Event) {
        self.hub.reply(client, event);
    }

    /// Whether any client is past its handshake.
    pub fn has_clients(&self) -> bool {
        self.hub.client_count() > 0
    }

    /// Whether any client has asked for the execution's view.
    pub fn has_viewers(&self) -> bool {
        self.hub.has_viewers()
    }

    /// Sends those clients an `execution.view` event.
    pub fn show(&self, view: &Event) {
        self.hub.show(view);
    }

    /// Stops listening, delivers what is queued within a bound, and closes every socket.
    pub async fn close(&self) {
        let _ = clock::timeout(LINGER, self.hub.lingering_clients_left()).await;
        self.hub.closing.cancel();
        self.hub.tasks.close();
        let _ = clock::timeout(CLOSE_GRACE, self.hub.tasks.wait()).await;
        self.hub.stopped.cancel();
        self.hub.tasks.wait().await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.hub.stopped.cancel();
    }
}
