//! Puts questions to the clients that said that they can answer. The first answer counts.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{oneshot, watch};

use super::job_runner::JobRunner;
use crate::protocol::{ClientId, EventBody, Question, Resolution};
use crate::support::clock::{Instant, sleep, timeout_at};

/// How long a question waits for a client that is expected: the terminal UI, which connects just
/// after the run has begun, or the last one to leave, which may be a page that is being reloaded.
const EXPECTED_WITHIN: Duration = Duration::from_secs(10);

pub struct Questions {
    answerers: watch::Sender<Answerers>,
    open: Mutex<Vec<(Question, oneshot::Sender<bool>)>>,
}

#[derive(Default)]
struct Answerers {
    present: HashSet<ClientId>,
    /// While none is present, the time by which one is expected.
    due: Option<Instant>,
}

impl Questions {
    pub fn new(has_screen: bool) -> Self {
        let due = has_screen.then(|| Instant::now() + EXPECTED_WITHIN);
        let answerers = watch::Sender::new(Answerers { due, ..Answerers::default() });
        Self { answerers, open: Mutex::default() }
    }

    /// Adds a client that can answer. Returns the open questions, which it has missed.
    pub(super) fn join(&self, client: &ClientId) -> Vec<Question> {
        self.answerers.send_modify(|it| _ = it.present.insert(client.clone()));
        self.open().iter().map(|(question, _)| question.clone()).collect()
    }

    pub(super) fn leave(&self, client: &ClientId) {
        self.answerers.send_if_modified(|it| {
            let has_left = it.present.remove(client);
            if has_left {
                it.due = Some(Instant::now() + EXPECTED_WITHIN);
            }
            has_left
        });
    }

    /// Whether a client that can answer is there, or comes while one is expected.
    async fn has_answerer(&self) -> bool {
        let mut answerers = self.answerers.subscribe();
        let due = answerers.borrow().due.unwrap_or_else(Instant::now);
        let is_there = |it: &Answerers| !it.present.is_empty();
        if is_there(&answerers.borrow()) {
            return true;
        }
        due > Instant::now() && timeout_at(due, answerers.wait_for(is_there)).await.is_ok()
    }

    /// Completes once no client that can answer is there or expected.
    async fn deserted(&self) {
        while self.has_answerer().await {
            let _ = self.answerers.subscribe().wait_for(|it| it.present.is_empty()).await;
        }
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

impl JobRunner {
    /// Waits for an answer until no client can give one, `limit` passes, or `withdrawn` completes.
    pub(super) async fn ask(
        &self,
        question: Question,
        limit: Duration,
        withdrawn: impl Future<Output = ()>,
    ) -> Resolution {
        self.ask_for(question, limit, withdrawn, true).await
    }

    /// `is_its_own` is false for the question of a branch.
    pub(super) async fn ask_for(
        &self,
        question: Question,
        limit: Duration,
        withdrawn: impl Future<Output = ()>,
        is_its_own: bool,
    ) -> Resolution {
        if let Some(parent) = &self.context.parent {
            let (request_id, codon_id) = (question.request_id.clone(), question.codon_id.clone());
            self.emit(EventBody::PermissionRequested(question.clone())).await;
            let outcome = tokio::select! {
                resolution = parent.ask(question, limit, is_its_own) => resolution,
                () = self.stop.now.cancelled() => Resolution::Withdrawn,
                () = withdrawn => Resolution::Withdrawn,
            };
            self.emit(EventBody::PermissionResolved { request_id, codon_id, outcome }).await;
            return outcome;
        }
        let questions = &self.context.questions;
        match self.stop.now.run_until_cancelled(questions.has_answerer()).await {
            Some(true) => {}
            Some(false) => return Resolution::NobodyThere,
            None => return Resolution::Withdrawn,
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
            () = questions.deserted() => Resolution::NobodyThere,
            () = sleep(limit) => Resolution::TimedOut,
        };
        questions.take(&request_id);
        self.emit(EventBody::PermissionResolved { request_id, codon_id, outcome }).await;
        outcome
    }
}
