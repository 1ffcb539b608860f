//! The fact log and the event journal, opened together so that the journal can be repaired from the log.

use std::fs;
use std::io;

use anyhow::Context;

use crate::engine::{self, Fact, History};
use crate::protocol::{Event, EventBody, EventId, StateFile, StateTransition, Time};
use crate::store::{Entry, FactLog, Journal, Layout};

pub struct Records {
    log: FactLog,
    pub journal: Journal,
    /// What was found amiss while opening, and mended.
    pub(super) notices: Vec<String>,
}

impl Records {
    pub fn open(layout: &Layout) -> anyhow::Result<(Self, History)> {
        let mut notices = Vec::new();
        let path = layout.facts();
        if !path.exists() {
            let imported = imported_facts(layout)?;
            if !imported.is_empty() {
                notices.push("This execution has no facts.jsonl, so its history was imported from state.json.".into());
            }
            FactLog::create(&path, &imported)
                .with_context(|| format!("Cannot write {}", path.display()))?;
        }

        let mut journal = Journal::open(layout)?;
        notices.extend(journal.torn_bytes().map(|bytes| {
            format!("Dropped a torn record ({bytes} bytes) at the end of the event journal.")
        }));
        // Transitions after the journal's newest one never reached it.
        let mut awaited = journal.newest_transition()?;
        let mut history = History::default();
        let mut restored = 0;
        let extent = FactLog::read(&path, |Entry { at, event, fact }| {
            history.apply(at, &fact)?;
            match event {
                Some(id) if awaited.is_none() => {
                    if let Some(transition) = history.transition(&fact, layout.root()) {
                        let body = EventBody::StateTransition(Box::new(transition));
                        journal.append(&serde_json::to_string(&Event {
                            id,
                            timestamp: at,
                            body,
                        })?)?;
                        restored += 1;
                    }
                }
                id => drop(awaited.take_if(|awaited| id.as_ref() == Some(awaited))),
            }
            Ok(())
        })
        .with_context(|| unreadable(layout))?;
        journal.flush()?;
        if restored > 0 {
            notices.push(format!(
                "Restored {restored} state transition(s) that the event journal had lost."
            ));
        }
        if extent.torn {
            notices.push("Dropped a torn record at the end of facts.jsonl.".into());
        }
        Ok((Self { log: FactLog::open(&path, extent)?, journal, notices }, history))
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
        self.log.sync().context("Cannot write facts.jsonl")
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

/// The history of an execution that is not ours to change, such as one to replay.
pub fn read_history(layout: &Layout) -> anyhow::Result<History> {
    let mut history = History::default();
    let mut apply = |Entry { at, fact, .. }| Ok(history.apply(at, &fact)?);
    if layout.facts().exists() {
        FactLog::read(&layout.facts(), apply).with_context(|| unreadable(layout))?;
    } else {
        imported_facts(layout)?.into_iter().try_for_each(&mut apply)?;
    }
    Ok(history)
}

fn unreadable(layout: &Layout) -> String {
    format!("Cannot read {} (move it aside to go on from state.json)", layout.facts().display())
}

/// Empty for a new execution. An unreadable state is an error, because starting afresh would
/// overwrite it and pay for its codons again.
fn imported_facts(layout: &Layout) -> anyhow::Result<Vec<Entry<Fact>>> {
    let mut failure = None;
    for path in [layout.state(), layout.state().with_extension("json.bak")]
        .iter()
        .filter(|path| path.exists())
    {
        let read =
            || anyhow::Ok(engine::import(&serde_json::from_slice::<StateFile>(&fs::read(path)?)?)?);
        match read().with_context(|| format!("Cannot read {}", path.display())) {
            Ok(facts) => {
                return Ok(facts
                    .into_iter()
                    .map(|(at, fact)| Entry { at, event: None, fact })
                    .collect());
            }
            Err(error) => drop(failure.get_or_insert(error)),
        }
    }
    failure.map_or(Ok(Vec::new()), Err)
}
