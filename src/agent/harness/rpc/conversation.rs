//! Our record of a conversation that an agent keeps, and the prompt that opens or goes on with it.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::state_folder::StateFolder;
use crate::agent::harness::Assignment;
use crate::agent::harness::instructions::Instructions;
use crate::agent::harness::log::{self, Line, beside_log};
use crate::agent::harness::outside::resume_prompt::resume_prompt;
use crate::agent::harness::retelling::retell;
use crate::hank::harnesses::{HarnessKind, Session};
use crate::store::{Damaged, mirror, resolve};
use crate::support::digest::short;

#[derive(Clone)]
pub struct Conversation {
    pub session: Session,
    pub folder: StateFolder,
    pub record: Record,
    pub instructions: Option<String>,
    /// What the user should know of the instruction files.
    pub notice: Option<String>,
    path: PathBuf,
}

/// One attempt's. This is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The agent's own id of the conversation. `None` if it has none that could go on.
    pub agent_id: Option<String>,
    pub reported_cost: f64,
    /// The agent log of each attempt so far, from the execution directory.
    logs: Vec<PathBuf>,
    /// A hash of the workspace's path, the provider and who pays. An agent would load its
    /// conversation with the old ones.
    surroundings: String,
    /// The turn of this codon whose prompt was sent last, and the length of the user's messages
    /// before it. Searching all of them would not do, since a loop repeats its prompt.
    prompted: Option<(u32, usize)>,
    /// The turn of this codon whose prompt the model has begun to answer.
    answered_turn: Option<u32>,
    /// A hash of the instructions that the agent's conversation has.
    instructions: Option<String>,
}

/// What to send once the agent has opened a conversation.
pub struct FirstPrompt {
    pub instructions: Option<String>,
    /// The conversation so far, for an agent that could not load it.
    pub retelling: Option<String>,
    pub prompt: String,
}

impl Conversation {
    /// It blocks. See [`StateFolder::take_over`] for `is_in_folder`.
    pub fn open(job: &Assignment, harness: HarnessKind, is_in_folder: bool) -> io::Result<Self> {
        let root = job.layout.root();
        let relative = |path: PathBuf| path.strip_prefix(root).map_or(path.clone(), PathBuf::from);
        let path = beside_log(&job.log, "conversation.json");
        let earlier = job.continues.as_ref();
        let id =
            earlier.map_or_else(|| uuid::Uuid::new_v4().to_string().into(), |it| it.id.clone());
        let session = Session {
            is_on_login: job.model.is_on_login,
            ..Session::new(id, harness, relative(path.clone()))
        };

        let logs = job.told_from.iter().cloned().map(relative).collect();
        let mut record = Record { logs, ..Record::default() };
        if let Some(file) = earlier.map(|session| root.join(&session.transcript)) {
            let read = mirror::read(&file)?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            record = read.ok_or_else(|| Damaged::new(&file, "is damaged or missing"))?;
        }
        let folder = StateFolder::of(&job.layout, &session.id);
        let earlier = earlier.map(|session| &*session.transcript);
        let is_found = folder.take_over(earlier, &session.transcript, is_in_folder)?;
        let (workspace, model) = (resolve(&job.layout.workspace()), &job.model);
        let surroundings =
            short(format!("{} {} {}", workspace.display(), model.provider.id, model.is_on_login));
        record.agent_id.take_if(|_| !is_found || record.surroundings != surroundings);
        if !job.resumes {
            (record.prompted, record.answered_turn) = (None, None);
        }
        record.surroundings = surroundings;
        let log = relative(job.log.clone());
        if record.logs.last() != Some(&log) {
            record.logs.push(log);
        }

        let found = Instructions::at_start(job, Instructions::MAX_BYTES);
        let instructions = found.before(job.system_prompt.as_deref());
        Ok(Self { session, folder, record, instructions, notice: found.notice, path })
    }

    /// It blocks.
    pub fn save(&self) -> io::Result<()> {
        mirror::write_json(&self.path, &serde_json::to_vec(&self.record)?)
    }

    /// `history` is as in [`super::Update::Opened`]. A request that failed leaves its prompt in some
    /// agents' conversations, and each try would add it again.
    pub fn note_opened(&mut self, history: Option<&str>, job: &Assignment) {
        let (record, turn) = (&mut self.record, job.turn);
        let (Some(history), Some(id)) = (history, record.agent_id.clone()) else {
            (record.agent_id, record.reported_cost, record.prompted) = (None, 0.0, None);
            return;
        };
        let earlier = record.prompted.filter(|(prompted, _)| *prompted == turn);
        let (_, start) = *record.prompted.insert(earlier.unwrap_or((turn, history.len())));
        if history.get(start..).is_some_and(|since| since.contains(job.prompt.trim())) {
            self.note_answer(&id, turn);
        }
    }

    /// It blocks. Call it before this process has logged anything.
    pub fn first_prompt(&self, job: &Assignment, is_loaded: bool) -> FirstPrompt {
        let logs: Vec<_> = self.record.logs.iter().map(|log| job.layout.root().join(log)).collect();
        let has_instructions = is_loaded && self.record.instructions == self.instructions_hash();
        let lifted = self.record.instructions.as_ref().filter(|_| is_loaded);
        let lifted = lifted.map(|_| "The earlier instructions of this workflow no longer apply.");
        let prompt = match self.record.answered_turn == Some(job.turn) {
            true => resumption(&logs),
            false => job.prompt.clone(),
        };
        FirstPrompt {
            instructions: (self.instructions.clone().or(lifted.map(String::from)))
                .filter(|_| !has_instructions),
            retelling: (!is_loaded).then(|| retell(&logs, job)).flatten(),
            prompt,
        }
    }

    /// The agent's conversation `id` has the first prompt. Returns whether the record has changed.
    pub fn note_answer(&mut self, id: &str, turn: u32) -> bool {
        let now = (Some(id.to_owned()), Some(turn), self.instructions_hash());
        let Record { agent_id, answered_turn, instructions, .. } = &mut self.record;
        let is_news = (&*agent_id, &*answered_turn, &*instructions) != (&now.0, &now.1, &now.2);
        (*agent_id, *answered_turn, *instructions) = now;
        is_news
    }

    fn instructions_hash(&self) -> Option<String> {
        self.instructions.as_ref().map(short)
    }
}

/// The calls that were cut short are in the newest log that has a reply.
fn resumption(logs: &[PathBuf]) -> String {
    let has_reply = |log: &&PathBuf| log::lines(log).any(|line| matches!(line, Line::Assistant(_)));
    let log = logs.iter().rfind(has_reply).cloned().unwrap_or_default();
    resume_prompt(&log, None)
}
