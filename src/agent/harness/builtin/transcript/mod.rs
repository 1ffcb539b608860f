//! The built-in agent's conversation, and the file that stores it.
//!
//! An attempt writes one file of JSON lines: a header, then entries. The header may name the file
//! of the attempt that this one continues, so nothing is copied and no earlier file changes unless
//! it needs repair.

mod entry;
mod saved;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use self::entry::{Conversation, Entry, Header, Turn, VERSION};
pub use self::entry::{Summary, estimate_tokens};
use self::saved::{Saved, unreadable};
use super::prompt::system_prompt;
use super::{beside_log, cannot_write};
use crate::agent::harness::{Assignment, DataAccess};
use crate::agent::tools::{self, Change, Notice, Output};
use crate::hank::harnesses::{HarnessKind, Session};
use crate::model::llm::{Block, Image, Message, Part, Reply, ToolResult};
use crate::protocol::{Fault, FaultKind, SessionId, Tokens};
use crate::store::record_log::{Draft, RecordLog};
use crate::store::{Damaged, Meta, RepairedFile};
use crate::support::fault_point::{fault_point, tearing_fault_point};
use crate::support::secrets;

const INTERRUPTED: &str = "Interrupted: the run ended before this call's result was saved. It may \
    have run in full, in part or not at all, so check before you repeat it. Background \
    processes have ended.";
const NOT_BEGUN: &str =
    "Not run: the run was interrupted before this call began. Make it again if you still need it.";

pub struct Transcript {
    session: Session,
    system: String,
    conversation: Conversation,
    turn: Option<Turn>,
    path: PathBuf,
    log: RecordLog,
    /// The damage that was repaired on opening.
    pub repaired: Vec<RepairedFile>,
}

/// The conversation up to the end of one file. It spares the next attempt, if that continues it,
/// reading all the files before.
pub struct Remembered {
    path: PathBuf,
    length: Option<u64>,
    conversation: Conversation,
}

impl Remembered {
    fn is_of(&self, path: &Path) -> bool {
        self.path == path && self.length == length_of(path)
    }
}

fn length_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.len())
}

impl Transcript {
    /// Creates the attempt's file, or reopens it for an extension. Blocks.
    pub fn open(job: &Assignment, remembered: Option<Remembered>) -> Result<Self, Fault> {
        let path = beside_log(&job.log, "transcript.jsonl");
        let root = job.layout.root();
        let mut repaired = Vec::new();
        if !RecordLog::exists(&path) {
            let session = job.continues.as_ref().map(continuable).transpose()?;
            let continues = job.continues.as_ref().map(|session| session.transcript.clone());
            let earlier = continues.as_ref().map(|it| Saved::read(&root.join(it), &mut repaired));
            let earlier = earlier.transpose()?;
            let meta = Meta::read(job.layout.root()).ok().flatten().unwrap_or_default();
            let header = Header {
                hankweave_transcript: VERSION,
                session: session.unwrap_or_else(|| uuid::Uuid::new_v4().to_string().into()),
                continues,
                system: system_prompt(
                    job,
                    earlier.as_ref().map(|it| &*it.header.system),
                    DataAccess::new(meta.is_clone, meta.writable_data),
                ),
                resumes: earlier.filter(|_| job.resumes).and_then(|earlier| earlier.turn),
            };
            fault_point("transcript.begin");
            let begun = Draft::new(&path).and_then(|mut draft| {
                draft.push(&masked_json(&header)?)?;
                draft.publish()
            });
            begun.map_err(|error| cannot_write(&path, error))?;
        }

        let mut own = Saved::read(&path, &mut repaired)?;
        let (id, system) = (own.header.session.clone(), own.header.system.clone());
        let log = own.log.take().ok_or_else(|| unreadable(Damaged::at_line(&path, 1).into()))?;
        let transcript = path.strip_prefix(root).unwrap_or(&path).to_owned();
        let session = Session::new(id, HarnessKind::Builtin, transcript);
        let turn = own.turn.filter(|turn| job.resumes && turn.number == job.turn);
        let conversation = own.with_ancestors(root, remembered, &mut repaired)?;
        Ok(Self { session, system, conversation, turn, path, log, repaired })
    }

    /// Call it only if every save has succeeded.
    pub fn remember(self) -> Remembered {
        Remembered {
            length: length_of(&self.path),
            path: self.path,
            conversation: self.conversation,
        }
    }

    /// `None` until the assignment's prompt is saved.
    pub fn turn(&self) -> Option<Turn> {
        self.turn
    }

    /// The turn's newest reply, if it calls no tool and nothing came after it.
    pub fn final_reply(&self) -> Option<Reply> {
        let stop = self.turn?.last_stop?;
        let Message::Assistant { model, content } = self.messages().last()?.clone() else {
            return None;
        };
        let tokens = Tokens::default();
        let reply = Reply {
            id: String::new(),
            model,
            blocks: content,
            stop,
            tokens,
            searches: Default::default(),
        };
        Some(reply).filter(|reply| reply.calls().next().is_none())
    }

    pub fn add_prompt(&mut self, job: &Assignment) -> Result<(), Fault> {
        self.save(Entry::Prompt { turn: job.turn, message: Message::user(&job.prompt) })
    }

    pub fn session(&self) -> Session {
        self.session.clone()
    }

    pub fn system(&self) -> &str {
        &self.system
    }

    pub fn messages(&self) -> &[Message] {
        &self.conversation.messages
    }

    /// About how much of the context window the next request fills.
    pub fn tokens(&self) -> u64 {
        self.conversation.tokens
    }

    pub fn summary(&self) -> Option<&Summary> {
        self.conversation.summary.as_ref()
    }

    pub fn add_summary(&mut self, summary: Summary) -> Result<(), Fault> {
        self.save(Entry::Summary(summary))
    }

    pub fn add(&mut self, message: Message) -> Result<(), Fault> {
        self.add_with(message, Vec::new())
    }

    pub fn tool_state(&self) -> &tools::State {
        &self.conversation.tool_state
    }

    pub fn add_notice(&mut self, Notice { text, changes }: Notice) -> Result<(), Fault> {
        if text.is_empty() { Ok(()) } else { self.add_with(Message::user(text), changes) }
    }

    /// Saves the message and the tool state's changes in one record, so that a crash cannot leave
    /// one without the other.
    fn add_with(&mut self, message: Message, changes: Vec<Change>) -> Result<(), Fault> {
        self.save(Entry::Message { message, context_tokens: None, stop: None, changes })
    }

    pub fn add_reply(&mut self, reply: &Reply) -> Result<(), Fault> {
        let counted = reply.tokens.total();
        let context_tokens = (counted > reply.tokens.output_tokens).then_some(counted);
        self.save(Entry::Message {
            message: reply.message(),
            context_tokens,
            stop: Some(reply.stop),
            changes: Vec::new(),
        })
    }

    pub fn add_result(&mut self, call_id: &str, output: &Output) -> Result<(), Fault> {
        let image = output.image.iter().map(|image| Image::new(image.media_type, &image.bytes));
        let attached = image.map(Part::Image).chain(output.document.clone().map(Part::Document));
        let content = [Part::text(&output.text)].into_iter().chain(attached).collect();
        let result = ToolResult { call_id: call_id.into(), content, is_error: output.is_error };
        self.add_with(Message::Tool(result), output.changes.clone())
    }

    pub fn restart(&mut self, messages: Vec<Message>) -> Result<(), Fault> {
        let tool_state = self.tool_state().clone();
        self.save(Entry::Restart { messages, compacted: false, tool_state })
    }

    pub fn compact_to(&mut self, messages: Vec<Message>) -> Result<(), Fault> {
        let tool_state = self.tool_state().clone();
        self.save(Entry::Restart { messages, compacted: true, tool_state })
    }

    /// Gives an error result to each call that an interruption left unanswered. None is run again,
    /// since it may have had its effect. Each result is saved before the next call begins, so only
    /// the first such call can have begun.
    pub fn close_unanswered_calls(&mut self) -> Result<(), Fault> {
        let mut answered = HashSet::new();
        let mut open = Vec::new();
        for message in self.messages().iter().rev() {
            match message {
                Message::Tool(result) => _ = answered.insert(&result.call_id),
                Message::User { .. } => break,
                Message::Assistant { content, .. } => {
                    open.extend(content.iter().filter_map(|block| match block {
                        Block::ToolCall(call) if !answered.contains(&call.id) => {
                            Some(call.id.clone())
                        }
                        _ => None,
                    }));
                    break;
                }
            }
        }
        for (place, id) in open.iter().enumerate() {
            let text = if place == 0 { INTERRUPTED } else { NOT_BEGUN };
            self.add_result(id, &Output::error(text))?;
        }
        Ok(())
    }

    fn save(&mut self, entry: Entry) -> Result<(), Fault> {
        fault_point("transcript.append");
        // Like the log of facts, it is written in place: nothing else may happen meanwhile.
        let mut write = || {
            let torn = |path: &_| tearing_fault_point("transcript.torn", path);
            self.log.append(&masked_json(&entry)?, torn)?;
            self.log.sync()
        };
        write().map_err(|error| cannot_write(&self.path, error))?;
        fault_point("transcript.saved");
        self.turn = Turn::after(self.turn, &entry);
        self.conversation.apply(entry);
        Ok(())
    }
}

fn continuable(session: &Session) -> Result<SessionId, Fault> {
    let writer = match session.harness {
        HarnessKind::Builtin if session.transcript.iter().any(|part| part == "pi-sessions") => {
            "the Pi harness of the TypeScript Hankweave"
        }
        HarnessKind::Builtin => return Ok(session.id.clone()),
        other => &other.title(),
    };
    let text = format!(
        "Session {} was written by {writer}, and the built-in agent cannot continue it. Roll back \
         to the codon that began it, or set this codon's continuationMode to \"fresh\".",
        session.id
    );
    Err(Fault::new(FaultKind::Setup, text))
}

fn masked_json(value: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(secrets::mask_json(serde_json::to_string(value)?).into_bytes())
}
