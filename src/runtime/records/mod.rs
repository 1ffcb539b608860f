//! The fact log and the event journal, opened together so that the journal can be repaired from the log.

mod cross_check;
mod import;

use std::{fs, io};

use anyhow::Context;

use crate::engine::{Fact, History};
use crate::protocol::{Event, EventBody, EventId, StateTransition, Time};
use crate::store::record_log::ReadError;
use crate::store::{
    Damaged, Entry, FactLog, Journal, Layout, StoredFacts, Transitions, event_time, keep_copy,
    mirror, restored_after,
};
use crate::support::secrets;
use cross_check::CrossCheck;
use import::imported_facts;

pub struct Records {
    log: FactLog,
    pub journal: Journal,
    /// The time of the journal's newest event.
    newest_time: Time,
    /// The damage that was found and repaired while opening.
    pub(super) notices: Vec<String>,
}

impl Records {
    pub fn open(layout: &Layout) -> anyhow::Result<(Self, History)> {
        let path = layout.facts();
        let unwritable = || format!("Cannot write {}", path.display());
        let mut notices = Vec::from_iter(keep_damaged_state(layout)?);
        if !FactLog::exists(&path) {
            let imported = imported_facts(layout)?;
            if !imported.is_empty() {
                notices.push("This execution has no facts.jsonl, so its history was imported from state.json.".into());
            }
            FactLog::create(&path, &imported).with_context(unwritable)?;
        }
        let Read { facts, history, newest_event } =
            read(layout).map_err(ReadError::keeping_a_copy)?;
        let (log, repaired) = facts.open().with_context(unwritable)?;
        let (mut journal, also_repaired) = Journal::open(layout, || transitions(layout, &facts))?;
        notices.extend(repaired.iter().chain(&also_repaired).map(ToString::to_string));

        let newest = journal.history()?.newest.into_iter().next();
        let mut newest_time = newest.map(|line| event_time(line.as_bytes())).unwrap_or_default();

        // Transitions after the journal's newest one never reached it.
        let announced = journal.newest_transition()?;
        if announced != newest_event {
            let all = transitions(layout, &facts)?;
            let is_announced = |(id, _): &&(EventId, String)| Some(id) == announced.as_ref();
            let from_newest = all.iter().skip_while(|it| announced.is_some() && !is_announced(it));
            let lost: Vec<_> = from_newest.filter(|it| !is_announced(it)).collect();
            for (_, line) in &lost {
                journal.append(&restored_after(&mut newest_time, line)?)?;
            }
            journal.flush()?;
            if !lost.is_empty() {
                notices.push(format!(
                    "Restored {} state transition(s) that the event journal had lost.",
                    lost.len()
                ));
            }
        }
        Ok((Self { log, journal, newest_time, notices }, history))
    }

    /// The timestamp of the journal's next event. Clients filter on it, so it never goes back,
    /// though an event is held back or the clock is set.
    pub(super) fn time_in_order(&mut self, time: Time) -> Time {
        self.newest_time = self.newest_time.max(time);
        self.newest_time
    }

    /// Returns the event that announces the fact, for the caller to publish.
    pub(super) fn append(
        &mut self,
        at: Time,
        mut fact: Fact,
        transition: Option<Box<StateTransition>>,
    ) -> anyhow::Result<Option<Event>> {
        let event = transition.map(|transition| Event {
            id: EventId::new(at),
            timestamp: at,
            body: EventBody::StateTransition(transition),
        });
        fact.mask_secrets()?;
        let entry = Entry { at, event: event.as_ref().map(|event| event.id.clone()), fact };
        self.log.append(&entry).context("Cannot write facts.jsonl")?;
        Ok(event)
    }

    pub(super) fn sync(&mut self) -> anyhow::Result<()> {
        self.log.sync().context("Cannot write facts.jsonl")?;
        self.journal.save_sums().context("Cannot write the event journal")
    }

    pub(super) fn journal(&mut self, line: &str) -> anyhow::Result<()> {
        self.journal
            .append(line)
            .and_then(|()| self.journal.flush())
            .context("Cannot write the event journal")
    }

    pub(super) fn close(self) -> io::Result<()> {
        self.journal.close()
    }
}

/// Reads an execution's history without changing or repairing any file.
pub fn read_history(layout: &Layout) -> anyhow::Result<History> {
    if FactLog::exists(&layout.facts()) {
        return Ok(read(layout)?.history);
    }
    let mut history = History::default();
    for Entry { at, fact, .. } in imported_facts(layout)? {
        history.apply(at, &fact)?;
    }
    Ok(history)
}

struct Read {
    facts: StoredFacts,
    history: History,
    newest_event: Option<EventId>,
}

fn read(layout: &Layout) -> Result<Read, ReadError> {
    let path = layout.facts();
    let (mut facts, mut cross_check) = (StoredFacts::of(&path)?, None);
    if !facts.is_proven() {
        cross_check = Some(CrossCheck::of(layout));
        facts = StoredFacts::of(&path)?;
    }
    let (mut history, mut newest_event) = (History::default(), None);
    for entry in facts.entries() {
        let (line, Entry { at, event, fact }) = entry?;
        history.apply(at, &fact).map_err(|_| Damaged::at_line(&path, line))?;
        if let Some(cross_check) = &mut cross_check {
            cross_check.check_fact(
                line,
                at,
                event.clone().zip(history.transition(&fact, layout.root())),
            )?;
        }
        newest_event = event.or(newest_event);
    }
    cross_check.as_ref().map(CrossCheck::finish).transpose()?;
    Ok(Read { facts, history, newest_event })
}

fn transitions(layout: &Layout, facts: &StoredFacts) -> anyhow::Result<Transitions> {
    let (mut history, mut all) = (History::default(), Vec::new());
    for entry in facts.entries() {
        let (_, Entry { at, event, fact }) = entry?;
        history.apply(at, &fact)?;
        if let Some((id, transition)) = event.zip(history.transition(&fact, layout.root())) {
            let body = EventBody::StateTransition(Box::new(transition));
            let event = Event { id: id.clone(), timestamp: at, body };
            all.push((id, secrets::mask_json(serde_json::to_string(&event)?)));
        }
    }
    Ok(all)
}

/// Keeps a copy of a damaged `state.json`, which the run is about to overwrite. Returns a notice.
fn keep_damaged_state(layout: &Layout) -> io::Result<Option<String>> {
    let path = layout.state();
    let is_damaged = fs::read(&path).is_ok_and(|bytes| !mirror::is_json(&bytes));
    let copy = if is_damaged { keep_copy(&path)? } else { None };
    Ok(copy.map(|copy| {
        let (path, copy) = (path.display(), copy.display());
        format!("{path} was damaged, and is written anew. What was found is kept as {copy}.")
    }))
}
