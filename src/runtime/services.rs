//! Services: the processes that rigs leave running. They end with the runtime and when the
//! workspace is rewound, and are restarted before the next step that may need them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::slice;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};

use super::images::restore_notices;
use super::job_runner::JobRunner;
use super::message::Message;
use super::service_files::OwnFiles;
use crate::engine::{ImageCause, NeededService, Service, Task, WorkspaceFact};
use crate::hank::plan::{RigAction, RigStep, ShellCommand};
use crate::support::process::{Supervisor, Survivors};
use crate::support::shell;
use crate::workspace::{self, Rig, RigOutcome};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);
/// A service that was never seen to listen is ready once it has been idle at this many polls in a row.
const IDLE_POLLS: u32 = 6;
const POLLS_UNTIL_IDLE: u32 = 200;
const POLLS_UNTIL_LISTENING: u32 = 2400;

/// The background processes that this process has started. A child is known by the supervisor's
/// number for it.
pub struct BackgroundProcesses {
    /// The first child that a job may have started.
    first: u64,
    /// For each image, the first child that was started after it.
    first_after: HashMap<usize, u64>,
    running: BTreeMap<u64, Running>,
    /// Those that ended by themselves or were stopped by a step, and so stay down.
    ended: HashSet<Service>,
    is_watched: bool,
}

struct Running {
    service: Service,
    listens: bool,
}

impl BackgroundProcesses {
    pub fn new(supervisor: &Supervisor) -> Self {
        Self {
            first: supervisor.spawned(),
            first_after: HashMap::new(),
            running: BTreeMap::new(),
            ended: HashSet::new(),
            is_watched: false,
        }
    }

    pub fn note_image(&mut self, number: usize, supervisor: &Supervisor) {
        self.first_after.insert(number, supervisor.spawned());
    }

    pub fn has_services(&self) -> bool {
        !self.running.is_empty()
    }

    fn knows(&self, service: &Service) -> bool {
        self.ended.contains(service) || self.running.values().any(|it| it.service == *service)
    }
}

impl JobRunner {
    /// Runs `rig`, and records which of its commands left something running.
    pub(super) async fn recording_services<T>(
        &self,
        task: &Task,
        rig: impl Future<Output = T>,
    ) -> T {
        let first = self.context.supervisor.spawned();
        let outcome = rig.await;
        // Each command is one child, and nothing else starts any while a rig runs.
        let children = first..self.context.supervisor.spawned();
        let mut left = self.survivors_of(children.clone()).await;
        for (child, (step, command)) in children.zip(commands(task)) {
            if let Some(survivors) = left.remove(&child) {
                let service = Service::new(task.id.clone(), step, &command.run, survivors.jobs());
                self.record(WorkspaceFact::ServiceStarted(service.clone())).await;
                self.watch(child, service);
            }
        }
        outcome
    }

    /// Records which services have begun to listen, and which have ended.
    pub(super) async fn record_service_states(&self) {
        let changes = self.service_changes().await;
        self.record_service_changes(changes).await;
    }

    /// Ends whatever rigs and agents have started since that image was taken. With `None`, ends
    /// everything.
    pub(super) async fn end_background(&self, image: Option<usize>) {
        let first = {
            let mut background = self.background.lock();
            let first = image.and_then(|number| background.first_after.get(&number).copied());
            let first = first.unwrap_or(background.first);
            background.running.split_off(&first);
            background.ended.clear();
            first
        };
        self.context.supervisor.end(first..self.context.supervisor.spawned()).await;
    }

    pub(super) async fn end_services(&self) {
        let running = std::mem::take(&mut self.background.lock().running);
        for child in running.into_keys().rev() {
            self.context.supervisor.end(child..child + 1).await;
        }
    }

    pub(super) async fn restart_services(
        &self,
        services: Vec<NeededService>,
    ) -> anyhow::Result<()> {
        for NeededService { service, task, listens } in services {
            if self.background.lock().knows(&service) || self.stop.now.is_cancelled() {
                continue;
            }
            let codon = &service.codon;
            let step = task
                .as_ref()
                .and_then(|task| commands(task).find(|(_, command)| service.runs(&command.run)));
            let Some((task, (index, command))) = task.as_ref().zip(step) else {
                let line =
                    format!("The hank no longer has the step of {codon} that ran a service.");
                self.send(Message::Tell(line)).await;
                self.record(WorkspaceFact::ServiceEnded(service)).await;
                continue;
            };
            let step = format!("step {} of the rig of {codon}", index + 1);
            self.send(Message::Tell(format!("Starting again what {step} left running."))).await;
            self.repair_data().await?;
            let launch = Launch { task, step: &task.codon.rig[index], command, listens };
            if let Err(error) =
                self.undoing_file_changes(self.start_again(&launch, &service)).await?
            {
                // After an idle image, a person's fixes count as edits and survive a rewind.
                let image = self.take_image().await?;
                self.record(WorkspaceFact::Imaged(image, ImageCause::idle())).await;
                self.barrier().await;
                bail!(
                    "The service of {step} did not start again: {error}. Mend the cause and resume, \
                     or run the whole rig anew with --from {}",
                    crate::support::text::shell_word(&**codon)
                );
            }
        }
        Ok(())
    }

    /// Undoes what `work` changes in the workspace, apart from the services' own files.
    async fn undoing_file_changes<T>(&self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let (image, began) = (self.take_image().await?, SystemTime::now());
        self.record(WorkspaceFact::RestorePending(image.clone())).await;
        self.barrier().await;
        let outcome = work.await;
        let children = self.background.lock().first..self.context.supervisor.spawned();
        let survivors = self.survivors_of(children).await;
        let put_back = self.blocking(move |runner| {
            let workspace = runner.context.layout.workspace();
            let own = OwnFiles::of(survivors.values(), workspace.canonicalize()?, began);
            runner.checkpoints().restore_image(&image, |path, size| own.includes(path, size))
        });
        let put_back =
            put_back.await.context("Cannot put the files back after a service's start")?;
        for line in Vec::from_iter(restore_notices(&put_back)) {
            self.send(Message::Tell(line)).await;
        }
        self.record(WorkspaceFact::RestoreDone).await;
        self.barrier().await;
        Ok(outcome)
    }

    /// Tries only the part of the command that starts background jobs, so that its other effects
    /// are not repeated. Runs the whole command if it has no such part, or if that part is not
    /// enough.
    async fn start_again(&self, launch: &Launch<'_>, service: &Service) -> anyhow::Result<()> {
        let whole = &launch.command.run;
        let part = shell::launches_only(whole).filter(|part| part != whole);
        for run in part.iter().chain([whole]) {
            let child = self.context.supervisor.spawned();
            let outcome = self.run_step(launch, run).await;
            let jobs = self.await_ready(child, launch.listens).await;
            match outcome {
                _ if self.stop.now.is_cancelled() => {
                    self.context.supervisor.end(child..child + 1).await;
                    break;
                }
                RigOutcome::Done if jobs >= service.jobs || run == whole && jobs > 0 => {
                    self.watch(child, service.clone());
                    break;
                }
                _ if run != whole => self.context.supervisor.end(child..child + 1).await,
                RigOutcome::Failed(fault) => bail!(fault.cause),
                _ if launch.listens && !launch.step.allow_failure => {
                    bail!("it ended before it listened")
                }
                // It was a job that ends by itself.
                _ => {
                    self.background.lock().ended.insert(service.clone());
                    self.record(WorkspaceFact::ServiceEnded(service.clone())).await;
                }
            }
        }
        Ok(())
    }

    async fn run_step(&self, launch: &Launch<'_>, run: &str) -> RigOutcome {
        let command = ShellCommand { run: run.into(), ..launch.command.clone() };
        let step = RigStep { action: RigAction::Command(command), ..launch.step.clone() };
        let rig = Rig {
            codon_name: &launch.task.codon.name,
            steps: slice::from_ref(&step),
            hank_dir: &self.context.hank_dir,
            ignore_failures: self.settings.ignore_rig_failures,
        };
        // Clients hear nothing of it, since they would take it for the rig.
        let (mut context, _) = self.command_context(launch.task, "services");
        context.sandbox = context.sandbox.for_rig();
        workspace::run_rig(rig, &context).await
    }

    /// Returns how many jobs the child has left.
    async fn await_ready(&self, child: u64, listens: bool) -> usize {
        let (mut jobs, mut idle) = (0, 0);
        for _ in 0..if listens { POLLS_UNTIL_LISTENING } else { POLLS_UNTIL_IDLE } {
            let look = self.blocking(move |runner| {
                let left = runner.context.supervisor.survivors(child..child + 1).remove(&child)?;
                Some((left.jobs(), left.is_busy() || listens && !left.listen()))
            });
            let Some((count, is_starting)) = look.await else { return 0 };
            (jobs, idle) = (count, if is_starting { 0 } else { idle + 1 });
            if idle == IDLE_POLLS || self.stop.now.is_cancelled() {
                break;
            }
            crate::support::clock::sleep(POLL).await;
        }
        jobs
    }

    async fn survivors_of(&self, children: Range<u64>) -> BTreeMap<u64, Survivors> {
        self.blocking(|runner| runner.context.supervisor.survivors(children)).await
    }

    fn watch(&self, child: u64, service: Service) {
        let mut background = self.background.lock();
        background.ended.remove(&service);
        background.running.insert(child, Running { service, listens: false });
        if std::mem::replace(&mut background.is_watched, true) {
            return;
        }
        let runner = self.clone();
        tokio::spawn(async move {
            loop {
                let changes = runner.service_changes().await;
                let (ended, listening) =
                    changes.into_iter().partition(|it| it.1 == ServiceChange::Ended);
                runner.record_service_changes(listening).await;
                // A machine that shuts down ends services just before the run. The delay keeps
                // those from being recorded as ended.
                crate::support::clock::sleep(WATCH_INTERVAL).await;
                runner.record_service_changes(ended).await;
            }
        });
    }

    async fn service_changes(&self) -> Vec<(u64, ServiceChange)> {
        let known: Vec<_> =
            self.background.lock().running.iter().map(|(child, it)| (*child, it.listens)).collect();
        let Some(&(first, _)) = known.first() else { return Vec::new() };
        self.blocking(move |runner| {
            let supervisor = &runner.context.supervisor;
            let left = supervisor.survivors(first..supervisor.spawned());
            let change = |(child, listens): (u64, bool)| match left.get(&child) {
                None => Some((child, ServiceChange::Ended)),
                Some(survivors) => {
                    (!listens && survivors.listen()).then_some((child, ServiceChange::Listens))
                }
            };
            known.into_iter().filter_map(change).collect()
        })
        .await
    }

    /// Passes over a service that a rewind has ended meanwhile.
    async fn record_service_changes(&self, changes: Vec<(u64, ServiceChange)>) {
        for (child, change) in changes {
            let fact = {
                let background = &mut *self.background.lock();
                let Some(running) = background.running.get_mut(&child) else { continue };
                let service = running.service.clone();
                if change == ServiceChange::Listens {
                    running.listens = true;
                    WorkspaceFact::ServiceListens(service)
                } else {
                    background.running.remove(&child);
                    background.ended.insert(service.clone());
                    WorkspaceFact::ServiceEnded(service)
                }
            };
            self.record(fact).await;
        }
    }
}

#[derive(PartialEq)]
enum ServiceChange {
    Listens,
    Ended,
}

struct Launch<'a> {
    task: &'a Task,
    step: &'a RigStep,
    command: &'a ShellCommand,
    listens: bool,
}

/// The rig's commands, each with its index in the rig.
fn commands(task: &Task) -> impl Iterator<Item = (usize, &ShellCommand)> {
    task.codon.rig.iter().enumerate().filter_map(|(index, step)| match &step.action {
        RigAction::Command(command) => Some((index, command)),
        RigAction::Copy { .. } => None,
    })
}
