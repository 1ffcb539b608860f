//! `requireApproval`: a codon waits for a person before its attempt begins.

use super::active_attempt::StartMode;
use super::fact::Slot;
use super::{Activity, Engine, Job, Pause};
use crate::protocol::{Question, Resolution};

impl Engine {
    pub(super) fn start_attempt(&mut self, slot: Slot, start_mode: StartMode) {
        let codon = &self.route.place(&slot).codon;
        // A retry or a resume was approved when the codon first started.
        let is_new = matches!(start_mode, StartMode::Plain | StartMode::WithoutRig);
        let is_approved =
            self.options.approved.iter().any(|id| *id == *codon.id || *id == *slot.id());
        if !codon.keys.require_approval || !is_new || is_approved || self.options.replay {
            return self.open_attempt(slot, start_mode);
        }
        let about =
            codon.keys.description.as_ref().map(|text| format!(" {text}")).unwrap_or_default();
        let reason = format!("\"{}\" starts only with a person's approval.{about}", codon.name);
        self.start_job(Job::Approve(Question::new(slot.id(), reason)));
        self.activity = Activity::AwaitingApproval { slot, start_mode };
    }

    pub(super) fn approval_resolved(
        &mut self,
        slot: Slot,
        start_mode: StartMode,
        resolution: Resolution,
    ) {
        if self.shutdown.is_some() {
            self.finish_shutdown();
        } else if resolution == Resolution::Allowed {
            self.open_attempt(slot, start_mode);
        } else {
            self.pause_for(Pause::Unapproved(slot.id()));
        }
    }
}
