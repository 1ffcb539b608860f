//! Puts questions to the clients that said that they can answer. The first answer counts.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{oneshot, watch};

use super::worker::Worker;
use crate::protocol::{ClientId, EventBody, Question, Resolution};
use crate::support::clock::{Instant, sleep, timeout_at};

/// The terminal UI connects just after the run has begun, and a first question may come sooner.
const SCREEN_START: Duration = Duration::from_secs(10);

pub struct Questions {
    present: watch::Sender<HashSet<ClientId>>,
    open: Mutex<Vec<(Question, oneshot::Sender<bool>)>>,
    screen_due: Option<Instant>,
}

impl Questions {
    pub fn new(has_screen: bool) -> Self {
        let screen_due = has_screen.then(|| Instant::now() + SCREEN_START);
        Self { present: watch::Sender::default(), open: Mutex::default(), screen_due }
    }

    /// Adds a client that can answer. Returns the open questions, which it has missed.
    pub(super) fn join(&self, client: &ClientId) -> Vec<Question> {
        self.present.send_modify(|present| _ = present.insert(client.clone()));
        self.open().iter().map(|(question, _)| question.clone()).collect()
    }

    pub(super) fn leave(&self, client: &ClientId) {
        self.present.send_if_modified(|present| present.remove(client));
    }

    /// Returns false if there is no such question, or no longer.
    pub(super) fn answer(&self, request: &str, allows: bool) -> bool {
        self.take(request).is_some_and(|asker| asker.send(allows).is_ok())
    }

    fn take(&self, request: &str) -> Option<oneshot::Sender<bool>> {
        let mut open = self.open();
        let place = open.iter().position(|(question, _)| question.request_id == request)?;
        Some(open.remove(place).1)
    }

    fn open(&self) -> MutexGuard<'_, Vec<(Question, oneshot::Sender<bool>)>> {
        self.open.lock()
    }
}

impl Worker {
    /// Waits for an answer until no client can give one, `limit` passes, or `withdrawn` completes.
    pub(super) async fn ask(
        &self,
        question: Question,
        limit: Duration,
        withdrawn: impl Future<Output = ()>,
    ) -> Resolution {
        let questions = &self.context.questions;
        let mut present = questions.present.subscribe();
        if let Some(due) = questions.screen_due {
            let _ = timeout_at(due, present.wait_for(|present| !present.is_empty())).await;
        }
        if present.borrow().is_empty() {
            return Resolution::NobodyThere;
        }
        let (request_id, codon_id) = (question.request_id.clone(), question.codon_id.clone());
        let (answer, answered) = oneshot::channel();
        questions.open().push((question.clone(), answer));
        self.emit(EventBody::PermissionRequested(question)).await;
        let outcome = tokio::select! {
            biased;
            Ok(allows) = answered => if allows { Resolution::Allowed } else { Resolution::Refused },
            () = self.stop.now.cancelled() => Resolution::Withdrawn,
            () = withdrawn => Resolution::Withdrawn,
            _ = present.wait_for(HashSet::is_empty) => Resolution::NobodyThere,
            () = sleep(limit) => Resolution::TimedOut,
        };
        questions.take(&request_id);
        self.emit(EventBody::PermissionResolved { request_id, codon_id, outcome }).await;
        outcome
    }
}
