//! The process of one branch: it takes an order, runs it as an execution, and reports how it ended.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::link::{Parent, send};
use super::messages::{FromBranch, Order, Report, ToBranch, VERSION};
use super::moving::{MovedFiles, earlier_workspaces};
use super::publishing::{Outbox, Publisher};
use super::seeding::{own_data, seeded, unpack_parcels};
use crate::engine::{AsBranch, BranchEnd, Exit, OnEdit, Pause, Spent};
use crate::hank::config::{Machine, ParamSources, Stage};
use crate::hank::plan::{self, BranchHank, Globs, Loaded, OnBranchExceeded, steps_digest};
use crate::protocol::{ClientId, Event, RunState, Sha};
use crate::runtime::start::run_as_branch;
use crate::runtime::{
    Clients, Ended, EventSink, Frontend, Ports, Ready, RunSpec, StopRequests, server_log,
};
use crate::store::parcel::Base;
use crate::store::{Answer, Dialog, Execution, Layout, remove_tree};
use crate::support::durable::replace_file;
use crate::support::fault_point::fault_point;
use crate::support::{allocator, clock, secrets};
use crate::workspace::Relocation;
use crate::workspace::checkpoint::Checkpoints;

/// The first argument of a branch's process. The second is the version of the protocol.
pub const BRANCH_FLAG: &str = "--run-branch";

const SIGNAL_DELAY: Duration = Duration::from_millis(100);

/// Where on this machine a branch runs. It comes on the line before the order.
#[derive(Serialize, Deserialize)]
pub struct Placement {
    pub spec: RunSpec,
    /// Of the whole run's server.
    pub port: u16,
    /// Set on a worker.
    pub outbox: Option<Outbox>,
}

/// Stored once a branch has completed, after which it never runs again.
#[derive(Serialize, Deserialize)]
struct Finished {
    model: String,
    total: Spent,
    report: Report,
}

/// The values that this branch's item gives a called hank do not fit it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadArguments(String);

/// `signals` catches the signals that ask a process to stop.
pub fn run_branch(version: &str, machine: Machine<'_>, signals: fn() -> io::Result<StopRequests>) {
    // Many branches run at once, and a heap for each thread of each costs memory and page faults.
    allocator::use_one_heap();
    let report = take_order(version, machine, signals).unwrap_or_else(failure);
    fault_point("branch.report");
    send(&FromBranch::Ended(report));
}

fn failure(error: anyhow::Error) -> Report {
    // The parent has checked all that is the same for every branch.
    let is_general = !error.is::<BadArguments>();
    let error = crate::runtime::NotStarted::from(error).to_string();
    Report::of(BranchEnd::Failed { error, is_general })
}

fn take_order(
    version: &str,
    machine: Machine<'_>,
    signals: fn() -> io::Result<StopRequests>,
) -> anyhow::Result<Report> {
    ensure!(
        version == VERSION.to_string(),
        "Hankweave was replaced by another version during the run. Resume the run"
    );
    let (placement, order): (Placement, Order) = (read_line()?, read_line()?);
    let parent = Arc::new(Parent::connect(&order, placement.port));
    let report = carry_out(&order, placement, &parent, machine, signals).unwrap_or_else(failure);
    let published = match parent.publisher.get() {
        None => Ok(()),
        // A stop must be quick, and nobody will look at the files before it goes on.
        Some(publisher) if report.end == BranchEnd::Stopped => publisher.announce(vec![]).map(drop),
        Some(publisher) => publisher.announce_whole(),
    };
    Ok(match published {
        Ok(()) => report,
        Err(error) => {
            let end = BranchEnd::Failed { error: format!("{error:#}"), is_general: false };
            Report { end, ..report }
        }
    })
}

fn carry_out(
    order: &Order,
    Placement { mut spec, outbox, .. }: Placement,
    parent: &Arc<Parent>,
    machine: Machine<'_>,
    signals: fn() -> io::Result<StopRequests>,
) -> anyhow::Result<Report> {
    let layout = Layout::new(spec.execution.clone().context("A branch needs a directory")?);
    let mut execution = Execution::of_branch(&layout)?;
    if let Some(Finished { model, total, report }) = read_file(&finished_file(&layout))? {
        send(&FromBranch::Spent { model, total });
        let trim = |files: &Sha| Checkpoints::open(&layout)?.trim_to(files);
        return Ok(trimmed(&layout, order, report, trim));
    }

    apply_order(order, &mut spec, &Relocation::new(&order.workspace, layout.workspace()));
    let loaded = load(&spec, machine, &layout)?;
    let steps = steps_digest(&loaded.plan.items[..order.hank.own_steps]);
    let is_confined = loaded.plan.codons().all(|codon| codon.sandbox.is_some());
    let has_moved = unpack_parcels(&layout, order, is_confined)
        .context("Cannot unpack what the branch has done elsewhere")?;
    server_log::start(&layout).context("Cannot open server.log")?;
    let (start, checkpoints) = seeded(&layout, order, spec.data.path(), is_confined)
        .context("Cannot give the branch its files")?;
    let checkpoints = Arc::new(Mutex::new(checkpoints));
    if let Some(outbox) = outbox {
        let base = if has_moved { Base::Previous } else { Base::Seed };
        let publisher = Publisher::new(outbox, &layout, base)?;
        parent.publisher.get_or_init(|| publisher);
    }
    let original = order.fork.as_ref().map(|fork| Layout::new(&fork.execution).workspace());
    let moved_files = MovedFiles::of(&layout, original, is_confined)?;
    parent.moved_files.get_or_init(|| moved_files);
    let own_data = order.inputs.as_ref().map(|_| own_data(&layout, spec.data.path()));
    execution.start_branch(
        &spec.execution_request(machine, Some(&loaded))?,
        &order.data_signature,
        own_data,
    )?;

    let frontend = &mut Unattended { parent: parent.clone(), signals };
    let ports = Ports { machine, dialog: &mut Log, tell: |_| {}, frontend };
    let ended = run_as_branch(
        &spec,
        loaded,
        &mut execution,
        parent.clone(),
        checkpoints.clone(),
        order,
        ports,
    )?;
    let ending = parent.ending();
    let effort = ending.effort;
    if let Some(end) = early_end(&ended, &ending, &order.hank) {
        return Ok(Report { end, effort, steps });
    }
    let workspaces = earlier_workspaces(&layout)?.into_iter().chain([layout.workspace()]);
    let mut checkpoints = checkpoints.lock();
    let mut files = checkpoints.save_returned(&start, &Globs::new(&order.hank.collect)?)?;
    for workspace in workspaces {
        files =
            checkpoints.relocated(&files, &Relocation::new(&workspace, order.workspace.clone()))?;
    }
    let score =
        ending.printed.and_then(|line| line.trim().parse().ok()).filter(|it: &f64| it.is_finite());
    let ((model, total), end) =
        (parent.spent(), BranchEnd::Completed { files, score, reused: false });
    let finished = Finished { model, total, report: Report { end, effort, steps } };
    fault_point("branch.finish");
    replace_file(&finished_file(&layout), &serde_json::to_vec(&finished)?)?;
    Ok(trimmed(&layout, order, finished.report, |files| checkpoints.trim_to(files)))
}

/// Makes the parent's `spec` that of the branch.
fn apply_order(order: &Order, spec: &mut RunSpec, relocation: &Relocation) {
    let (flags, hank) = (&mut spec.settings, &order.hank);
    let (mut recorded, mut arguments) = (order.params.clone(), order.arguments.clone());
    // An item may be an absolute path in the parent's workspace.
    recorded.0.values_mut().for_each(|value| relocation.in_json(value));
    arguments.values_mut().flatten().for_each(|text| relocation.in_text(text));
    flags.params = ParamSources { recorded, arguments, ..Default::default() };
    (flags.branch, flags.callers, flags.comparison) =
        (Some(hank.clone()), hank.callers.clone(), None);
    *flags = flags.clone().for_trial(hank.trial_model.as_deref());
    if let Some(fork) = &order.fork {
        // What came before the fork is the same for every model, and is not run again.
        (spec.from, spec.on_edit) = (Some(fork.codon.clone()), OnEdit::Keep);
    }
}

fn load(spec: &RunSpec, machine: Machine<'_>, layout: &Layout) -> anyhow::Result<Loaded> {
    let inputs = plan::Inputs {
        hank: &spec.hank.file,
        machine,
        flags: &spec.settings,
        access: spec.access(),
    };
    let mut loaded = plan::load(inputs).map_err(|problems| {
        let has_arguments = !spec.settings.params.arguments.is_empty();
        match has_arguments && problems.each().all(|(stage, _)| stage == Stage::Requirements) {
            true => anyhow::Error::from(BadArguments(problems.in_one_line())),
            false => problems.into(),
        }
    })?;
    secrets::remember(
        loaded.secrets.iter().cloned().chain(secrets::in_dotenv_files(spec.data.path())),
    );
    // These are for the whole run to do, not for each branch.
    let settings = &mut loaded.settings;
    (settings.output_directory, settings.autostart, settings.no_online_model_checks) =
        (None, true, true);
    loaded.freeze_prices(&layout.top().prices())?;
    Ok(loaded)
}

/// `None` if the run completed.
fn early_end(ended: &Ended, ending: &AsBranch, hank: &BranchHank) -> Option<BranchEnd> {
    let is_general =
        ending.met_a_general_fault || (ending.met_an_outage && hank.trial_model.is_some());
    let failed = |error: String| BranchEnd::Failed { error, is_general };
    Some(match &ended.exit {
        _ if ended.outcome.state == RunState::Completed => return None,
        Exit::StoppedByClient | Exit::Interrupted { .. } => BranchEnd::Stopped,
        _ if ending.lost_its_lease => BranchEnd::Stopped,
        Exit::Paused(Pause::Limit { codon, message, ceiling: Some(_) }) => {
            let limit = if hank.callers.is_empty() { "the branchBudget" } else { "its own budget" };
            let message = format!("its branch has reached {limit}. {message}");
            match hank.budget.on_exceeded {
                OnBranchExceeded::Fail => {
                    let error = format!("Codon {codon} was stopped: {message}");
                    BranchEnd::Failed { error, is_general: false }
                }
                OnBranchExceeded::Pause => {
                    BranchEnd::Paused(Pause::Limit { codon: codon.clone(), message, ceiling: None })
                }
            }
        }
        Exit::Paused(pause) => BranchEnd::Paused(pause.clone()),
        _ => failed(ended.outcome.reason.clone().unwrap_or_default()),
    })
}

/// Frees the disk that a completed branch no longer needs. A failure costs only that. A trial
/// hands nothing back, so its workspace is its result.
fn trimmed(
    layout: &Layout,
    order: &Order,
    report: Report,
    trim: impl FnOnce(&Sha) -> io::Result<()>,
) -> Report {
    fault_point("branch.trim");
    if order.hank.trial_model.is_none()
        && let BranchEnd::Completed { files, .. } = &report.end
        && let Err(error) = trim(files).and(remove_tree(&layout.data_view()))
    {
        tracing::warn!("Cannot remove the files that the branch did not change: {error}");
    }
    report
}

pub(super) fn finished_file(layout: &Layout) -> PathBuf {
    layout.private().join("finished.json")
}

fn read_line<T: DeserializeOwned>() -> anyhow::Result<T> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    serde_json::from_str(&line).context("Cannot read the branch's order")
}

pub(super) fn read_file<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => serde_json::from_slice(&bytes?).with_context(|| {
            format!("{} is damaged. Delete the branch's folder to run it anew", path.display())
        }),
    }
}

/// A branch has no server and no terminal: its journal and its parent are all who hear of it.
struct Unattended {
    parent: Arc<Parent>,
    signals: fn() -> io::Result<StopRequests>,
}

impl Frontend for Unattended {
    fn stop_requests(&mut self) -> io::Result<StopRequests> {
        let (mut signals, inbox) = ((self.signals)()?, self.parent.inbox.clone());
        tokio::spawn(async move {
            signals.next().await;
            // A parent's death sends a signal too, and must be seen for what it is.
            clock::sleep(SIGNAL_DELAY).await;
            inbox.send(ToBranch::Stop)
        });
        Ok(StopRequests(mpsc::unbounded_channel().1))
    }

    fn connect(&mut self, _: Ready<'_>) -> Clients {
        Clients { events: Box::new(Log), commands: mpsc::channel(1).1, expects_answerer: false }
    }
}

/// Takes what a person would be shown, and keeps the warnings in `server.log`.
struct Log;

impl Dialog for Log {
    fn notice(&mut self, _: &str) {}

    fn warn(&mut self, text: &str) {
        tracing::warn!("{text}");
    }

    fn ask(&mut self, _: &str) -> Answer {
        Answer::Unattended
    }
}

impl EventSink for Log {
    fn publish(&mut self, _: &str, _: Option<&str>) {}

    fn reply(&mut self, _: &ClientId, event: &Event) {
        super::report_news(event, true);
    }

    fn has_clients(&self) -> bool {
        false
    }

    fn run_started(&mut self) {}

    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
