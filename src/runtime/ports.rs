//! How a run reaches whoever started it: events and questions go out, commands and stops come in.

use std::io;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use crate::hank::config::Machine;
use crate::hank::plan::Loaded;
use crate::protocol::{ClientId, Event, EventBody, FromClient};
use crate::store::{Dialog, Execution, History, Layout};

pub struct Ports<'a> {
    pub machine: Machine<'a>,
    /// Notices, and the yes-or-no questions that come before the first codon.
    pub dialog: &'a mut dyn Dialog,
    /// Takes progress and warnings, from any thread. It must not wait.
    pub tell: fn(&str),
    pub frontend: &'a mut dyn Frontend,
}

/// The side of a run that people or a parent process see. Each method is called at most once, in
/// this order, and an error ends the start.
pub trait Frontend {
    /// The hank was read: these are its warnings, or all that is wrong with it.
    fn checked(&mut self, _warnings: Result<&[String], &anyhow::Error>) {}

    /// The hank can run. This is the last chance to refuse before an execution is made.
    fn admit(&mut self, _loaded: &Loaded) -> anyhow::Result<Admission> {
        Ok(Admission::default())
    }

    /// The execution is locked, and this start has not changed it yet.
    fn opened(&mut self, _execution: &Execution) -> anyhow::Result<()> {
        Ok(())
    }

    /// The plan now has the prices that the execution keeps.
    fn priced(&mut self, _execution: &Execution, _loaded: &Loaded) {}

    /// From here on the run ends only when it is asked to. Called inside the async runtime.
    fn stop_requests(&mut self) -> io::Result<StopRequests>;

    /// Called inside the async runtime.
    fn connect(&mut self, ready: Ready<'_>) -> Clients;
}

#[derive(Default)]
pub struct Admission {
    /// Where the frontend listens. Sandboxes keep commands from it, and the execution names it.
    pub port: Option<u16>,
    /// What a new execution stores of how it was started.
    pub settings_record: Vec<u8>,
}

/// Each is the number of a signal. The first asks for an orderly end, and a second for one at once.
pub struct StopRequests(pub mpsc::UnboundedReceiver<u8>);

impl StopRequests {
    /// Cancel safe. With no sender left, it waits for ever.
    pub async fn next(&mut self) -> u8 {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    pub(super) fn is_pending(&self) -> bool {
        !self.0.is_empty()
    }

    pub(super) fn forget_earlier(&mut self) {
        while self.0.try_recv().is_ok() {}
    }
}

/// What a frontend needs in order to serve clients.
pub struct Ready<'a> {
    pub loaded: &'a Loaded,
    pub layout: &'a Layout,
    /// The `server.ready` event.
    pub event: EventBody,
    /// The events of earlier runs.
    pub history: History,
}

pub struct Clients {
    pub events: Box<dyn EventSink>,
    pub commands: mpsc::Receiver<FromClient>,
    /// A client that answers questions is about to join, so the first question waits for it.
    pub expects_answerer: bool,
}

/// Only `close` may wait.
pub trait EventSink {
    /// `journaled` is the event's line in the journal. `fuller` is for live clients, if it differs.
    fn publish(&mut self, journaled: &str, fuller: Option<&str>);

    /// For one client, and not journaled.
    fn reply(&mut self, client: &ClientId, event: &Event);

    fn has_clients(&self) -> bool;

    /// Whether a client has asked for the execution's view.
    fn wants_view(&self) -> bool {
        false
    }

    /// An `execution.view` event, for those clients alone. It is not journaled.
    fn show(&mut self, _view: &Event) {}

    /// A run has begun, and the execution's files say so.
    fn run_started(&mut self);

    /// Delivers what is queued, within a bound.
    fn close(&mut self) -> BoxFuture<'_, ()>;
}
