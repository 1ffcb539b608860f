//! Decides which branches run when, restarts those that were killed, and passes on what they say.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::cluster::Fleet;
use super::link::send;
use super::messages::{FromBranch, Report, ToBranch};
use super::order::{Branch, Step};
use super::pace::Pace;
use super::process::{Heard, Process};
use super::progress::Progress;
use super::reuse::Reuse;
use super::saying::{Unanswered, too_late};
use crate::engine::{BranchEnd, BranchEvent, BranchNumber, Effort, Input, Lease, OnEdit};
use crate::hank::plan::steps_digest;
use crate::protocol::{Question, Request, Resolution};
use crate::runtime::job_runner::JobRunner;
use crate::runtime::message::Message;
use crate::support::clock::{Instant, sleep_until};
use crate::workspace::checkpoint::Returned;

/// A branch's own runtime takes up to 30 s to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(35);
/// After so many kills with nothing spent in between, it is the branch that brings them about.
pub const MOST_RESTARTS: u32 = 5;
/// Branches that wait for a person make room for others, but each is still a process.
const MOST_ASKING: usize = 32;

pub enum Note {
    /// From the engine.
    Lease(BranchNumber, Lease),
    From(BranchNumber, Heard),
    /// The store has what that branch has announced.
    Published(BranchNumber),
    Answered(BranchNumber, String, Resolution),
    /// From a client.
    Say(Request),
    /// These two are from the parent, if this execution is a branch itself.
    Hold {
        provider: String,
        wait: Duration,
    },
    Slot,
}

struct Running {
    branch: Branch,
    /// `None` until it has a lease.
    process: Option<Process>,
    lease: Lease,
    report: Option<Report>,
    restarts: u32,
    /// Of `--jobs`, beyond the one that it runs in.
    extra_slots: usize,
    wants_slot: bool,
    /// Dropping a guard withdraws its question. With each goes whether the branch waits for it.
    questions: HashMap<String, (bool, DropGuard)>,
}

impl Running {
    fn is_waiting_for_a_person(&self) -> bool {
        self.questions.values().any(|(is_its_own, _)| *is_its_own)
    }

    fn send(&self, message: ToBranch) {
        self.process.iter().for_each(|process| process.send(message.clone()));
    }
}

pub struct Scheduler<'a> {
    runner: &'a JobRunner,
    step: &'a Step,
    /// Set if the branches run on workers.
    fleet: Option<Arc<Fleet>>,
    reuse: Option<Arc<Reuse>>,
    pub progress: Progress,
    running: BTreeMap<BranchNumber, Running>,
    /// Answers that wait until their branch may run again.
    answers: VecDeque<(BranchNumber, String, Resolution)>,
    unanswered: Unanswered,
    pace: Pace,
    /// How many of `--jobs` this process has.
    slots: usize,
    has_asked_for_slot: bool,
    notes: mpsc::UnboundedSender<Note>,
    inbox: mpsc::UnboundedReceiver<Note>,
}

impl<'a> Scheduler<'a> {
    pub fn new(
        runner: &'a JobRunner,
        step: &'a Arc<Step>,
        reuse: Option<Arc<Reuse>>,
        progress: Progress,
    ) -> Self {
        let (notes, inbox) = mpsc::unbounded_channel();
        let context = &runner.context;
        *context.branches.scheduler.lock() = Some(notes.clone());
        Self {
            runner,
            step,
            fleet: runner.queue_for(&step.branching).and_then(|it| Fleet::new(runner, step, it)),
            reuse,
            progress,
            running: BTreeMap::new(),
            answers: VecDeque::new(),
            unanswered: Unanswered::default(),
            pace: Pace::new(step.branching.concurrency),
            // A branch hands its own slot to the first of its branches, and borrows the rest.
            slots: context
                .branches
                .spec
                .jobs
                .map_or(usize::MAX, |jobs| if context.parent.is_some() { 1 } else { jobs }),
            has_asked_for_slot: false,
            notes,
            inbox,
        }
    }

    /// Returns when no branch runs, and none of the rest may start.
    pub async fn run(&mut self, mut queue: VecDeque<Branch>) {
        // The items' faults say nothing of the branch that resolves their conflicts.
        self.progress.forget_general_fault();
        let stop = self.runner.stop.clone();
        let (mut leases_ended, mut kill_at, mut was_stopped) = (false, None, false);
        loop {
            if stop.spending.is_cancelled() || self.progress.general_fault().is_some() {
                queue.clear();
                self.drop_unstarted().await;
            }
            self.fill(&mut queue).await;
            if self.running.is_empty() && queue.is_empty() {
                return;
            }
            let held_until = self.pace.held_until();
            tokio::select! {
                biased;
                () = stop.now.cancelled(), if !was_stopped => {
                    (was_stopped, leases_ended, kill_at) = (true, true, Some(Instant::now() + STOP_TIMEOUT));
                    self.running.values().for_each(|running| running.send(ToBranch::Stop));
                }
                () = stop.spending.cancelled(), if !leases_ended => {
                    leases_ended = true;
                    self.running.values().for_each(|running| running.send(ToBranch::Lease(Lease::Ended)));
                }
                () = sleep_until(self.progress.next_line) => {
                    let line = self.progress.line(&self.step.task.id);
                    self.runner.send(Message::Tell(line)).await;
                }
                Some(note) = self.inbox.recv() => self.hear(note).await,
                () = sleep_until(held_until.unwrap_or_else(Instant::now)), if held_until.is_some() => {}
                () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                    kill_at = None;
                    self.running.values().flat_map(|it| &it.process).for_each(Process::kill);
                }
            }
        }
    }

    /// Tells the engine that a branch has ended, whether or not it ran.
    pub async fn record_end(&mut self, number: BranchNumber, end: BranchEnd, effort: Effort) {
        let name = self.step.name(number);
        if let Some(line) = self.progress.ended(number, &name, end.clone(), effort) {
            self.runner.send(Message::Tell(format!("Step {}: {line}", self.step.task.id))).await;
        }
        self.tell_engine(BranchEvent::Ended { branch: number, name, end, effort }).await;
    }

    /// Gives free room to those who wait for it: first branches that have begun, then new ones.
    async fn fill(&mut self, queue: &mut VecDeque<Branch>) {
        let mut lacks_a_slot = false;
        loop {
            let working = self.running.values().filter(|it| !it.is_waiting_for_a_person()).count();
            let used = working + self.running.values().map(|it| it.extra_slots).sum::<usize>();
            let (has_slot, has_room) = (used < self.slots, working < self.pace.allowed);
            let may_start = has_room
                && !queue.is_empty()
                && self.pace.held_until().is_none()
                && self.running.len() - working < MOST_ASKING;
            let may_answer = !self.answers.is_empty() && working < self.step.branching.concurrency;
            let asking = self.running.values_mut().find(|it| it.wants_slot);
            if !has_slot {
                lacks_a_slot = may_answer || asking.is_some() || may_start;
            } else if may_answer
                && let Some((number, request, resolution)) = self.answers.pop_front()
            {
                self.answer(number, request, resolution);
                continue;
            } else if let Some(running) = asking {
                (running.wants_slot, running.extra_slots) = (false, running.extra_slots + 1);
                running.send(ToBranch::Slot);
                continue;
            } else if may_start && let Some(branch) = queue.pop_front() {
                self.admit(branch).await;
                continue;
            }
            return self.trade_slots(used, lacks_a_slot);
        }
    }

    fn trade_slots(&mut self, used: usize, lacks_one: bool) {
        if self.runner.context.parent.is_none() || self.slots == usize::MAX {
            return;
        }
        if lacks_one && !std::mem::replace(&mut self.has_asked_for_slot, true) {
            send(&FromBranch::WantsSlot);
        }
        while self.slots > used.max(1) {
            self.slots -= 1;
            send(&FromBranch::ReturnsSlot);
        }
    }

    /// Its process starts when the engine has recorded a lease for it.
    async fn admit(&mut self, branch: Branch) {
        let number = self.step.number(&branch);
        let (process, report, questions) = Default::default();
        let running = Running {
            branch,
            process,
            lease: Lease::Unlimited,
            report,
            restarts: 0,
            extra_slots: 0,
            wants_slot: false,
            questions,
        };
        self.running.insert(number, running);
        self.progress.started(number, self.step.name(number));
        self.tell_engine(BranchEvent::WantsLease(number, self.step.name(number))).await;
    }

    async fn drop_unstarted(&mut self) {
        let unstarted: Vec<_> = self.running.extract_if(.., |_, it| it.process.is_none()).collect();
        for (number, _) in unstarted {
            self.record_end(number, BranchEnd::Stopped, Effort::default()).await;
        }
    }

    async fn hear(&mut self, note: Note) {
        match note {
            Note::Lease(number, lease) => {
                let Some(running) = self.running.get_mut(&number) else { return };
                running.lease = lease;
                match &running.process {
                    Some(process) => process.send(ToBranch::Lease(lease)),
                    None => self.start(number),
                }
            }
            Note::From(number, Heard::Message(message)) => self.hear_branch(number, message).await,
            Note::From(number, Heard::Exited(how)) => self.exited(number, how).await,
            Note::Published(number) => {
                self.running.get(&number).inspect(|running| running.send(ToBranch::Published));
            }
            Note::Answered(number, request, resolution) => {
                let is_held_up = self
                    .running
                    .get(&number)
                    .and_then(|it| it.questions.get(&request))
                    .is_some_and(|it| it.0);
                match is_held_up {
                    true => self.answers.push_back((number, request, resolution)),
                    false => self.answer(number, request, resolution),
                }
            }
            Note::Say(request) => {
                let started = self.running.iter().filter(|(_, it)| it.process.is_some());
                match self.unanswered.add(request, self.step, started.map(|it| *it.0)) {
                    Ok((number, say)) => self.running[&number].send(ToBranch::Say(say)),
                    Err(refusal) => self.runner.send(*refusal).await,
                }
            }
            Note::Hold { provider, wait } => self.slow_down(&provider, wait),
            Note::Slot => (self.slots, self.has_asked_for_slot) = (self.slots + 1, false),
        }
    }

    async fn hear_branch(&mut self, number: BranchNumber, message: FromBranch) {
        let Some(running) = self.running.get_mut(&number) else { return };
        match message {
            FromBranch::Spent { model, total } => {
                if self.progress.spent(number, total.cost) {
                    running.restarts = 0;
                }
                self.tell_engine(BranchEvent::Spent(number, model, total)).await;
            }
            FromBranch::WantsLease => {
                self.tell_engine(BranchEvent::WantsLease(number, self.step.name(number))).await
            }
            FromBranch::Asks { question, limit, is_its_own } => {
                let withdrawn = CancellationToken::new();
                running.questions.insert(
                    question.request_id.clone(),
                    (is_its_own, withdrawn.clone().drop_guard()),
                );
                self.pass_on(number, question, limit, withdrawn);
            }
            FromBranch::Withdraws { request } => _ = running.questions.remove(&request),
            FromBranch::RateLimited { provider, wait } => match &self.runner.context.parent {
                Some(parent) => parent.report_rate_limit(provider, wait),
                None => self.slow_down(&provider, wait),
            },
            FromBranch::News(news) => {
                if let Some(message) = self.unanswered.hear(self.step, number, news) {
                    self.runner.send(message).await;
                }
            }
            FromBranch::WantsSlot => running.wants_slot = true,
            FromBranch::ReturnsSlot => running.extra_slots = running.extra_slots.saturating_sub(1),
            FromBranch::Publish { parcels, is_whole } => {
                self.publish(number, parcels, is_whole).await
            }
            FromBranch::Ended(report) => running.report = Some(report),
        }
    }

    /// They go up with this execution's own changes, which have what the branch has spent.
    async fn publish(&self, number: BranchNumber, parcels: Vec<PathBuf>, is_last: bool) {
        self.runner.barrier().await;
        match self.runner.announce(parcels).await {
            Err(error) => self.runner.break_off(error).await,
            Ok(_) if is_last => {}
            Ok(published) => {
                let notes = self.notes.clone();
                tokio::spawn(async move {
                    published.await.map(|()| _ = notes.send(Note::Published(number)))
                });
            }
        }
    }

    fn start(&mut self, number: BranchNumber) {
        let Some(running) = self.running.get_mut(&number) else { return };
        let order = self.step.order(&running.branch, running.lease);
        let (fleet, notes) = (self.fleet.as_ref(), self.notes.clone());
        running.process = Some(self.runner.start_process(number, self.step, order, fleet, notes));
        self.unanswered.of(number).for_each(|say| running.send(ToBranch::Say(say)));
    }

    async fn exited(&mut self, number: BranchNumber, how: String) {
        let Some(mut running) = self.running.remove(&number) else { return };
        let is_stopping = self.runner.stop.spending.is_cancelled();
        let report = match running.report.take().filter(|it| it.end != BranchEnd::Stopped) {
            Some(report) => report,
            None if is_stopping => Report::of(BranchEnd::Stopped),
            // Someone else has killed or stopped it.
            None if running.restarts < MOST_RESTARTS => {
                let (restarts, questions) = (running.restarts + 1, HashMap::new());
                self.running.insert(
                    number,
                    Running { restarts, questions, extra_slots: 0, wants_slot: false, ..running },
                );
                return self.start(number);
            }
            None => {
                // No model is to blame for it.
                let is_general = self.step.branching.comparison.is_some();
                Report::of(BranchEnd::Failed { error: how, is_general })
            }
        };
        for refusal in self.unanswered.give_up(number) {
            self.runner.send(refusal).await;
        }
        let Report { mut end, effort, steps } = report;
        if let BranchEnd::Completed { files, score, .. } = &end {
            self.pace.speed_up();
            let store = self.step.layout(&self.runner.context.layout, number).checkpoints();
            let is_current = self.runner.context.branches.spec.on_edit != OnEdit::Keep
                && steps == steps_digest(&self.step.body(number).items);
            if self.step.needs_a_score(number) && score.is_none() {
                let error = "The last line that its pick command printed is not a number".into();
                end = BranchEnd::Failed { error, is_general: false };
            } else if let Some(reuse) = self.reuse.clone().filter(|_| is_current) {
                let (returned, score) = (Returned { store, files: files.clone() }, *score);
                self.runner.blocking(move |_| reuse.remember(number, returned, score)).await;
            }
        }
        self.record_end(number, end, effort).await;
    }

    /// The clients of the whole run get the question, as one of this step.
    fn pass_on(
        &self,
        number: BranchNumber,
        question: Question,
        limit: Duration,
        withdrawn: CancellationToken,
    ) {
        let reason = format!(
            "Branch {}, codon {}: {}",
            self.step.name(number),
            question.codon_id,
            question.reason
        );
        let question = Question { codon_id: self.step.task.id.clone(), reason, ..question };
        let (runner, notes) = (self.runner.clone(), self.notes.clone());
        tokio::spawn(async move {
            let request = question.request_id.clone();
            let resolution = runner.ask_for(question, limit, withdrawn.cancelled(), false).await;
            notes.send(Note::Answered(number, request, resolution))
        });
    }

    fn answer(&mut self, number: BranchNumber, request: String, resolution: Resolution) {
        if let Some(running) = self.running.get_mut(&number)
            && running.questions.remove(&request).is_some()
        {
            running.send(ToBranch::Answer { request, resolution });
        }
    }

    fn slow_down(&mut self, provider: &str, wait: Duration) {
        let waits = self.pace.slow_down(wait, self.running.len());
        for (running, wait) in self.running.values().zip(waits) {
            running.send(ToBranch::Hold { provider: provider.into(), wait });
        }
    }

    async fn tell_engine(&self, event: BranchEvent) {
        self.runner.send(Message::Input(Input::Branch(event))).await;
    }
}

impl Drop for Scheduler<'_> {
    /// A slot that came too late goes back, and a message is refused.
    fn drop(&mut self) {
        *self.runner.context.branches.scheduler.lock() = None;
        while let Ok(note) = self.inbox.try_recv() {
            match note {
                Note::Slot => send(&FromBranch::ReturnsSlot),
                Note::Say(request) => {
                    let runner = self.runner.clone();
                    tokio::spawn(async move { runner.send(too_late(&request)).await });
                }
                _ => {}
            }
        }
    }
}
