//! What all connections share. One mutex covers the history and the list of clients, so an event is
//! either in a client's handshake or broadcast to it afterwards, never both or neither.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::extract::ws::{Message, Utf8Bytes};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::message::{self, Handshake};
use super::outbox::Outbox;
use super::{FromClient, PageSource};
use crate::protocol::{ClientId, Event, EventBody};
use crate::store::{History, is_about_branches};
use crate::support::clock::{Instant, timeout_at};
use crate::support::process::ConnectionEndpoints;

/// The most connections that may be without a handshake. One more evicts the oldest, so that they
/// cannot lock out real clients.
pub const PENDING_CONNECTION_LIMIT: usize = 256;
const HANDSHAKE_TIME: Duration = Duration::from_secs(120);

pub struct Hub {
    pub journal: PathBuf,
    pub inbox: mpsc::Sender<FromClient>,
    pub idle_timeout: Option<Duration>,
    /// Once cancelled, connections deliver what is queued and end.
    pub closing: CancellationToken,
    /// Once cancelled, every task ends immediately.
    pub stopped: CancellationToken,
    pub tasks: TaskTracker,
    /// Reads the journals of branches.
    pub source: Option<Arc<dyn PageSource>>,
    /// `None` if the server has only its page.
    ready: Option<EventBody>,
    shared: Mutex<Shared>,
    /// The clients that the server waits for after its last view.
    lingering: watch::Sender<HashSet<ClientId>>,
}

struct Shared {
    all_events: Recent,
    /// What a client is sent that has not asked for events about branches.
    usual_events: Recent,
    clients: HashMap<ClientId, (Handshake, Outbox)>,
    /// The newest view, if no engine is there to send a client that joins a newer one.
    settled_view: Option<Utf8Bytes>,
    /// Oldest first.
    pending_connections: VecDeque<Weak<PendingConnection>>,
}

struct Recent {
    total: u64,
    /// Newest first.
    lines: VecDeque<Utf8Bytes>,
}

impl Recent {
    fn of<'a>(total: u64, newest: impl Iterator<Item = &'a String>) -> Self {
        Self { total, lines: newest.take(History::RECENT).map(Utf8Bytes::from).collect() }
    }

    fn add(&mut self, line: Utf8Bytes) {
        self.total += 1;
        self.lines.truncate(History::RECENT - 1);
        self.lines.push_front(line);
    }
}

/// Held by a connection until its first handshake.
pub struct PendingConnection {
    pub ends: ConnectionEndpoints,
    is_the_owner: OnceCell<bool>,
    deadline: Instant,
    evicted: CancellationToken,
}

impl PendingConnection {
    pub async fn is_the_owner(&self) -> bool {
        *self.is_the_owner.get_or_init(|| self.ends.peer_is_owner()).await
    }

    pub async fn expired(&self) {
        let _ = timeout_at(self.deadline, self.evicted.cancelled()).await;
    }
}

impl Hub {
    pub fn new(
        ready: Option<EventBody>,
        history: History,
        inbox: mpsc::Sender<FromClient>,
        idle_timeout: Option<Duration>,
        source: Option<Arc<dyn PageSource>>,
    ) -> Self {
        let usual = history.newest.iter().filter(|line| !is_about_branches(line));
        let shared = Shared {
            all_events: Recent::of(history.total, history.newest.iter()),
            usual_events: Recent::of(history.total - history.about_branches, usual),
            clients: HashMap::new(),
            settled_view: None,
            pending_connections: VecDeque::new(),
        };
        Self {
            journal: history.path,
            inbox,
            idle_timeout,
            closing: CancellationToken::new(),
            stopped: CancellationToken::new(),
            tasks: TaskTracker::new(),
            source,
            ready,
            shared: Mutex::new(shared),
            lingering: watch::Sender::default(),
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    pub fn admit(&self, ends: ConnectionEndpoints) -> Arc<PendingConnection> {
        let deadline = Instant::now() + HANDSHAKE_TIME;
        let pending = Arc::new(PendingConnection {
            ends,
            is_the_owner: OnceCell::new(),
            deadline,
            evicted: CancellationToken::new(),
        });
        let pending_connections = &mut self.shared().pending_connections;
        pending_connections.retain(|other| other.strong_count() > 0);
        if pending_connections.len() >= PENDING_CONNECTION_LIMIT
            && let Some(oldest) =
                pending_connections.pop_front().and_then(|oldest| oldest.upgrade())
        {
            oldest.evicted.cancel();
        }
        pending_connections.push_back(Arc::downgrade(&pending));
        pending
    }

    /// Answers a handshake, and from then on includes the client in broadcasts.
    pub fn join(
        &self,
        client: &ClientId,
        asked: Handshake,
        outbox: &Outbox,
        turn: OwnedSemaphorePermit,
    ) {
        let ready = self.ready.clone().map(|ready| message::text(&Event::now(ready)));
        let mut shared = self.shared();
        let count = if asked.send_previous_events { History::RECENT } else { 0 };
        let recent = if asked.wants_branches { &shared.all_events } else { &shared.usual_events };
        let history: Vec<_> = recent.lines.iter().take(count).map(Utf8Bytes::as_str).collect();
        let response = message::handshake_response(client, asked.mode, &history, recent.total);
        outbox.send_in_turn(Message::Text(response), turn);
        ready.into_iter().for_each(|ready| outbox.send(ready));
        shared.clients.insert(client.clone(), (asked, outbox.clone()));
        if asked.wants_view {
            shared.settled_view.iter().for_each(|view| outbox.send(view.clone()));
        }
        if asked.lingers {
            self.lingering.send_modify(|clients| _ = clients.insert(client.clone()));
        }
    }

    /// Returns whether the client had joined.
    pub fn leave(&self, client: &ClientId) -> bool {
        self.lingering.send_if_modified(|clients| clients.remove(client));
        self.shared().clients.remove(client).is_some()
    }

    pub async fn lingering_clients_left(&self) {
        let _ = self.lingering.subscribe().wait_for(HashSet::is_empty).await;
    }

    pub fn has_viewers(&self) -> bool {
        self.shared().clients.values().any(|(asked, _)| asked.wants_view)
    }

    pub fn show(&self, event: &Event) {
        let is_live = matches!(&event.body, EventBody::ExecutionView(view) if view.live.is_some());
        let text = message::text(event);
        let mut shared = self.shared();
        shared.send(&text, |asked| asked.wants_view);
        shared.settled_view = (!is_live).then_some(text);
    }

    pub fn execution(&self) -> Option<&Path> {
        match &self.ready {
            Some(EventBody::ServerReady { execution_path, .. }) => Some(execution_path),
            _ => None,
        }
    }

    pub fn client_count(&self) -> usize {
        self.shared().clients.len()
    }

    pub fn publish(&self, journaled: &str, live: Option<&str>) {
        let journaled = Utf8Bytes::from(journaled);
        let live = live.map_or_else(|| journaled.clone(), Utf8Bytes::from);
        let (is_for_all, mut shared) = (!is_about_branches(journaled.as_str()), self.shared());
        if is_for_all {
            shared.usual_events.add(journaled.clone());
        }
        shared.all_events.add(journaled);
        shared.send(&live, |asked| is_for_all || asked.wants_branches);
    }

    /// Sends to every client an event that is not in the journal.
    pub fn broadcast(&self, event: &Event) {
        let text = message::text(event);
        self.shared().send(&text, |_| true);
    }

    pub fn reply(&self, client: &ClientId, event: &Event) {
        let text = message::text(event);
        if let Some((_, outbox)) = self.shared().clients.get(client) {
            outbox.send(text);
        }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock()
    }
}

impl Shared {
    fn send(&self, text: &Utf8Bytes, wants_it: impl Fn(&Handshake) -> bool) {
        let clients = self.clients.values().filter(|(asked, _)| wants_it(asked));
        clients.for_each(|(_, outbox)| outbox.send(text.clone()));
    }
}
