//! Where a process takes up its execution.

use std::path::Path;

use super::fact::{AttemptId, Cursor, Destination, Position, Slot, Verdict};
use super::history::Attempt;
use super::rollback::Asker;
use super::{Engine, Exit, Fact};
use crate::plan::HarnessKind;
use crate::protocol::ContinuationReason;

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
        match self.rerun_point() {
            Ok(Some(cursor)) => {
                return self.roll_back(Destination::Checkpoint(cursor), Asker::Startup);
            }
            Ok(None) => {}
            Err(message) => return self.exit(Exit::Failed(message)),
        }
        if let Some(owed) = self.history.owed_rollback.clone() {
            return self.roll_back(owed, Asker::Startup);
        }

        let head = self.history.position.head;
        let after_done = self
            .history
            .line()
            .find(|attempt| attempt.is_done())
            .map_or(Cursor::Beginning, |done| Cursor::After(done.id));
        let left_files_behind = |attempt: &Attempt| {
            !attempt.was_not_run() && attempt.verdict() != Some(&Verdict::Skipped)
        };
        let cursor = match self.history.position.cursor {
            prepared @ Cursor::Prepared(_) => prepared,
            inside if self.resumable().is_some() => inside,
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
            _ => after_done,
        };
        let source = if self.resumable().is_some() { after_done } else { cursor };
        self.open_run(
            self.conditions_at(source, ContinuationReason::Continue),
            Position { head, cursor },
        );
        self.begin();
    }

    /// The interrupted attempt to go on inside, with its files and its conversation.
    pub(super) fn resumable(&self) -> Option<(Slot, AttemptId)> {
        let head = self.history.head().filter(|_| !self.options.restart_codon)?;
        let place = self.route.find(head.slot())?;
        let has_work_to_keep = match self.history.conversation(head.id) {
            // Claude Code cannot go on with a model that now needs the built-in agent.
            Some(session) => {
                session.harness == HarnessKind::Builtin
                    || place.codon.harness == HarnessKind::Claude
            }
            // No agent has touched the files since the rig finished.
            None => head.rig_checkpoint.is_some() && head.opening.retries == 0,
        };
        let resumable = self.history.position.cursor == Cursor::After(head.id)
            && matches!(head.verdict(), Some(Verdict::Interrupted(_)))
            && head.opening.inputs.as_ref() == Some(&place.codon.inputs)
            && has_work_to_keep;
        resumable.then(|| (self.route.slot_of(place), head.id))
    }

    /// With the first run of this process open.
    pub(super) fn begin(&mut self) {
        for (_, edit) in self.edits_behind() {
            self.notice(format!("{edit} --rerun-changed runs again from the first such codon."));
        }
        if let Some((slot, _)) = self.resumable() {
            self.notice(format!("Resuming inside codon {}, where it was interrupted.", slot.id()));
        }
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
                    place.order() == (0, 0, 0)
                        && first.opening.inputs.as_ref() == Some(&place.codon.inputs)
                })
        };
        self.history
            .line()
            .last()
            .filter(reusable)
            .map_or(Cursor::Beginning, |first| Cursor::Prepared(first.id))
    }
}
