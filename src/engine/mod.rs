//! Decides the next step of a run. It does no I/O and reads no clock: [`Engine::handle`] takes an
//! [`Input`] and the time, and returns the [`Effect`]s for the runtime to carry out in order.
//!
//! At most one [`Job`] runs at a time, and each ends in exactly one [`Input::Done`], even after it is
//! told to stop. That is why no result can arrive for a step that the engine has left.

mod active_attempt;
mod agent;
mod approval;
mod as_branch;
mod attempt;
mod attempt_end;
mod attempt_start;
mod basis;
mod branch_step;
mod branches;
mod branches_view;
mod budget;
mod checkpoint_ranges;
mod command_step;
mod commands;
mod comparison;
mod conditions;
mod delivery;
mod earlier_work;
mod edits;
mod fact;
mod finalization;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod history;
mod images;
mod import;
mod io;
mod leases;
mod ledger;
mod loops;
mod messages;
mod names;
mod options;
mod outcome;
mod place;
mod preview;
mod projection;
#[cfg(feature = "cluster")]
mod recalled;
mod replaying;
mod repository;
mod restart;
mod resume;
mod rollback;
mod rollback_target;
mod route;
mod sample;
mod sentinels;
mod shares;
mod shutdown;
mod spend_curve;
mod spending;
mod status;
mod summary;
#[cfg(test)]
mod tests;
mod turns;
mod unpriced;
mod until;
mod view;

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use as_branch::AsBranch;
pub use attempt::Spending;
pub use branch_step::{BranchEvent, BranchesFault, BranchesOutcome};
pub use branches::{Branch, BranchEnd, BranchNumber, Branches, Effort, Listing, Spent};
pub use earlier_work::{Predecessor, UnreviewedWork};
pub use edits::RerunEstimate;
pub use fact::{Fact, ImageCause, Pause, Service, SideSpend, Tracking, WorkspaceFact};
pub use history::History;
pub use images::RewindPlan;
pub use import::import;
pub use io::*;
pub use leases::Lease;
pub use names::{BadName, Named};
pub use options::{OnEdit, Options};
pub use preview::OpeningJob;
#[cfg(feature = "cluster")]
pub use recalled::Recalled;
pub use replaying::RecordedChecks;
pub use repository::CommitJob;
pub use restart::{NeededService, Preparation};
pub use resume::nothing_to_do;
pub use sample::Sample;
pub use view::Viewpoint;

use crate::hank::plan::Plan;
use crate::protocol::{
    ClientId, CodonId, EventBody, FileAccess, IdleReason, Request, RunId, RunOutcome,
    StartingConditions, StateFile, Time, timed_id,
};
use active_attempt::{ActiveAttempt, StartMode};
use as_branch::LastFault;
use delivery::{AfterDelivery, OutputDirectoryState};
use fact::{AboutRun, AttemptId, AttemptStep, Position, Slot};
use finalization::Finalization;
use repository::GitBranchState;
use rollback::Rollback;
use route::Route;
use shutdown::Shutdown;

/// How long a run that should need nobody waits for a client that could steer it.
const UNATTENDED_GRACE: Duration = Duration::from_secs(10);
const WAITING_FOR_COMMANDS: &str = "Server ready. Waiting for commands (autostart disabled).";

pub struct Engine {
    route: Route,
    /// Of the plan's parameters, if it has any. Every attempt is compared with it.
    params_digest: Option<String>,
    options: Options,
    history: History,
    activity: Activity,
    shutdown: Option<Shutdown>,
    outcome: Option<RunOutcome>,
    directory: OutputDirectoryState,
    git_branch: GitBranchState,
    /// See [`Input::DataChange`].
    data_change: Option<PathBuf>,
    /// How many runs earlier processes made.
    earlier_runs: usize,
    /// The id of the first attempt that this process starts.
    first_own_attempt: AttemptId,
    /// Whether the execution had no step left when this process started.
    began_finished: bool,
    /// Whether each connected client may send commands that change the run.
    clients: HashMap<ClientId, bool>,
    /// Commands that came while a codon was being wrapped up.
    deferred: VecDeque<Request>,
    /// The log names that this run has used, in lower case for file systems that ignore case.
    log_names: HashSet<String>,
    recent_file: Option<FileAccess>,
    unpriced: unpriced::Unpriced,
    lease: Lease,
    last_fault: LastFault,
    rng: fastrand::Rng,
    started: Time,
    now: Time,
    effects: Vec<Effect>,
}

enum Activity {
    /// Waiting for a command. `since` restarts whenever a client that could send one leaves.
    Idle {
        since: Time,
    },
    /// The conditions of `step` are being checked. It is the slot's codon, or a loop that it begins.
    Deciding {
        slot: Slot,
        step: CodonId,
    },
    AwaitingApproval {
        slot: Slot,
        start_mode: StartMode,
    },
    Attempt(Box<ActiveAttempt>),
    Finalization(Finalization),
    /// Delivering the outputs of earlier attempts, or making the branch.
    CatchingUp {
        after: OutputDirectoryState,
        then: AfterDelivery,
    },
    RetryWait {
        failed: AttemptId,
        until: Time,
    },
    RollingBack(Rollback),
    Exited,
}

impl Engine {
    pub fn new(plan: Arc<Plan>, history: History, options: Options, now: Time) -> Self {
        Self {
            params_digest: plan.params.digest(),
            route: Route::new(plan),
            rng: fastrand::Rng::with_seed(options.seed),
            lease: options.lease,
            last_fault: LastFault::default(),
            options,
            earlier_runs: history.runs.len(),
            first_own_attempt: AttemptId(history.attempts.len()),
            began_finished: false,
            history,
            activity: Activity::Idle { since: now },
            shutdown: None,
            outcome: None,
            directory: OutputDirectoryState::Unchecked,
            git_branch: GitBranchState::Unchecked,
            data_change: None,
            clients: HashMap::new(),
            deferred: VecDeque::new(),
            log_names: HashSet::new(),
            recent_file: None,
            unpriced: Default::default(),
            started: now,
            now,
            effects: Vec::new(),
        }
    }

    /// The first input is [`Input::Start`].
    pub fn handle(&mut self, input: Input, now: Time) -> Vec<Effect> {
        self.now = now;
        match input {
            Input::SpentAfterRun(spend) => self.spent_after_run(spend),
            Input::RuntimeFailed(error) => self.runtime_failed(error),
            Input::Workspace(fact) => self.record(Fact::Workspace(fact)),
            #[cfg(feature = "cluster")]
            Input::BranchRecalled(folder, model, spend) => {
                self.book_recalled(&folder, model, spend)
            }
            _ if matches!(self.activity, Activity::Exited) => {}
            Input::Start => self.resume(),
            Input::Tick => self.tick(),
            Input::Frozen(span) => self.discount_frozen_time(span),
            Input::Signal(number) => self.signalled(number),
            Input::Joined { client, can_write } => self.joined(client, can_write),
            Input::Left { client } => self.left(&client),
            Input::Request(request) => self.command(request),
            Input::FileChanged(path) => {
                self.recent_file = Some(FileAccess { path, timestamp: now })
            }
            Input::DataChange(name) => self.note_data_change(name),
            Input::OutputsPlaced(placed) => self.outputs_placed(placed),
            Input::Agent(agent_event) => self.agent_event(agent_event),
            Input::Branch(event) => self.branch_event(event),
            Input::Lease(lease) => self.lease_changed(lease),
            Input::ParentStops if self.shutdown.is_some() => {}
            Input::ParentStops => self.shut_down(Exit::StoppedByClient),
            Input::SpentBeside(spend) => self.spent_beside(spend),
            Input::Done(done) => self.job_done(done),
        }
        self.run_deferred();
        std::mem::take(&mut self.effects)
    }

    /// When the engine wants its next [`Input::Tick`].
    pub fn next_wake(&self) -> Option<Time> {
        if let Some(shutdown) = &self.shutdown {
            return Some(shutdown.deadline);
        }
        match &self.activity {
            Activity::Idle { since } => self.has_no_controller().then(|| *since + UNATTENDED_GRACE),
            Activity::Attempt(active) => active.deadline(),
            Activity::RetryWait { until, .. } => Some(*until),
            Activity::Deciding { .. }
            | Activity::AwaitingApproval { .. }
            | Activity::Finalization(_)
            | Activity::CatchingUp { .. }
            | Activity::RollingBack(_)
            | Activity::Exited => None,
        }
    }

    /// Whether nothing will happen until a client asks for it.
    fn is_idle(&self) -> bool {
        matches!(self.activity, Activity::Idle { .. })
    }

    pub fn is_idle_or_exited(&self) -> bool {
        matches!(self.activity, Activity::Idle { .. } | Activity::Exited)
    }

    /// False during the recovery that precedes the first run of this process.
    pub fn accepts_clients(&self) -> bool {
        self.history.current_run().is_some()
    }

    pub fn run_is_closed(&self) -> bool {
        self.history.current_run().is_none()
    }

    pub fn state_file(&self) -> StateFile {
        projection::state_file(&self.history, &self.route, &self.options.execution)
    }

    fn tick(&mut self) {
        if self.next_wake().is_none_or(|wake| self.now < wake) {
            return;
        }
        match self.activity {
            _ if self.shutdown.is_some() => self.shutdown_deadline_passed(),
            Activity::Idle { .. } => self.give_up_waiting(),
            Activity::RetryWait { failed, .. } => self.retry(failed),
            _ => self.time_ran_out(),
        }
    }

    /// Time in which the process did not run counts against no limit.
    fn discount_frozen_time(&mut self, span: Duration) {
        if self.history.runs.len() > self.earlier_runs && self.history.current_run().is_some() {
            self.record(Fact::Frozen(span));
        }
        self.shutdown.iter_mut().for_each(|shutdown| shutdown.deadline = shutdown.deadline + span);
        match &mut self.activity {
            Activity::Idle { since } => *since = *since + span,
            Activity::Attempt(active) => active.limits.postpone(span),
            _ => {}
        }
    }

    fn job_done(&mut self, done: Done) {
        match self.take_activity() {
            Activity::Attempt(active) => self.attempt_job_done(active, done),
            Activity::AwaitingApproval { slot, start_mode }
                if let Done::Approval(resolution) = done =>
            {
                self.approval_resolved(slot, start_mode, resolution)
            }
            Activity::Deciding { slot, step } if let Done::Decision(answer) = done => {
                self.decided(slot, step, answer)
            }
            Activity::Finalization(finalization) => self.finalization_job_done(finalization, done),
            Activity::CatchingUp { then, .. } if let Done::Branch(result) = done => {
                self.git_branch_done(then, result)
            }
            Activity::CatchingUp { after, then } => self.caught_up(after, then, done),
            Activity::RollingBack(rollback) => self.rollback_job_done(rollback, done),
            _ => unreachable!("{done:?} arrived with no job running"),
        }
    }

    fn joined(&mut self, client: ClientId, can_write: bool) {
        self.clients.insert(client, can_write);
        if !self.options.autostart && self.is_idle() && self.shutdown.is_none() {
            self.announce_idle(IdleReason::Startup, WAITING_FOR_COMMANDS);
        }
    }

    fn left(&mut self, client: &ClientId) {
        if let (Some(true), Activity::Idle { since }) =
            (self.clients.remove(client), &mut self.activity)
        {
            *since = self.now;
        }
        self.exit_if_no_client_is_left();
    }

    fn has_no_controller(&self) -> bool {
        self.options.autostart && !self.clients.values().any(|&can_write| can_write)
    }

    /// Leaves the engine idle, which it stays unless the caller starts something.
    fn take_activity(&mut self) -> Activity {
        std::mem::replace(&mut self.activity, Activity::Idle { since: self.now })
    }

    fn next_slot(&self) -> Option<Slot> {
        self.route.next(&self.history)
    }

    fn open_run(&mut self, conditions: StartingConditions, position: Position) {
        let run = RunId::from(timed_id(self.now, 5, &mut self.rng));
        self.log_names.clear();
        // A further run in one process follows a rollback or a redo.
        self.mark_outputs_stale();
        let budget = &self.route.plan.budget;
        let about = AboutRun {
            name: self.options.hank_name.clone(),
            max_dollars: budget.dollars,
            max_seconds: budget.time.map(|time| time.as_secs_f64()),
        };
        self.record(Fact::RunStarted { run, pid: self.options.pid, conditions, position, about });
    }

    fn record(&mut self, fact: Fact) {
        self.history
            .apply(self.now, &fact)
            .expect("the engine records only facts that fit its history");
        let transition = self.history.transition(&fact, &self.options.execution).map(Box::new);
        self.effects.push(Effect::Record(fact, transition));
    }

    fn record_step(&mut self, attempt: AttemptId, step: AttemptStep) {
        self.record(Fact::Attempt { attempt, step });
    }

    fn start_job(&mut self, job: Job) {
        self.effects.push(Effect::Start(job));
    }

    fn emit(&mut self, event: EventBody) {
        self.effects.push(Effect::Emit(event));
    }

    fn info(&mut self, message: impl Into<String>) {
        self.emit(EventBody::info(message));
    }

    /// An `info` event that a person at the terminal should see too.
    fn notice(&mut self, message: impl Into<String>) {
        let message = message.into();
        self.info(message.clone());
        self.effects.push(Effect::Tell(message));
    }

    fn announce_idle(&mut self, reason: IdleReason, message: impl Into<String>) {
        self.emit(EventBody::ServerIdle { reason, message: message.into() });
    }
}
