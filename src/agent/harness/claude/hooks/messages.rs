//! Gives Claude Code a person's messages, as the added context of its hooks.
//!
//! Claude Code writes its transcript late, and prints nothing of added context. So a message counts
//! as delivered only once its row is found there, which is where a resume would find it too.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use memchr::memmem;
use serde_json::Value;
use tokio::sync::{Mutex, Notify};

use super::event::Event;
use super::{ADDED_CONTEXT, CONTEXT_BYTES};
use crate::agent::harness::claude::transcripts::Transcripts;
use crate::agent::harness::inbox::{message_for_model, message_heading};
use crate::agent::harness::log::{Line, System, Writer};
use crate::agent::harness::outside::files::sync_with_folders;
use crate::agent::harness::{Assignment, Reporter, Stop};
use crate::protocol::SessionId;
use crate::support::blocking::blocking;
use crate::support::clock;
use crate::support::fault_point::fault_point;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// The messages of one Claude Code process.
pub struct Messages<'a> {
    job: &'a Assignment,
    transcripts: &'a Transcripts,
    reporter: &'a Reporter,
    stop: &'a Stop,
    state: Mutex<State>,
    was_handed_over: Notify,
}

#[derive(Default)]
struct State {
    session: Option<SessionId>,
    handed_over: HashSet<String>,
    /// How much of the transcript has been read, and the first line of each paragraph of added
    /// context in that part.
    read: u64,
    headings: HashSet<String>,
}

impl<'a> Messages<'a> {
    pub fn new(
        job: &'a Assignment,
        transcripts: &'a Transcripts,
        reporter: &'a Reporter,
        stop: &'a Stop,
    ) -> Self {
        let session = job.continues.as_ref().map(|session| session.id.clone());
        let state = Mutex::new(State { session, ..State::default() });
        Self { job, transcripts, reporter, stop, state, was_handed_over: Notify::new() }
    }

    /// The messages to add to the answer of a hook, within `max_bytes`. The rest wait for the next.
    pub(super) async fn hand_over(&self, event: &Event, max_bytes: usize) -> Option<String> {
        if event.agent_id.is_some() {
            return None;
        }
        let waiting = self.job.inbox.to_hand_over(self.reporter, self.stop).await;
        let mut state = self.state.lock().await;
        state.session = event.session_id.clone().or(state.session.take());
        let mut texts = String::new();
        for message in waiting {
            if state.handed_over.contains(&message.id) {
                continue;
            }
            let text = message_for_model(&message) + "\n\n";
            if texts.len() + text.len() > max_bytes {
                break;
            }
            texts += &text;
            state.handed_over.insert(message.id.clone());
            // On the call's own task, as for any line of a hook. An unwritable log stops the codon.
            let line = Line::System(System::Message(message));
            let _ = Writer::open(&self.job.log).and_then(|mut log| log.append(&line));
            fault_point("message.handed-over");
            self.was_handed_over.notify_one();
        }
        (!texts.is_empty()).then(|| texts.trim_end().to_owned())
    }

    pub(super) fn after_compaction(&self, event: &Event) -> Option<String> {
        self.job.inbox.reminder(CONTEXT_BYTES, |_| false).filter(|_| event.agent_id.is_none())
    }

    pub async fn keep_confirming(&self) -> Infallible {
        loop {
            self.was_handed_over.notified().await;
            while self.confirm().await {
                clock::sleep(LOOK_INTERVAL).await;
            }
        }
    }

    /// Reports each waiting message that the transcript holds. Returns whether one that was handed
    /// over is still missing there.
    pub async fn confirm(&self) -> bool {
        let waiting = self.job.inbox.waiting();
        let mut state = self.state.lock().await;
        let Some(session) = state.session.clone().filter(|_| !waiting.is_empty()) else {
            return false;
        };
        let (transcripts, offset) = (self.transcripts.clone(), state.read);
        let read = move || added_headings(&transcripts.live(&session)?, offset).ok();
        if let Some((headings, end)) = blocking(read).await {
            state.headings.extend(headings);
            state.read = end;
        }
        let mut is_missing = false;
        for message in waiting {
            if state.headings.contains(&message_heading(&message)) {
                self.reporter.delivered(&message).await;
            } else {
                is_missing |= state.handed_over.contains(&message.id);
            }
        }
        is_missing
    }
}

/// The first line of each paragraph that hooks added after `offset`, and where the last whole row
/// ends. Those paragraphs are synced, since a delivery is recorded on their word.
fn added_headings(transcript: &Path, mut offset: u64) -> io::Result<(Vec<String>, u64)> {
    let mut file = BufReader::new(File::open(transcript)?);
    file.seek(SeekFrom::Start(offset))?;
    let (mut headings, mut line) = (Vec::new(), Vec::new());
    while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        offset += line.len() as u64;
        if memmem::find(&line, ADDED_CONTEXT.as_bytes()).is_some()
            && let Ok(row) = serde_json::from_slice::<Value>(&line)
            && row["attachment"]["type"] == ADDED_CONTEXT
        {
            let texts = row["attachment"]["content"].as_array().into_iter().flatten();
            let paragraphs = texts.filter_map(Value::as_str).flat_map(|text| text.split("\n\n"));
            headings.extend(paragraphs.filter_map(|it| it.lines().next()).map(str::to_owned));
        }
        line.clear();
    }
    if !headings.is_empty() {
        sync_with_folders(transcript)?;
    }
    Ok((headings, offset))
}
