//! A message for a branch's agent goes down to that branch, whose log keeps it. News of it comes back
//! up, and each execution on the way announces it as about its step.

use std::path::{Path, PathBuf};

use super::Note;
use super::link::send;
use super::messages::{Fate, FromBranch, News, Say};
use super::order::Step;
use crate::engine::BranchNumber;
use crate::protocol::{
    AgentMessage, Command, ErrorCode, ErrorData, Event, EventBody, Request, Severity, Time,
    timed_id,
};
use crate::runtime::dispatcher::Dispatcher;
use crate::runtime::message::Message;

/// The messages that a branch has been sent and has not answered.
#[derive(Default)]
pub struct Unanswered(Vec<(BranchNumber, Request, Say)>);

impl Unanswered {
    /// Returns the branch of `running` that `request` names and what to send it, or else a refusal.
    pub fn add(
        &mut self,
        request: Request,
        step: &Step,
        mut running: impl Iterator<Item = BranchNumber>,
    ) -> Result<(BranchNumber, Say), Box<Message>> {
        let Command::Say { text, message_id, branch: Some(path) } = &request.command else {
            unreachable!("{request:?} is for no branch")
        };
        let mut names = path.strip_prefix(&step.listing.folder).unwrap_or(path).iter();
        let name = names.next().unwrap_or_default();
        let Some(number) = running.find(|it| *step.name(*it) == *name) else {
            let why = format!("Step {} is running no branch {}", step.task.id, path.display());
            return Err(refusal(&request, ErrorCode::NoCodonRunning, why).into());
        };
        let new_id = || timed_id(Time::now(), 5, &mut fastrand::Rng::new());
        let say = Say {
            message: AgentMessage {
                id: message_id.clone().unwrap_or_else(new_id),
                text: text.clone(),
            },
            branch: Some(names.collect::<PathBuf>()).filter(|it| it != Path::new("")),
            if_codon: request.if_codon.clone(),
        };
        self.0.push((number, request, say.clone()));
        Ok((number, say))
    }

    /// To send again after a kill. A branch takes no id twice.
    pub fn of(&self, branch: BranchNumber) -> impl Iterator<Item = Say> {
        self.0.iter().filter(move |it| it.0 == branch).map(|it| it.2.clone())
    }

    /// The refusals for a branch that has ended.
    pub fn give_up(&mut self, branch: BranchNumber) -> Vec<Message> {
        self.0.extract_if(.., |it| it.0 == branch).map(|it| too_late(&it.1)).collect()
    }

    /// What this execution's clients are to be told.
    pub fn hear(&mut self, step: &Step, number: BranchNumber, news: News) -> Option<Message> {
        let News { message_id, branch: inner, fate, is_reply } = news;
        let answered = self.0.iter().position(|it| it.0 == number && it.2.message.id == message_id);
        let request = answered.map(|at| self.0.remove(at).1);
        let mut directory = step.listing.folder.join(step.name(number));
        directory.extend(&inner);
        let (codon_id, branch) = (step.task.id.clone(), Some(directory));
        let event = match fate {
            Fate::Saved(text) => {
                let command_id = request.as_ref().map(|it| it.id.clone()).unwrap_or_default();
                EventBody::MessageSaved { message_id, codon_id, branch, text, command_id }
            }
            Fate::Delivered => EventBody::MessageDelivered { message_id, codon_id, branch },
            Fate::Undelivered => EventBody::MessageUndelivered { message_id, codon_id, branch },
            Fate::Refused(code, why) => return Some(refusal(&request?, code, why)),
        };
        Some(if is_reply { Message::Reply(request?.client, event) } else { Message::Emit(event) })
    }
}

pub fn too_late(request: &Request) -> Message {
    refusal(request, ErrorCode::NoCodonRunning, "The branch has ended".into())
}

fn refusal(request: &Request, code: ErrorCode, message: String) -> Message {
    let error = ErrorData {
        message,
        severity: Some(Severity::Operation),
        code: Some(code),
        command_id: Some(request.id.clone()),
        ..ErrorData::default()
    };
    Message::Reply(request.client.clone(), EventBody::Error(error))
}

/// In a branch, tells its parent of an event that is about a message.
pub fn report_news(event: &Event, is_reply: bool) {
    let (id, branch, fate) = match &event.body {
        EventBody::MessageSaved { message_id, branch, text, .. } => {
            (message_id, branch, Fate::Saved(text.clone()))
        }
        EventBody::MessageDelivered { message_id, branch, .. } => {
            (message_id, branch, Fate::Delivered)
        }
        EventBody::MessageUndelivered { message_id, branch, .. } => {
            (message_id, branch, Fate::Undelivered)
        }
        EventBody::Error(ErrorData { command_id: Some(id), code: Some(code), message, .. }) => {
            (id, &None, Fate::Refused(*code, message.clone()))
        }
        _ => return,
    };
    send(&FromBranch::News(News {
        message_id: id.clone(),
        branch: branch.clone(),
        fate,
        is_reply,
    }));
}

impl Say {
    /// The parent is the branch's one client, and the message's id is that of the command too.
    pub(super) fn into_request(self) -> Request {
        let Self { message: AgentMessage { id, text }, branch, if_codon } = self;
        let command = Command::Say { text, message_id: Some(id.clone()), branch };
        Request { client: "parent".into(), id, command, if_codon }
    }
}

impl Dispatcher<'_> {
    /// Returns whether `request` is a message for a branch, and the scheduler has taken it.
    pub fn pass_to_branch(&self, request: &Request) -> bool {
        matches!(request.command, Command::Say { branch: Some(_), .. })
            && self.runner.context.branches.tell_scheduler(Note::Say(request.clone()))
    }
}
