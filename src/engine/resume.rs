//! Where a process takes up its execution.

use std::collections::HashMap;
use std::path::Path;

use super::fact::{Cursor, Destination, Position, Verdict};
use super::history::Attempt;
use super::rollback::Asker;
use super::{Engine, Exit, Fact};
use crate::protocol::{ContinuationReason, ItemId};

pub fn nothing_to_do(execution: &Path) -> String {
    let name = execution.file_name().unwrap_or_default().display();
    format!(
        "Resumed completed execution {name} — nothing to do. All codons already completed. Use --start-new to run fresh."
    )
}

impl Engine {
    pub(super) fn resume(&mut self) {
        if self.history.current_run().is_some() {
            self.record(Fact::RunCrashed);
        }
        if let Some(target) = self.options.rollback.clone() {
            return match self.destination_of(&target) {
                Ok(destination) => self.roll_back(destination, Asker::CommandLine),
                Err(refusal) => self.exit(Exit::Failed(refusal.message)),
            };
        }
        if let Some(owed) = self.history.owed_rollback.clone() {
            return self.roll_back(owed, Asker::Startup);
        }

        let head = self.history.position.head;
        let left_files_behind = |attempt: &Attempt| {
            !attempt.was_not_run() && attempt.verdict() != Some(&Verdict::Skipped)
        };
        let cursor = match self.history.position.cursor {
            prepared @ Cursor::Prepared(_) => prepared,
            _ if self
                .history
                .line()
                .take_while(|attempt| !attempt.is_done())
                .any(left_files_behind) =>
            {
                let destination = Destination::Checkpoint(self.last_sound_point(Attempt::is_done));
                return self.roll_back(destination, Asker::Startup);
            }
            // Codons that were skipped, or had no budget, get another chance.
            _ => self
                .history
                .line()
                .find(|attempt| attempt.is_done())
                .map_or(Cursor::Beginning, |done| Cursor::After(done.id)),
        };
        self.open_run(
            self.conditions_at(cursor, ContinuationReason::Continue),
            Position { head, cursor },
        );
        self.begin();
    }

    /// With the first run of this process open.
    pub(super) fn begin(&mut self) {
        self.name_edits();
        if !self.options.autostart {
            return;
        }
        if !self.is_finished() {
            return self.advance();
        }
        self.info(nothing_to_do(&self.options.execution));
        self.bid_farewell(Exit::NothingToDo);
    }

    /// After the newest attempt that is `sound`. With none, the first codon again: on its rig's
    /// files if they still fit, since a rig may be slow.
    pub(super) fn last_sound_point(&self, sound: fn(&Attempt) -> bool) -> Cursor {
        if let Some(attempt) = self.history.line().find(|attempt| sound(attempt)) {
            return Cursor::After(attempt.id);
        }
        let reusable = |first: &&Attempt| {
            first.rig_checkpoint.is_some()
                && self.route.find(first.slot()).is_some_and(|place| {
                    (place.item_index, place.codon_index, first.slot().iteration().unwrap_or(0))
                        == (0, 0, 0)
                        && first.opening.fingerprint.as_ref() == Some(&place.codon.fingerprint)
                })
        };
        self.history
            .line()
            .last()
            .filter(reusable)
            .map_or(Cursor::Beginning, |first| Cursor::Prepared(first.id))
    }

    /// Edits to the part of the hank that is already behind us do not apply, and that must be said.
    fn name_edits(&mut self) {
        let mut ran_as: HashMap<&ItemId, &Attempt> = HashMap::new();
        for attempt in self.history.line() {
            ran_as.entry(&attempt.slot().codon).or_insert(attempt);
        }
        let next = self.next_slot();
        let reached = next.as_ref().map_or(usize::MAX, |slot| self.route.place(slot).item_index);
        let mut notices = Vec::new();
        for (index, item) in self.route.plan.items.iter().enumerate() {
            let item_ran = item.codons().iter().any(|codon| ran_as.contains_key(&codon.id));
            for codon in item.codons() {
                let id = &codon.id;
                match ran_as.get(id) {
                    Some(ran)
                        if ran.succeeded()
                            && ran
                                .opening
                                .fingerprint
                                .as_ref()
                                .is_some_and(|then| *then != codon.fingerprint) =>
                    {
                        notices.push(format!("Codon {id} has changed since it completed, and that work is not done again."));
                    }
                    None if index < reached && !item_ran => {
                        notices.push(format!("Codon {id} lies before the point that this execution has reached, and has not run."));
                    }
                    _ => {}
                }
            }
        }
        for notice in notices {
            self.notice(notice);
        }
    }
}
