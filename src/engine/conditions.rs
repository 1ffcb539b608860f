//! `when` and `unless`: whether the next step is needed. Each answer is recorded, and holds for as
//! long as what it depends on stays the same.

use super::active_attempt::StartMode;
use super::fact::{Cursor, Decision, PassedOver, Slot};
use super::route::Place;
use super::{Activity, Engine, Exit, Fact, Halt, Job, JobError};
use crate::hank::plan::Conditions;
use crate::protocol::{CodonId, ErrorData, EventBody, Severity, file_name};
use crate::support::digest;

enum Need {
    Runs,
    PassedOver(PassedOver),
    /// These conditions of this codon or loop have no answer yet.
    Unknown(CodonId, Conditions),
}

impl Engine {
    /// Starts the slot, or passes over it.
    pub(super) fn start_if_needed(&mut self, slot: Slot) {
        match self.need_of(&slot) {
            Need::Runs => self.start_attempt(slot, StartMode::Plain),
            Need::PassedOver(_) => self.open_attempt(slot, StartMode::PassingOver),
            Need::Unknown(step, _) if self.options.replay => {
                let objection = self.recorded_objection(&step);
                self.decided(slot, step, Ok(objection));
            }
            Need::Unknown(step, conditions) => {
                let task = self.task_at(&slot, self.log_path(&file_name(&step)));
                self.start_job(Job::Decide(task, conditions));
                self.activity = Activity::Deciding { slot, step };
            }
        }
    }

    pub(super) fn reason_to_pass_over(&self, slot: &Slot) -> Option<PassedOver> {
        if let Need::PassedOver(it) = self.need_of(slot) { Some(it) } else { None }
    }

    pub(super) fn decided(
        &mut self,
        slot: Slot,
        step: CodonId,
        answer: Result<Option<String>, Halt<JobError>>,
    ) {
        match answer {
            _ if self.shutdown.is_some() => self.finish_shutdown(),
            Ok(objection) => {
                let grounds = self.grounds(self.route.place(&slot));
                self.record(Fact::Decided(Decision { step, grounds, objection }));
                self.start_if_needed(slot);
            }
            Err(Halt::Stopped) => self.info(format!("Codon {} force stopped", slot.id())),
            Err(Halt::Failed(error)) => {
                let message = format!("Cannot tell whether {step} should run. {error}");
                let about = ErrorData::about(&slot.id(), Severity::Fatal, &message);
                self.emit(EventBody::Error(ErrorData { fatal: true, ..about }));
                self.fail_run(Exit::Failed(message));
            }
        }
    }

    fn need_of(&self, slot: &Slot) -> Need {
        // Its rig has run, so it was found to be needed.
        if matches!(self.history.position.cursor, Cursor::Prepared(id) if self.history[id].slot().is(slot))
        {
            return Need::Runs;
        }
        let before = self.history.line().find(|attempt| attempt.is_done());
        if let Some(passed_over) = before.and_then(|attempt| attempt.passed_over())
            && slot.loop_ids().contains(&passed_over.step)
        {
            return Need::PassedOver(passed_over.clone());
        }
        let place = self.route.place(slot);
        let loops = place.loops();
        let entered = (0..loops.len())
            .filter(|&depth| loops[depth..].iter().all(|it| (it.iteration, it.index) == (0, 0)))
            .map(|depth| (place.loop_id(depth), &loops[depth].repeated.conditions));
        let steps = entered.chain([(slot.id(), &place.codon.conditions)]);
        for (step, conditions) in steps.filter(|(_, conditions)| !conditions.is_empty()) {
            let known =
                self.history.decisions.get(&step).filter(|it| it.grounds == self.grounds(place));
            match known.map(|decision| decision.objection.clone()) {
                None => return Need::Unknown(step, conditions.clone()),
                Some(Some(reason)) => return Need::PassedOver(PassedOver { step, reason }),
                Some(None) => {}
            }
        }
        Need::Runs
    }

    fn grounds(&self, place: Place<'_>) -> String {
        let before = self.history.line().find(|attempt| attempt.is_done()).map(|it| it.id.0);
        let basis = self.basis_of(place);
        let inputs = (basis.variables, basis.data, basis.params);
        digest::short(
            serde_json::json!([before, basis.codon.conditions, basis.codon.setup, inputs])
                .to_string(),
        )
    }
}
