//! Wires a run together. Everything that can be refused is tried before an execution is made.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::ask::User;
use super::greeting::{address, introduce};
use super::traces::Traces;
use super::{Invocation, VERSION, outcome, print, server_log, terminal};
use crate::cache::Cache;
use crate::catalog::refresh;
use crate::checkpoint::Checkpoints;
use crate::config::Settings;
use crate::engine::{self, Engine, Exit, RecordedChecks};
use crate::harness::{Builtin, Claude, Replay};
use crate::plan::{Access, Loaded};
use crate::process::Supervisor;
use crate::protocol::{CodonId, Event, EventBody, RollbackTarget, RunId, Time};
use crate::proxy::Proxy;
use crate::runtime::{
    self, Desk, Ended, Harnesses, Heartbeat, Host, Records, Reroute, Runtime, Signals, Site,
};
use crate::sandbox::{Places, Sandboxes};
use crate::server::{self, Listener};
use crate::store::{self, Execution, Layout, Meta};
use crate::tui::{self, Role};
use crate::workspace::Destination;

/// What `--replay` plays.
struct Recording {
    logs: HashMap<CodonId, Vec<Vec<PathBuf>>>,
    checks: RecordedChecks,
}

/// With `rollback`, rolls back to that and runs nothing.
pub fn run(invocation: &Invocation, rollback: Option<RollbackTarget>) -> anyhow::Result<ExitCode> {
    if !invocation.args.copy && !invocation.args.writable_data {
        store::separate_mounts();
    }
    let data = invocation.data()?;
    let hank = invocation.obtain(&data)?;
    let invocation = &invocation.resumed(&data, &hank)?;
    let args = &invocation.args;
    let access = if rollback.is_some() { Access::Offline } else { invocation.access() };
    if access == Access::Live && !invocation.sound_settings().no_online_model_checks {
        crate::catalog::refresh_if_outdated(&invocation.env);
    }
    let mut loaded = invocation.load(&hank.file, access)?;
    crate::secrets::remember(crate::secrets::in_dotenv_files(data.path()));
    invocation.check_script(&loaded)?;
    check_approvals(&args.approve, &loaded)?;
    if rollback.is_none() {
        invocation.check_sandbox(&loaded, &data)?;
    }
    let does_work = rollback.is_none() && args.replay.is_none();
    if does_work {
        invocation.confirm_remote(&hank, &loaded)?;
    }
    let replayed = args.replay.as_deref().map(|directory| invocation.absolute(directory));
    let recording = replayed.as_deref().map(recording).transpose()?;
    let memory = invocation.memory(&hank, &loaded, access)?;
    let listener = listen(&loaded.settings)?;

    let mut execution = match (&replayed, invocation.execution_directory()) {
        (Some(original), _) => {
            let temporary = invocation.env.get("TMPDIR").unwrap_or("/tmp");
            let copy = Execution::replay_of(original, &data, Path::new(temporary))?;
            print::out(format!(
                "[REPLAY] Copied execution dir to {}",
                copy.layout().root().display()
            ));
            copy
        }
        (None, Some(directory)) if rollback.is_some() => Execution::existing(&directory)?,
        (None, _) => {
            let wanted = invocation.wanted(data.clone(), &hank, Some(&loaded))?;
            Execution::open(&wanted, &mut User::new(args.headless, &invocation.env))?
        }
    };
    if does_work {
        invocation.keep_settings(&execution)?;
    }
    loaded.freeze_prices(&execution.layout().prices())?;
    if rollback.is_none() {
        introduce(invocation, &loaded, &execution, &data);
    }

    let layout = execution.layout();
    let is_live = args.script.is_none() && does_work;
    let mut options = engine::Options {
        execution: layout.root().to_owned(),
        pid: std::process::id(),
        seed: fastrand::u64(..),
        autostart: loaded.settings.autostart,
        headless: args.headless,
        replay: recording.is_some(),
        scripted: args.script.is_some(),
        recorded_checks: recording.as_ref().map(|it| it.checks.clone()).unwrap_or_default(),
        sentinels: is_live,
        has_output_directory: loaded.settings.output_directory.is_some(),
        rollback,
        from: args.from.clone(),
        on_edit: args.on_edit(),
        data_signature: execution.data_signature().map(Into::into),
        data_has_changed: execution.accepted_changed_data(),
        last_alive: Heartbeat::last(layout),
        resume_command: replayed.is_none().then(|| {
            let recorded = Meta::read(layout.root()).ok().flatten().unwrap_or_default();
            outcome::resume_command(recorded.hank_argument().as_deref(), layout.root())
        }),
        restart_codon: args.restart_codon,
        approved: args.approve.clone(),
    };
    options.on_edit = invocation.agree_to_rerun(&loaded.plan, layout, &options)?;

    let tokio =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let places = invocation.sandbox_places(&loaded, &data, execution.layout().root());
    let start = Start {
        invocation,
        loaded: &loaded,
        places,
        listener,
        recording,
        options,
        is_live,
        memory,
    };
    let mut traces = Traces::default();
    if does_work {
        traces = tokio.block_on(Traces::start(&loaded, &invocation.cwd));
    }
    let ended = tokio.block_on(start.run(&mut execution, &mut traces));
    tokio.block_on(traces.finish(execution.layout().root()));
    // A step that would not stop must not keep the process alive.
    tokio.shutdown_background();
    let ended = ended?;
    if does_work && let Ok(Some(mishap)) = execution.data_link().mend() {
        print::err(print::one_line(&mishap.to_string()));
    }

    let (layout, settings) = (execution.layout(), &loaded.settings);
    let was_orderly = ended.summary.run_is_closed && replayed.is_none();
    if was_orderly
        && settings.diet_on_finalize
        && let Err(error) = store::diet(layout, settings.journal_diet_threshold_bytes.try_into()?)
    {
        print::err(format!("The journal was left uncompressed: {error:#}"));
    }
    if ended.exit == Exit::NothingToDo {
        print::out(engine::nothing_to_do(layout.root()));
    }
    let kept = replayed.is_none().then(|| layout.root());
    print::err(outcome::summary(&ended, kept, settings.output_directory.as_deref()));
    Ok(ExitCode::from(ended.outcome.exit_code))
}

impl Invocation {
    fn destination(&self, settings: &Settings, layout: &Layout) -> Option<Destination> {
        let directory = settings.output_directory.clone()?;
        // With no home to share them in, an execution still knows its own outputs.
        let shared = Cache::open("receipts", &self.cwd, &self.env).map(|cache| cache.path(""));
        let receipts = shared.unwrap_or_else(|_| layout.private().join("receipts"));
        Some(Destination { directory, receipts, overwrite: self.args.overwrite_output })
    }
}

fn check_approvals(approved: &[String], loaded: &Loaded) -> anyhow::Result<()> {
    let codons = loaded.plan.items.iter().flat_map(|item| item.codons());
    let ids: Vec<_> =
        codons.filter(|codon| codon.requires_approval).map(|codon| &*codon.id).collect();
    for name in approved {
        ensure!(
            ids.contains(&CodonId::without_iteration(name)) || ids.contains(&&**name),
            "--approve {name}: no codon of that id has requireApproval. Those that have it: {}",
            if ids.is_empty() { "none".into() } else { ids.join(", ") }
        );
    }
    Ok(())
}

pub fn listen(settings: &Settings) -> anyhow::Result<Listener> {
    Listener::bind(server::Options {
        port: settings.port.unwrap_or(0),
        host: settings.host.map(|host| host.to_string()),
        token: settings.token.clone(),
        allowed_origins: settings.allowed_origins.clone(),
        idle_timeout: settings.idle_timeout,
    })
}

fn recording(directory: &Path) -> anyhow::Result<Recording> {
    let layout = Layout::new(directory);
    ensure!(layout.private().is_dir(), "Not an execution directory: {}", directory.display());
    let history = runtime::read_history(&layout)?;
    let mut logs = history.logs_to_replay();
    ensure!(
        !logs.is_empty(),
        "No valid codon log files found in replay directory {}",
        directory.display()
    );
    for (resumes, log) in logs.values_mut().flatten().flat_map(|one| one.iter_mut().enumerate()) {
        *log = directory.join(&log);
        crate::harness::log::check(log)?;
        // A resume that had only checks left to run wrote no log.
        ensure!(
            log.is_file() || resumes > 0,
            "Replay mode requires all codon logs to be present, and {} is not",
            log.display()
        );
    }
    Ok(Recording { logs, checks: history.checks_to_replay() })
}

struct Start<'a> {
    invocation: &'a Invocation,
    loaded: &'a Loaded,
    places: Places,
    listener: Listener,
    recording: Option<Recording>,
    options: engine::Options,
    /// Whether real models are called.
    is_live: bool,
    memory: Option<runtime::Memory>,
}

impl Start<'_> {
    async fn run(self, execution: &mut Execution, traces: &mut Traces) -> anyhow::Result<Ended> {
        let Self {
            invocation: Invocation { args, .. },
            loaded,
            places,
            listener,
            recording,
            options,
            is_live,
            memory,
        } = self;
        let (layout, settings, port) =
            (execution.layout().clone(), &loaded.settings, listener.port());
        let signals = Signals::catch()?;
        let leftovers = execution.leftovers();
        if leftovers > 0 {
            print::err(format!("Ended {leftovers} process(es) that the last run left behind."));
        }
        server_log::start(&layout).context("Cannot open server.log")?;
        tracing::info!("Hankweave {VERSION} runs {} on port {port}", loaded.hank_path.display());
        let (mut records, history) = Records::open(&layout)?;
        let checkpoints = Checkpoints::open(&layout)
            .context("Recovery stopped: cannot open the checkpoint store")?;

        let proxy = if is_live && !settings.without_proxy {
            let upstream =
                self.invocation.catalog()?.resolve("haiku")?.model.provider.base_url.clone();
            Some((Proxy::start(port.wrapping_add(1), &upstream, &loaded.env).await?, upstream))
        } else {
            None
        };
        if is_live && !settings.no_online_model_checks {
            tokio::spawn(refresh(loaded.env.clone()));
        }

        let supervisor = Supervisor::new(&layout.tag()?);
        let uses = if options.rollback.is_none() { super::sandbox::uses(loaded) } else { vec![] };
        let sandboxes = Sandboxes::open(&uses, places, &loaded.env, &supervisor, port).await?;
        let harnesses = match (recording, &args.script) {
            (Some(Recording { logs, .. }), _) => Harnesses::Replay(Replay::new(logs, &loaded.env)),
            (None, Some(folder)) => Harnesses::Scripted(Builtin::scripted(
                supervisor.clone(),
                self.invocation.absolute(folder),
            )),
            (None, None) => Harnesses::Live {
                builtin: Builtin::live(supervisor.clone()),
                claude: loaded
                    .claude_program
                    .as_ref()
                    .map(|program| Claude::new(program, supervisor.clone())),
                proxy: proxy.as_ref().map(|(proxy, upstream)| Reroute {
                    from: upstream.clone(),
                    to: format!("http://127.0.0.1:{}", proxy.port()),
                }),
            },
        };
        let proxy_port = proxy.as_ref().map(|(proxy, _)| proxy.port());
        let ready = EventBody::ServerReady {
            server_version: VERSION.into(),
            execution_path: layout.root().to_owned(),
            agent_root_path: layout.workspace(),
            data_path: layout.data_link(),
            port,
            proxy_port,
            output_directory: settings.output_directory.clone(),
        };
        let (inbox, clients) = mpsc::channel(256);
        let listener = listener.with_page(super::page::Files::of_run(&layout, loaded));
        let server = listener.serve(ready, records.journal.history()?, inbox);
        let screen =
            (options.rollback.is_none() && self.invocation.has_screen()).then(|| tui::Options {
                title: loaded.summary.meta.as_ref().map(|meta| meta.name.clone()),
                ..self.invocation.screen_options(settings, port, Role::Owner)
            });
        let mode = match screen {
            Some(_) => "Running with the terminal UI",
            None if args.headless => "Running in headless mode",
            None => "Running with plain output",
        };
        let address = options.rollback.is_none().then(|| address(loaded, port, mode));
        let runtime = Runtime {
            engine: Engine::new(Arc::new(loaded.plan.clone()), history, options, Time::now()),
            site: Site {
                destination: self.invocation.destination(settings, &layout),
                layout,
                data_link: execution.data_link(),
                data_watch: execution.data_watch(),
                hank_dir: loaded.plan.hank_dir.clone(),
                settings: settings.clone(),
                supervisor,
                sandboxes: sandboxes.clone(),
                harnesses,
                checkpoints: Mutex::new(checkpoints),
                memory,
                desk: Desk::new(screen.is_some()),
            },
            records,
            server,
            clients,
            signals,
        };
        let mut console =
            Console { execution, traces, port, proxy_port, address, screen, shown: None };
        let ended = runtime.run(&mut console).await;
        sandboxes.close();
        if let Some(shown) = console.shown {
            // A panic in it has been reported, and says nothing about the run.
            // Nor may a terminal that takes no more output keep the process.
            let _ = crate::clock::timeout(std::time::Duration::from_secs(10), shown).await;
        }
        Ok(ended)
    }
}

struct Console<'a> {
    execution: &'a mut Execution,
    traces: &'a mut Traces,
    port: u16,
    proxy_port: Option<u16>,
    /// Printed once the first run is open, so that whoever reads it finds the lock file and a history.
    address: Option<String>,
    /// The terminal UI, which starts just after that.
    screen: Option<tui::Options>,
    shown: Option<JoinHandle<()>>,
}

impl Host for Console<'_> {
    fn tell(&mut self, line: &str) {
        print::err(print::one_line(line));
    }

    fn published(&mut self, event: &Event) {
        self.traces.observe(event);
    }

    fn run_started(&mut self, run: &RunId) {
        if let Err(error) = self.execution.set_port(self.port, self.proxy_port, run) {
            print::err(format!(
                "Clients will not find the port in the execution directory: {error:#}"
            ));
        }
        self.address.take().into_iter().for_each(print::out);
        if let Some(options) = self.screen.take() {
            self.shown = Some(terminal::show_run(options));
        }
    }
}
