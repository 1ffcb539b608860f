//! One client, from the upgrade to the closing of its socket.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, Utf8Bytes, WebSocket, close_code};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::{Semaphore, mpsc, watch};

use super::following::{self, Followed};
use super::history::SyncRequest;
use super::hub::{Hub, PendingConnection};
use super::message::{self, Action, Handshake, Incoming, Mode};
use super::outbox::{Outbox, Queued};
use super::{FromClient, history};
use crate::protocol::{
    ClientId, CodonId, Command, ErrorCode, Event, EventBody, Request, Time, timed_id,
};
use crate::support::clock::{sleep, timeout};
use crate::support::process::ConnectionEndpoints;

/// How far the reading of the journal may run ahead of the socket.
const BATCHES_AHEAD: usize = 32;
const WAITING_SYNCS: usize = 8;
/// How long a client has to acknowledge the closing of its socket.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

pub async fn run(socket: WebSocket, pending: Arc<PendingConnection>, hub: Arc<Hub>) {
    let (mut sink, mut stream) = socket.split();
    let (outbox, queued) = Outbox::new();
    let (syncs, sync_requests) = mpsc::channel(WAITING_SYNCS);
    let (batch_sender, batches) = mpsc::channel(BATCHES_AHEAD);
    let (followed, wanted_branch) = watch::channel(None);
    let id = ClientId::from(timed_id(Time::now(), 9, &mut fastrand::Rng::new()));
    let mut client = Client {
        id: id.clone(),
        hub: &hub,
        outbox: &outbox,
        syncs,
        followed,
        wants_branches: false,
        mode: None,
        ends: pending.ends,
        can_answer: false,
        handshake_turn: Arc::new(Semaphore::new(1)),
    };
    let deliver = async {
        let follow = following::answer(&hub, wanted_branch, batch_sender.clone());
        let sync = history::answer(&hub, sync_requests, batch_sender);
        tokio::try_join!(write(&mut sink, queued, batches), async {
            tokio::join!(sync, follow);
            Ok(())
        })
    };
    let last_frame = tokio::select! {
        last_frame = client.read(&mut stream, pending) => last_frame,
        _ = deliver => None,
        () = outbox.overflowed() => {
            tracing::warn!("Dropped client {id}, which did not keep up with the events");
            close_frame(close_code::AGAIN, "Too far behind; reconnect and use history.sync")
        }
    };

    let had_joined = hub.leave(&id);
    let close = async move {
        if sink.send(Message::Close(last_frame)).await.is_ok() {
            // Closing with unread input would reset the connection, and lose what is in flight.
            while let Some(Ok(_)) = stream.next().await {}
        }
        let _ = sink.close().await;
    };
    let tell_engine = async {
        if had_joined {
            tracing::info!("Client {id} left");
            let left = hub.inbox.send(FromClient::Left { client: id });
            hub.closing.run_until_cancelled(left).await;
        }
    };
    let _ = tokio::join!(timeout(CLOSE_TIMEOUT, close), tell_engine);
}

/// Live messages go before history. Ends when the server is closing, which closes `batches`, and
/// nothing is left to send.
async fn write(
    sink: &mut SplitSink<WebSocket, Message>,
    mut live: mpsc::UnboundedReceiver<Queued>,
    mut batches: mpsc::Receiver<Utf8Bytes>,
) -> Result<(), axum::Error> {
    loop {
        let message = tokio::select! {
            biased;
            Some(queued) = live.recv() => queued.message,
            batch = batches.recv() => match batch {
                Some(text) => Message::Text(text),
                None if live.is_empty() => return sink.flush().await,
                None => continue,
            },
        };
        sink.feed(message).await?;
        // A burst shares one system call.
        if live.is_empty() && batches.is_empty() {
            sink.flush().await?;
        }
    }
}

fn close_frame(code: u16, reason: &'static str) -> Option<CloseFrame> {
    Some(CloseFrame { code, reason: Utf8Bytes::from_static(reason) })
}

struct Client<'a> {
    id: ClientId,
    hub: &'a Hub,
    outbox: &'a Outbox,
    syncs: mpsc::Sender<SyncRequest>,
    followed: watch::Sender<Option<Followed>>,
    wants_branches: bool,
    /// `None` before the handshake.
    mode: Option<Mode>,
    ends: ConnectionEndpoints,
    can_answer: bool,
    /// A response can be far larger than its handshake, so only one may wait to be written.
    handshake_turn: Arc<Semaphore>,
}

impl Client<'_> {
    /// Ends when the client has gone or must go. Returns the close frame to send it.
    async fn read(
        &mut self,
        stream: &mut SplitStream<WebSocket>,
        pending: Arc<PendingConnection>,
    ) -> Option<CloseFrame> {
        let mut pending = Some(pending);
        loop {
            let frame = match &pending {
                None => tokio::select! {
                    biased;
                    frame = stream.next() => frame,
                    () = self.idle_timeout_passed() => return close_frame(close_code::POLICY, "Silent for too long"),
                },
                Some(pending) => tokio::select! {
                    frame = stream.next() => frame,
                    () = pending.expired() => return close_frame(close_code::POLICY, "No handshake"),
                },
            };
            match frame? {
                Ok(Message::Text(text)) => self.handle(text.as_bytes()).await,
                Ok(Message::Binary(bytes)) => self.handle(&bytes).await,
                Ok(Message::Ping(_) | Message::Pong(_)) => {}
                Ok(Message::Close(_)) => return None,
                Err(error) => {
                    tracing::info!("Cannot read from client {}: {error}", self.id);
                    return close_frame(
                        close_code::POLICY,
                        "Malformed frame, or a message over 1 MiB",
                    );
                }
            }
            pending.take_if(|_| self.mode.is_some());
        }
    }

    /// Pings the client half way, so that one which only listens is not taken for dead.
    async fn idle_timeout_passed(&self) {
        let Some(limit) = self.hub.idle_timeout else { return std::future::pending().await };
        sleep(limit / 2).await;
        self.outbox.send_ping();
        sleep(limit / 2).await;
    }

    async fn handle(&mut self, frame: &[u8]) {
        match message::read(frame, self.mode) {
            Ok(Incoming::Handshake(handshake)) => self.shake_hands(handshake).await,
            Ok(Incoming::Command { id, action, if_codon }) => self.act(id, action, if_codon).await,
            Err(refusal) => {
                self.outbox.send(message::text(&Event::now(EventBody::Error(*refusal))))
            }
        }
    }

    async fn shake_hands(&mut self, handshake: Handshake) {
        let Ok(turn) = self.handshake_turn.clone().acquire_owned().await else { return };
        (self.mode, self.wants_branches) = (Some(handshake.mode), handshake.wants_branches);
        self.hub.join(&self.id, handshake, self.outbox, turn);
        let can_write = handshake.mode == Mode::ReadAndWrite;
        tracing::info!(can_write, "Client {} joined", self.id);
        let can_answer = handshake.can_answer && can_write && self.is_outside_runs().await;
        if handshake.can_answer && !can_answer {
            self.forbid(
                "canAnswer needs the mode readandwrite, and a client that no run has started",
                None,
            );
        }
        self.can_answer = can_answer;
        self.tell_engine(FromClient::Joined { client: self.id.clone(), can_write, can_answer })
            .await;
    }

    async fn is_outside_runs(&self) -> bool {
        let ends = self.ends;
        tokio::task::spawn_blocking(move || ends.peer_is_outside_runs()).await.unwrap_or(false)
    }

    fn forbid(&self, text: &str, command: Option<&str>) {
        let refusal = message::refusal(ErrorCode::InsufficientPermissions, text, command);
        self.outbox.send(message::text(&Event::now(EventBody::Error(*refusal))));
    }

    async fn act(&self, id: String, action: Action, if_codon: Option<CodonId>) {
        let pong = |client_id, id| {
            let (message, timestamp) = ("pong".into(), Time::now());
            Event::now(EventBody::Pong { message, timestamp, client_id, command_id: Some(id) })
        };
        match action {
            Action::Ping => self.outbox.send(message::text(&pong(None, id))),
            Action::PingAll => self.hub.broadcast(&pong(Some(self.id.clone()), id)),
            Action::SyncHistory => {
                let _ =
                    self.syncs.send(SyncRequest { id, wants_branches: self.wants_branches }).await;
            }
            Action::FollowBranch(Some(directory)) | Action::ListBranches(Some(directory), _)
                if !following::names_a_branch(&directory) =>
            {
                let text = "That is no branch's directory, as branch.started gives it";
                let refusal = message::refusal(ErrorCode::InvalidCommand, text, Some(&id));
                self.outbox.send(message::text(&Event::now(EventBody::Error(*refusal))));
            }
            Action::FollowBranch(directory) => {
                self.followed.send_replace(
                    directory.map(|directory| Followed { command_id: id, directory }),
                );
            }
            Action::ListBranches(directory, query) => {
                let answer = following::list(self.hub, directory, query, id).await;
                self.outbox.send(message::text(&Event::now(answer)));
            }
            Action::Engine(Command::Answer { .. }) if !self.can_answer => {
                self.forbid(
                    "Only a client whose handshake was granted canAnswer may answer",
                    Some(&id),
                );
            }
            // An agent takes a message for its user's word, so no agent may write one.
            Action::Engine(Command::Say { .. }) if !self.is_outside_runs().await => {
                self.forbid("A process that a run has started cannot send a message", Some(&id));
            }
            Action::Engine(command) => {
                let request = Request { client: self.id.clone(), id, command, if_codon };
                self.tell_engine(FromClient::Request(request)).await;
            }
        }
    }

    /// Waits while the engine is busy, which slows this client alone.
    async fn tell_engine(&self, message: FromClient) {
        // The engine stops listening only when the process is about to end.
        let _ = self.hub.inbox.send(message).await;
    }
}
