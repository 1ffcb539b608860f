//! Commands from clients.

use super::active_attempt::{Interrupt, StartMode};
use super::rollback::Requester;
use super::{Activity, Effect, Engine, Exit, Fact, projection};
use crate::protocol::{
    CodonId, Command, ContinuationReason, ErrorCode, ErrorData, EventBody, Request, RunId,
    RunSource, Severity, StartingConditions, Targets,
};

const MAX_DEFERRED: usize = 32;

pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

impl Engine {
    pub(super) fn command(&mut self, request: Request) {
        let starts_something = matches!(
            request.command,
            Command::Start { .. } | Command::Next | Command::Redo | Command::Rollback { .. }
        );
        // A client that has seen `codon.completed`, or has stopped the codon, expects the engine to
        // be idle. So its command waits instead of being refused.
        if starts_something && self.is_wrapping_up() && self.deferred.len() < MAX_DEFERRED {
            self.deferred.push_back(request);
        } else if let Err(refusal) = self.execute_command(&request) {
            self.refuse(&request, refusal);
        }
    }

    pub(super) fn run_deferred(&mut self) {
        while !self.is_wrapping_up()
            && !matches!(self.activity, Activity::Exited)
            && let Some(request) = self.deferred.pop_front()
        {
            self.command(request);
        }
    }

    pub(super) fn refuse(&mut self, request: &Request, Refusal { code, message }: Refusal) {
        let context = match (code, &request.command) {
            (ErrorCode::RollbackInProgress | ErrorCode::ShuttingDown, command) => {
                Some(format!("Attempted command: {}", command.name()))
            }
            (_, Command::Start { .. }) => Some("startCodon".into()),
            (_, Command::Next) => Some("startNextCodon".into()),
            (_, Command::Skip) => Some("skipCurrentCodon".into()),
            (_, Command::Redo) => Some("redoCurrentCodon".into()),
            _ => None,
        };
        let error = ErrorData {
            message,
            fatal: false,
            severity: Some(Severity::Operation),
            codon: self.running_codon(),
            context,
            code: Some(code),
            command_id: Some(request.id.clone()),
        };
        self.effects.push(Effect::Reply(request.client.clone(), EventBody::Error(error)));
    }

    pub(super) fn interrupt(&mut self, interrupt: Interrupt) {
        if let Activity::Attempt(active) = &mut self.activity
            && !active.is_decided()
        {
            active.interrupt = active.interrupt.take().max(Some(interrupt));
        }
        self.effects.push(Effect::StopJob);
    }

    fn is_wrapping_up(&self) -> bool {
        self.shutdown.is_none()
            && match &self.activity {
                Activity::Attempt(active) => active.is_ending(),
                Activity::Finalization(_) | Activity::CatchingUp { .. } => true,
                _ => false,
            }
    }

    fn running_codon(&self) -> Option<CodonId> {
        match &self.activity {
            Activity::Attempt(active) => Some(active.task.id.clone()),
            Activity::RetryWait { failed, .. } => Some(self.history[*failed].codon_id()),
            _ => None,
        }
    }

    pub(super) fn targets(&self) -> Targets {
        let head = || self.history.head().map(|head| head.codon_id());
        let say = self.addressee().ok().filter(|_| self.shutdown.is_none() && !self.options.replay);
        let none = Targets { say, ..Targets::default() };
        match &self.activity {
            _ if self.shutdown.is_some() => none,
            Activity::Idle { .. } => Targets { next: self.next_codon(), redo: head(), ..none },
            Activity::Attempt(active) => Targets {
                skip: self.running_codon().filter(|_| !active.is_ending()),
                stop: self.running_codon().filter(|_| !active.is_decided()),
                ..none
            },
            Activity::RetryWait { .. } => {
                Targets { skip: self.running_codon(), stop: self.running_codon(), ..none }
            }
            Activity::Deciding { slot, .. } => Targets { stop: Some(slot.id()), ..none },
            Activity::Finalization(_) | Activity::CatchingUp { .. } => {
                Targets { stop: head(), ..none }
            }
            Activity::AwaitingApproval { .. } | Activity::RollingBack(_) | Activity::Exited => none,
        }
    }

    fn refusal_if_stale(&self, request: &Request) -> Option<Refusal> {
        let meant = request.if_codon.as_ref()?;
        let message = format!(
            "That was meant for codon {meant}, and the run has moved on. Nothing was done."
        );
        (self.targets().of(&request.command) != Some(meant))
            .then(|| Refusal::new(ErrorCode::StaleCommand, message))
    }

    fn execute_command(&mut self, request: &Request) -> Result<(), Refusal> {
        let forced = || Exit::Failed("A client forced the shutdown".into());
        let busy = |message: &str| Err(Refusal::new(ErrorCode::CodonRunning, message));
        match &request.command {
            Command::Shutdown { .. } => self.request_shutdown(Exit::StoppedByClient, forced()),
            Command::ForceShutdown { .. } => self.exit(forced()),
            Command::ListCheckpoints { run } => self.list_checkpoints(request, run.as_ref())?,
            // The runtime handles answers to open questions, so this one matches none.
            Command::Answer { request, .. } => {
                return Err(Refusal::new(
                    ErrorCode::RequestNotFound,
                    format!("No question {request} is open"),
                ));
            }
            Command::PlanStatus => self.report_status(request),
            // A finished execution is started in order to roll it back.
            Command::Rollback { .. }
                if let Some(waiting) = self
                    .shutdown
                    .take_if(|it| it.only_clients_are_left && it.exit == Exit::NothingToDo) =>
            {
                return self
                    .execute_command(request)
                    .inspect_err(|_| self.shutdown = Some(waiting));
            }
            _ if self.shutdown.is_some() => {
                let message =
                    "Cannot execute state-modifying commands while the server is shutting down";
                return Err(Refusal::new(ErrorCode::ShuttingDown, message));
            }
            _ if matches!(self.activity, Activity::RollingBack(_)) => {
                let message =
                    "Cannot execute state-modifying commands while rollback is in progress";
                return Err(Refusal::new(ErrorCode::RollbackInProgress, message));
            }
            _ if let Some(refusal) = self.refusal_if_stale(request) => return Err(refusal),
            // The runtime hands it to the branches while any are running.
            Command::Say { branch: Some(_), .. } => {
                return Err(Refusal::new(ErrorCode::NoCodonRunning, "No branch is running"));
            }
            Command::Say { text, message_id, .. } => {
                self.say(request, text, message_id.as_deref())?
            }
            Command::Skip => self.skip()?,
            Command::ForceStop { reason } => {
                self.force_stop(reason.as_deref().unwrap_or("user request"))?
            }
            Command::Start { codon, skip_rig } => self.start_codon(codon, *skip_rig)?,
            Command::Next if !self.is_idle() => {
                return busy("Cannot start next codon while current codon is running");
            }
            Command::Next if !self.has_next_step() => {
                return Err(Refusal::new(ErrorCode::NoMoreCodons, "No more codons to run"));
            }
            Command::Next => self.advance(),
            Command::Redo if !self.is_idle() => return busy("Cannot redo while codon is running"),
            Command::Redo => {
                let nothing =
                    || Refusal::new(ErrorCode::NothingToRedo, "No codon has been run yet to redo.");
                self.start_codon(&self.history.head().ok_or_else(nothing)?.codon_id(), false)?;
            }
            Command::Rollback { .. } if !self.is_idle() => {
                return busy(
                    "Cannot rollback while codon is running. Use 'codon.forceStop' first.",
                );
            }
            Command::Rollback { target, auto_restart } => {
                let destination = self.destination_of(target)?;
                self.roll_back(
                    destination,
                    Requester::Client { request: request.clone(), restart: *auto_restart },
                );
            }
        }
        Ok(())
    }

    fn skip(&mut self) -> Result<(), Refusal> {
        match &self.activity {
            Activity::Attempt(active) if !active.is_ending() => self.interrupt(Interrupt::Skip),
            &Activity::RetryWait { failed, .. } => {
                // A skipped attempt is how clients learn of a skip, so the retry starts and ends at once.
                self.take_activity();
                self.start_attempt(
                    self.history[failed].slot().clone(),
                    StartMode::Skipping(failed),
                );
            }
            _ => {
                return Err(Refusal::new(
                    ErrorCode::NoCodonRunning,
                    "No codon is currently running",
                ));
            }
        }
        Ok(())
    }

    fn force_stop(&mut self, reason: &str) -> Result<(), Refusal> {
        match &self.activity {
            Activity::Attempt(active) if !active.is_decided() => {
                self.interrupt(Interrupt::ForceStop(reason.to_owned()));
            }
            // Only a command of the hank can be slow here.
            Activity::Deciding { .. } | Activity::Finalization(_) | Activity::CatchingUp { .. } => {
                self.effects.push(Effect::StopJob)
            }
            &Activity::RetryWait { failed, .. } => {
                self.take_activity();
                self.info(format!("Codon {} force stopped", self.history[failed].codon_id()));
            }
            _ => return Err(Refusal::new(ErrorCode::NoCodonRunning, "No running codon to stop")),
        }
        Ok(())
    }

    fn start_codon(&mut self, id: &CodonId, skip_rig: bool) -> Result<(), Refusal> {
        let slot = (self.route.slots(&self.history).into_iter().find(|slot| slot.id() == *id))
            .ok_or_else(|| Refusal::new(ErrorCode::UnknownCodon, format!("Unknown codon: {id}")))?;
        if !self.is_idle() {
            let running = self.running_codon().unwrap_or_else(|| id.clone());
            return Err(Refusal::new(
                ErrorCode::CodonRunning,
                format!("Codon already running: {running}"),
            ));
        }
        if let Some(run) = self.history.current_run()
            && self.history.of_current_run().any(|attempt| attempt.slot().is(&slot))
        {
            let source =
                RunSource { run_id: run.id.clone(), after_codon: None, checkpoint_sha: "".into() };
            self.record(Fact::RunCompleted);
            let conditions = StartingConditions::Continuation {
                source,
                reason: Some(ContinuationReason::Retry),
            };
            self.open_run(conditions, self.history.position.clone());
        }
        self.start_attempt(slot, if skip_rig { StartMode::WithoutRig } else { StartMode::Plain });
        Ok(())
    }

    fn list_checkpoints(
        &mut self,
        request: &Request,
        asked: Option<&RunId>,
    ) -> Result<(), Refusal> {
        let run = match asked {
            Some(id) => self
                .history
                .runs
                .iter()
                .find(|run| run.id == *id)
                .ok_or_else(|| format!("Run {id} not found")),
            None => self.history.current_run().ok_or_else(|| "No active run".to_owned()),
        };
        let run = run.map_err(|message| Refusal::new(ErrorCode::RunNotFound, message))?;
        let event = EventBody::CheckpointList {
            run_id: run.id.clone(),
            current_branch: run.id.branch(),
            checkpoints: projection::checkpoints(&self.history, asked),
            command_id: request.id.clone(),
        };
        self.effects.push(Effect::Reply(request.client.clone(), event));
        Ok(())
    }
}
