//! Repairs a Claude Code conversation before it is continued, so that no paid work is lost.
//!
//! A saved snapshot is repaired from its mirror. A killed call has only Claude Code's own
//! transcript, which has no checksums and is written late. That transcript is checked against a
//! copy taken before the call and against the agent log, which has each message under the same id.
//! Missing parts are restored from those two.

#[cfg(any(test, fuzzing))]
mod fuzzed;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::resume::{TurnOffset, log_of, turn_offset_path};
use super::transcripts::{Transcripts, snapshot_path};
use crate::agent::harness::Assignment;
use crate::agent::harness::log::{self, Entry, Line, Reader, System};
use crate::agent::harness::outside::masking::mask_transcript;
use crate::hank::harnesses::Session;
use crate::store::mirror::{self, Checked};
use crate::store::{Damaged, Repair, RepairedFile, keep_copy_beside};
use crate::support::durable::{replace_file, sync_each, sync_names};
use crate::support::paths::folder_of;

/// The file with the running call's prompt on its first line, followed by the transcript as it was
/// before the call.
fn start_path(log: &Path) -> PathBuf {
    log.with_extension("start.zst")
}

/// Saves what recovery needs. Call it just before Claude Code starts on the transcript `live`.
pub fn begin(assignment: &Assignment, live: Option<&Path>) -> io::Result<()> {
    let log = &assignment.log;
    mirror::discard(&snapshot_path(log))?;
    mirror::make(&turn_offset_path(log))?;
    let prompt = format!("{}\n", json!(assignment.prompt));
    let (before, length): (Box<dyn Read>, _) = match live.filter(|_| assignment.continues.is_some())
    {
        Some(live) => (Box::new(File::open(live)?), fs::metadata(live)?.len()),
        None => (Box::new(io::empty()), 0),
    };
    let length = length + prompt.len() as u64;
    mirror::compress(prompt.as_bytes().chain(before), length, &start_path(log))?;
    // With the folder, or a power cut would bring back the mirrors of the turn before.
    let folder = folder_of(log);
    sync_each(folder, &[start_path(log), folder.into()])
}

/// Mirrors the saved snapshot, and deletes what [`begin`] saved.
pub fn end(assignment: &Assignment) -> io::Result<()> {
    mirror::make(&snapshot_path(&assignment.log))?;
    fs::remove_file(start_path(&assignment.log))
}

/// Makes sure that `session` has an intact snapshot, unless the session has no messages at all.
pub fn repair_snapshot(
    session: &Session,
    assignment: &Assignment,
    transcripts: &Transcripts,
) -> io::Result<Vec<RepairedFile>> {
    let (log, mut all) = (log_of(session, assignment), Vec::new());
    let (snapshot, mark) =
        (assignment.layout.root().join(&session.transcript), turn_offset_path(&log));
    // Sessions of the TypeScript Hankweave are stored elsewhere, with nothing to repair them from.
    if snapshot != snapshot_path(&log) {
        return Ok(all);
    }
    let mut is_verified = |path| {
        let checked = mirror::repair(path)?;
        let is_verified = !matches!(checked, Checked::Unknown);
        all.extend(checked.repaired());
        io::Result::Ok(is_verified)
    };
    is_verified(&mark)?;
    let is_intact = is_verified(&snapshot)?;
    let offset = fs::read(&mark).ok().and_then(|it| serde_json::from_slice::<TurnOffset>(&it).ok());
    let offset = offset.map(|mark| mark.offset as usize);
    // Without the offset, a resume would send the prompt a second time.
    if assignment.resumes && offset.is_none() {
        return Err(Damaged::new(&mark, "is damaged or missing").keeping_a_copy().into());
    }
    if is_intact {
        return Ok(all);
    }

    let live = transcripts.live(&session.id);
    let source = Some(snapshot.clone()).filter(|path| path.is_file()).or(live.clone());
    let mut found = source.as_ref().map(fs::read).transpose()?.unwrap_or_default();
    let call = CallRecord::read(&log, offset, assignment);
    // Later codons may have added to Claude Code's own file.
    if source == live && !assignment.resumes {
        found.truncate(call.end_in(&found).unwrap_or(found.len()));
    }
    let keep_copy = || {
        let copy = source.as_ref().map_or(Ok(None), |it| keep_copy_beside(it, &snapshot))?;
        // A runtime that was killed has not masked the secrets in the transcript.
        copy.as_deref().map(mask_transcript).transpose()?;
        io::Result::Ok(copy)
    };
    let path = source.clone().unwrap_or_else(|| snapshot.clone());
    let Some(Rebuilt { bytes, was_damaged }) = call.rebuild(&found) else {
        keep_copy()?;
        return Err(Damaged::new(&path, "is damaged or missing").into());
    };
    if bytes.is_empty() {
        return Ok(all);
    }
    if !bytes.starts_with(&found) || was_damaged {
        let how =
            if was_damaged { Repair::From("the agent log") } else { Repair::TornRecordDropped };
        all.push(RepairedFile { path, how, copy: keep_copy()? });
    }
    replace_file(&snapshot, &bytes)?;
    mask_transcript(&snapshot)?;
    mirror::make(&snapshot)?;
    // Otherwise a resume would take the damaged rest of the live file for further work.
    if let Some(live) = live.filter(|live| source.as_ref() == Some(live) && bytes != found) {
        fs::remove_file(&live)?;
        sync_names([live])?;
    }
    Ok(all)
}

/// What our own records say of an attempt's last call of Claude Code.
struct CallRecord {
    /// The transcript before the call, if a copy was kept.
    before: Option<Vec<u8>>,
    /// The length of the transcript before the call, if known. Used when `before` is missing.
    offset: Option<usize>,
    prompt: Option<Value>,
    /// The main conversation's messages after the prompt.
    messages: Vec<Value>,
    log_is_whole: bool,
}

struct Rebuilt {
    bytes: Vec<u8>,
    /// More was missing than the last few messages, which Claude Code may simply not have saved
    /// yet.
    was_damaged: bool,
}

impl CallRecord {
    fn read(log: &Path, mut offset: Option<usize>, assignment: &Assignment) -> Self {
        let mut messages = Vec::new();
        for Entry { json, line } in Reader::verifying(log).into_iter().flatten().flatten() {
            match line {
                // After a resume, the saved offset belongs to an earlier call.
                Line::System(System::Resumed(_)) => offset = None,
                Line::Result(_) => messages.push(None),
                Line::Assistant(turn) | Line::User(turn)
                    if turn.parent_tool_use_id.is_none() && turn.error.is_none() =>
                {
                    messages.push(Some(json));
                }
                _ => {}
            }
        }
        let start = mirror::decompress(&start_path(log));
        let (prompt, before) = match start.as_deref().and_then(split_first_line) {
            Some((prompt, before)) => (serde_json::from_slice(prompt).ok(), Some(before.to_vec())),
            None => (assignment.resumes.then(|| json!(assignment.prompt)), None),
        };
        // A `result` line, stored as `None`, ends each call. Keep only the last call's messages.
        messages.pop_if(|last| last.is_none());
        let first = messages.iter().rposition(Option::is_none).map_or(0, |result| result + 1);
        let messages = messages.drain(first..).flatten().filter(|it| it["uuid"].is_string());
        let log_is_whole = log::check(log).is_ok();
        Self { before, offset, prompt, messages: messages.collect(), log_is_whole }
    }

    /// The offset in `transcript` just after the call's last message.
    fn end_in(&self, transcript: &[u8]) -> Option<usize> {
        let id = format!(r#""uuid":{}"#, self.messages.last()?["uuid"]);
        let place = memchr::memmem::find(transcript, id.as_bytes())?;
        Some(place + split_first_line(&transcript[place..])?.0.len())
    }

    /// `None` if the damage starts earlier than our records do.
    fn rebuild(&self, found: &[u8]) -> Option<Rebuilt> {
        let has_its_start = self.before.as_ref().is_none_or(|before| found.starts_with(before));
        let found = if has_its_start { found } else { self.before.as_deref()? };
        let start = self.before.as_ref().map(Vec::len).or(self.offset);
        let intact = self.intact_part(found, start);
        let was_damaged = !has_its_start || intact.is_damaged;
        let reaches_call =
            intact.next_message > 0 || start.is_some_and(|start| intact.length >= start);
        let lost = &self.messages[intact.next_message..];
        let is_lacking = was_damaged || !lost.is_empty() || start > Some(intact.length);
        if is_lacking && !(reaches_call && (self.log_is_whole || !was_damaged)) {
            return None;
        }

        let (mut bytes, mut parent) = (found[..intact.length].to_vec(), intact.leaf);
        let mut add = |like: &Value, mut row: Value| {
            row["parentUuid"] = std::mem::replace(&mut parent, row["uuid"].clone());
            (row["sessionId"], row["timestamp"]) =
                (like["session_id"].clone(), like["timestamp"].clone());
            row["isSidechain"] = false.into();
            bytes.extend(format!("{row}\n").bytes());
        };
        let lacks_prompt = !intact.has_prompt && intact.next_message == 0;
        if let Some(first) = lost.first().filter(|_| lacks_prompt) {
            let message = json!({"role": "user", "content": self.prompt.as_ref()?});
            add(
                first,
                json!({"type": "user", "message": message, "uuid": uuid::Uuid::new_v4().to_string()}),
            );
        }
        // The log masks secrets even in signed reasoning, which the provider would then refuse.
        let is_reasoning = |it: &&Value| it["message"]["content"][0].get("signature").is_some();
        for line in lost.iter().filter(|line| !is_reasoning(line)) {
            let mut row =
                json!({"type": line["type"], "message": line["message"], "uuid": line["uuid"]});
            if let Some(result) = line.get("tool_use_result") {
                row["toolUseResult"] = result.clone();
            }
            add(line, row);
        }
        Some(Rebuilt { bytes, was_damaged: was_damaged || lacks_prompt && !lost.is_empty() })
    }

    /// The undamaged start of `transcript`. The call's own rows begin at `start`.
    fn intact_part(&self, transcript: &[u8], start: Option<usize>) -> IntactPart {
        let places: HashMap<_, _> =
            self.messages.iter().zip(0..).map(|(it, n)| (&it["uuid"], n)).collect();
        let (mut intact, mut ids) = (IntactPart::default(), HashSet::from([Value::Null]));
        let proven = self.before.as_ref().map_or(0, Vec::len);
        for line in transcript.split_inclusive(|byte| *byte == b'\n') {
            if !line.ends_with(b"\n") {
                break;
            }
            let row = str::from_utf8(line).ok().and_then(|_| Entry::parse(line).ok());
            let is_readable = row.is_some();
            let row = row.map(|entry| entry.json).unwrap_or_default();
            let is_own = start.is_some_and(|start| intact.length >= start);
            let place = places.get(&row["uuid"]).copied();
            let is_as_logged = place.is_none_or(|place: usize| {
                self.messages[place]["message"]["content"] == row["message"]["content"]
            });
            let is_linked = ids.contains(&row["parentUuid"]) || !is_own && place.is_none();
            if intact.length >= proven && !(is_readable && is_as_logged && is_linked) {
                intact.is_damaged = true;
                break;
            }
            if row["uuid"].is_string() && row["isSidechain"] != true {
                intact.leaf = row["uuid"].clone();
            }
            ids.insert(row["uuid"].clone());
            intact.has_prompt |= is_own && row["type"] == "user" && row["isMeta"] != true;
            intact.next_message = intact.next_message.max(place.map_or(0, |place| place + 1));
            intact.length += line.len();
        }
        intact
    }
}

/// A transcript up to its first fault.
#[derive(Default)]
struct IntactPart {
    length: usize,
    /// The fault is more than a torn last line.
    is_damaged: bool,
    /// The id of its last row that has one.
    leaf: Value,
    has_prompt: bool,
    /// The index of the first logged message that this part lacks.
    next_message: usize,
}

fn split_first_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    bytes.split_at_checked(memchr::memchr(b'\n', bytes)? + 1)
}
