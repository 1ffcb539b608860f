//! The [`ExecutionView`]: read from an execution's files, or sent by the run to its clients.

use std::time::Duration;

use super::{EventSink, Heartbeat, read_history, resume_command};
use crate::engine::{Engine, Fact, Viewpoint};
use crate::protocol::{
    BranchList, BranchQuery, Event, EventBody, ExecutionState, ExecutionView, Process, Time,
};
use crate::store::Observed;
use crate::support::clock::Instant;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// A view grows with the run. After each, the next waits this many times as long as that one took,
/// so that the share of the run's time that views take does not grow.
const PAUSE_PER_SEND_TIME: u32 = 30;
/// Clients have every message in the events, so only this many of the newest codons keep theirs.
const MESSAGES_SENT: usize = 200;

/// Takes no lock and changes no file.
pub fn read_view(execution: &Observed) -> anyhow::Result<ExecutionView> {
    read(execution, false)
}

/// As [`read_view`], in the form that clients get.
pub fn read_view_for_clients(execution: &Observed) -> anyhow::Result<ExecutionView> {
    read(execution, true).map(without_old_messages)
}

/// The view without its codons, for a list. A damaged execution gives one too, and no error.
pub fn read_brief_view(execution: &Observed) -> ExecutionView {
    match read_view(execution) {
        Ok(view) => ExecutionView { codons: None, ..view },
        Err(error) => ExecutionView {
            state: ExecutionState::Unreadable,
            reason: Some(format!("{error:#}")),
            ..blank(execution, None)
        },
    }
}

/// `None` if the execution has no such step.
pub fn read_branches(
    execution: &Observed,
    query: &BranchQuery,
) -> anyhow::Result<Option<BranchList>> {
    Ok(read_history(&execution.layout)?.branch_list(query, process_of(execution).is_some()))
}

fn read(execution: &Observed, with_timeline: bool) -> anyhow::Result<ExecutionView> {
    let layout = &execution.layout;
    // The owner is read before and after, so that one which starts or ends in between does not look
    // like a crash.
    let before = process_of(execution);
    let mut history = read_history(layout)?;
    let owner = process_of(execution).or(before);
    let is_open = history.outcome().is_none();
    if let Some(time) = Heartbeat::last(layout).filter(|_| is_open) {
        history.apply(time, &Fact::AliveUntil(time))?;
    }
    let (now, plan) = (owner.filter(|_| is_open).map(|_| Time::now()), execution.plan());
    let is_plan_unknown = plan.is_none();
    let viewpoint = Viewpoint {
        now,
        planned: plan.into_iter().flatten().map(|it| (it.codon_id, it.codon.name)).collect(),
        // Only its parent resumes a branch.
        resume_command: layout
            .parent()
            .is_none()
            .then(|| resume_command(execution.meta.hank_argument().as_deref(), layout.root())),
    };
    let view = history.view(blank(execution, owner), viewpoint);
    let note = (is_plan_unknown && view.state != ExecutionState::New).then(|| {
        "state.json cannot be read, so codons that have not started are not listed.".to_owned()
    });
    Ok(ExecutionView { note, timeline: with_timeline.then(|| history.timeline(now)), ..view })
}

/// A branch has no server, and so no file that names its process. It ends with the run that started
/// it, whose process stands for it.
fn process_of(execution: &Observed) -> Option<Process> {
    let Some(outermost) = execution.layout.ancestors().last() else { return execution.owner() };
    let run = Observed::of(outermost).owner()?;
    let has_started_it = run.start_time.is_some_and(|start| start <= execution.meta.last_used);
    has_started_it.then_some(Process { port: None, ..run })
}

/// The part of a view that the log does not have.
fn blank(Observed { layout, meta }: &Observed, process: Option<Process>) -> ExecutionView {
    ExecutionView {
        execution: layout.root().to_owned(),
        process,
        hank: meta.hank_argument(),
        data: meta.data_path.clone(),
        params: meta.params.clone(),
        last_active: meta.last_used,
        ..ExecutionView::default()
    }
}

fn without_old_messages(mut view: ExecutionView) -> ExecutionView {
    let codons = view.codons.iter_mut().flatten().rev();
    let with_message = codons.filter(|codon| codon.last_message.is_some());
    with_message.skip(MESSAGES_SENT).for_each(|codon| codon.last_message = None);
    view
}

/// Sends the view to the clients that asked for it, soon after each change.
pub struct ViewSender {
    blank: ExecutionView,
    is_stale: bool,
    not_before: Time,
    last_send_time: Duration,
}

impl ViewSender {
    pub fn new(execution: &Observed, port: Option<u16>) -> Self {
        let now = Time::now();
        let process = Process { pid: std::process::id() as i32, port, start_time: Some(now) };
        Self {
            blank: blank(execution, Some(process)),
            is_stale: false,
            not_before: now,
            last_send_time: Duration::ZERO,
        }
    }

    pub fn view(&self, engine: &Engine) -> ExecutionView {
        engine.view(self.blank.clone())
    }

    pub fn changed(&mut self) {
        self.is_stale = true;
    }

    pub fn due(&self, clients: &dyn EventSink) -> Option<Time> {
        (self.is_stale && clients.wants_view()).then_some(self.not_before)
    }

    /// Nothing follows the last view, so it has no live part.
    pub fn send(&mut self, engine: &Engine, clients: &mut dyn EventSink, is_last: bool) {
        if !clients.wants_view() {
            return;
        }
        let began = Instant::now();
        let view = ExecutionView {
            timeline: Some(engine.timeline()),
            live: (!is_last).then(|| engine.live()),
            ..without_old_messages(self.view(engine))
        };
        clients.show(&Event::now(EventBody::ExecutionView(Box::new(view))));
        self.is_stale = false;
        // The shorter of two, or one send that a busy machine held up would freeze the clients.
        let took = began.elapsed();
        let usual = took.min(std::mem::replace(&mut self.last_send_time, took));
        self.not_before = Time::now() + SHORTEST_PAUSE.max(usual * PAUSE_PER_SEND_TIME);
    }
}
