//! All that the screen shows.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;

use super::connection::{BRANCH_QUERY, Event, Update};
use super::dialog::Dialog;
use super::feed::Feed;
use super::keys::Action;
use super::open_branch::OpenBranch;
use super::options::ReadOutput;
use super::permission::PermissionPrompt;
use super::{Options, Role, entry};
use crate::protocol::{
    AttemptView, BranchesView, CodonId, CodonView, Command, Consumption, ExecutionView, Live,
    Phase, PlanRow, Question, Time,
};
use crate::support::clock::Instant;
use crate::support::printable::one_line;

pub struct App {
    /// As a path on the server's machine.
    pub execution: PathBuf,
    pub read_output: ReadOutput,
    pub port: u16,
    pub role: Role,
    pub show_costs: bool,
    pub colour: bool,
    /// `None` until the server has sent one, and for good if it cannot.
    pub view: Option<Box<ExecutionView>>,
    pub view_received: Instant,
    /// The view's plan. Only a running engine knows its loops.
    pub plan: Vec<PlanRow>,
    pub feed: Feed,
    pub branch: Option<OpenBranch>,
    /// What the run is busy with, and since when.
    pub activity: Option<(String, Time)>,
    pub dialog: Option<Dialog>,
    /// What the run has asked and nobody has answered, oldest first.
    pub questions: Vec<Question>,
    /// When `y` was last pressed on one of those.
    pub last_yes: Option<Instant>,
    /// Why the last key did nothing.
    pub refusal: Option<String>,
}

/// Shared by the task that reads the socket and the thread that draws.
#[derive(Clone)]
pub struct SharedApp(Arc<Mutex<App>>);

impl SharedApp {
    pub fn new(app: App) -> Self {
        Self(Arc::new(Mutex::new(app)))
    }

    pub fn lock(&self) -> MutexGuard<'_, App> {
        self.0.lock()
    }
}

impl App {
    pub fn new(execution: PathBuf, options: &Options) -> Self {
        Self {
            execution,
            read_output: options.read_output,
            port: options.port,
            role: options.role,
            show_costs: options.show_costs,
            colour: options.colour,
            view: None,
            view_received: Instant::now(),
            plan: Vec::new(),
            feed: Feed::default(),
            branch: None,
            activity: None,
            dialog: None,
            questions: Vec::new(),
            last_yes: None,
            refusal: None,
        }
    }

    pub fn receive(&mut self, update: Update) {
        match update {
            // The run's own activity, which has the other refusals, is out of sight.
            Update::Event(Event { kind, data, .. })
                if kind == "error"
                    && (data["commandId"] == BRANCH_QUERY
                        || (self.branch.is_some() && data["commandId"].is_string())) =>
            {
                self.dialog.take_if(|dialog| matches!(dialog, Dialog::Branches(_)));
                self.refusal = data["message"].as_str().map(one_line);
            }
            Update::OfBranch(command_id, events) => self.receive_of_branch(&command_id, &events),
            Update::Branches(list) => {
                if let Some(Dialog::Branches(picker)) = &mut self.dialog {
                    picker.fill(*list);
                }
            }
            Update::Event(event) => {
                if let Some(activity) = activity_label(&event) {
                    self.activity = Some((activity, event.timestamp));
                }
                self.note_question(&event);
                entry::of(&event, self.show_costs).into_iter().for_each(|it| self.feed.push(it));
            }
            Update::View(mut view) => {
                self.plan = match &mut view.live {
                    Some(live) => std::mem::take(&mut live.items),
                    None => view.codons().iter().map(plan_row).collect(),
                };
                (self.view, self.view_received) = (Some(view), Instant::now());
                self.withdraw_stale_question();
            }
            Update::Checkpoints(listed) => {
                if let Some(Dialog::Checkpoints(list)) = &mut self.dialog {
                    list.fill(listed);
                }
            }
        }
        if self.dialog.is_none() {
            self.dialog = self
                .questions
                .first()
                .map(|question| Dialog::PermissionPrompt(PermissionPrompt::new(question)));
        }
    }

    /// What an open list of branches needs from the server now.
    pub fn due_query(&mut self) -> Option<Action> {
        let Some(Dialog::Branches(picker)) = &mut self.dialog else { return None };
        picker.due_query()
    }

    fn note_question(&mut self, event: &Event) {
        let id = event.data["requestId"].as_str().unwrap_or_default();
        // A run that was killed never resolved its question.
        let is_new_run = event.data["transitionType"] == "RunStarted";
        if is_new_run || event.kind == "permission.resolved" {
            self.forget_questions(|request| is_new_run || request == id);
        } else if event.kind == "permission.requested"
            && self.role == Role::Owner
            && self.questions.iter().all(|open| open.request_id != id)
        {
            self.questions.extend(Question::deserialize(&event.data));
        }
    }

    pub fn forget_questions(&mut self, is_over: impl Fn(&str) -> bool) {
        self.questions.retain(|open| !is_over(&open.request_id));
        self.dialog.take_if(
            |dialog| matches!(dialog, Dialog::PermissionPrompt(it) if is_over(&it.request)),
        );
    }

    pub fn title(&self) -> String {
        let folder = self.execution.file_name().unwrap_or_default().to_string_lossy();
        one_line(self.view.as_ref().and_then(|view| view.name.as_deref()).unwrap_or(&folder))
    }

    pub fn live(&self) -> Option<&Live> {
        self.view.as_ref()?.live.as_ref()
    }

    pub fn phase(&self) -> Option<Phase> {
        self.live().map(|live| live.phase)
    }

    /// The codon that the command would act on now.
    pub fn target(&self, command: &Command) -> Option<&CodonId> {
        self.live()?.targets.of(command)
    }

    pub fn codon(&self, id: &str) -> Option<&CodonView> {
        self.view.as_ref()?.codons().iter().rfind(|codon| *codon.id == *id)
    }

    pub fn branches_of(&self, id: &str) -> Option<&BranchesView> {
        self.codon(id)?.branches.as_ref()
    }

    /// The codon that is running, or else the one that ran last.
    pub fn current(&self) -> Option<&AttemptView> {
        self.view.as_ref()?.timeline.as_ref()?.attempts.iter().rfind(|it| !it.rolled_back)
    }

    /// A `y` that was meant for one codon must not act on another.
    fn withdraw_stale_question(&mut self) {
        if let Some(Dialog::Confirm(confirm)) = &self.dialog
            && let Some(codon) = &confirm.codon
            && self.target(&confirm.yes) != Some(codon)
        {
            let codon = one_line(codon);
            self.refusal = Some(format!("The run moved on from {codon} before you answered."));
            self.dialog = None;
        }
    }
}

fn plan_row(codon: &CodonView) -> PlanRow {
    PlanRow {
        id: codon.id.to_string(),
        name: codon.name.clone(),
        state: codon.state,
        usage: Consumption {
            dollars: codon.cost,
            seconds: codon.seconds,
            ..Consumption::default()
        },
        iteration: None,
        max_iterations: None,
        codons: Vec::new(),
    }
}

/// What the run does from this event on, if the event says so.
fn activity_label(event: &Event) -> Option<String> {
    let text = |key: &str| event.data[key].as_str().unwrap_or_default();
    let moved_to = event.data["transition"]["data"]["to"].as_str();
    Some(match (&*event.kind, moved_to) {
        ("assistant.action", _) if text("action") == "tool_use" => {
            format!("Running {:.40}", one_line(text("toolName")))
        }
        // Calls or checks follow, and no event marks the start of checks.
        ("assistant.action", _) if text("action") == "message" => "Working".into(),
        ("codon.started" | "codon.extended" | "tool.result" | "model.switched", _) => {
            "Model thinking".into()
        }
        ("codon.waiting", _) => "Waiting for the provider's limit to reset".into(),
        ("permission.requested", _) => "Waiting for an answer".into(),
        ("permission.resolved", _) => "Working".into(),
        ("rig.output", _) => format!("{} running", entry::source_label(text("source"))),
        ("state.transition", Some("completing-sentinels")) => "Completing sentinels".into(),
        ("state.transition", Some("starting")) => "Starting the agent".into(),
        ("state.transition", _) if text("transitionType") == "CodonStarted" => "Preparing".into(),
        ("codon.completed" | "codon.verified", _) => "Working".into(),
        _ => return None,
    })
}
