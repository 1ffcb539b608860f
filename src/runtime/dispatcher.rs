//! The dispatcher: feeds the engine and carries out its effects. One task owns the engine and orders
//! all events; jobs, sentinels, clients and timers send it messages.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::branches::{Note, report_news};
use super::disk_space::DiskProbe;
use super::job_runner::{JobContext, JobRunner};
use super::message::Message;
use super::records::Records;
use super::state_file::StateWriter;
use super::traces::Traces;
use super::view::ViewSender;
use super::{Ended, EventSink, Heartbeat, StopRequests, memory_update};
use crate::agent::harness::Stop;
use crate::agent::sentinel;
use crate::engine::{Effect, Engine, Exit, Fact, Input, SideSpend};
use crate::hank::config::LiveSettings;
use crate::protocol::{
    Change, Command, Denial, Event, EventBody, FromClient, Purpose, Request, RunId, Time,
};
use crate::store::{Execution, Observed};
use crate::support::durable::create_folders;
use crate::support::fault_point::fault_point;
use crate::support::printable::one_line;
use crate::support::{allocator, clock, secrets};

/// Everything that is told of the run's progress.
pub struct Observers<'a> {
    pub events: Box<dyn EventSink>,
    pub tell: fn(&str),
    pub traces: &'a mut Traces,
    /// The ports are written to the execution's files, where clients look for them.
    pub execution: &'a mut Execution,
    pub port: Option<u16>,
    pub proxy_port: Option<u16>,
}

impl Observers<'_> {
    fn run_started(&mut self, run: &RunId) {
        if let Some(port) = self.port
            && let Err(error) = self.execution.set_port(port, self.proxy_port, run)
        {
            (self.tell)(&format!(
                "Clients will not find the port in the execution directory: {error:#}"
            ));
        }
        self.events.run_started();
    }
}

pub struct Runtime<'a> {
    pub settings: &'a mut LiveSettings,
    pub engine: Engine,
    pub records: Records,
    pub context: JobContext,
}

pub struct Dispatcher<'a> {
    pub engine: Engine,
    pub records: Records,
    observers: Observers<'a>,
    settings: &'a mut LiveSettings,
    state: StateWriter,
    disk: DiskProbe,
    pub runner: JobRunner,
    job: Option<JoinHandle<()>>,
    sentinel_reports: mpsc::Receiver<sentinel::Report>,
    /// Cost transitions that are held back, so that clients see a reply's content before its cost.
    trailing: Vec<Event>,
    /// A reply's usage is in the journal, and goes to clients with the next event. Sent at once, it
    /// would keep the cores busy with every client while the reply waits to be saved.
    unsent_usage: Vec<String>,
    views: ViewSender,
    pub was_asked_to_end: bool,
    exit: Option<Exit>,
    heartbeat: Heartbeat,
    /// The suspended time that the engine has been told of so far.
    frozen: Duration,
    /// False while the engine holds facts that are not in the log. No later fact may be written
    /// then.
    log_is_current: bool,
}

impl<'a> Runtime<'a> {
    /// Returns with no child process left and every record on disk.
    pub async fn run(
        self,
        observers: Observers<'a>,
        clients: mpsc::Receiver<FromClient>,
        stops: &mut StopRequests,
    ) -> Ended {
        let Self { settings, engine, records, context } = self;
        let (outbox, inbox) = mpsc::channel(256);
        let (sentinel_outbox, sentinel_reports) = mpsc::channel(256);
        let context = Arc::new(context);
        let views = ViewSender::new(&Observed::of(context.layout.clone()), observers.port);
        let mut dispatcher = Dispatcher {
            engine,
            records,
            observers,
            settings,
            state: StateWriter::new(&context.layout, context.parent.is_some()),
            disk: DiskProbe::default(),
            runner: JobRunner::new(context.clone(), outbox, sentinel_outbox),
            job: None,
            sentinel_reports,
            trailing: Vec::new(),
            unsent_usage: Vec::new(),
            views,
            was_asked_to_end: false,
            exit: None,
            heartbeat: Heartbeat::new(&context.layout),
            frozen: clock::frozen(),
            log_is_current: true,
        };
        let ran = dispatcher.run(inbox, clients, stops).await;
        dispatcher.send_usage();
        let mut exit = ran.unwrap_or_else(|error| dispatcher.record_fatal_error(&error));

        let Dispatcher { mut engine, records, mut observers, job, runner, mut views, .. } =
            dispatcher;
        runner.stop.now.cancel();
        job.inspect(JoinHandle::abort);
        views.send(&engine, &mut *observers.events, true);
        tokio::join!(context.supervisor.end_all(), observers.events.close());
        if let Err(error) = records.close() {
            let cause = format!("Cannot close the event journal: {error}");
            engine.handle(Input::RuntimeFailed(cause.clone()), Time::now());
            exit = Exit::Failed(cause);
        }
        let outcome = engine.outcome().expect("the engine has exited").clone();
        Ended {
            exit,
            outcome,
            run_is_closed: engine.run_is_closed(),
            execution: Some(context.layout.root().to_owned()),
            view: views.view(&engine),
        }
    }
}

impl Dispatcher<'_> {
    async fn run(
        &mut self,
        mut inbox: mpsc::Receiver<Message>,
        mut clients: mpsc::Receiver<FromClient>,
        stops: &mut StopRequests,
    ) -> anyhow::Result<Exit> {
        for notice in std::mem::take(&mut self.records.notices) {
            self.tell(&notice);
            self.publish(Event::now(EventBody::info(notice)))?;
        }
        self.check_workspace()?;
        let mut from_parent = self.runner.context.parent.as_ref().and_then(|it| it.take_messages());
        self.feed(Input::Start)?;
        loop {
            if let Some(exit) = self.exit.take() {
                self.send_view();
                self.take_final_image(stops).await?;
                if matches!(exit, Exit::Completed | Exit::NothingToDo | Exit::Failed(_)) {
                    self.update_memory(stops, &mut clients).await?;
                }
                return Ok(exit);
            }
            tokio::select! {
                signal = stops.next() => self.feed(Input::Signal(signal))?,
                () = sleep_until(self.engine.next_wake()) => self.feed(Input::Tick)?,
                () = sleep_until(Some(self.heartbeat.due())) => {
                    // A suspension must be logged before the heartbeat moves on, or after a kill it
                    // would count as working time.
                    self.feed(Input::Tick)?;
                    self.heartbeat.beat(Time::now());
                    self.reload_settings()?;
                    allocator::release_free_pages();
                }
                () = sleep_until(self.state.due()) => {
                    self.publish_trailing()?;
                    self.state.write(&self.engine)?;
                }
                () = sleep_until(self.views.due(&*self.observers.events)) => self.send_view(),
                Some(message) = async { from_parent.as_mut()?.recv().await } => self.hear_parent(message)?,
                Some(message) = inbox.recv() => self.receive(message)?,
                Some(report) = self.sentinel_reports.recv() => self.sentinel_reported(report)?,
                Some(message) = clients.recv(), if self.engine.accepts_clients() => self.handle_client_message(message)?,
                // A job reports through the inbox, so this only keeps a panic from becoming a hang.
                Some(ended) = async { Some(self.job.as_mut()?.await) } => {
                    self.job = None;
                    ended.context("Internal error")?;
                }
            }
        }
    }

    fn send_view(&mut self) {
        self.views.send(&self.engine, &mut *self.observers.events, false);
    }

    /// Records why the run cannot go on, if the log can still take that.
    fn record_fatal_error(&mut self, error: &anyhow::Error) -> Exit {
        let (cause, now) = (format!("{error:#}"), Time::now());
        for effect in self.engine.handle(Input::RuntimeFailed(cause.clone()), now) {
            if let Effect::Record(fact, transition) = effect
                && self.log_is_current
            {
                let _ =
                    self.records.append(now, fact, transition).and_then(|_| self.records.sync());
            }
        }
        Exit::Failed(cause)
    }

    fn handle_client_message(&mut self, message: FromClient) -> anyhow::Result<()> {
        let questions = &self.runner.context.questions;
        match message {
            FromClient::Joined { client, can_write, can_answer } => {
                if can_answer {
                    for missed in questions.join(&client) {
                        self.observers
                            .events
                            .reply(&client, &Event::now(EventBody::PermissionRequested(missed)));
                    }
                } else {
                    questions.leave(&client);
                }
                self.feed(Input::Joined { client, can_write })
            }
            FromClient::Left { client } => {
                questions.leave(&client);
                self.feed(Input::Left { client })
            }
            FromClient::Request(Request {
                command: Command::Answer { request, allows }, ..
            }) if questions.answer(&request, allows) => Ok(()),
            FromClient::Request(request) => self.take_request(request),
        }
    }

    pub fn take_request(&mut self, mut request: Request) -> anyhow::Result<()> {
        if let Command::Say { text, .. } = &mut request.command {
            fault_point("message.received");
            *text = secrets::mask(text).into();
        }
        if self.pass_to_branch(&request) { Ok(()) } else { self.feed(Input::Request(request)) }
    }

    fn receive(&mut self, message: Message) -> anyhow::Result<()> {
        // What sentinels reported before a job ended must not land after it.
        while let Ok(report) = self.sentinel_reports.try_recv() {
            self.sentinel_reported(report)?;
        }
        self.track_occupancy(&message)?;
        match message {
            Message::Broken(error) => return Err(error),
            Message::Input(input) => {
                // A result that a full disk may have caused is not recorded, so it fails no codon
                // and a resume repeats the step.
                if matches!(&input, Input::Done(done) if done.may_hide_a_full_disk()) {
                    DiskProbe::default().require_free_space(&self.runner.context.layout)?;
                }
                self.feed(input)?
            }
            Message::Emit(event) => self.forward_event(event)?,
            Message::Reply(client, event) => self.carry_out(Effect::Reply(client, event))?,
            Message::Tell(line) => self.tell(&line),
            Message::Barrier(answer) => {
                self.records.sync()?;
                self.disk.require_free_space(&self.runner.context.layout)?;
                let _ = answer.send(());
            }
            Message::MaySpend(request) => self.hold_request(request)?,
            Message::SentinelsLoaded(sentinels) => self.runner.sentinels = Some(sentinels),
        }
        Ok(())
    }

    fn sentinel_reported(&mut self, report: sentinel::Report) -> anyhow::Result<()> {
        match report {
            sentinel::Report::Event(event) => self.forward_event(*event),
            sentinel::Report::Notice(line) => {
                self.tell(&line);
                Ok(())
            }
            sentinel::Report::Spend { sentinel_id, model, tokens, dollars: cost } => {
                self.feed(Input::SpentBeside(SideSpend {
                    purpose: Purpose::Sentinel(sentinel_id),
                    model,
                    cost,
                    tokens,
                }))
            }
        }
    }

    /// Publishes an event from a job or a sentinel, which the engine need not see.
    fn forward_event(&mut self, event: EventBody) -> anyhow::Result<()> {
        match &event {
            EventBody::Error(error) => self.tell(&error.message),
            EventBody::PermissionDenied(Denial { codon_id, tool_name, reason, .. }) => {
                self.tell(&format!("Codon {codon_id}: refused {tool_name}, because {reason}"));
            }
            _ => {}
        }
        self.publish(Event::now(event))
    }

    pub fn feed(&mut self, input: Input) -> anyhow::Result<()> {
        self.was_asked_to_end |= memory_update::asks_to_end(&input);
        let now = Time::now();
        let newly_frozen = clock::frozen().saturating_sub(self.frozen);
        if !newly_frozen.is_zero() {
            self.frozen += newly_frozen;
            self.decide(Input::Frozen(newly_frozen), now)?;
        }
        self.decide(input, now)
    }

    fn decide(&mut self, input: Input, now: Time) -> anyhow::Result<()> {
        self.log_is_current = false;
        self.views.changed();
        // Every fact reaches the log before anyone hears of it or acts on it.
        let mut effects = Vec::new();
        let (mut milestone, mut opened, mut begins_attempt) = (false, None, false);
        for effect in self.engine.handle(input, now) {
            effects.push(match effect {
                Effect::Record(fact, transition) => {
                    milestone |= fact.is_milestone();
                    begins_attempt |= matches!(fact, Fact::AttemptStarted(_));
                    if let Fact::RunStarted { run, .. } = &fact {
                        // Clients look for `runFolder` even in a run that starts no codon.
                        create_folders(&self.runner.context.layout.run_folder(run))
                            .context("Cannot make the run's folder")?;
                        opened = Some(run.clone());
                    }
                    self.state.changed(now);
                    let Some(event) = self.records.append(now, fact, transition)? else { continue };
                    Pending::Announce(event)
                }
                other => Pending::Other(other),
            });
        }
        self.log_is_current = true;
        if begins_attempt {
            self.reload_settings()?;
            self.runner.settings = self.settings.current();
        }
        self.take_idle_image()?;
        let is_idle = self.engine.is_idle_or_exited();
        if is_idle {
            self.records.sync()?;
        }
        // Clients read `state.json` when they hear of a milestone, so it is written first, unless
        // it is too large to write that often.
        if is_idle || (milestone && self.observers.events.has_clients() && self.state.is_small()) {
            self.state.write(&self.engine)?;
        }
        effects.into_iter().try_for_each(|effect| match effect {
            Pending::Announce(event) => self.announce(event),
            Pending::Other(effect) => self.carry_out(effect),
        })?;
        opened.inspect(|run| self.observers.run_started(run));
        self.report_to_parent()
    }

    fn reload_settings(&mut self) -> anyhow::Result<()> {
        for notice in self.settings.refresh() {
            self.tell(&notice);
            self.publish(Event::now(EventBody::info(notice)))?;
        }
        Ok(())
    }

    fn announce(&mut self, event: Event) -> anyhow::Result<()> {
        if let EventBody::StateTransition(announced) = &event.body
            && matches!(announced.transition.data.change, Change::CostsIncremented { .. })
        {
            self.trailing.push(event);
            return Ok(());
        }
        self.publish(event)
    }

    fn carry_out(&mut self, effect: Effect) -> anyhow::Result<()> {
        match effect {
            Effect::Record(..) => unreachable!("facts are recorded first"),
            Effect::Emit(event) => self.publish(Event::now(event))?,
            Effect::EmitSnapshot { recent, whole } => {
                let event = Event::now(EventBody::StateSnapshot(recent));
                self.broadcast(event, whole.map(EventBody::StateSnapshot))?;
            }
            Effect::Reply(client, event) => {
                self.observers.events.reply(&client, &Event::now(event))
            }
            Effect::Tell(line) => self.tell(&line),
            Effect::Start(job) => {
                self.records.sync()?;
                self.runner.stop = Stop::default();
                self.runner.inbox.replace(self.engine.inbox());
                let preparation = self.engine.preparation(&job);
                self.job = Some(self.runner.start(job, preparation));
            }
            Effect::StopJob => self.runner.stop.now.cancel(),
            Effect::UpdateInbox => {
                self.records.sync()?;
                fault_point("message.recorded");
                self.runner.inbox.replace(self.engine.inbox());
            }
            Effect::StopSpending => self.runner.stop.spending.cancel(),
            Effect::SilenceSentinels => self.runner.ceiling_reached.cancel(),
            Effect::Lease(branch, lease) => {
                self.records.sync()?;
                self.runner.context.branches.tell_scheduler(Note::Lease(branch, lease));
            }
            Effect::AskForLease => {
                self.runner.context.parent.iter().for_each(|it| it.ask_for_lease())
            }
            Effect::Exit(exit) => {
                self.publish_trailing()?;
                self.exit = Some(exit);
            }
        }
        Ok(())
    }

    pub fn publish(&mut self, event: Event) -> anyhow::Result<()> {
        if !matches!(event.body, EventBody::AssistantAction { .. } | EventBody::TokenUsage { .. }) {
            self.publish_trailing()?;
        }
        self.broadcast(event, None)
    }

    fn send_usage(&mut self) {
        self.unsent_usage.drain(..).for_each(|line| self.observers.events.publish(&line, None));
    }

    fn publish_trailing(&mut self) -> anyhow::Result<()> {
        self.send_usage();
        std::mem::take(&mut self.trailing)
            .into_iter()
            .try_for_each(|event| self.broadcast(event, None))
    }

    fn broadcast(&mut self, mut event: Event, fuller: Option<EventBody>) -> anyhow::Result<()> {
        event.timestamp = self.records.time_in_order(event.timestamp);
        let event = &event;
        let fuller = fuller.map(|body| Event { id: event.id.clone(), body, ..*event });
        let masked = |event: &Event| serde_json::to_string(event).map(secrets::mask_json);
        let line = masked(event)?;
        self.records.journal(&line)?;
        if matches!(event.body, EventBody::TokenUsage { is_total: false, .. }) {
            self.unsent_usage.push(line);
        } else {
            self.send_usage();
            let fuller = fuller.as_ref().map(masked).transpose()?;
            self.observers.events.publish(&line, fuller.as_deref());
        }
        self.observers.traces.observe(event);
        self.runner.context.parent.iter().for_each(|_| report_news(event, false));
        if let Some(sentinels) = &self.runner.sentinels {
            sentinels.offer(event);
        }
        match &event.body {
            EventBody::CodonStarted { .. } => {
                *self.runner.context.branches.span.lock() = self.observers.traces.current_span()
            }
            EventBody::Info { message, .. } => tracing::info!("{message}"),
            EventBody::Error(error) => tracing::error!("{}", error.message),
            _ => {}
        }
        Ok(())
    }

    pub fn tell(&mut self, line: &str) {
        tracing::debug!("{line}");
        (self.observers.tell)(&one_line(line));
    }
}

enum Pending {
    Announce(Event),
    Other(Effect),
}

async fn sleep_until(time: Option<Time>) {
    match time {
        Some(time) => clock::sleep(time.since(Time::now())).await,
        None => std::future::pending().await,
    }
}
