//! The process of one branch: it takes an order, runs it as an execution, and reports how it ended.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::link::{Parent, send};
use super::messages::{FromBranch, Inputs, Order, Report, ToBranch, VERSION};
use crate::engine::{AsBranch, BranchEnd, Exit, Pause, Spent};
use crate::hank::config::Machine;
use crate::hank::plan::{self, Globs, Loaded, OnBranchExceeded, steps_digest};
use crate::protocol::{ClientId, Event, RunState, Sha};
use crate::runtime::start::run_as_branch;
use crate::runtime::{
    Admission, Clients, Ended, EventSink, Frontend, Ports, Ready, RunSpec, StopRequests,
};
use crate::store::{
    Answer, Dialog, Execution, Layout, copy_tree, remove_tree, replace_file, resolve,
};
use crate::support::fault_point::fault_point;
use crate::support::secrets;
use crate::workspace::checkpoint::Checkpoints;

/// The first argument of a branch's process. The second is the version of the protocol.
pub const BRANCH_FLAG: &str = "--run-branch";

/// Where on this machine a branch runs. It comes on the line before the order.
#[derive(Serialize, Deserialize)]
pub struct Placement {
    pub spec: RunSpec,
    /// Of the whole run's server.
    pub port: u16,
}

/// Stored once a branch has completed, after which it never runs again.
#[derive(Serialize, Deserialize)]
struct Finished {
    model: String,
    total: Spent,
    report: Report,
}

/// `signals` catches the signals that ask a process to stop.
pub fn run_branch(version: &str, machine: Machine<'_>, signals: fn() -> io::Result<StopRequests>) {
    let report = take_order(version, machine, signals).unwrap_or_else(|error| {
        let error = crate::runtime::NotStarted::from(error).to_string();
        Report::of(BranchEnd::Failed { error, is_general: true })
    });
    fault_point("branch.report");
    send(&FromBranch::Ended(report));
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
    let (Placement { mut spec, port }, order): (_, Order) = (read_line()?, read_line()?);
    let parent = Arc::new(Parent::connect(order.lease, port));
    let layout = Layout::new(spec.execution.clone().context("A branch needs a directory")?);
    let mut execution = Execution::of_branch(&layout)?;
    if let Some(Finished { model, total, report }) = read_file(&finished_file(&layout))? {
        send(&FromBranch::Spent { model, total });
        return Ok(trimmed(&layout, report));
    }

    spec.settings.branch = Some(order.hank.clone());
    spec.settings.params =
        crate::hank::config::ParamSources { recorded: order.params.clone(), ..Default::default() };
    let loaded = load(&spec, machine, &layout)?;
    let steps = steps_digest(&loaded.plan.items[..order.hank.own_steps]);
    let start =
        seeded(&layout, &order, spec.data.path()).context("Cannot give the branch its files")?;
    let own_data = order.inputs.as_ref().map(|_| own_data(&layout, spec.data.path()));
    execution.start_branch(
        &spec.execution_request(machine, Some(&loaded))?,
        &order.data_signature,
        own_data,
    )?;

    let frontend = &mut Unattended { parent: parent.clone(), signals };
    let ports = Ports { machine, dialog: &mut Log, tell: |_| {}, frontend };
    let ended =
        run_as_branch(&spec, loaded, &mut execution, parent.clone(), &order.data_signature, ports)?;
    let ending = parent.ending();
    let seconds = ending.time.as_secs_f64();
    if let Some(end) = early_end(&ended, &ending, order.hank.budget.on_exceeded) {
        return Ok(Report { end, seconds, steps });
    }
    let files =
        Checkpoints::open(&layout)?.save_returned(&start, &Globs::new(&order.hank.collect)?)?;
    let score =
        ending.printed.and_then(|line| line.trim().parse().ok()).filter(|it: &f64| it.is_finite());
    let ((model, total), end) =
        (parent.spent(), BranchEnd::Completed { files, score, reused: false });
    let finished = Finished { model, total, report: Report { end, seconds, steps } };
    fault_point("branch.finish");
    replace_file(&finished_file(&layout), &serde_json::to_vec(&finished)?)?;
    crate::store::sync_folder(&layout.private())?;
    Ok(trimmed(&layout, finished.report))
}

fn load(spec: &RunSpec, machine: Machine<'_>, layout: &Layout) -> anyhow::Result<Loaded> {
    let inputs = plan::Inputs {
        hank: &spec.hank.file,
        machine,
        flags: &spec.settings,
        access: spec.access(),
    };
    let mut loaded = plan::load(inputs)?;
    secrets::remember(
        loaded.secrets.iter().cloned().chain(secrets::in_dotenv_files(spec.data.path())),
    );
    // These are for the whole run to do, not for each branch.
    let settings = &mut loaded.settings;
    (settings.output_directory, settings.autostart, settings.no_online_model_checks) =
        (None, true, true);
    let top = layout.ancestors().last().context("A branch lies in its parent's directory")?;
    loaded.freeze_prices(&top.prices())?;
    Ok(loaded)
}

/// `None` if the run completed.
fn early_end(
    ended: &Ended,
    ending: &AsBranch,
    at_its_limit: OnBranchExceeded,
) -> Option<BranchEnd> {
    let failed =
        |error: String| BranchEnd::Failed { error, is_general: ending.met_a_general_fault };
    Some(match &ended.exit {
        _ if ended.outcome.state == RunState::Completed => return None,
        Exit::StoppedByClient | Exit::Interrupted { .. } => BranchEnd::Stopped,
        _ if ending.lost_its_lease => BranchEnd::Stopped,
        Exit::Paused(Pause::Limit { codon, message, ceiling: Some(_) }) => {
            let message = format!("its branch has reached the branchBudget. {message}");
            match at_its_limit {
                OnBranchExceeded::Fail => failed(format!("Codon {codon} was stopped: {message}")),
                OnBranchExceeded::Pause => {
                    BranchEnd::Paused(Pause::Limit { codon: codon.clone(), message, ceiling: None })
                }
            }
        }
        Exit::Paused(pause) => BranchEnd::Paused(pause.clone()),
        _ => failed(ended.outcome.reason.clone().unwrap_or_default()),
    })
}

/// Gives a new branch its files. Returns their image.
fn seeded(layout: &Layout, order: &Order, data: &Path) -> anyhow::Result<Sha> {
    let record = layout.private().join("first-image.json");
    if let Some(image) = read_file(&record)? {
        return Ok(image);
    }
    ensure!(
        !layout.facts().exists(),
        "{} is missing. Delete the branch's folder to run it anew",
        record.display()
    );
    // A kill may have left some of them.
    [layout.workspace(), layout.data_view()].iter().try_for_each(|path| remove_tree(path))?;
    fs::create_dir(layout.workspace())?;
    let mut checkpoints = Checkpoints::open_borrowing(layout)?;
    let parents = layout.parent().context("A branch lies in its parent's directory")?.workspace();
    match &order.inputs {
        Some(Inputs { globs, item_file, loose_files }) => {
            let globs = Globs::new(globs)?;
            checkpoints.seed(
                &order.image,
                Some(&|path| globs.is_match(path) || item_file.as_deref() == Some(path)),
            )?;
            for path in loose_files {
                let in_data = path
                    .strip_prefix(Layout::DATA_LINK)
                    .map(|rest| own_data(layout, data).join(rest));
                let copy = in_data.clone().unwrap_or_else(|_| layout.workspace().join(path));
                copy.parent().map(fs::create_dir_all).transpose()?;
                fs::copy(parents.join(path), &copy)
                    .with_context(|| format!("Cannot copy {}", path.display()))?;
                if in_data.is_ok() {
                    let mut permissions = copy.metadata()?.permissions();
                    permissions.set_readonly(true);
                    fs::set_permissions(copy, permissions)?;
                }
            }
        }
        None => {
            checkpoints.seed(&order.image, None)?;
            for cache in checkpoints
                .files_of(&order.image)?
                .caches
                .iter()
                .filter(|it| parents.join(it).is_dir())
            {
                copy_tree(&parents.join(cache), &layout.workspace().join(cache), |_| false)?;
            }
        }
    }
    let image = checkpoints.take_image()?;
    fault_point("branch.seed");
    replace_file(&record, &serde_json::to_vec(&image)?)?;
    crate::store::sync_folder(&layout.private())?;
    Ok(image)
}

/// The folder for the part of the data that `inputs` selects. It lies where a mount of the data
/// would, so that rules about the original hold for it too.
fn own_data(layout: &Layout, data: &Path) -> PathBuf {
    let data = resolve(data);
    layout.in_data_view(data.parent().filter(|_| data.is_file()).unwrap_or(&data))
}

/// Frees the disk that a completed branch no longer needs. A failure costs only that.
fn trimmed(layout: &Layout, report: Report) -> Report {
    fault_point("branch.trim");
    if let BranchEnd::Completed { files, .. } = &report.end
        && let Err(error) = Checkpoints::open(layout)
            .and_then(|it| it.trim_to(files))
            .and(remove_tree(&layout.data_view()))
    {
        tracing::warn!("Cannot remove the files that the branch did not change: {error}");
    }
    report
}

fn finished_file(layout: &Layout) -> PathBuf {
    layout.private().join("finished.json")
}

fn read_line<T: DeserializeOwned>() -> anyhow::Result<T> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    serde_json::from_str(&line).context("Cannot read the branch's order")
}

fn read_file<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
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
    fn admit(&mut self, _: &Loaded) -> anyhow::Result<Admission> {
        Ok(Admission::default())
    }

    fn opened(&mut self, _: &Execution) -> anyhow::Result<()> {
        Ok(())
    }

    fn priced(&mut self, _: &Execution, _: &Loaded) {}

    fn stop_requests(&mut self) -> io::Result<StopRequests> {
        let (mut signals, inbox) = ((self.signals)()?, self.parent.inbox.clone());
        tokio::spawn(async move {
            signals.next().await;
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

    fn reply(&mut self, _: &ClientId, _: &Event) {}

    fn has_clients(&self) -> bool {
        false
    }

    fn run_started(&mut self) {}

    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
