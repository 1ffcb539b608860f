//! The messages that wait for one client. Adding one never waits; a client that falls too far
//! behind is dropped instead.

use std::sync::Arc;

use axum::extract::ws::{Message, Utf8Bytes};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

/// Broadcasts share their bytes, so this also bounds what all slow clients together hold on to.
pub const QUEUE_LIMIT: usize = 16 << 20;
/// The most that one message counts against the queue, so that no single event overflows it.
const LARGEST_CHARGE: usize = QUEUE_LIMIT / 4;

#[derive(Clone)]
pub struct Outbox {
    queue: mpsc::UnboundedSender<Queued>,
    free_bytes: Arc<Semaphore>,
    overflowed: CancellationToken,
}

pub struct Queued {
    pub message: Message,
    _charge: OwnedSemaphorePermit,
}

impl Outbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Queued>) {
        let (queue, queued) = mpsc::unbounded_channel();
        let free_bytes = Arc::new(Semaphore::new(QUEUE_LIMIT));
        (Self { queue, free_bytes, overflowed: CancellationToken::new() }, queued)
    }

    pub fn send(&self, text: Utf8Bytes) {
        self.charge(text.len(), Message::Text(text));
    }

    /// A WebSocket ping, which client libraries answer by themselves.
    pub fn send_ping(&self) {
        self.charge(0, Message::Ping(Default::default()));
    }

    fn charge(&self, bytes: usize, message: Message) {
        let charge = (bytes + size_of::<Queued>()).min(LARGEST_CHARGE);
        match self.free_bytes.clone().try_acquire_many_owned(charge as u32) {
            Ok(charge) => self.send_in_turn(message, charge),
            Err(_) => {
                // Nothing may follow the message that was lost, or the client would see a gap.
                self.free_bytes.close();
                self.overflowed.cancel();
            }
        }
    }

    /// Queues a message outside the byte limit. `turn` is released when the message has been
    /// written.
    pub fn send_in_turn(&self, message: Message, turn: OwnedSemaphorePermit) {
        // This fails only when the connection has ended.
        let _ = self.queue.send(Queued { message, _charge: turn });
    }

    pub async fn overflowed(&self) {
        self.overflowed.cancelled().await;
    }
}
