//! From a [`RunSpec`] to a running engine. Everything that can be refused is tried before an
//! execution is made.

use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::runtime::Builder;

use super::branches::{BranchContext, Order, Parent, cluster};
use super::dispatcher::{Observers, Runtime};
use super::harnesses::{Harnesses, Reroute};
use super::job_runner::JobContext;
use super::memory_update::Memory;
use super::questions::Questions;
use super::recording::Recording;
use super::records::Records;
use super::rerun_question::agree_to_rerun;
use super::tidying::Tidying;
use super::traces::Traces;
use super::{
    Admission, Ended, Goal, Heartbeat, Ports, Ready, RunResult, RunSpec, StopRequests, repository,
    resume_command, sandbox, server_log,
};
use crate::VERSION;
use crate::agent::harness::{self, Builtin, Replay};
use crate::engine::{self, Engine};
use crate::hank::config::{Machine, Settings};
use crate::hank::plan::{self, Access, Loaded};
use crate::model::catalog::{refresh, refresh_if_outdated};
use crate::model::proxy::Proxy;
use crate::protocol::{EventBody, Time};
use crate::store::{self, Execution, ExecutionRequest, Layout, Meta};
use crate::support::cache::Cache;
use crate::support::process::Supervisor;
use crate::support::secrets;
use crate::workspace::checkpoint::Checkpoints;
use crate::workspace::repository::WorkingClone;
use crate::workspace::sandbox::Sandboxes;
use crate::workspace::{Destination, UnsyncedChanges};

/// Blocks until the run has ended, with no child process left and every record on disk. A process
/// runs one execution: its mounts, its log and the secrets that it masks are the process's own.
pub fn run_execution(spec: RunSpec, mut ports: Ports<'_>) -> RunResult {
    if !spec.opening.copy && !spec.opening.writable_data {
        store::separate_mounts();
    }
    let (start, mut execution) = Start::prepare(&spec, &mut ports)?;
    Ok(start.run_and_tidy_up(&mut execution, &mut ports)?)
}

/// As [`run_execution`], for a branch whose parent has checked the hank and the data. Its
/// `server.log` is open already.
pub(super) fn run_as_branch(
    spec: &RunSpec,
    loaded: Loaded,
    execution: &mut Execution,
    parent: Arc<Parent>,
    checkpoints: Arc<Mutex<Checkpoints>>,
    order: &Order,
    mut ports: Ports<'_>,
) -> anyhow::Result<Ended> {
    // Branches read the hank's notes, and write none: hundreds would crowd out all others.
    let memory = Memory::open(spec, ports.machine, &loaded)?.map(|own| Memory {
        notes: order.notes.clone().unwrap_or(own.notes),
        pace: None,
        ..own
    });
    let options = engine::Options {
        data_signature: Some(order.data_signature.clone()),
        is_fork: order.fork.is_some(),
        lease: parent.first_lease,
        resume_command: None,
        ..engine_options(spec, &loaded, execution, None)
    };
    let (parent, checkpoints) = (Some(parent), Some(checkpoints));
    let start =
        Start { spec, loaded, recording: None, memory, port: None, options, parent, checkpoints };
    start.run_and_tidy_up(execution, &mut ports)
}

/// A run that nothing has refused, and that has not begun.
struct Start<'a> {
    spec: &'a RunSpec,
    loaded: Loaded,
    recording: Option<Recording>,
    memory: Option<Memory>,
    port: Option<u16>,
    options: engine::Options,
    parent: Option<Arc<Parent>>,
    /// A branch brings its store, which knows the files that it has just written.
    checkpoints: Option<Arc<Mutex<Checkpoints>>>,
}

impl<'a> Start<'a> {
    fn prepare(spec: &'a RunSpec, ports: &mut Ports<'_>) -> anyhow::Result<(Self, Execution)> {
        let machine = ports.machine;
        if spec.access() == Access::Live
            && !Settings::without_faults(machine, &spec.settings).no_online_model_checks
        {
            refresh_if_outdated(machine.env);
        }
        let loaded = spec.load(machine, spec.access());
        ports.frontend.checked(loaded.as_ref().map(|loaded| &*loaded.warnings));
        let mut loaded = loaded?;
        secrets::remember(secrets::in_dotenv_files(spec.data.path()));
        spec.check_names(&loaded)?;
        spec.check(machine, &loaded)?;
        let queue = spec.settings.queue.as_ref();
        let queue = queue.filter(|_| spec.goal == Goal::Run && loaded.plan.sends_branches());
        queue.map(|queue| cluster::check(queue, machine)).transpose()?;
        let recording = match &spec.goal {
            Goal::Replay(directory) => Some(Recording::read(directory)?),
            Goal::Run | Goal::RollBack(_) => None,
        };
        let memory = Memory::open(spec, machine, &loaded)?;
        let Admission { port, settings_record } = ports.frontend.admit(&loaded)?;

        let execution = match (&spec.goal, &spec.execution) {
            (Goal::Replay(original), _) => {
                let copy = Execution::replay_of(original, &spec.data, &machine.temp_folder())?;
                let root = copy.layout().root().display();
                ports.dialog.notice(&format!("[REPLAY] Copied execution dir to {root}"));
                copy
            }
            (Goal::RollBack(_), Some(directory)) => Execution::existing(directory)?,
            _ => {
                let request = ExecutionRequest {
                    settings_record,
                    ..spec.execution_request(machine, Some(&loaded))?
                };
                Execution::open(&request, ports.dialog)?
            }
        };
        ports.frontend.opened(&execution)?;
        // The execution that a new one has replaced may have left branches that still spend.
        if execution.is_new()
            && !store::store_lists(execution.layout()).is_empty()
            && let Err(error) = cluster::close_dispatches(execution.layout(), machine.env)
        {
            let lead = "Branches of the replaced execution may still be on workers";
            ports.dialog.warn(&format!("{lead}: {error:#}"));
        }
        queue.map(|queue| cluster::note_store(queue, execution.layout())).transpose()?;
        loaded.freeze_prices(&execution.layout().prices())?;
        ports.frontend.priced(&execution, &loaded);
        if spec.clones_data(&loaded) {
            repository::provide(spec, machine, &loaded, execution.layout(), ports.dialog)?;
        }

        let mut options = engine_options(spec, &loaded, &execution, recording.as_ref());
        options.on_edit =
            agree_to_rerun(spec, &loaded.plan, execution.layout(), &options, ports.dialog)?;
        if spec.goal == Goal::Run {
            execution.record_params(&loaded.plan.params)?;
        }
        let (parent, checkpoints) = (None, None);
        Ok((
            Self { spec, loaded, recording, memory, port, options, parent, checkpoints },
            execution,
        ))
    }

    fn run_and_tidy_up(
        self,
        execution: &mut Execution,
        ports: &mut Ports<'_>,
    ) -> anyhow::Result<Ended> {
        let (spec, settings) = (self.spec, self.loaded.live_settings.clone());
        let mut tidying = Tidying { settings, journal_prefix: None };
        // The dispatcher and its job take turns, so on threads of their own they would only wake each
        // other.
        let tokio = Builder::new_current_thread().enable_all().build()?;
        let ended = tokio.block_on(async {
            let mut traces = match self.spec.goal {
                Goal::Run if let Some(parent) = &self.parent => {
                    Traces::of_branch(&self.loaded, parent.span.clone(), ports)
                }
                Goal::Run => Traces::start(&self.loaded, ports).await,
                _ => Traces::default(),
            };
            let mut stops = ports.frontend.stop_requests()?;
            let ended = self.run(execution, &mut tidying, ports, &mut traces, &mut stops).await;
            traces.finish(execution.layout().root(), ports, &mut stops).await;
            ended.map(|ended| (ended, stops))
        });
        // A step that would not stop must not keep the process alive.
        tokio.shutdown_background();
        let (ended, stops) = ended?;
        tidying.run(spec, execution, &ended, &stops, ports);
        Ok(ended)
    }

    async fn run(
        self,
        execution: &mut Execution,
        tidying: &mut Tidying,
        ports: &mut Ports<'_>,
        traces: &mut Traces,
        stops: &mut StopRequests,
    ) -> anyhow::Result<Ended> {
        let Self { spec, loaded, recording, memory, port, options, parent, checkpoints } = self;
        let (layout, settings, machine) =
            (execution.layout().clone(), &loaded.settings, ports.machine);
        let leftovers = execution.leftovers();
        if leftovers > 0 {
            (ports.tell)(&format!("Ended {leftovers} process(es) that the last run left behind."));
        }
        if parent.is_none() {
            server_log::start(&layout).context("Cannot open server.log")?;
        }
        let (hank, own_port) =
            (loaded.hank_path.display(), port.or(parent.as_ref().map(|it| it.port)).unwrap_or(0));
        tracing::info!("Hankweave {VERSION} runs {hank} on port {own_port}");
        let (mut records, history) = Records::open(&layout)?;
        tidying.journal_prefix = records.journal.prefix.take();
        let checkpoints = checkpoints
            .map_or_else(|| Checkpoints::open(&layout).map(|it| Arc::new(Mutex::new(it))), Ok)
            .context("Recovery stopped: cannot open the checkpoint store")?;

        let is_live = spec.access() == Access::Live;
        let proxy = if is_live && !settings.without_proxy {
            let catalog = plan::load_catalog(machine, &spec.settings)?;
            let upstream = catalog.resolve("haiku")?.model.provider.base_url.clone();
            let next_port = port.map_or(0, |port| port.wrapping_add(1));
            Some((Proxy::start(next_port, &upstream, &loaded.env).await?, upstream))
        } else {
            None
        };
        let proxy_port = proxy.as_ref().map(|(proxy, _)| proxy.port());
        if is_live && !settings.no_online_model_checks {
            tokio::spawn(refresh(loaded.env.clone()));
        }

        // A person, or a run that was killed, may have written them a moment ago.
        let is_seeded = parent.is_some() && execution.is_new();
        let mut unsynced = UnsyncedChanges::new(&layout, options.edits_data, is_seeded);
        if !is_seeded {
            unsynced.sync().context("Cannot sync the workspace")?;
        }

        let supervisor = Supervisor::new(&layout.tag()?);
        let uses = if spec.rollback().is_none() { sandbox::uses(&loaded) } else { vec![] };
        let places = sandbox::places(spec, machine, &loaded, layout.root());
        let sandboxes = Sandboxes::open(&uses, places, &loaded.env, &supervisor, own_port).await?;
        let harnesses = match (recording, &spec.script) {
            (Some(Recording { logs, changes, .. }), _) => {
                Harnesses::Replay(Replay::new(logs, &loaded.env), changes)
            }
            (None, Some(folder)) => {
                Harnesses::Scripted(Builtin::scripted(supervisor.clone(), folder.clone()).into())
            }
            (None, None) => Harnesses::Live {
                by_kind: harness::open_live(&loaded.programs, &supervisor),
                proxy: proxy.as_ref().map(|(proxy, upstream)| Reroute {
                    from: upstream.clone(),
                    to: format!("http://127.0.0.1:{}", proxy.port()),
                }),
            },
        };

        let clients = ports.frontend.connect(Ready {
            loaded: &loaded,
            layout: &layout,
            event: EventBody::ServerReady {
                server_version: VERSION.into(),
                execution_path: layout.root().to_owned(),
                agent_root_path: layout.workspace(),
                data_path: layout.data_link(),
                port: own_port,
                proxy_port,
                output_directory: settings.output_directory.clone(),
            },
            history: records.journal.history()?,
        });
        let passed_down = RunSpec { on_edit: options.on_edit, ..spec.clone() };
        let signature = options.data_signature.clone().unwrap_or_default();
        let runtime = Runtime {
            settings: &mut tidying.settings,
            engine: Engine::new(Arc::new(loaded.plan.clone()), history, options, Time::now()),
            context: JobContext {
                destination: destination(spec, machine, settings, &layout),
                layout,
                data_link: execution.data_link(),
                data_watch: execution.data_watch(),
                hank_dir: loaded.plan.hank_dir.clone(),
                settings: settings.clone(),
                supervisor,
                sandboxes: sandboxes.clone(),
                harnesses,
                checkpoints,
                unsynced: unsynced.into(),
                memory,
                questions: Questions::new(clients.expects_answerer),
                branches: BranchContext::new(passed_down, machine, &loaded, signature, own_port),
                parent,
            },
            records,
        };
        let (events, tell) = (clients.events, ports.tell);
        let observers = Observers { events, tell, traces, execution, port, proxy_port };
        let mut ended = runtime.run(observers, clients.commands, stops).await;
        sandboxes.close();
        if matches!(spec.goal, Goal::Replay(_)) {
            ended.execution = None;
        }
        Ok(ended)
    }
}

fn engine_options(
    spec: &RunSpec,
    loaded: &Loaded,
    execution: &Execution,
    recording: Option<&Recording>,
) -> engine::Options {
    let (settings, layout) = (&loaded.settings, execution.layout());
    engine::Options {
        execution: layout.root().to_owned(),
        pid: std::process::id(),
        hank_name: loaded.summary.meta.as_ref().map(|meta| meta.name.clone()),
        seed: fastrand::u64(..),
        autostart: settings.autostart,
        headless: spec.headless,
        replay: recording.is_some(),
        scripted: spec.script.is_some(),
        recorded_checks: recording.map(|it| it.checks.clone()).unwrap_or_default(),
        sentinels: spec.access() == Access::Live,
        has_output_directory: settings.output_directory.is_some(),
        has_repository: !matches!(WorkingClone::of(layout), Ok(None)),
        rollback: spec.rollback().cloned(),
        from: spec.from.clone(),
        until: spec.until.clone(),
        only: spec.only,
        on_edit: spec.on_edit,
        data_signature: execution.data_signature().map(Into::into),
        data_has_changed: execution.accepted_changed_data(),
        edits_data: spec.opening.writable_data,
        last_alive: Heartbeat::last(layout),
        resume_command: recording.is_none().then(|| {
            let recorded = Meta::read(layout.root()).ok().flatten().unwrap_or_default();
            resume_command(recorded.hank_argument().as_deref(), layout.root())
        }),
        restart_codon: spec.restart_codon,
        approved: spec.approved.clone(),
        lease: engine::Lease::Unlimited,
        sample: spec.sample,
        is_fork: false,
    }
}

fn destination(
    spec: &RunSpec,
    machine: Machine<'_>,
    settings: &Settings,
    layout: &Layout,
) -> Option<Destination> {
    let directory = settings.output_directory.clone()?;
    // Receipts are shared between executions. With no home directory, each keeps its own.
    let shared = Cache::open("receipts", machine.cwd, machine.env).map(|cache| cache.path(""));
    let receipts = shared.unwrap_or_else(|_| layout.private().join("receipts"));
    Some(Destination { directory, receipts, overwrite: spec.overwrite_output })
}
