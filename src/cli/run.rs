//! A run from the command line: the runtime's ports are the terminal, the server and the signals.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, EnterGuard, Handle, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::ask::User;
use super::hank_source::Hank;
use super::page::{PageData, Subject};
use super::startup_message::{address, print_startup};
use super::{Invocation, outcome, print, signals, terminal};
use crate::hank::config::Settings;
use crate::hank::plan::Loaded;
use crate::protocol::{ClientId, Event};
use crate::runtime::{
    Admission, Clients, EventSink, Frontend, Goal, NotStarted, Ports, Ready, RunSpec, StopRequests,
    run_execution,
};
use crate::store::Execution;
use crate::support::clock;
use crate::ui::server::{self, Listener, Server};
use crate::ui::tui::{self, Role};

/// A terminal that takes no more output must not keep the process.
const SCREEN_CLOSE: Duration = Duration::from_secs(10);

pub fn run(invocation: &Invocation) -> anyhow::Result<ExitCode> {
    let data = invocation.data()?;
    let hank = &invocation.obtain_hank(&data)?;
    let invocation = &invocation.forked(&data, hank)?.resumed(&data, hank)?;
    let spec = &invocation.spec(&data, hank);
    let mut frontend = CommandLine { invocation, hank, spec, listener: None, threads: None };
    let ports = Ports {
        machine: invocation.machine(),
        dialog: &mut User::new(invocation.args.headless, &invocation.env),
        tell: |text| print::err(text),
        frontend: &mut frontend,
    };
    let ended = run_execution(spec.clone(), ports);
    frontend.threads.into_iter().for_each(Runtime::shutdown_background);
    let ended = ended.inspect_err(|refusal| {
        if let NotStarted::Refused(cause) = refusal {
            invocation.annotate_failure(cause);
        }
        // The reference's manual tells people to look for this line.
        if spec.rollback().is_none() {
            print::err("[ERROR] Server startup failed!");
        }
    })?;
    print::err(outcome::summary(&ended));
    if let Some(reason) = ended.outcome.reason.as_ref().filter(|_| ended.outcome.exit_code != 0) {
        invocation.annotate_failure(reason);
    }
    if let Some(execution) = ended.execution.as_ref().filter(|_| spec.goal == Goal::Run) {
        invocation.report_end(execution);
    }
    Ok(ExitCode::from(ended.outcome.exit_code))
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

struct CommandLine<'a> {
    invocation: &'a Invocation,
    hank: &'a Hank,
    spec: &'a RunSpec,
    /// Bound early, so that a port which is taken leaves no execution behind.
    listener: Option<Listener>,
    /// For clients, the screen and signals, which must not wait while the run writes to disk.
    threads: Option<Runtime>,
}

impl CommandLine<'_> {
    fn on_own_threads(&self) -> EnterGuard<'_> {
        self.threads.as_ref().expect("the run was admitted").enter()
    }
}

impl Frontend for CommandLine<'_> {
    fn checked(&mut self, warnings: Result<&[String], &anyhow::Error>) {
        self.invocation.annotate(warnings);
    }

    fn admit(&mut self, loaded: &Loaded) -> anyhow::Result<Admission> {
        if self.spec.goal == Goal::Run {
            self.invocation.confirm_remote(self.hank, loaded)?;
        }
        let port = self.listener.insert(listen(&loaded.settings)?).port();
        self.threads = Some(Builder::new_multi_thread().worker_threads(2).enable_all().build()?);
        let settings_record = self.invocation.first_record();
        Ok(Admission { port: Some(port), settings_record })
    }

    fn opened(&mut self, execution: &Execution) -> anyhow::Result<()> {
        match self.spec.goal {
            Goal::Run => self.invocation.keep_settings(execution),
            Goal::RollBack(_) | Goal::Replay(_) => Ok(()),
        }
    }

    fn priced(&mut self, execution: &Execution, loaded: &Loaded) {
        if self.spec.rollback().is_none() {
            print_startup(self.invocation, self.spec, loaded, execution);
        }
    }

    fn stop_requests(&mut self) -> io::Result<StopRequests> {
        let _entered = self.on_own_threads();
        signals::catch()
    }

    fn connect(&mut self, Ready { loaded, layout, event, history }: Ready<'_>) -> Clients {
        let listener = self.listener.take().expect("the run was admitted");
        let (port, runs_codons) = (listener.port(), self.spec.rollback().is_none());
        let (inbox, commands) = mpsc::channel(256);
        let scratch = self.invocation.machine().temp_folder();
        let page = PageData::new(Subject::Run(layout.root().into()), scratch);
        let _entered = self.on_own_threads();
        let server = listener.with_page(page).serve(event, history, inbox);
        let screen = (runs_codons && self.invocation.has_screen())
            .then(|| self.invocation.screen_options(&loaded.settings, port, Role::Owner));
        let mode = match screen {
            Some(_) => "Running with the terminal UI",
            None if self.spec.headless => "Running in headless mode",
            None => "Running with plain output",
        };
        let address = runs_codons.then(|| address(loaded, port, mode));
        let expects_answerer = screen.is_some();
        let events = Box::new(ServedRun {
            server,
            address,
            screen,
            threads: Handle::current(),
            shown: None,
        });
        Clients { events, commands, expects_answerer }
    }
}

struct ServedRun {
    server: Server,
    /// Printed once the first run is open, so that whoever reads it finds the lock file and a history.
    address: Option<String>,
    /// The terminal UI's options. It starts just after the address is printed.
    screen: Option<tui::Options>,
    threads: Handle,
    shown: Option<JoinHandle<()>>,
}

impl EventSink for ServedRun {
    fn publish(&mut self, journaled: &str, fuller: Option<&str>) {
        self.server.publish(journaled, fuller);
    }

    fn reply(&mut self, client: &ClientId, event: &Event) {
        self.server.reply(client, event);
    }

    fn has_clients(&self) -> bool {
        self.server.has_clients()
    }

    fn wants_view(&self) -> bool {
        self.server.has_viewers()
    }

    fn show(&mut self, view: &Event) {
        self.server.show(view);
    }

    fn run_started(&mut self) {
        self.address.take().into_iter().for_each(print::out);
        if let Some(options) = self.screen.take() {
            let _entered = self.threads.enter();
            self.shown = Some(terminal::show_run(options));
        }
    }

    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.server.close().await;
            if let Some(shown) = self.shown.take() {
                // A panic in it has been reported, and says nothing about the run.
                let _ = clock::timeout(SCREEN_CLOSE, shown).await;
            }
        })
    }
}
