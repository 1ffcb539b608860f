//! A branch's line to its parent, and what its dispatcher does with it.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::Note;
use super::messages::{FromBranch, Order, Say, ToBranch};
use super::moving::MovedFiles;
use super::publishing::Publisher;
use crate::engine::{AsBranch, Input, Lease, Spent};
use crate::protocol::{Phase, Question, Resolution};
use crate::runtime::dispatcher::Dispatcher;
use crate::runtime::job_runner::JobRunner;
use crate::runtime::message::Message;
use crate::runtime::trace::BranchSpan;
use crate::support::clock::{Instant, sleep_until};

pub struct Parent {
    /// Signals come this way too, so that a parent's death is one request to stop and not two.
    pub(super) inbox: mpsc::UnboundedSender<ToBranch>,
    received: Mutex<Option<mpsc::UnboundedReceiver<ToBranch>>>,
    is_gone: Arc<AtomicBool>,
    pub first_lease: Lease,
    pub port: u16,
    pub span: Option<BranchSpan>,
    /// These two are set once the branch has its files, the second only on a worker.
    pub(super) moved_files: OnceLock<MovedFiles>,
    pub(super) publisher: OnceLock<Publisher>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The model, and the total.
    reported: Option<(String, Spent)>,
    has_asked_for_lease: bool,
    /// Requests that wait for a top-up.
    held_requests: Vec<oneshot::Sender<()>>,
    /// For the agent, once a rollback is over.
    held_messages: Vec<Say>,
    questions: HashMap<String, oneshot::Sender<Resolution>>,
    /// Until when nothing is sent to each provider.
    holds: HashMap<String, Instant>,
    ending: AsBranch,
}

impl Parent {
    /// Reads the rest of standard input on a thread of its own.
    pub(super) fn connect(order: &Order, port: u16) -> Self {
        let (inbox, received) = mpsc::unbounded_channel();
        let is_gone = Arc::<AtomicBool>::default();
        let (reader, has_closed) = (inbox.clone(), is_gone.clone());
        std::thread::spawn(move || {
            let lines = io::stdin().lock().lines().map_while(Result::ok);
            let messages = lines.map_while(|line| serde_json::from_str(&line).ok());
            messages.for_each(|message| _ = reader.send(message));
            has_closed.store(true, Ordering::SeqCst);
            _ = reader.send(ToBranch::Stop);
        });
        let (first_lease, span) = (order.lease, order.span.clone());
        Self {
            inbox,
            received: Some(received).into(),
            is_gone,
            first_lease,
            port,
            span,
            moved_files: OnceLock::new(),
            publisher: OnceLock::new(),
            state: Mutex::default(),
        }
    }

    /// For the dispatcher, once.
    pub fn take_messages(&self) -> Option<mpsc::UnboundedReceiver<ToBranch>> {
        self.received.lock().take()
    }

    pub(super) fn spent(&self) -> (String, Spent) {
        self.state.lock().reported.clone().unwrap_or_default()
    }

    pub(super) fn ending(&self) -> AsBranch {
        self.state.lock().ending.clone()
    }

    /// For a fault that ends the run without the engine.
    pub(super) fn note_general_fault(&self) {
        self.state.lock().ending.met_a_general_fault = true;
    }

    pub fn ask_for_lease(&self) {
        if !std::mem::replace(&mut self.state.lock().has_asked_for_lease, true) {
            send(&FromBranch::WantsLease);
        }
    }

    pub fn report_rate_limit(&self, provider: String, wait: Duration) {
        send(&FromBranch::RateLimited { provider, wait });
    }

    /// Puts the question to the clients of the whole run. Dropping the future withdraws it.
    pub async fn ask(&self, question: Question, limit: Duration, is_its_own: bool) -> Resolution {
        struct Open<'a>(&'a Parent, String);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                if self.0.state.lock().questions.remove(&self.1).is_some() {
                    send(&FromBranch::Withdraws { request: self.1.clone() });
                }
            }
        }
        let (answer, answered) = oneshot::channel();
        let open = Open(self, question.request_id.clone());
        self.state.lock().questions.insert(open.1.clone(), answer);
        send(&FromBranch::Asks { question, limit, is_its_own });
        answered.await.unwrap_or(Resolution::Withdrawn)
    }
}

/// A parent that is gone has closed standard input too, which stops the branch.
pub(super) fn send(message: &FromBranch) {
    if let Ok(line) = serde_json::to_string(message) {
        let _ = writeln!(io::stdout().lock(), "{}", crate::support::secrets::mask_json(line));
    }
}

impl JobRunner {
    /// Whether this is a branch whose parent was killed. What it has on workers then goes on, as if it
    /// had been killed too.
    pub(super) fn is_orphaned(&self) -> bool {
        self.context.parent.as_ref().is_some_and(|parent| parent.is_gone.load(Ordering::SeqCst))
    }

    /// In a branch, waits until the parent lets it send to `provider`, or the job is stopped.
    pub async fn await_turn(&self, provider: &str) {
        let Some(parent) = &self.context.parent else { return };
        let turn = async {
            let hold = || parent.state.lock().holds.get(provider).copied();
            while let Some(until) = hold().filter(|until| Instant::now() < *until) {
                sleep_until(until).await;
            }
            let (answer, answered) = oneshot::channel();
            self.send(Message::MaySpend(answer)).await;
            let _ = answered.await;
        };
        self.stop.spending.run_until_cancelled(turn).await;
    }
}

impl Dispatcher<'_> {
    pub fn hear_parent(&mut self, message: ToBranch) -> anyhow::Result<()> {
        let context = self.runner.context.clone();
        let Some(parent) = &context.parent else { return Ok(()) };
        match message {
            ToBranch::Lease(lease) => {
                parent.state.lock().has_asked_for_lease = false;
                self.feed(Input::Lease(lease))?;
            }
            ToBranch::Stop => self.feed(Input::ParentStops)?,
            ToBranch::Answer { request, resolution } => {
                let asker = parent.state.lock().questions.remove(&request);
                asker.map(|asker| asker.send(resolution));
            }
            ToBranch::Hold { provider, wait } => {
                parent.state.lock().holds.insert(provider.clone(), Instant::now() + wait);
                context.branches.tell_scheduler(Note::Hold { provider, wait });
            }
            // A branch that was killed may begin with a rollback, which nobody has asked for.
            ToBranch::Say(say) if self.is_rolling_back() => {
                parent.state.lock().held_messages.push(say)
            }
            ToBranch::Say(say) => self.take_request(say.into_request())?,
            ToBranch::Published => {
                parent.publisher.get().into_iter().for_each(Publisher::note_published)
            }
            ToBranch::Slot if context.branches.tell_scheduler(Note::Slot) => {}
            ToBranch::Slot => send(&FromBranch::ReturnsSlot),
        }
        Ok(())
    }

    fn is_rolling_back(&self) -> bool {
        self.engine.phase() == Phase::RollingBack
    }

    /// `request` is answered once the lease has room for it.
    pub fn hold_request(&mut self, request: oneshot::Sender<()>) -> anyhow::Result<()> {
        if let Some(parent) = &self.runner.context.parent {
            parent.state.lock().held_requests.push(request);
        }
        self.report_to_parent()
    }

    /// Called after each decision of the engine, once its effects are carried out.
    pub fn report_to_parent(&mut self) -> anyhow::Result<()> {
        let Some(parent) = &self.runner.context.parent else { return Ok(()) };
        let (total, model) = self.engine.spent_so_far();
        let mut state = parent.state.lock();
        if state.reported.as_ref().is_none_or(|(_, reported)| *reported != total) {
            // Spend that a power cut took from this log, and not from the parent's, could be
            // learnt again from a branch of this one, and be counted twice.
            self.records.sync()?;
            send(&FromBranch::Spent { model: model.into(), total });
            state.reported = Some((model.into(), total));
        }
        if !state.held_messages.is_empty() && !self.is_rolling_back() {
            state.held_messages.drain(..).for_each(|say| _ = parent.inbox.send(ToBranch::Say(say)));
        }
        if self.engine.is_idle_or_exited() {
            state.ending = self.engine.as_branch();
        }
        if !self.engine.has_spent_its_lease() {
            state.held_requests.drain(..).for_each(|request| _ = request.send(()));
        } else if !state.held_requests.is_empty() {
            drop(state);
            parent.ask_for_lease();
        }
        Ok(())
    }
}
