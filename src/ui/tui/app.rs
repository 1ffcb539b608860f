//! All that the screen shows.

use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use std::sync::Arc;

use super::connection::{Event, Update};
use super::dialog::Dialog;
use super::feed::Feed;
use super::permission::PermissionPrompt;
use super::{Options, Role, entry};
use crate::protocol::{CodonState, Phase, PlanRow, PlanStatus, Question, Time};
use crate::support::clock::Instant;
use crate::support::printable::one_line;

pub struct App {
    pub title: String,
    pub port: u16,
    pub role: Role,
    pub show_costs: bool,
    pub colour: bool,
    /// `None` until the server has answered, and for good if it cannot.
    pub status: Option<PlanStatus>,
    pub status_received: Instant,
    pub feed: Feed,
    /// What the run is busy with, and since when.
    pub activity: Option<(String, Time)>,
    pub dialog: Option<Dialog>,
    /// What the run has asked and nobody has answered, oldest first.
    pub questions: Vec<Question>,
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
    pub fn new(title: &str, options: &Options) -> Self {
        Self {
            title: one_line(title),
            port: options.port,
            role: options.role,
            show_costs: options.show_costs,
            colour: options.colour,
            status: None,
            status_received: Instant::now(),
            feed: Feed::default(),
            activity: None,
            dialog: None,
            questions: Vec::new(),
            refusal: None,
        }
    }

    pub fn receive(&mut self, update: Update) {
        match update {
            Update::Event(event) => {
                if let Some(activity) = activity_label(&event) {
                    self.activity = Some((activity, event.timestamp));
                }
                self.note_question(&event);
                entry::of(&event, self.show_costs).into_iter().for_each(|it| self.feed.push(it));
            }
            Update::Status(status) => {
                (self.status, self.status_received) = (Some(status), Instant::now());
                self.withdraw_stale_question();
            }
            Update::Checkpoints(listed) => {
                // A list that changed under the cursor could make Enter pick another checkpoint.
                if let Some(Dialog::Checkpoints(list)) = &mut self.dialog {
                    list.listed.get_or_insert(listed);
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

    pub fn phase(&self) -> Option<Phase> {
        self.status.as_ref().map(|status| status.phase)
    }

    pub fn codons(&self) -> impl Iterator<Item = &PlanRow> {
        let items = self.status.iter().flat_map(|status| &status.items);
        items.flat_map(|item| match item.codons.is_empty() {
            true => std::slice::from_ref(item),
            false => &item.codons,
        })
    }

    /// The codon that is running, or else the one that ran last.
    pub fn current(&self) -> Option<&PlanRow> {
        let running = self.codons().find(|codon| codon.state == CodonState::Running);
        running.or_else(|| self.codons().filter(|it| it.state != CodonState::Pending).last())
    }

    /// The codon that a skip or a stop would end.
    pub fn at_work(&self) -> Option<&PlanRow> {
        self.current().filter(|_| matches!(self.phase(), Some(Phase::Working | Phase::RetryWait)))
    }

    /// A `y` that was meant for one codon must not end the next.
    fn withdraw_stale_question(&mut self) {
        if let Some(Dialog::Confirm(confirm)) = &self.dialog
            && let Some(codon) = &confirm.codon
            && self.at_work().is_none_or(|row| row.id != *codon)
        {
            self.refusal = Some(format!("{} ended before you answered.", one_line(codon)));
            self.dialog = None;
        }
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
        ("rig.output", _) => "Rig running".into(),
        ("state.transition", Some("completing-sentinels")) => "Completing sentinels".into(),
        ("state.transition", Some("starting")) => "Starting the agent".into(),
        ("state.transition", _) if text("transitionType") == "CodonStarted" => "Preparing".into(),
        ("codon.completed" | "codon.verified", _) => "Working".into(),
        _ => return None,
    })
}
